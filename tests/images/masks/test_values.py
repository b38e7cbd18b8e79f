import csv

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image, ImageFilter
from scipy import ndimage

from sonocad.errors import ImageError
from sonocad.images import load_mask, read_header, write_mask

SHAPE = (60, 90)
ROW, COLUMN = np.indices(SHAPE)
LESION = ((ROW - 22) / 13) ** 2 + ((COLUMN - 30) / 21) ** 2 < 1
OTHER = (ROW > 40) & (ROW < 55) & (COLUMN > 60) & (COLUMN < 80)


def paint(inside, outside=0, *, region=LESION, dtype=np.uint8):
    return Image.fromarray(np.where(region[..., None], inside, outside).astype(dtype).squeeze())


def indexed(indices, palette):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette)
    return image


def saved(image, path, **options):
    image.save(path, **options)
    return [path]


CRISP = {
    "0/1": paint(1),
    "0/255": paint(255),
    "1-bit": Image.fromarray(LESION),
    "16-bit": paint(65535, dtype=np.uint16),
    "palette": indexed(LESION, [0, 0, 0, 128, 0, 0]),
    "palette with black last": indexed(~LESION, [255, 255, 255, 0, 0, 0]),
    "palette all black": indexed(LESION, [0] * 6),
    "blue": paint((0, 0, 255)),
    "on opaque black": paint((255, 255, 255, 255), (0, 0, 0, 255)),
    "on transparent white": paint((255, 0, 0, 100), (255, 255, 255, 0)),
    "black on transparent": paint((0, 0, 0, 255)),
}


@pytest.mark.parametrize("kind", CRISP)
def test_crisp_masks(tmp_path, kind):
    mask = load_mask(saved(CRISP[kind], tmp_path / "m.png"), SHAPE)
    np.testing.assert_array_equal(mask, LESION, strict=True)


@pytest.mark.parametrize("quality", [30, 75, 95])
@pytest.mark.parametrize("ink", [255, 100, (255, 255, 255), (255, 0, 0), (0, 128, 0), (0, 0, 255)])
def test_jpeg_ringing(tmp_path, ink, quality):
    mask = load_mask(saved(paint(ink), tmp_path / "m.jpg", quality=quality), SHAPE)
    assert (mask != LESION).sum() <= (0.04 if isinstance(ink, tuple) else 0.005) * LESION.sum()


@pytest.mark.parametrize("ink", [255, (255, 200, 0), (0, 0, 0, 255)])
@pytest.mark.parametrize("radius", [0.5, 1, 2])
def test_soft_edges(tmp_path, ink, radius):
    mask = load_mask(saved(paint(ink).filter(ImageFilter.GaussianBlur(radius)), tmp_path / "m.png"), SHAPE)
    assert (mask != LESION).sum() <= 0.02 * LESION.sum()


def test_a_few_shades_of_anti_aliasing(tmp_path):
    image = paint(255).reduce(2)
    assert len(image.getcolors()) == 5
    paths = saved(image, tmp_path / "m.png")
    for value in (None, 255):
        np.testing.assert_array_equal(load_mask(paths, (30, 45), value=value), np.asarray(image) > 127)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("region", [ROW < 0, ROW >= 0, (ROW == 7) & (COLUMN < 30)], ids=["empty", "full", "line"])
def test_extremes(tmp_path, region, suffix):
    paths = saved(paint(255, region=region), tmp_path / f"m{suffix}")
    np.testing.assert_array_equal(load_mask(paths, SHAPE), region)


def two_labels(first, second):
    return Image.fromarray(np.asarray(paint(first)) + np.asarray(paint(second, region=OTHER)))


@pytest.mark.parametrize(
    ("image", "name", "values", "listed"),
    [
        (two_labels(1, 2), "m.png", (1, 2), "1, 2"),
        (two_labels(1, 255), "m.png", (1, 255), "1, 255"),
        (two_labels(128, 255), "m.png", (128, 255), "128, 255"),
        (two_labels(128, 255), "m.jpg", (128, 255), "128, 255"),
        (two_labels((255, 0, 0), (0, 255, 0)), "m.png", (0xFF0000, 0x00FF00), "0x00ff00, 0xff0000"),
        (indexed(LESION + 2 * OTHER, [0, 0, 0, 128, 0, 0, 0, 128, 0]), "m.png", (1, 2), "1, 2"),
    ],
)
def test_several_labels_need_a_choice(tmp_path, image, name, values, listed):
    paths = saved(image, tmp_path / name)
    with pytest.raises(ImageError, match=rf"{name} has several labels \({listed}.*--mask-value"):
        load_mask(paths, SHAPE)
    for value, region in zip(values, (LESION, OTHER), strict=True):
        assert (load_mask(paths, SHAPE, value=value) != region).sum() <= (8 if name == "m.jpg" else 0)
    assert not load_mask(paths, SHAPE, value=60).any()


