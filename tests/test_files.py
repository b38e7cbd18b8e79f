from pathlib import Path

import pytest

from sonocad.files import atomic_entries
from tests.support import contents


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    for name in "model/weights", "model/stale", "outdated", "mine":
        (tmp_path / name).write_text("old")
    return tmp_path


def write(folder):
    with atomic_entries(folder, outdated=["outdated", "absent"]) as new:
        (new / "model").mkdir()
        for name in "model/weights", "added":
            (new / name).write_text("new")


def test_entries_replace_those_of_their_names_and_leave_the_others(folder):
    write(folder)
    found = {path.relative_to(folder).as_posix(): content for path, content in contents(folder).items()}
    assert found == {"model": None, "model/weights": b"new", "added": b"new", "mine": b"old"}


@pytest.mark.parametrize("error", [PermissionError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", range(4))
def test_a_failure_at_any_move_leaves_the_folder_as_it_was(folder, monkeypatch, failing, error):
    before, rename, calls = contents(folder), Path.rename, []

    def rename_or_fail(source, target):
        calls.append(source)
        if len(calls) == failing + 1:
            raise error
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_or_fail)
    with pytest.raises(error):
        write(folder)
    assert contents(folder) == before
