import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from sonocad.cohort import read_cohort
from sonocad.cohort.inspection import inspect_cohort
from sonocad.screen.reference import reference_mask
from tests.radiomics.reference import CLASSES, FILTERED, assert_same, itk_image, pyradiomics
from tests.support import read_json, read_rows, sonocad, write_rows

RNG = np.random.default_rng(0)
IMAGE = RNG.integers(0, 256, (40, 51), np.uint8)
MASK = np.pad(np.tri(20, 31, 5, bool), 10)
ROW = {"image": "a.png", "mask": "m.png"}


@pytest.fixture
def folder(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    Image.fromarray(MASK).save(tmp_path / "m.png")
    return tmp_path


def features(folder, rows, *options, status=0):
    table = write_rows(folder / "table.csv", rows)
    said = sonocad("features", table, "-o", folder / "out.csv", "--overwrite", *options, status=status)
    return said if status == 2 else read_rows(folder / "out.csv")


def numbers(row):
    return {name: float(cell) for name, cell in row.items() if "_" in name and cell}


def test_values_and_record(folder):
    (row,) = features(folder, [ROW | {"spacing_mm": 0.5}], "--bin-width", 20, "--filters", "log,wavelet")
    assert (next(iter(row)), row["image"], row["error"], len(row)) == ("image", "a.png", "", 755)
    assert_same(numbers(row), pyradiomics(IMAGE, MASK, (0.5, 0.5), images=FILTERED, binWidth=20.0))
    record = read_json(folder / "out.settings.json")
    assert (record["settings"]["bin_width"], record["versions"]["numpy"]) == (20, np.__version__)


def test_patient_and_label_stand_beside_the_features_as_text(folder):
    (row,) = features(folder, [ROW | {"patient": "007", "label": "=bénin"}])
    assert list(row.items())[:3] == [("image", "a.png"), ("patient", "007"), ("label", "'=bénin")]
    assert (folder / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_the_users_other_columns_are_kept(folder):
    own = {"Age (years)": "061", "site": "Udine", "fold": "2", "note": "=1+1", "Error": "none"}
    (row,) = features(folder, [ROW | own])
    assert [row[name] for name in ("Age (years)", "site", "fold", "note")] == ["061", "Udine", "2", "'=1+1"]
    assert (row["input_Error"], row["error"]) == ("none", "")


@pytest.mark.parametrize(("slices", "steps"), [(1, [3, 3, 3]), (10, [2, 2, 2])])
def test_resampling_rounds_as_it_does_in_the_files_own_geometry(folder, slices, steps):
    """At these steps the new pixels lie on the old ones or midway between them, so rounding breaks ties."""
    paths = folder / "v.nrrd", folder / "l.nrrd"
    for array, path in zip((RNG.integers(0, 9, (slices, 40, 51), np.uint8), [MASK] * slices), paths, strict=True):
        image = itk_image(np.array(array))
        if slices > 1:
            image.SetOrigin((-101.3, 7.77, 31.9))
            image.SetDirection(sitk.Euler3DTransform((0, 0, 0), 0.1, 0.2, 0.3).GetMatrix())
        sitk.WriteImage(image, path)
    (folder / "p.yaml").write_text(
        "imageType: {Original: {}, LoG: {sigma: [3.0]}, Wavelet: {}}\nfeatureClass: {shape: , firstorder: }\n"
        f"setting: {{normalize: true, normalizeScale: 100, resampledPixelSpacing: {steps}}}"
    )
    (row,) = features(folder, [{"image": "v.nrrd", "mask": "l.nrrd"}], "--params", folder / "p.yaml")
    expected = pyradiomics(*paths, parameters=folder / "p.yaml")
    assert_same(numbers(row), expected)


def test_a_second_reader_gives_the_icc_and_a_filter(folder):
    rows = []
    for size in range(4, 10):
        for name, box in ("first", np.s_[:size, :20]), ("second", np.s_[10:30, 20 : 20 + size]):
            mask = np.zeros_like(MASK)
            mask[box] = True
            Image.fromarray(mask).save(folder / f"{name}{size}.png")
        rows.append({"image": "a.png", "mask": f"first{size}.png", "Reader 2": f"second{size}.png" * (size > 4)})
    found = features(folder, rows, "--second-mask", "Reader 2", "--min-icc", 0.9)
    table = {row["feature"]: row for row in read_rows(folder / "out.icc.csv")}
    assert list(table["original_shape2D_PixelSurface"].values())[1:] == ["1.0", "1.0", "1.0", "5", "yes"]
    assert table["original_firstorder_Mean"]["kept"] == "no"
    assert list(numbers(found[0])) == [name for name, row in table.items() if row["kept"] == "yes"]
    assert "at least 3 rows" in features(folder, rows[:3], "--second-mask", "Reader 2", status=2)
    assert "--perturb" in features(folder, rows, "--min-icc", 0.9, status=2)


def test_perturbing_changes_no_feature_and_is_repeatable(folder):
    rows = [{"image": "a.png", "roi": f"5 5 {size} {size}"} for size in (12, 20, 28, 36)]
    assert features(folder, rows) == features(folder, rows, "--perturb", 3)
    first = read_rows(folder / "out.icc.csv")
    area = next(row for row in first if row["feature"].endswith("PixelSurface"))
    assert float(area["lower"]) < float(area["icc"]) < float(area["upper"]) < 1 and float(area["icc"]) > 0.7
    features(folder, rows, "--perturb", 3)
    assert read_rows(folder / "out.icc.csv") == first


def test_bad_rows_cost_only_themselves_and_workers_keep_the_order(folder):
    masks = {"empty": MASK & False, "pixel": np.pad([[True]], ((9, 30), (9, 41))), "50 x 40": MASK[:, 1:]}
    for name, mask in masks.items():
        Image.fromarray(mask).save(folder / f"{name}.png")
    bad = {name: ROW | {"mask": f"{name}.png"} for name in masks} | {
        "does not exist": ROW | {"image": "=é.png"},
        "no region": {"image": "a.png"},
        "past the image": {"image": "a.png", "roi": "0 0 60 20"},
        "`frame` is": ROW | {"frame": "x"},
        "no frame 3": ROW | {"frame": 3},
    }
    good = [{"image": "a.png", "roi": f"1 2 {x} 12"} for x in range(3, 51)] * 2
    rows = features(folder, [*bad.values(), *good], "--workers", 2, status=1)
    for fault, row in zip(bad, rows, strict=False):
        assert fault in row["error"] and not numbers(row)
    assert rows[3]["image"] == "'=é.png"
    assert [(row["region"], float(row["original_shape2D_PixelSurface"])) for row in rows[len(bad) :]] == [
        ("roi", 10 * (x - 1)) for x in range(3, 51)
    ] * 2
    assert rows == features(folder, [*bad.values(), *good], "--workers", 1, status=1)


def test_colour_labels_and_column_names(folder):
    colour = Image.fromarray(RNG.integers(0, 256, (40, 51, 3), np.uint8))
    colour.save(folder / "colour.png")
    Image.fromarray(np.where(MASK, 2, 1).astype(np.uint8)).save(folder / "labels.png")
    (folder / "p.yaml").write_text("setting: {label: 2, resampledPixelSpacing: [0.7, 1.2]}")
    rows = [{"image": "colour.png", "Outline": "labels.png"}]
    (row,) = features(folder, rows, "--column", "mask=Outline", "--params", folder / "p.yaml")
    assert_same(numbers(row), pyradiomics(np.asarray(colour.convert("L")), MASK, resampledPixelSpacing=[0.7, 1.2]))


def test_a_cine_gives_its_middle_frame_and_says_so(folder):
    frames = [Image.fromarray(IMAGE // n) for n in (3, 1, 2)]
    frames[0].save(folder / "cine.tif", save_all=True, append_images=frames[1:])
    rows = features(folder, [ROW | {"image": "cine.tif"}, ROW | {"image": "cine.tif", "frame": 2}, ROW])
    assert [row["frame"] for row in rows] == ["1", "2", ""]
    assert numbers(rows[0]) == numbers(rows[2])
    assert numbers(rows[1])["original_firstorder_Maximum"] == IMAGE[MASK].max() // 2


def test_dots_give_the_region_and_are_painted_out(folder):
    image, angles = RNG.integers(40, 60, (80, 120), np.uint8), np.linspace(0, 2 * np.pi, 20, endpoint=False)
    image[(40 + 25 * np.sin(angles)).astype(int), (60 + 40 * np.cos(angles)).astype(int)] = 255
    Image.fromarray(image).save(folder / "dots.png")
    found = numbers(features(folder, [{"image": "dots.png", "mask": "dots"}])[0])
    assert found["original_shape2D_PixelSurface"] == pytest.approx(np.pi * 25 * 40, rel=0.1)
    assert found["original_firstorder_Maximum"] < 70


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_volumes(folder, suffix):
    volume, mask = RNG.integers(-300, 900, (5, 40, 51), np.int16), np.stack([MASK & False, *[MASK] * 4])
    paths = folder / f"v{suffix}", folder / f"l{suffix}"
    for array, path in zip((volume, mask), paths, strict=True):
        sitk.WriteImage(itk_image(array, (3, 0.5, 0.75)), path)
    whole = {"image": paths[0].name, "mask": paths[1].name}
    rows = features(folder, [whole, whole | {"frame": 3}, whole | {"mask": "m.png"}], status=1)
    assert "`frame`" in rows[2]["error"]
    assert_same(numbers(rows[1]), pyradiomics(volume[3], MASK, (0.5, 0.75)))

    both = features(folder, [whole, whole | {"frame": 3}], "--engine", "pyradiomics")
    expected = pyradiomics(*paths, classes=["shape", *CLASSES])
    assert numbers(both[0]) == pytest.approx(expected, rel=1e-6)
    assert numbers(rows[0]) == pytest.approx(expected, rel=1e-6)
    assert_same(numbers(both[1]), numbers(rows[1]))


@pytest.mark.parametrize("workers", [1, 2])
def test_too_many_grey_levels_are_refused_and_leave_nothing(folder, workers):
    Image.fromarray(IMAGE.astype(np.uint16) * 257).save(folder / "deep.png")
    before = {*folder.iterdir(), folder / "table.csv"}
    said = features(folder, [ROW | {"image": "deep.png"}] * 20, "--bin-width", 1, "--workers", workers, status=2)
    assert "row " in said and "--bin-width near 1000" in said
    assert set(folder.iterdir()) == before


def test_no_file_is_replaced_unasked(folder):
    table, output = write_rows(folder / "cases.csv", [ROW]), folder / "out.csv"
    output.write_text("mine")
    assert "--overwrite" in sonocad("features", table, "-o", output, status=2)
    assert "is an input" in sonocad("features", folder, "-o", table, "--overwrite", status=2)
    assert "CSV" in sonocad("features", table, "-o", folder / "a.png", "--overwrite", status=2)
    assert "is a file" in sonocad("features", table, "-o", output / "deeper.csv", status=2)
    assert (output.read_text(), read_rows(table)) == ("mine", [ROW])


def test_refusals(folder):
    assert "--column mask=" in features(folder, [{"image": "a.png"}], status=2)
    assert "Keep one" in features(folder, [ROW], "--bin-width", 5, "--bin-count", 8, status=2)
    assert "sigma is not" in features(folder, [ROW], "--set", "sigma=2", status=2)


def test_settings_that_are_likely_a_mistake_get_a_warning(folder):
    table = write_rows(folder / "table.csv", [ROW, ROW | {"spacing_mm": 0.1}])
    said = sonocad("features", table, "-o", folder / "out.csv", "--normalize", "--set", "classes=shape,glcm")
    assert "few grey levels" in said and "1 of 2 images have no pixel spacing" in said and "add `shape2D`" in said


def test_label_is_the_masks_value_in_pyradiomicss_table(folder):
    Image.fromarray((MASK + 2 * np.pad(np.ones((4, 5)), ((0, 36), (0, 46)))).astype(np.uint8)).save(folder / "two.png")
    rows = [{"Image": "a.png", "Mask": "two.png", "Label": value} for value in (1, 2)]
    areas = [numbers(row)["original_shape2D_PixelSurface"] for row in features(folder, rows, "--mask-value", 1)]
    assert areas == [MASK.sum(), 20]
    assert "several labels" in features(folder, rows, "--label", "Label", status=1)[0]["error"]


def test_force_2d_keeps_textures_within_slices(folder):
    paths = folder / "v.nrrd", folder / "l.nrrd"
    for array, path in zip((RNG.integers(0, 200, (3, 40, 51), np.int16), np.stack([MASK] * 3)), paths, strict=True):
        sitk.WriteImage(itk_image(array, (3, 0.5, 0.75)), path)
    (folder / "p.yaml").write_text("{setting: {force2D: true}, featureClass: {glszm: }}")
    options = "--params", folder / "p.yaml"
    (row,) = features(folder, [{"image": "v.nrrd", "mask": "l.nrrd"}], *options)
    assert numbers(row) == pytest.approx(pyradiomics(*paths, classes=["glszm"], force2D=True))


def test_features_and_check_take_the_frame_that_the_mask_is_drawn_on(folder):
    frames = [Image.fromarray(IMAGE // n) for n in (1, 2, 3)]
    frames[0].save(folder / "cine.tif", save_all=True, append_images=frames[1:])
    np.save(folder / "m.npy", [MASK, MASK & False, MASK & False])
    assert features(folder, [{"image": "cine.tif", "mask": "m.npy"}])[0]["frame"] == "0"
    inspect_cohort(cohort := read_cohort(folder / "table.csv"), read_mask=reference_mask)
    assert (cohort.cases[0].frame, cohort.cases[0].mask_box) == (0, (10, 10, 35, 30))
