#!/usr/bin/env python3
"""Make .venv and install sonocad into it, on Linux, macOS or Windows. It does nothing if that has been done."""

import argparse
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CPU_BUILDS = "https://download.pytorch.org/whl/cpu"


def wants_cpu_build(pip_config: str) -> bool:
    """Whether to avoid PyPI's PyTorch, which has 3 GB of CUDA libraries on Linux. A user's own index is kept."""
    return sys.platform == "linux" and not shutil.which("nvidia-smi") and "index-url" not in pip_config


def install(python: Path, *, test: bool, cuda: bool) -> None:
    def pip(*arguments: str, check: bool = True) -> bool:
        # Python compiles the few files that it uses when it first imports them. Compiling all would take minutes.
        command = [str(python), "-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"]
        return subprocess.run([*command, *arguments], cwd=ROOT, check=check).returncode == 0

    pip_config = subprocess.run([python, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    cpu_builds = "--retries=1", "--no-deps", f"--index-url={CPU_BUILDS}", "torch", "torchvision"
    if not cuda and wants_cpu_build(pip_config) and not pip(*cpu_builds, check=False):
        print("PyTorch's build for CPUs could not be had. Taking the larger one from PyPI.", file=sys.stderr)
    pip("--editable", ".[test]" if test else ".[dicom]")
    if test:
        # PyRadiomics builds only under Python 3.11 with a C compiler. Its build imports NumPy without declaring it.
        if sys.version_info >= (3, 12) or not pip("--no-build-isolation", "pyradiomics==3.0.1", check=False):
            print("PyRadiomics needs Python 3.11 and a C compiler. Tests that use it are skipped.", file=sys.stderr)
        # A stock installation of MONAI Label has pydicom 2, so the loader is tested under that too.
        pip("--upgrade", "--no-deps", "--target", ".venv/pydicom2", "pydicom==2.4.4")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--test", action="store_true", help="add the test tools and reference libraries")
    parser.add_argument("--cuda", action="store_true", help="take PyTorch with CUDA, though this machine has no GPU")
    options = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036
        raise SystemExit("sonocad needs Python 3.11 or later. Run this script with one.")
    folder = ROOT / ".venv"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamps = [folder / "installed", folder / "installed-test"] if options.test else [folder / "installed"]
    wanted = os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes() + Path(__file__).read_bytes()
    if python.exists() and stamps[-1].is_file() and stamps[-1].read_bytes() == wanted:
        return
    print("Installing into .venv. The first time takes a few minutes.", file=sys.stderr)
    try:
        if not (python.exists() and any(python.parent.glob("pip*"))):
            venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        install(python, test=options.test, cuda=options.cuda)
    except subprocess.CalledProcessError:
        raise SystemExit("The installation failed for the reason above. Mend that, and run this again.") from None
    for stamp in stamps:
        stamp.write_bytes(wanted)


if __name__ == "__main__":
    main()
