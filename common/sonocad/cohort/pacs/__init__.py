"""Joining a sheet of patients to a folder of scans."""
