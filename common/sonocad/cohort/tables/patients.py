"""Noticing a column of patient identifiers that the user has not named."""

import re
from collections.abc import Iterable, Iterator

from sonocad.cohort.case import Cohort
from sonocad.cohort.tables.table import column_key

_PERSON = (
    "pati[eë]nt(?:en|in|e)?|pat|pt|pa[cz]iente?|pacjenta?|subject|subj|participant|person|proband|case|пациента?"
    "|患者|病人|환자|hasta|ασθεν\\w+"
)
_NUMBER = "id|identifier|no|nr|num|number|nummer|code|name|num[eé]ro?|номер|编号|号|番号|번호"
_HEADER = re.compile(
    rf"(?:(?:{_NUMBER})(?:of|d[eiou]l?)?)?(?:{_PERSON})(?:{_NUMBER})?|mrn|pid|id"
    r"|(?:study|hospital|record|nhs|anon|pseudo)(?:id|no|number)"
)
_CODE = re.compile(r"[^\W\d]+[- ]?\d+")
_LEAST_CODES = 10
"""Fewer codes such as T1 and T2 are more likely stages or scanners than patients."""


def unused_patient_column(cohort: Cohort, *, taken: Iterable[str]) -> Iterator[str]:
    """A problem for each column whose header or codes name patients, some of whom have several rows."""
    used = set(map(column_key, taken))
    for header in cohort.headers:
        key = column_key(header)
        cells = [case.extra[key] for case in cohort.cases if key in case.extra]
        distinct = set(cells)
        if key in used or key in ("accession", "side") or not 1 < len(distinct) < len(cells):
            continue
        are_codes = len(distinct) >= _LEAST_CODES and all(map(_CODE.fullmatch, distinct))
        if are_codes or _HEADER.fullmatch(re.sub(r"[\W_]", "", key)):
            yield (
                f"The column {header!r} seems to name {len(distinct)} patients, whose scans must stay in one fold. "
                f'Add --column "patient={header}", or --column patient= if it names something else.'
            )
