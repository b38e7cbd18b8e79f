"""Which PyTorch the installer asks for. pip itself is a stand-in here; CI's own set-up runs the real one."""

import subprocess
from unittest import mock

import pytest

from scripts import install


def pip_installs(*, platform="linux", gpu=False, config="", cuda=False, cpu_index_works=True):
    calls = []

    def run(command, **_):
        calls.append(" ".join(map(str, command)))
        return subprocess.CompletedProcess(
            command, int(install.CPU_BUILDS in calls[-1] and not cpu_index_works), config
        )

    with (
        mock.patch.object(install, "sys", platform=platform),
        mock.patch("shutil.which", return_value="nvidia-smi" if gpu else None),
        mock.patch("subprocess.run", run),
    ):
        install.install("python", test=False, cuda=cuda)
    return [call for call in calls if " install " in call]


@pytest.mark.parametrize("works", [True, False])
def test_linux_without_a_gpu_asks_for_the_cpu_build_first(works):
    torch, ours = pip_installs(cpu_index_works=works)
    assert install.CPU_BUILDS in torch and torch.endswith("torch torchvision")
    assert install.CPU_BUILDS not in ours and "--editable" in ours


@pytest.mark.parametrize(
    "machine",
    [{"gpu": True}, {"cuda": True}, {"platform": "win32"}, {"platform": "darwin"}, {"config": "global.index-url='x'"}],
)
def test_others_take_pytorch_from_the_usual_index(machine):
    (only,) = pip_installs(**machine)
    assert "index-url" not in only
