import base64
import io
import logging
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sonocad.audit import audit_cohort, inspect_and_audit
from sonocad.audit.page import MARK, MOST_PICTURES, OUTLINE, write_page
from sonocad.cohort import DataOptions, inspect_cohort, read_cohort, simulate_cohort
from sonocad.errors import Refusal
from sonocad.runs.trained_on import FILE, TrainedOn
from sonocad.transforms import reference_mask
from sonocad.workflows.check import check
from tests.audit.copies import altered, draw_text
from tests.support import movable_rows, read_json, write_rows

OPTIONS = DataOptions()


def audited(table):
    cohort = read_cohort(table)
    inspect_cohort(cohort, read_mask=reference_mask)
    return cohort.cases, audit_cohort(cohort)


def by_kind(findings):
    return {finding["kind"]: finding["images"] for finding in findings}


@pytest.fixture(scope="module")
def faulty(scans, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret")
    lesion = np.pad(np.full((100, 100), 255, np.uint8), ((100, 100), (150, 150)))
    pictures = {f"secret{index}": scan[0] for index, scan in enumerate(scans)} | {
        "copy": altered(scans[0], "all", np.random.default_rng(0))[0],
        "blank": lesion * 0 + 9,
        "lesion": lesion,
        "empty": lesion * 0,
        "inverted": ~lesion,
        "small": lesion[::2],
    }
    for name, pixels in pictures.items():
        Image.fromarray(pixels).save(folder / f"{name}.png")
    (folder / "broken.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    rows = [
        ("secret0.png", "lesion.png", "benign", "secret-a", 0),
        ("copy.png", "", "malignant", "secret-b", 1),
        ("secret1.png", "empty.png", "malignant", "secret-c", 0),
        ("secret2.png", "lesion.png", "normal", "SECRET-C", 1),
        ("secret3.png", "empty.png", "normal", "secret-d", 0),
        ("secret4.png", "small.png", "Benign", "secret-e", 1),
        ("secret5.png", "inverted.png", "bening", "secret-f", 1),
        ("secret6.png", "", '<b>&"', "secret-g", 1),
        ("secret7.png", "", "", "secret-h", 1),
        ("blank.png", "", "benign", "secret-i", 0),
        ("broken.png", "", "benign", "secret-j", 0),
        ("gone.png", "", "benign", "secret-k", 0),
    ]
    columns = "image", "mask", "label", "patient", "fold"
    return write_rows(folder / "cases.csv", [dict(zip(columns, row, strict=True)) for row in rows])


def test_every_planted_fault_is_found_and_the_page_names_no_one(faulty, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "sonocad"):
        errors = check(faulty, OPTIONS, json_file=tmp_path / "check.json", page=tmp_path / "check.html")["errors"]
    found = read_json(tmp_path / "check.json")
    assert errors == found["errors"]
    assert found["duplicates"] == [pair := ["secret0.png", "copy.png"]]
    assert by_kind(found["errors"]) == {
        "unreadable": ["broken.png", "gone.png"],
        "unusable_row": ["secret4.png", "secret5.png"],
        "blank": ["blank.png"],
        "patient_across_folds": ["secret1.png", "secret2.png"],
        "cannot_train": [],
    }
    warnings = by_kind(found["warnings"])
    assert len(warnings.pop("small_class")) == 11
    assert warnings == {
        **dict.fromkeys(("duplicates", "conflicting_labels", "duplicates_across_folds"), pair),
        "duplicates_across_patients": pair,
        "empty_mask": ["secret1.png"],
        "mask_on_normal": ["secret2.png"],
        "label_spelling": ["secret5.png"],
        "label_case": [],
        "unannotated": ["secret7.png"],
    }
    logged = "\n".join(caplog.messages)
    assert "row 2 (case-0001, secret0.png, label 'benign'); row 3 (case-0002, copy.png, label 'malignant')" in logged
    assert "'Benign', 'benign' count as 'benign'" in logged
    assert found["cases"][1].items() >= {"code": "case-0002", "image": "copy.png", "group": 0}.items()
    page = re.sub(r'"data:[^"]*"', "", (tmp_path / "check.html").read_text(encoding="utf-8"))
    assert "case-0002" in page and "&lt;b&gt;&amp;&#34;" in page
    assert not re.search(r"(?i)secret|\.png|\.csv|<b>|<script|https?:", page)


def test_one_pass_on_several_threads_finds_what_two_passes_find(faulty, monkeypatch):
    cases, expected = audited(faulty)
    monkeypatch.setattr("sonocad.parallel.thread_count", lambda: 3)
    cohort = read_cohort(faulty)
    audit = inspect_and_audit(cohort)
    assert cohort.cases == cases
    assert (audit.findings, audit.marks, audit.duplicates) == (expected.findings, expected.marks, expected.duplicates)


def test_the_check_does_not_import_pytorch():
    code = "import sys, sonocad.workflows.jobs, sonocad.workflows.check; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_sound_cohort_has_no_finding(tmp_path):
    table = simulate_cohort(tmp_path, patients=24, images_per_patient=2, shape=(48, 64))
    assert check(table, OPTIONS, json_file=tmp_path / "check.json")["errors"] == []
    found = read_json(tmp_path / "check.json")
    assert found["errors"] == found["warnings"] == found["duplicates"] == []


def test_only_its_own_files_are_replaced(small_cohort, tmp_path):
    table = write_rows(tmp_path / "cases.csv", movable_rows(small_cohort))
    for option in "json_file", "page":
        (path := tmp_path / option).write_text('{"errors": []}')
        with pytest.raises(Refusal, match="--overwrite"):
            check(table, OPTIONS, **{option: path})
        assert path.read_text() == '{"errors": []}'
        check(table, OPTIONS, **{option: path}, overwrite=True)
        check(table, OPTIONS, **{option: path})
        for wrong, reason in (table, "part of the data"), (tmp_path, "not a file"), (table / "x", "under a file"):
            with pytest.raises(Refusal, match=reason):
                check(table, OPTIONS, **{option: wrong}, overwrite=True)
    with pytest.raises(Refusal, match="both"):
        check(table, OPTIONS, json_file=tmp_path / "one", page=tmp_path / "one")


def test_groups_join_by_pixels_alone_and_are_renumbered(faulty):
    cases, audit = audited(faulty)
    assert [case.group for case in cases[:5]] == [0, 1, 2, 2, 3]
    audit.join_groups(cases)
    assert [case.group for case in cases[:5]] == [0, 0, 1, 1, 2]
    bare = write_rows(faulty.with_name("bare.csv"), [{"image": case.name} for case in cases])
    assert audited(bare)[1].duplicates == audit.duplicates == [[0, 1]]
    assert not any("secret" in finding.public for finding in audit.findings)


def test_frames_of_one_cine_are_not_listed_but_a_repeated_row_is(scans, tmp_path):
    import nibabel

    nibabel.save(nibabel.Nifti1Image(np.stack([scans[0][0].T] * 2, axis=2), np.eye(4)), tmp_path / "scan.nii")
    for frames, expected in ((0, 1), []), ((1, 1), [[0, 1]]):
        table = write_rows(tmp_path / "cases.csv", [{"image": "scan.nii", "frame": frame} for frame in frames])
        assert audited(table)[1].duplicates == expected


def test_the_page_is_bounded_and_hides_text(scans, tmp_path):
    picture = Image.fromarray(scans[0][0] // 2)
    draw_text(picture, np.random.default_rng(0))
    picture.save(tmp_path / "scan.png")
    (case,), audit = audited(write_rows(tmp_path / "cases.csv", [{"image": "scan.png"}]))
    (finding,) = audit.findings
    many = replace(audit, findings=[replace(finding, groups=[[0]] * 5000)])
    write_page(tmp_path / "page.html", [case], many, generator="")
    pictures = re.findall(r'base64,([^"]+)"', (tmp_path / "page.html").read_text(encoding="utf-8"))
    assert (finding.kind, len(pictures)) == ("text", MOST_PICTURES)
    picture.thumbnail((256, 256))
    # White text would show in green, of which the magenta box around it has little.
    green = Image.open(io.BytesIO(base64.b64decode(pictures[0]))).getchannel("G")
    assert np.max(green) < 170 < 200 < np.max(picture)


def test_a_record_recognises_copies_of_scans_that_are_gone(faulty, tmp_path):
    folder = shutil.copytree(faulty.parent, tmp_path / "training")
    trained, audit = audited(folder / "cases.csv")
    TrainedOn().plus([trained[0], trained[4]], audit.signatures).write(tmp_path)
    shutil.rmtree(folder)
    assert (tmp_path / FILE).stat().st_size < 4000
    cases, audit = audited(faulty)
    options = {"model": "It", "distinct_patients": False}
    record = TrainedOn.read(tmp_path).plus([cases[5]])
    (problem,) = record.problems(cases[1:4], signatures=audit.signatures, **options)
    assert "near-duplicates of 1 of these 3 scans" in problem and "row 3. Leave" in problem
    assert record.problems(cases[1:4], **options) == []


def test_a_damaged_record_is_refused(tmp_path):
    (tmp_path / FILE).write_text('{"digests": [], "patients": [], "sketches": ["AAAA"]}')
    with pytest.raises(Refusal, match="damaged"):
        TrainedOn.read(tmp_path)


def test_the_page_shows_a_masks_outline_and_boxes_the_calipers(scans, tmp_path):
    pixels = scans[0][0].copy()
    for x in 60, 340:
        pixels[143:158, x] = pixels[150, x - 7 : x + 8] = 255
    y, x = np.indices(pixels.shape)
    Image.fromarray(pixels).save(tmp_path / "scan.png")
    Image.fromarray(np.hypot(y - 150, x - 200) < 80).save(tmp_path / "disc.png")
    table = write_rows(tmp_path / "cases.csv", [{"image": "scan.png", "mask": "disc.png"}])
    write_page(tmp_path / "check.html", *audited(table), generator="")
    page = (tmp_path / "check.html").read_text(encoding="utf-8")
    picture = Image.open(io.BytesIO(base64.b64decode(re.search(r'jpeg;base64,([^"]*)', page)[1])))

    def drawn_in(colour):
        return np.argwhere(np.abs(np.asarray(picture, int) - colour).max(-1) < 60) * pixels.shape[1] / picture.width

    assert "Marks: calipers" in page
    radii = np.hypot(*(drawn_in(OUTLINE) - (150, 200)).T)
    assert len(radii) > 100 and np.abs(radii - 80).max() < 5
    distances = np.abs(drawn_in(MARK)[:, None] - [(150, 60), (150, 340)]).max(-1)
    assert distances.min(0).max() < 20 and distances.min(1).max() < 25
