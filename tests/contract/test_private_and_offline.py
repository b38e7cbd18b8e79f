"""With its weights cached, no bundle needs the network, and what is passed around names nobody."""

import shutil
import socket
from unittest import mock

from sonocad.studies.generalist import backbone
from tests.support import answers, read_rows, sonocad, write_rows

PRIVATE_FILES = {"predictions.csv", "gallery.html", "report_data.json", "trained_on.json"}


def test_it_trains_and_predicts_offline_and_only_private_files_name_anyone(trained, tmp_path):
    (folder := tmp_path / "data" / "PLANTEDfolder").mkdir(parents=True)
    rows = [
        row
        | {"image": shutil.copy(row["image"], folder / f"PLANTEDfile{n}.png"), "patient": f"PLANTED{row['patient']}"}
        for n, row in enumerate(trained.rows)
    ]
    rows = [
        row | {"name": f"PLANTEDname {row['patient']}", "sonographer": f"PLANTEDstaff{row['fold']}"} for row in rows
    ]
    table = write_rows(tmp_path / "data" / "cases.csv", rows)
    tested = write_rows(tmp_path / "data" / "tested.csv", [row for row in rows if row["fold"] == "0"])
    (folder / "PLANTEDbroken.png").write_bytes(b"no picture")
    new = write_rows(
        tmp_path / "data" / "new.csv", [*read_rows(tested), rows[0] | {"image": folder / "PLANTEDbroken.png"}]
    )
    out, overlays = tmp_path / "out", [f"--overlay={name}" for name in trained.overlays]
    backbone.pretrained_transformer.cache_clear()
    with mock.patch.object(socket, "getaddrinfo") as look_up, mock.patch.object(socket.socket, "connect") as connect:
        look_up.side_effect = connect.side_effect = OSError("offline")
        log = sonocad("train", trained.bundle, table, "-o", out / "run", "--folds=0", *overlays)
        log += sonocad("predict", out / "run", new, "-o", out / "predicted", status=1)
    assert not look_up.called and not connect.called
    assert answers(out / "predicted")[:-1] == answers(out / "run")
    assert "planted" not in log.casefold()
    naming = {file.name for file in out.rglob("*") if file.is_file() and b"planted" in file.read_bytes().lower()}
    assert naming == PRIVATE_FILES
