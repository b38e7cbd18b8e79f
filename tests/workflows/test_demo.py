from unittest import mock

from tests.support import contents, read_rows, sonocad


def test_a_second_demo_leaves_the_table_that_the_user_has_filled_in(tiny_run, tmp_path):
    (tmp_path / "run").symlink_to(tiny_run)
    options = "-o", tmp_path, "--set=simulated#images_per_patient=1", "--set=simulated#shape=[48,64]"
    table = tmp_path / "simulated-scans" / "cases.csv"
    with mock.patch("sonocad.workflows.demo.train"):
        assert str(table) in sonocad("demo", *options)
        table.write_text("image,label\nmine.png,benign\n")
        before = contents(table.parent)
        sonocad("demo", *options)
    assert contents(table.parent) == before
    assert len(read_rows(tmp_path / "predictions" / "predictions.csv")) == 4