@pytest.mark.parametrize(("first", "second"), [(2, 1), (255, 128), (128, 255)])
def test_a_label_of_one_pixel_is_still_a_label(tmp_path, first, second):
    pixels = np.array(paint(first))
    pixels[55, 80] = second
    with pytest.raises(ImageError, match="several labels"):
        load_mask(saved(Image.fromarray(pixels), tmp_path / "m.png"), SHAPE)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *((kind, 1) for kind in ("0/1", "0/255", "1-bit", "16-bit", "palette", "palette with black last")),
        ("0/255", 255),
        ("0/255", 0xFFFFFF),
        ("palette", "0x800000"),
        ("blue", "0x0000FF"),
        ("on transparent white", 0xFF0000),
    ],
)
def test_a_value_that_names_the_label(tmp_path, kind, value):
    np.testing.assert_array_equal(load_mask(saved(CRISP[kind], tmp_path / "m.png"), SHAPE, value=value), LESION)


@pytest.mark.parametrize(
    ("kind", "value"),
    [("0/1", 2), ("0/1", 255), ("palette", 2), ("0/255", 2), ("0/255", 128), ("0/255", 0xFF0000), ("blue", 1)],
)
def test_a_mask_without_the_chosen_label_is_empty(tmp_path, kind, value):
    assert not load_mask(saved(CRISP[kind], tmp_path / "m.png"), SHAPE, value=value).any()


def test_a_name_cannot_choose_among_numbers(tmp_path):
    with pytest.raises(ImageError, match="not names such as lesion; add --mask-value 255"):
        load_mask(saved(paint(255), tmp_path / "m.png"), SHAPE, value="lesion")


def test_labels_stored_as_scaled_floats(tmp_path):
    image = nibabel.Nifti1Image((LESION + 3.0 * OTHER).T / 1.0001, np.eye(4))
    image.set_data_dtype(np.uint8)
    nibabel.save(image, path := tmp_path / "m.nii")
    assert 1 not in nibabel.load(path).get_fdata()
    for value, region in (1, LESION), (3, OTHER):
        np.testing.assert_array_equal(load_mask([path], SHAPE, value=value), region)


def test_close_labels_with_soft_edges_are_neither_merged_nor_lost(tmp_path):
    gland = (ROW > 3) & (ROW < 50) & (COLUMN > 3) & (COLUMN < 70)
    levels = Image.fromarray((100 * gland + 20 * LESION).astype(np.uint8))
    paths = saved(levels.filter(ImageFilter.GaussianBlur(0.8)), tmp_path / "m.png")
    with pytest.raises(ImageError, match=r"several labels \(100, 120\)"):
        load_mask(paths, SHAPE)
    assert (load_mask(paths, SHAPE, value=120) != LESION).sum() <= 0.02 * LESION.sum()


@pytest.mark.parametrize("method", ["BILINEAR", "BICUBIC", "LANCZOS"])
@pytest.mark.parametrize("mode", ["L", "P"])
def test_a_resized_mask_is_cut_at_half(tmp_path, method, mode):
    image = paint(255).resize((200, 140), Image.Resampling[method])
    mask = load_mask(saved(image.convert(mode), tmp_path / "m.png"), (140, 200))
    np.testing.assert_array_equal(mask, np.asarray(image) > 127)


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
@pytest.mark.parametrize("value", [None, 0, 1, 255])
def test_imagejs_inverting_table(tmp_path, suffix, value):
    image = indexed(255 * LESION, np.repeat(np.arange(256)[::-1], 3).tolist())
    np.testing.assert_array_equal(load_mask(saved(image, tmp_path / f"m{suffix}"), SHAPE, value=value), LESION)


@pytest.mark.parametrize("value", [None, 255])
def test_a_tiff_whose_zero_is_white(tmp_path, value):
    paths = saved(paint(0, 255), tmp_path / "m.tif", tiffinfo={262: 0})
    np.testing.assert_array_equal(load_mask(paths, SHAPE, value=value), LESION)


@pytest.mark.parametrize(("paper", "name"), [(255, "m.png"), (255, "m.jpg"), ((48, 112, 32), "m.png")])
def test_black_on_a_bright_background_is_refused_until_a_side_is_chosen(tmp_path, paper, name):
    paths = saved(paint(0, paper), tmp_path / name, quality=95)
    with pytest.raises(ImageError, match=r"looks inverted.*--mask-value 0"):
        load_mask(paths, SHAPE)
    np.testing.assert_array_equal(load_mask(paths, SHAPE, value=0), LESION)
    np.testing.assert_array_equal(load_mask(paths, SHAPE, value="as-drawn"), ~LESION)


