"""The studies on offer. Their folder is only ever read."""

from dataclasses import replace
from pathlib import Path

from sonocad.bundle import Config
from sonocad.cohort import Case, read_inputs
from sonocad.cohort.reader import TABLE_NAME, unlisted_scans
from sonocad.errors import Refusal
from sonocad.runs.record import recorded_options


def list_studies(folder: Path, config: Config) -> dict[str, Case]:
    """List the rows of the folder's cases.csv, then its other images, each as `sonocad predict` would read it.

    The key is the path within the folder, with the number of a frame or slice that is a study by itself.
    """
    if not folder.is_dir():
        raise Refusal(f"--studies {folder} is not a folder. Give the folder that holds the scans.")
    options, usual = config.data_options(), replace(recorded_options(config.root), drop=(), where={})
    cases = read_inputs([folder / TABLE_NAME], options, usual=usual) if (folder / TABLE_NAME).is_file() else []
    others = unlisted_scans(folder, cases)
    if others:
        cases += [replace(case, masks=tuple(others[case.image])) for case in read_inputs(list(others), options)]
    if not cases:
        raise Refusal(f"{folder} holds no scans. Give a folder with PNG, JPEG, DICOM, NIfTI, NRRD or video files.")
    studies: dict[str, Case] = {}
    for case in cases:
        name = (case.image.relative_to(folder) if case.image.is_relative_to(folder) else case.image).as_posix()
        printable = name.encode(errors="backslashreplace").decode()
        if printable != name:
            case = replace(case, fault="Its name is not Unicode, so no table can hold it. Rename it.")
        name = printable if case.frame is None or options.whole_volumes else f"{printable}, frame {case.frame}"
        key, copies = name, 1
        while key in studies:  # such as two lesions, each with its region
            copies += 1
            key = f"{name} ({copies})"
        studies[key] = replace(case, name=key)
    return studies
