"""What a command does before and while it imports PyTorch. Each test needs a process of its own."""

import subprocess
import sys

import pytest

REFUSE = """
import sys
from sonocad.cli import app
status = app(sys.argv[1:], standalone_mode=False)
print(status, sorted({"numpy", "torch", "monai"} & sys.modules.keys()))
"""

DEFER = """
import sys
from sonocad.cli.startup import slow_imports
with slow_imports():
    import monai
slow = {"matplotlib", "pandas", "sklearn", "torchvision", "scipy.signal", "torch.distributed.optim", "sympy"}
assert not slow & sys.modules.keys(), slow & sys.modules.keys()

assert monai.data.ultrasound_confidence_map.hilbert([1, 0, -1, 0])[1] == 1j  # a deferred function
import pandas
assert monai.data.CSVDataset(pandas.DataFrame({"a": [7]}))[0] == {"a": 7}  # a deferred module and class
from monai.apps.detection.networks.retinanet_detector import Matcher
assert Matcher(0.5, 0.4).high_threshold == 0.5  # from deep inside a deferred package
"""

INTERFACE = """
import gc, sys
hooks, frozen = list(sys.meta_path), gc.get_freeze_count()
import sonocad
assert {name for name in sys.modules if name.startswith("sonocad")} == {"sonocad", "sonocad.errors"}
try:
    sonocad.train("gss", "absent.csv", "out", epohcs=5)
except sonocad.Refusal as refusal:
    print(refusal)
assert not {"numpy", "torch", "typer", "sonocad.cli"} & sys.modules.keys()
assert sys.meta_path == hooks and gc.isenabled() and gc.get_freeze_count() == frozen
"""


def python(code, *arguments, cwd=None):
    result = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train gs absent.csv -o out", "one of:"),
        ("train gss absent.csv -o out --set epohcs=5", "Did you mean 'epochs'?"),
        ("train gss absent.csv -o out --vary epochs=1,0", "whole number from 1"),
        ("train gss absent.csv -o out --overlay papers", "no config 'papers'"),
        ("predict breast-lesion absent.png -o out --set width=8", "belongs to the trained model"),
        ("evaluate gss absent.csv -o out", "no trained model"),
        ("demo --bundle gs", "one of:"),
        ("label gs --studies absent", "one of:"),
        ("pack gs -o out", "one of:"),
    ],
)
def test_a_bad_name_or_setting_is_refused_before_the_data_and_the_slow_imports(command, cause, tmp_path):
    result = python(REFUSE, *command.split(), cwd=tmp_path)
    first, last = result.stdout.splitlines()
    assert first.startswith("sonocad ")
    assert last == "2 []"
    assert cause in result.stderr


def test_monais_optional_libraries_wait_until_it_uses_them():
    python(DEFER)


def test_the_python_interface_starts_at_once_and_leaves_the_process_as_it_is(tmp_path):
    assert "Did you mean 'epochs'?" in python(INTERFACE, cwd=tmp_path).stdout
