import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from sonocad.images import Header, load_image, load_volume, read_header
from sonocad.images.load import decode
from tests.images.writers import as_dcm2niix


def save(path, voxels, affine, **fields):
    image = nibabel.Nifti1Image(voxels, affine)
    for name, value in fields.items():
        image.header[name] = value
    nibabel.save(image, path)
    return path


def save_nrrd(path, pixels, fields):
    sizes = " ".join(map(str, pixels.shape[::-1]))
    header = f"NRRD0005\n{fields}\ntype: uint8\nsizes: {sizes}\nencoding: raw\n\n"
    path.write_bytes(header.encode() + pixels.tobytes())
    return path


@pytest.mark.parametrize("shape", [(40, 24), (1, 40, 24), (40, 1, 24), (40, 24, 1, 1), (1, 1, 40, 24)])
def test_axes_of_length_1_do_not_count(tmp_path, grey, shape):
    scan = load_image(save(tmp_path / "a.nii", grey.T.reshape(shape), np.eye(4)))
    assert scan.header == Header((24, 40))
    np.testing.assert_array_equal(scan.pixels[0], grey)


def test_a_slice_across_the_first_axis_keeps_its_place(tmp_path, grey):
    affine = nibabel.affines.from_matvec(np.diag([3, 0.8, 0.5]), [7, 8, 9])
    image = decode(save(tmp_path / "a.nii", grey.T[None], affine))
    assert image.header.spacing == (0.5, 0.8)
    np.testing.assert_allclose(image.affine @ [10, 4, 0, 1], affine @ [0, 10, 4, 1], atol=1e-5)


@pytest.mark.parametrize("shape", [(40, 24, 3), (40, 24, 1, 3), (40, 24, 1, 1, 3), (3, 40, 24)])
def test_a_colour_axis(tmp_path, colour, shape):
    voxels = colour.T if shape[0] == 3 else colour.swapaxes(0, 1).reshape(shape)
    scan = load_image(save(tmp_path / "a.nii", voxels, np.eye(4)))
    assert scan.header == Header((24, 40))
    np.testing.assert_array_equal(scan.pixels, colour.transpose(2, 0, 1))


def test_three_slices_with_a_spacing_are_no_colour(tmp_path, colour):
    assert read_header(save(tmp_path / "a.nii", colour, np.diag([1, 1, 4, 1]))).kind == "volume"


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
@pytest.mark.parametrize("channels", [3, 4])
def test_itks_colour_pictures(tmp_path, colour, grey, name, channels):
    sitk.WriteImage(sitk.GetImageFromArray(np.dstack([colour, grey])[..., :channels], isVector=True), tmp_path / name)
    scan = load_image(tmp_path / name)
    assert scan.header == Header((24, 40))
    expected = colour.transpose(2, 0, 1) * (grey / 255 if channels == 4 else 1)
    np.testing.assert_allclose(scan.pixels, expected, atol=0.51)


def test_one_slice_over_time_is_a_cine(tmp_path, voxels):
    path = save(tmp_path / "a.nii", voxels.T[:, :, None], np.diag([0.8, 0.5, 3, 1]))
    assert read_header(path) == Header((24, 40), 5, "cine", (0.5, 0.8))
    np.testing.assert_array_equal(load_volume(path).pixels[0], voxels)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha"])
def test_the_default_of_1_mm_counts_only_with_a_position(tmp_path, voxels, name):
    for pixels, millimetres in (voxels, (1, 1, 1)), (voxels[:1], (1, 1)):
        image = sitk.GetImageFromArray(pixels)
        sitk.WriteImage(image, tmp_path / name)
        assert read_header(tmp_path / name).spacing is None
        image.SetOrigin((-90, -100, 12))
        sitk.WriteImage(image, tmp_path / name)
        assert read_header(tmp_path / name).spacing == millimetres


def test_a_nifti_without_an_affine_keeps_its_rows_and_has_no_spacing(tmp_path, grey):
    scan = load_image(save(tmp_path / "a.nii", grey.T, None))
    assert scan.spacing is None
    np.testing.assert_array_equal(scan.pixels[0], grey)


@pytest.mark.parametrize(
    ("fields", "spacing", "aspect"),
    [
        ("", None, 1),
        ("spacings: 0.1 0.2", (0.2, 0.1), 1),
        ('spacings: 100 200\nunits: "microns" "microns"', (0.2, 0.1), 1),
        ('space dimension: 2\nspace directions: (0.01,0) (0,0.02)\nspace units: "cm" "cm"', (0.2, 0.1), 1),
        ('space dimension: 2\nspace directions: (2,0) (0,4)\nspace units: "pixel" "pixel"', None, 2),
    ],
)
def test_nrrds_units(tmp_path, grey, fields, spacing, aspect):
    header = read_header(save_nrrd(tmp_path / "a.nrrd", grey, f"dimension: 2\n{fields}".strip()))
    assert (header.spacing, header.aspect) == (spacing, aspect)


@pytest.mark.parametrize("row_step", [1, -1])
@pytest.mark.parametrize(("count", "kind"), [(1, "still"), (3, "cine")])
def test_dcm2niixs_ultrasound_is_upright_and_has_no_spacing(tmp_path, voxels, row_step, count, kind):
    frames = voxels[:count].astype(np.uint8)
    image = load_volume(as_dcm2niix(tmp_path / "a.nii", frames, (1, row_step, 1), code=0))
    assert image.header == Header((24, 40), count, kind)
    np.testing.assert_array_equal(image.pixels[0], frames)


def test_dcm2niixs_nrrd(tmp_path, grey):
    fields = "# dcm2niix v1.0\ndimension: 3\nspace: RAS\nspace origin: (0,-23,0)\n"
    fields += "space directions: (1,0,0) (0,1,0) (0,0,1)"
    scan = load_image(save_nrrd(tmp_path / "a.nrrd", grey[None, ::-1], fields))
    assert scan.spacing is None
    np.testing.assert_array_equal(scan.pixels[0], grey)


def test_dcm2niixs_mr_slice_is_upright_in_its_place_and_its_volume_as_stored(tmp_path, voxels):
    image = decode(as_dcm2niix(tmp_path / "a.nii", voxels[:1], (-0.8, 0.5, 3), code=1))
    np.testing.assert_array_equal(image.pixels[..., 0], voxels[:1])
    np.testing.assert_allclose(image.affine @ [0, 23, 0, 1], [20, -9, 15, 1])
    volume = load_volume(as_dcm2niix(tmp_path / "b.nii", voxels, (-0.8, 0.5, 3), code=1))
    np.testing.assert_array_equal(volume.pixels[0], voxels[:, ::-1])
