"""Simulated scans and cohorts."""
