import json
import subprocess
import sys
from importlib.metadata import version

import pytest

from sonocad.errors import Refusal
from sonocad.integrations.monai_label import environment
from tests.integrations.monai_label.server import scripts


def test_the_environment_adds_the_server_and_shares_all_that_computes_a_mask():
    names = "torch", "monai", "numpy", "pillow", "pydicom", "scipy", "SimpleITK", "monailabel"
    code = f"import importlib.metadata as m, json; print(json.dumps([m.version(name) for name in {names}]))"
    found = json.loads(subprocess.check_output([scripts() / "python", "-c", code]))
    assert found == [*map(version, names[:-1]), "0.8.5"]
    assert not list(environment.venv_path(scripts().parent, "purelib").glob("torch*"))


def test_a_finished_environment_is_reused_and_an_unfinished_or_outdated_one_is_not(tmp_path, monkeypatch):
    builds = []

    def build(folder, python):
        builds.append(folder.exists())
        python.parent.mkdir(parents=True)
        python.touch()
        if len(builds) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(environment, "_build", build)
    with pytest.raises(KeyboardInterrupt):
        environment.environment_python(tmp_path)
    python = environment.environment_python(tmp_path)
    assert environment.environment_python(tmp_path) == python
    assert builds == [False, False]
    monkeypatch.setattr(environment, "MONAI_LABEL", "monailabel==0.8.6")
    assert environment.environment_python(tmp_path) != python


def test_a_failed_set_up_is_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(Refusal, match=r"(?s)No matching distribution.*reaches a package index"):
        environment.environment_python(tmp_path)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "no python"))
    with pytest.raises(Refusal, match="has venv and pip"):
        environment.environment_python(tmp_path)
    assert not list(tmp_path.glob("*/finished"))
