"""MONAI Label's own Python environment, laid over the one that runs sonocad.

It holds only what the server adds. PyTorch, NumPy and the image readers are the caller's, so nothing large is
installed twice, and a mask is computed by the same code as in `sonocad predict`.
"""

import hashlib
import logging
import os
import shutil
import site
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

import sonocad
from sonocad.errors import Refusal

logger = logging.getLogger(__name__)

MONAI_LABEL = "monailabel==0.8.5"
"""Installed without its own requirements, which would bring NumPy 1, SAM 2, MLflow and more."""
_IMPORTED = (
    "bcrypt>=4.1.2",
    "cachetools>=5.3.3",
    "dicomweb-client[gcp]>=0.59.1",
    "fastapi>=0.110.2,<0.171",
    "girder-client>=3.2.3",
    "httpx>=0.27",
    "legacy-cgi; python_version >= '3.13'",  # for MONAI Label's client
    "passlib>=1.7.4",
    "psutil",
    "pydantic-settings>=2.2.1",
    "pyjwt>=2.8",
    "pynrrd>=1",
    "python-multipart>=0.0.18",
    "requests>=2.31",
    "requests-toolbelt>=1",
    "schedule>=1.2.1",
    "setuptools",  # has distutils from Python 3.12 on
    "timeloop>=1.0.2",
    "uvicorn>=0.29,<0.59",
    "watchdog>=4",
)
_UNCHANGED = ("numpy", "pillow", "pydicom")
_NEVER_CALLED = ("itk", "pydicom_seg")
"""The server imports these for endpoints that the app closes. One is 500 MB, and the other fails under pydicom 3.
An empty folder satisfies the import, gives way to the real package, and counts as absent to MONAI."""


def default_folder() -> Path:
    return user_cache_path("sonocad") / "monailabel"


def requirements() -> list[str]:
    return [*_IMPORTED, *(f"{name}=={version(name)}" for name in _UNCHANGED)]


def environment_python(parent: Path) -> Path:
    """Give the interpreter of the environment under `parent`, and build it unless a finished one is there."""
    key = repr((MONAI_LABEL, requirements(), _NEVER_CALLED, sys.version, _layer()))
    folder = parent.absolute() / hashlib.sha256(key.encode()).hexdigest()[:12]
    python = venv_path(folder, "scripts") / ("python.exe" if os.name == "nt" else "python")
    finished = folder / "finished"
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if finished.is_file() and python.is_file():
            logger.info("Using MONAI Label's environment in %s.", folder)
        else:
            logger.info("Setting up MONAI Label in %s, once: about 130 MB, installed with pip.", folder)
            shutil.rmtree(folder, ignore_errors=True)
            _build(folder, python)
            finished.touch()
    return python


def venv_path(folder: Path, name: str) -> Path:
    return Path(sysconfig.get_path(name, "venv", dict.fromkeys(("base", "platbase"), str(folder))))


def _layer() -> str:
    """Give the text of a .pth file that appends the caller's packages, with what their own .pth files add."""
    folders = [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), *site.getsitepackages()]
    folders.append(str(Path(sonocad.__file__).resolve().parents[1]))
    return "".join(f"import site; site.addsitedir({folder!a})\n" for folder in folders)


def _build(folder: Path, python: Path) -> None:
    unsuitable = "Install sonocad under a Python that has venv and pip, or name a place with --environment."
    options = ["--without-pip"] if find_spec("pip") else []  # The caller's pip serves, if there is one.
    _run([sys.executable, "-m", "venv", *options, str(folder)], unsuitable)
    packages = venv_path(folder, "purelib")
    (packages / "sonocad-layer.pth").write_text(_layer(), encoding="ascii")
    install = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    for wanted in requirements(), ["--no-deps", "--ignore-installed", MONAI_LABEL]:
        _run([*install, *wanted], "Check that pip reaches a package index, and give the command again.")
    for name in _NEVER_CALLED:
        (packages / name).mkdir(exist_ok=True)
    _run([str(python), "-P", "-c", "import monailabel.app"], unsuitable)


def _run(command: list[str], remedy: str) -> None:
    try:
        subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        output = getattr(error, "stderr", None) or getattr(error, "stdout", None) or str(error)
        last = "\n".join(output.strip().splitlines()[-4:])
        raise Refusal(
            f"MONAI Label could not be set up under Python {sys.version.split()[0]}:\n{last}\n{remedy}"
        ) from None
