"""`--help` and `list`."""

import re
import shlex

import pytest
from typer.main import get_command

from sonocad.bundle import bundle_names
from sonocad.cli import app
from sonocad.cli.examples import EXAMPLES
from tests.support import sonocad

COMMANDS = get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_examples_that_it_accepts(name):
    shown = sonocad(name, "--help")
    for example in EXAMPLES[name]:
        assert f"  sonocad {example}\n" in shown
        COMMANDS[name].make_context(name, shlex.split(example)[1:])


@pytest.mark.parametrize("name", bundle_names())
def test_each_bundle_is_listed_and_each_of_its_settings_has_a_meaning(name):
    assert re.search(rf"^  {name} +\w", sonocad("list"), re.M)
    shown = sonocad("list", name)
    assert "  fold_count = 5\n" in shown and "dataset_dir" not in shown
    assert not re.findall(r"^  (\w+) = .*\n(?!      (?!Give ))", shown, re.M)


def test_an_unknown_bundle_is_refused_with_the_known_ones():
    assert "generalist" in sonocad("list", "general", status=2)
