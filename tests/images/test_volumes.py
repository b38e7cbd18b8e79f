from importlib.util import find_spec

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import Dataset, dcmread, uid

from sonocad.errors import ImageError
from sonocad.images import Header, find_images, load_image, load_volume, read_header
from sonocad.images.load import decode
from tests.support import unavailable


def group(**sequences):
    holder = Dataset()
    for name, tags in sequences.items():
        item = Dataset()
        item.update(tags)
        setattr(holder, name, [item])
    return holder


@pytest.fixture(
    params=["a.nii", "a.NII.GZ", "a.nrrd", "a.NRRD", "a.nhdr", "a.mha", "a.mhd", "series", "enhanced", "us"]
)
def volume_path(request, tmp_path, voxels, write_itk, write_series, write_dicom):
    path = tmp_path / request.param
    if request.param == "series":
        return write_series(path, voxels)
    if request.param == "enhanced":
        order = [3, 0, 4, 1, 2]
        shared = group(
            PlaneOrientationSequence={"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]},
            PixelMeasuresSequence={"PixelSpacing": [0.5, 0.8]},
            PixelValueTransformationSequence={"RescaleSlope": 0.5, "RescaleIntercept": 0},
        )
        places = [group(PlanePositionSequence={"ImagePositionPatient": [10, 20 + 3 * i, 30]}) for i in order]
        groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": places}
        return write_dicom(path, 2 * voxels[order], Modality="MR", **groups)
    if request.param == "us":
        shared = group(
            PlaneOrientationVolumeSequence={"ImageOrientationVolume": [1, 0, 0, 0, 0, -1]},
            PixelMeasuresSequence={"PixelSpacing": [0.5, 0.8]},
        )
        places = [group(PlanePositionVolumeSequence={"ImagePositionVolume": [10, 20 + 3 * i, 30]}) for i in range(5)]
        groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": places}
        return write_dicom(path, voxels, SOPClassUID=uid.EnhancedUSVolumeStorage, **groups)
    return write_itk(tmp_path / request.param.lower(), voxels).rename(path)


def test_every_format_gives_the_same_volume(volume_path, voxels):
    volume, header = load_volume(volume_path), read_header(volume_path)
    np.testing.assert_array_equal(volume.pixels, voxels[None].astype(np.float32), strict=True)
    assert volume.header == header
    assert (header.shape, header.frames, header.kind) == ((24, 40), 5, "volume")
    assert volume.spacing == header.spacing == (3, 0.5, 0.8)
    for frame, index in [(None, 2), (0, 0), (4, 4)]:
        scan = load_image(volume_path, frame)
        np.testing.assert_array_equal(scan.pixels[0], voxels[index])
        assert (scan.spacing, scan.value_range) == ((0.5, 0.8), (0, voxels.max()))


def test_the_affine_puts_a_mask_back_in_place(volume_path, tmp_path):
    volume = load_volume(volume_path)
    mask = (volume.pixels[0] > 1500).astype(np.uint8)
    nibabel.save(nibabel.Nifti1Image(mask.T, volume.affine), tmp_path / "mask.nii")
    written = sitk.ReadImage(str(tmp_path / "mask.nii"))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(written), mask)
    assert written.TransformIndexToPhysicalPoint((10, 4, 2)) == pytest.approx((18, 26, 28))


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd"])
def test_a_2d_file_is_a_still(tmp_path, write_itk, grey, name):
    scan = load_image(write_itk(tmp_path / name, grey))
    np.testing.assert_array_equal(scan.display()[0], grey)
    assert scan.header == Header((24, 40), 1, "still", (0.5, 0.8))


def test_niftis_own_colour_type(tmp_path, colour):
    rgb = colour.view([(channel, "u1") for channel in "RGB"])[..., 0]
    nibabel.save(nibabel.Nifti1Image(rgb.T, np.eye(4)), tmp_path / "a.nii")
    np.testing.assert_array_equal(load_image(tmp_path / "a.nii").pixels, colour.transpose(2, 0, 1))


def test_nifti_units_scaling_and_a_lone_time_point(tmp_path, voxels):
    image = nibabel.Nifti1Image(voxels.T[..., None], np.diag([0.001, 0.002, 0.004, 1]))
    image.header.set_xyzt_units("meter")
    image.header.set_slope_inter(2, 1)
    nibabel.save(image, tmp_path / "a.nii")
    volume = load_volume(tmp_path / "a.nii")
    np.testing.assert_array_equal(volume.pixels[0], 2 * voxels + 1)
    assert volume.spacing == pytest.approx((4, 2, 1))


