"""Diagnostic models from ultrasound and MR scans, as MONAI bundles."""

__version__ = "0.1.0"
