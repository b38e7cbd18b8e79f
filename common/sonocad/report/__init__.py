"""What a run leaves for people to read: tables, masks, overlays and the report."""

from sonocad.report.case_files import CaseFiles
from sonocad.report.page import write_report
from sonocad.report.predictions import write_cines, write_predictions
from sonocad.report.wording import summary

__all__ = ["CaseFiles", "summary", "write_cines", "write_predictions", "write_report"]
