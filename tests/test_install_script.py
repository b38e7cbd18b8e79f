"""What the installer asks for. pip itself is a stand-in here; CI's own set-up runs the real one."""

import subprocess
from unittest import mock

import pytest

from scripts import install


def pip_installs(*, platform="linux", version=(3, 11), gpu=False, config="", cuda=False, test=False, failing=None):
    calls = []

    def run(command, check=False, **_):
        calls.append(" ".join(map(str, command)))
        result = subprocess.CompletedProcess(command, int(bool(failing) and failing in calls[-1]), config)
        if check:
            result.check_returncode()
        return result

    with (
        mock.patch.object(install, "sys", platform=platform, version_info=version),
        mock.patch("shutil.which", return_value="nvidia-smi" if gpu else None),
        mock.patch("subprocess.run", run),
    ):
        install.install("python", test=test, cuda=cuda)
    return [call for call in calls if " install " in call]


@pytest.mark.parametrize(("version", "tried"), [((3, 11), True), ((3, 12), False), ((3, 13), False)])
def test_the_installation_goes_on_without_pyradiomics(version, tried):
    calls = pip_installs(version=version, test=True, failing="pyradiomics")
    assert any("pyradiomics" in call for call in calls) == tried
    assert "pydicom" in calls[-1]


@pytest.mark.parametrize("failing", [None, install.CPU_BUILDS])
def test_linux_without_a_gpu_asks_for_the_cpu_build_first(failing):
    torch, ours = pip_installs(failing=failing)
    assert install.CPU_BUILDS in torch and torch.endswith("torch torchvision")
    assert install.CPU_BUILDS not in ours and "--editable" in ours


@pytest.mark.parametrize(
    "machine",
    [{"gpu": True}, {"cuda": True}, {"platform": "win32"}, {"platform": "darwin"}, {"config": "global.index-url='x'"}],
)
def test_others_take_pytorch_from_the_usual_index(machine):
    (only,) = pip_installs(**machine)
    assert "index-url" not in only