def test_a_palette_that_leaves_the_background_in_doubt(tmp_path):
    with pytest.raises(ImageError, match="looks inverted"):
        load_mask(saved(indexed(COLUMN < 45, [255, 255, 255, 0, 0, 0]), tmp_path / "m.png"), SHAPE)


def test_a_hollow_line_is_refused_until_it_is_filled_or_kept(tmp_path):
    line = LESION & ~ndimage.binary_erosion(LESION, iterations=2)
    paths = saved(paint(255, region=line), tmp_path / "m.png")
    for value, option in (None, "filled"), (255, "255:filled"):
        with pytest.raises(ImageError, match=f"hollow line; add --mask-value {option} "):
            load_mask(paths, SHAPE, value=value)
        np.testing.assert_array_equal(load_mask(paths, SHAPE, value=option), LESION)
    np.testing.assert_array_equal(load_mask(paths, SHAPE, value="as-drawn"), line)


def test_a_wall_around_another_label_is_no_outline(tmp_path):
    lumen = ndimage.binary_erosion(LESION, iterations=2)
    paths = saved(Image.fromarray(LESION.astype(np.uint8) + lumen), tmp_path / "m.png")
    np.testing.assert_array_equal(load_mask(paths, SHAPE, value=1), LESION & ~lumen)


def test_class_numbers_do_not_survive_jpeg(tmp_path):
    paths = saved(paint(1), tmp_path / "m.jpg", quality=95)
    with pytest.raises(ImageError, match=r"JPEG of class numbers.*--mask-value 1"):
        load_mask(paths, SHAPE)
    assert (load_mask(paths, SHAPE, value=1) != LESION).sum() < 0.15 * LESION.sum()


def test_another_structure_of_an_atlas_is_not_the_wanted_one(tmp_path):
    assert not load_mask(saved(paint(41), tmp_path / "m.png"), SHAPE, value=17).any()


def test_union_of_files_for_one_frame_of_a_cine(tmp_path):
    paths = saved(paint(1), tmp_path / "a.png") + saved(paint(255, region=OTHER), tmp_path / "b.bmp")
    np.testing.assert_array_equal(load_mask(paths, SHAPE, 17), LESION | OTHER)


def test_another_size_is_never_stretched(tmp_path):
    with pytest.raises(ImageError, match=r"m\.png is 90 x 60 pixels but its image is 60 x 90"):
        load_mask(saved(paint(255), tmp_path / "m.png"), SHAPE[::-1])


@pytest.mark.parametrize("name", ["m.nii.gz", "m.nrrd"])
def test_slices_of_a_3d_mask(tmp_path, write_itk, name):
    paths = [write_itk(tmp_path / name, np.array([OTHER, LESION, ROW < 0], np.float32))]
    np.testing.assert_array_equal(load_mask(paths, SHAPE), LESION)
    np.testing.assert_array_equal(load_mask(paths, SHAPE, 0), OTHER)
    with pytest.raises(ImageError, match="no frame 3"):
        load_mask(paths, SHAPE, 3)


def test_labels_are_counted_over_all_slices(tmp_path, write_itk):
    paths = [write_itk(tmp_path / "m.nrrd", np.array([2 * OTHER, LESION], np.uint8))]
    with pytest.raises(ImageError, match="several labels"):
        load_mask(paths, SHAPE, 0)
    assert not load_mask(paths, SHAPE, 0, value=1).any()


@pytest.mark.parametrize("simulated", [False, True])
def test_write_mask(tmp_path, simulated):
    write_mask(tmp_path / "m.png", LESION, simulated=simulated)
    with Image.open(tmp_path / "m.png") as image:
        assert (image.mode, image.text) == ("L", {"sonocad": "simulated"} if simulated else {})
        np.testing.assert_array_equal(image, 255 * LESION)
    assert read_header(tmp_path / "m.png").simulated is simulated


@pytest.mark.parametrize("name", ["busi", "breast_usg", "brain_t1"])
def test_real_masks(shared_data, name):
    folder = shared_data / name
    rows = list(csv.DictReader((folder / "cases.csv").read_text().splitlines()))
    for row in rows[::20] + [row for row in rows if "|" in row["mask"]]:
        paths = [folder / mask for mask in row["mask"].split("|")]
        layers = [np.atleast_3d(sitk.GetArrayFromImage(sitk.ReadImage(str(path))))[..., 0] for path in paths]
        mask = load_mask(paths, read_header(folder / row["image"]).shape)
        assert np.array_equal(mask, np.any(layers, axis=0)), row["mask"]


def test_a_cut_out_of_the_scan_is_refused(tmp_path):
    speckle = ndimage.gaussian_filter(np.random.default_rng(0).rayleigh(60, SHAPE), 0.8)
    paths = saved(Image.fromarray((speckle * LESION).astype(np.uint8)), tmp_path / "m.png")
    with pytest.raises(ImageError, match="grey levels of a picture"):
        load_mask(paths, SHAPE)
