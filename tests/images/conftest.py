import shutil

import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset


@pytest.fixture
def grey():
    """Not square, and unlike each of its flips."""
    return np.random.default_rng(0).integers(0, 256, (24, 40), dtype=np.uint8)


@pytest.fixture
def colour():
    return np.random.default_rng(1).integers(0, 256, (24, 40, 3), dtype=np.uint8)


@pytest.fixture
def voxels():
    return np.random.default_rng(2).integers(0, 3000, (5, 24, 40), dtype=np.int16)


@pytest.fixture
def write_dicom():
    def write(path, pixels, *, space="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, vr=None, **tags):
        """`pixels` is ([frame,] row, column[, sample]); a tag given as None is left out."""
        samples = 3 if space.startswith(("RGB", "YBR")) else 1
        *frames, rows, columns = pixels.shape[:-1] if samples == 3 else pixels.shape
        bits = 8 * pixels.itemsize
        defaults = {
            "SOPClassUID": uid.UltrasoundImageStorage,
            "SOPInstanceUID": uid.generate_uid(),
            "StudyInstanceUID": "1.2.2",
            "SeriesInstanceUID": "1.2.3",
            "Modality": "US",
            "PatientName": "Secret^Name",
            "PatientID": "007",
            "Rows": rows,
            "Columns": columns,
            "NumberOfFrames": frames[0] if frames else None,
            "SamplesPerPixel": samples,
            "PlanarConfiguration": 0 if samples == 3 else None,
            "PhotometricInterpretation": space,
            "BitsAllocated": bits,
            "BitsStored": bits,
            "HighBit": (tags.get("BitsStored") or bits) - 1,
            "PixelRepresentation": int(pixels.dtype.kind == "i"),
            "PixelData": pixels.tobytes(),
        }
        dataset = Dataset()
        dataset.update({name: value for name, value in (defaults | tags).items() if value is not None})
        if "PixelData" in dataset:
            dataset["PixelData"].VR = vr or ("OB" if bits == 8 or syntax.is_compressed else "OW")
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    return write


@pytest.fixture
def write_series(write_dicom):
    def write(folder, voxels, *, series="1.2.3", **tags):
        """Coronal slices 3 mm apart, whose names and instance numbers run against their positions."""
        for index, pixels in enumerate(voxels):
            write_dicom(
                folder / f"{series}.{len(voxels) - index}",
                pixels,
                SOPClassUID=uid.MRImageStorage,
                Modality="MR",
                SeriesInstanceUID=series,
                InstanceNumber=len(voxels) - index,
                ImageOrientationPatient=[1, 0, 0, 0, 0, -1],
                ImagePositionPatient=[10, 20 + 3 * index, 30],
                PixelSpacing=[0.5, 0.8],
                **{"FrameOfReferenceUID": "1.2.4"} | tags,
            )
        return folder

    return write


@pytest.fixture
def write_itk():
    def write(path, voxels):
        """On the same grid as `write_series`."""
        import SimpleITK as sitk

        image = sitk.GetImageFromArray(voxels)
        image.SetSpacing((0.8, 0.5, 3.0)[: voxels.ndim])
        if voxels.ndim == 3:
            image.SetOrigin((10, 20, 30))
            image.SetDirection((1, 0, 0, 0, 0, 1, 0, -1, 0))
        sitk.WriteImage(image, str(path))
        return path

    return write


@pytest.fixture(scope="session")
def outliner(small_cohort, tmp_path_factory):
    """A run without a network, whose masks and boxes follow every pixel. Those of `tiny_run` are empty."""
    from tests.support import ROOT, sonocad

    folder = tmp_path_factory.mktemp("outliner")
    metadata = shutil.copytree(ROOT / "tests/contract/stand_in/configs", folder / "configs") / "metadata.json"
    metadata.write_text(metadata.read_text().replace('"region": "required"', '"region": "optional"'))
    sonocad("train", folder, small_cohort, "-o", folder / "run", "--folds", "0")
    return folder / "run"
