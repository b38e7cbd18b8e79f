import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy.spatial.transform import Rotation

from sonocad.errors import ImageError
from sonocad.images import load_mask
from sonocad.images.masks import covers_volume, drawn_frame

SHAPE = (24, 40)
BOX = np.pad(np.tri(8, 12, 3, bool), ((3, 13), (5, 23)))


def whole(path, image, frames, **options):
    return np.array([load_mask([path], SHAPE, frame, image=image, **options) for frame in range(frames)])


def write(image, path):
    sitk.WriteImage(image, str(path))
    return path


def scrambled(rng, grid):
    """A random mask on `grid`, cropped, with its axes flipped and swapped."""
    mask = sitk.GetImageFromArray((rng.random(grid.GetSize()[::-1]) < 0.6).astype(np.uint8))
    mask.CopyInformation(grid)
    mask = mask[tuple(slice(rng.integers(n // 3 + 1), n - rng.integers(n // 3 + 1)) for n in grid.GetSize())]
    mask = sitk.Flip(mask, (rng.random(3) < 0.5).tolist())
    order = rng.permutation(3).tolist() if grid.GetDepth() > 1 else [*rng.permutation(2).tolist(), 2]
    return sitk.PermuteAxes(mask, order)


def resampled(mask, grid):
    return sitk.GetArrayFromImage(sitk.Resample(mask, grid, sitk.Transform(), sitk.sitkNearestNeighbor)) > 0


@pytest.mark.parametrize("seed", range(24))
def test_random_flips_crops_origins_and_spacings_agree_with_simpleitk(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frames = (1, 6)[seed % 2]
    grid = sitk.GetImageFromArray(rng.integers(0, 999, (frames, *SHAPE), np.int16))
    grid.SetSpacing(rng.uniform(0.3, 3, 3).tolist())
    grid.SetOrigin(rng.uniform(-99, 99, 3).tolist())
    grid.SetDirection(Rotation.from_rotvec(rng.normal(size=3)).as_matrix().ravel().tolist())
    mask = scrambled(rng, grid)
    if seed % 4 > 1:
        mask.SetOrigin(mask.TransformContinuousIndexToPhysicalPoint([*rng.uniform(-2, 2, 2), rng.uniform(-0.3, 0.3)]))
        mask.SetSpacing((mask.GetSpacing() * rng.uniform(0.9, 1.6, 3)).tolist())
    image = write(grid, tmp_path / "scan.nrrd")
    path = write(mask, tmp_path / f"m{('.nii.gz', '.nrrd', '.mha')[seed % 3]}")
    np.testing.assert_array_equal(whole(path, image, frames, value="as-drawn"), resampled(mask, grid))


@pytest.mark.parametrize("seed", range(10))
def test_pictures_and_cines_lie_where_a_viewer_puts_them(tmp_path, seed):
    rng, frames = np.random.default_rng(seed), (1, 5)[seed % 2]
    pages = [Image.fromarray(page) for page in rng.integers(0, 256, (frames, *SHAPE), np.uint8)]
    pages[0].save(image := tmp_path / "scan.tif", save_all=True, append_images=pages[1:])
    grid = sitk.Image([*SHAPE[::-1], frames], sitk.sitkUInt8)
    mask = scrambled(rng, grid)
    path = write(mask, tmp_path / "m.nrrd")
    np.testing.assert_array_equal(whole(path, image, frames, value="as-drawn"), resampled(mask, grid))


@pytest.fixture
def series(tmp_path, write_series, voxels):
    return write_series(tmp_path / "series", voxels)


@pytest.fixture
def on_slice_1(tmp_path, write_itk):
    """A mask of the series that is drawn on one slice."""
    return sitk.ReadImage(write_itk(tmp_path / "full.nii", np.array([BOX * (k == 1) for k in range(5)], np.uint8)))


def test_a_mask_on_one_slice_chooses_it(tmp_path, series, on_slice_1):
    full, one = tmp_path / "full.nii", write(sitk.Flip(on_slice_1[:, :, 1:2], [False, True, False]), tmp_path / "1.nii")
    for path in full, one:
        assert drawn_frame([path], series) == 1
        np.testing.assert_array_equal(load_mask([path], SHAPE, 1, image=series), BOX)
    assert covers_volume([full], series) and not covers_volume([one], series)
    assert not load_mask([full], SHAPE, 3, image=series).any()
    with pytest.raises(ImageError, match="drawn on frame 1, not on frame 3"):
        load_mask([one], SHAPE, 3, image=series)


def test_a_single_dicom_slice_takes_its_own_plane(tmp_path, series, on_slice_1):
    found = [load_mask([tmp_path / "full.nii"], SHAPE, image=series / f"1.2.3.{5 - k}") for k in range(3)]
    np.testing.assert_array_equal(found, [BOX & False, BOX, BOX & False])


@pytest.mark.parametrize("origin", [(500, 20, 30), (10, 90, 30), (38, 20, 30)], ids=["beside", "above", "lesion"])
def test_no_overlap_is_an_error(tmp_path, series, on_slice_1, origin):
    on_slice_1.SetOrigin(origin)
    with pytest.raises(ImageError, match="does not overlap"):
        load_mask([write(on_slice_1, tmp_path / "m.nii")], SHAPE, image=series)


@pytest.mark.parametrize("affine", [None, np.eye(4), np.diag([0.8, 0.5, 3, 1]), np.diag([-1, -1, 1, 1])])
def test_a_bare_array_is_taken_pixel_for_pixel(tmp_path, series, affine):
    truth = np.array([np.roll(BOX, k) for k in range(5)], np.uint8)
    nibabel.save(nibabel.Nifti1Image(truth.T, affine), path := tmp_path / "m.nii")
    np.testing.assert_array_equal(whole(path, series, 5), truth)


def test_a_bare_array_of_another_size_is_no_crop(tmp_path):
    for name, slices in ("scan.nii", 5), ("m.nii", 2):
        nibabel.save(nibabel.Nifti1Image(np.ones((40, 24, slices), np.uint8), np.eye(4)), tmp_path / name)
    with pytest.raises(ImageError, match="has 2 slices but its image has 5"):
        load_mask([tmp_path / "m.nii"], SHAPE, image=tmp_path / "scan.nii")


def test_three_bare_slices_are_no_colours(tmp_path, write_series, voxels):
    truth = np.array([np.roll(BOX, k) for k in range(3)], np.uint8)
    nibabel.save(nibabel.Nifti1Image(truth.T, np.eye(4)), path := tmp_path / "m.nii")
    np.testing.assert_array_equal(whole(path, write_series(tmp_path / "series", voxels[:3]), 3), truth)


def dcm2niix_still(pixels, path):
    image = nibabel.Nifti1Image(pixels[::-1].T[..., None].astype(np.uint8), None)
    image.header.set_xyzt_units("mm", "sec")
    image.header.set_sform(np.diag([-1, 1, 1, 1]), code=0)
    image.header["descrip"] = "Time=0.000"
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize("tool", ["same header", "nibabel", "itk"])
def test_masks_drawn_on_dcm2niixs_still(tmp_path, write_dicom, grey, tool):
    scans = [dcm2niix_still(grey, tmp_path / "scan.nii"), write_dicom(tmp_path / "scan.dcm", grey)]
    path = dcm2niix_still(BOX, tmp_path / "m.nii")
    if tool == "nibabel":
        loaded = nibabel.load(path)
        nibabel.save(nibabel.Nifti1Image(np.array(loaded.dataobj), loaded.affine), path := tmp_path / "n.nii")
    if tool == "itk":  # which forgets the direction of the rows, so that only the NIfTI scan can tell it
        path, scans = write(sitk.ReadImage(path), tmp_path / "m.nrrd"), scans[:1]
    for scan in scans:
        np.testing.assert_array_equal(load_mask([path], SHAPE, image=scan), BOX)


def test_a_mask_that_took_nibabels_stand_in_affine(tmp_path, grey):
    nibabel.save(nibabel.Nifti1Image(grey.T, None), scan := tmp_path / "scan.nii")
    nibabel.save(nibabel.Nifti1Image(BOX.T.astype(np.uint8), nibabel.load(scan).affine), path := tmp_path / "m.nii")
    np.testing.assert_array_equal(load_mask([path], SHAPE, image=scan), BOX)


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz"])
@pytest.mark.parametrize("tilt", [0, 20])
def test_a_file_with_two_axes_names_no_slice(tmp_path, suffix, tilt):
    grid = sitk.GetImageFromArray(np.array([BOX * (k == 3) for k in range(5)], np.uint8))
    grid.SetSpacing((0.5, 0.8, 4))
    grid.SetOrigin((-31, 12, -4))  # slice 1 lies at z = 0, where a reader puts a file with two axes
    grid.SetDirection(Rotation.from_euler("x", tilt, degrees=True).as_matrix().ravel().tolist())
    image, path = write(grid, tmp_path / "scan.nrrd"), write(grid[:, :, 3], tmp_path / f"m{suffix}")
    assert drawn_frame([path], image) is None
    np.testing.assert_array_equal(load_mask([path], SHAPE, 3, image=image), BOX)
    if not tilt:
        cropped = write(grid[2:30, 1:20, 3], tmp_path / f"cropped{suffix}")
        np.testing.assert_array_equal(load_mask([cropped], SHAPE, 3, image=image), BOX)
