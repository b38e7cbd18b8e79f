"""Runs ITK's DICOM decoder in a helper process, since a damaged stream can crash it or make it spin for ever.

Run as a script, this file is that helper. It lasts until its parent ends, so SimpleITK is imported once.
"""

import atexit
import faulthandler
import json
import os
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import numpy as np

_DONE = "decoded\n"
_SECONDS, _SECONDS_PER_BYTE = 15, 2e-6  # many times what a slow laptop needs

_helpers: dict[int, Any] = {}  # by process, since a fork must not share its parent's pipes


def decode(file: Path) -> np.ndarray:
    """The pixels of a DICOM file in an `itk_files.scratch_folder`. Threads must take turns, as in `reading`."""
    helper: Any = _helpers.get(os.getpid())
    if helper is None or helper.poll() is not None:
        helper = Popen([sys.executable, "-P", __file__], stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True)
        _helpers[os.getpid()] = helper
        atexit.register(_stop, helper)
    try:
        helper.stdin.write(json.dumps(str(file)) + "\n")
        helper.stdin.flush()
        if _DONE not in helper.stdout:
            raise ChildProcessError("The decoder gave up.")
    except BaseException:
        _stop(helper)  # or its late answer would be taken for the next file's
        raise
    return np.load(file.with_suffix(".npy"))


def _stop(helper: Any) -> None:
    with helper:
        helper.kill()


def _serve() -> None:
    import SimpleITK as sitk

    for line in sys.stdin:
        file = Path(json.loads(line))
        faulthandler.dump_traceback_later(_SECONDS + _SECONDS_PER_BYTE * file.stat().st_size, exit=True)
        image = sitk.ReadImage(str(file), imageIO="GDCMImageIO")
        np.save(file.with_suffix(".npy"), sitk.GetArrayViewFromImage(image))
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.write("\n" + _DONE)  # on a line of its own, whatever the decoder has printed
        sys.stdout.flush()


if __name__ == "__main__":
    _serve()