def test_a_time_series_is_refused(tmp_path):
    nibabel.save(nibabel.Nifti1Image(np.ones((6, 5, 4, 3), np.uint8), np.eye(4)), tmp_path / "a.nii")
    with pytest.raises(ImageError, match="4 dimensions"):
        read_header(tmp_path / "a.nii")


def test_a_series_that_is_not_one_whole_stack_is_refused(tmp_path, write_series, voxels):
    folder = write_series(tmp_path, voxels)
    whole = (folder / "1.2.3.1").read_bytes()
    (folder / "copy").write_bytes(whole)
    with pytest.raises(ImageError, match="several slices at one position"):
        load_volume(folder)
    (folder / "copy").unlink()
    for length in (500, len(whole) - 100):
        (folder / "1.2.3.1").write_bytes(whole[:length])
        with pytest.raises(ImageError, match=r"1\.2\.3\.1 is damaged"):
            load_volume(folder)
    (folder / "1.2.3.1").write_bytes(whole)
    (folder / "1.2.3.3").unlink()
    with pytest.raises(ImageError, match="missing slices, with gaps of 3 to 6 mm"):
        load_volume(folder)
    with pytest.raises(ImageError, match="not one MR or CT series"):
        load_volume(write_series(folder, voxels, series="1.2.4"))


@pytest.mark.parametrize(
    ("position", "cause"),
    [([10, 33, 30], "uneven or missing slices, with gaps of 3 to 4 mm"), ([14, 32, 30], "sideways")],
)
def test_slices_off_an_even_grid_are_refused(tmp_path, write_series, voxels, position, cause):
    last = dcmread(write_series(tmp_path, voxels) / "1.2.3.1")
    last.ImagePositionPatient = position
    last.save_as(last.filename)
    with pytest.raises(ImageError, match=cause):
        read_header(tmp_path)


@pytest.mark.parametrize(("kind", "series"), [("LOCALIZER", "1.2.3"), ("LOCALIZER", "1.2.9"), ("OTHER", "1.2.3")])
def test_a_localizer_is_left_out_and_named(tmp_path, write_series, voxels, caplog, kind, series):
    scout = dcmread(write_series(tmp_path, voxels) / "1.2.3.1")
    scout.ImageType, scout.SeriesInstanceUID = ["DERIVED", "SECONDARY", kind], series
    scout.ImageOrientationPatient = [0, 1, 0, 0, 0, -1]
    scout.save_as(tmp_path / "0-scout.dcm")
    assert find_images(tmp_path) == [tmp_path]
    np.testing.assert_array_equal(load_volume(tmp_path).pixels[0], voxels)
    assert caplog.text.count("0-scout.dcm is a localizer") == 1


def test_a_single_slice_lies_where_it_does_in_its_series(tmp_path, write_series, voxels):
    folder = write_series(tmp_path, voxels, SliceThickness=3)
    np.testing.assert_allclose(decode(folder / "1.2.3.3").affine @ [7, 9, 1, 1], decode(folder).affine @ [7, 9, 3, 1])


def test_agrees_with_monais_itk_reader(shared_data, tmp_path, colour, voxels, write_series, write_itk):
    if not find_spec("itk"):
        unavailable("ITK is not installed")
    from monai.data import ITKReader

    Image.fromarray(colour).save(tmp_path / "a.png")
    volumes = [
        shared_data / "mr_volume" / "brain1_image.nrrd",
        write_series(tmp_path / "series", voxels),
        write_itk(tmp_path / "a.nii.gz", voxels),
    ]
    reader = ITKReader()
    for path in [*volumes, tmp_path / "a.png", *sorted(shared_data.glob("dicom/*.dcm"))]:
        theirs, meta = reader.get_data(reader.read(path))
        ours = load_volume(path)
        np.testing.assert_allclose(ours.pixels.T.squeeze(), theirs.squeeze(), atol=1, err_msg=path.name)
        if path in volumes:
            np.testing.assert_allclose(ours.affine, meta["affine"], atol=1e-4)


def test_the_slices_of_a_tilted_stack_are_as_far_apart_as_their_planes(tmp_path):
    affine = np.diag([0.5, 0.5, 3, 1])
    affine[1, 2] = 0.9
    nibabel.save(nibabel.Nifti1Image(np.ones((20, 20, 4), np.uint8), affine), tmp_path / "tilted.nii")
    assert load_volume(tmp_path / "tilted.nii").spacing == (3, 0.5, 0.5)
