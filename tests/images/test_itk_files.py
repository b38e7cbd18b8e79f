"""Windows is simulated: SimpleITK fails on each name outside ASCII, and the temporary folder has such a name."""

import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from sonocad.images import gdcm, itk_files, load_image, load_volume


@pytest.fixture
def folder(tmp_path, monkeypatch):
    def ascii_only(function, place):
        def call(*arguments, **options):
            if not str(Path(arguments[place]).absolute()).isascii():
                raise RuntimeError("Unable to open the file")
            return function(*arguments, **options)

        return call

    def no_links(*_):
        raise OSError

    folder = tmp_path / "Müller 超声"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(os, "symlink", no_links)
    monkeypatch.setattr(sitk.ImageFileReader, "SetFileName", ascii_only(sitk.ImageFileReader.SetFileName, 1))
    monkeypatch.setattr(sitk, "ReadImage", ascii_only(sitk.ReadImage, 0))
    monkeypatch.setattr(sitk, "WriteImage", ascii_only(sitk.WriteImage, 1))
    monkeypatch.setattr(gdcm, "decode", ascii_only(gdcm.decode, 0))
    return folder


@pytest.mark.parametrize("name", ["é.nrrd", "é.v2.mha"])
def test_writing_and_reading(folder, voxels, name):
    with itk_files.writable(folder / name) as target:
        sitk.WriteImage(sitk.GetImageFromArray(voxels), target)
    np.testing.assert_array_equal(load_volume(folder / name).pixels[0], voxels)
    assert list(folder.iterdir()) == [folder / name]


@pytest.mark.parametrize("suffix", [".nhdr", ".mhd"])
def test_a_header_with_its_data_file(folder, tmp_path, voxels, suffix):
    sitk.WriteImage(sitk.GetImageFromArray(voxels), tmp_path / f"a{suffix}")
    (tmp_path / "a.raw").rename(folder / "é.raw")
    (folder / f"é{suffix}").write_bytes((tmp_path / f"a{suffix}").read_bytes().replace(b"a.raw", "é.raw".encode()))
    np.testing.assert_array_equal(load_volume(folder / f"é{suffix}").pixels[0], voxels)


def test_compressed_dicom(folder, write_dicom, grey):
    dataset = pydicom.dcmread(write_dicom(folder / "a.dcm", grey))
    dataset.compress(pydicom.uid.JPEGLSLossless)
    dataset.save_as(folder / "a.dcm")
    np.testing.assert_array_equal(load_image(folder / "a.dcm").pixels[0], grey)


def test_every_module_that_gives_simpleitk_a_file_takes_its_name_from_here():
    package = Path(itk_files.__file__).parents[1]
    sources = {file: file.read_text("utf-8") for file in package.rglob("*.py")}
    access = re.compile(r"sitk\.(ReadImage|WriteImage|Image(File|Series)(Reader|Writer))")
    others = [name for name, text in sources.items() if access.search(text) and "itk_files" not in text]
    assert others == []
