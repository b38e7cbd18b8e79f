from tests.images.conftest import grey, outliner, voxels, write_dicom, write_series

__all__ = ["grey", "outliner", "voxels", "write_dicom", "write_series"]
