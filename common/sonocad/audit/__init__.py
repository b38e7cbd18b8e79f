"""The audit of a cohort: faults, duplicates, burned-in marks, and shortcuts to the label."""

from sonocad.audit.cohort import Audit, audit_cohort, inspect_and_audit
from sonocad.audit.findings import Finding
from sonocad.audit.marks import MARKS, Mark
from sonocad.audit.shortcuts import Shortcut
from sonocad.audit.signatures import Signature

__all__ = ["MARKS", "Audit", "Finding", "Mark", "Shortcut", "Signature", "audit_cohort", "inspect_and_audit"]
