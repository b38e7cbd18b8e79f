"""Small files that would unpack to more than any machine holds, opened in a process with little memory."""

import gzip
import json
import struct
import subprocess
import sys
import zlib
from io import BytesIO

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

LOAD = """
import json, resource, sys, time
import nibabel, pydicom, SimpleITK
from sonocad.errors import ImageError
from sonocad.images import find_images, load_image

# On top of what the libraries have mapped.
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 400_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in find_images(sys.argv[1]):
    start, answer = time.process_time(), "loaded"
    try:
        load_image(path)
    except ImageError as error:
        answer = str(error)
    print(json.dumps([path.name, answer, time.process_time() - start]), flush=True)
"""
CHUNK = bytes(10_000_000)


def deflated(start, gigabytes):
    """A raw deflate stream of `start` and then zeros."""
    packer = zlib.compressobj(wbits=-15)
    head = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    zeros = packer.compress(CHUNK) + packer.flush(zlib.Z_FULL_FLUSH)
    return head + zeros * 100 * gigabytes + packer.flush()


def gzipped(start, gigabytes):
    return gzip.compress(start) + gzip.compress(CHUNK) * 100 * gigabytes


def encoded(kind, **options):
    stream = BytesIO()
    Image.fromarray(np.arange(32 * 32, dtype=np.uint8).reshape(32, 32)).save(stream, kind, **options)
    return stream.getvalue()


def png(side, extra=b""):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + (extra and chunk(extra)) + chunk(b"IDAT\x78\x9c" + deflated(b"", 4))


def jpeg(side):
    return encoded("JPEG").replace(b"\x08\x00\x20\x00\x20", struct.pack(">BHH", 8, side, side))


def tiff(side, *, pages=1, tile=None):
    """Every page points to the same deflated zeros."""
    data = b"\x78\x9c" + deflated(b"", 1)
    tags = {256: side, 257: side, 258: 8, 259: 8, 262: 1}
    tags |= {322: tile, 323: tile, 324: 8, 325: len(data)} if tile else {273: 8, 278: side, 279: len(data)}
    page = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
    starts = [8 + len(data) + (len(page) + 4) * index for index in range(pages)]
    chain = b"".join(page + struct.pack("<I", following) for following in (*starts[1:], 0))
    return b"II*\0" + struct.pack("<I", starts[0]) + data + chain


def nifti(shape, dtype, *, offset=352):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    header.set_data_offset(offset)
    extension = bytes(4) if offset == 352 else struct.pack("<4Bii", 1, 0, 0, 0, offset - 352, 0)
    return gzipped(header.binaryblock + extension, 8)


def nrrd(sizes, kind, more=""):
    fields = f"type: {kind}\ndimension: 3\nsizes: {sizes}\nendian: little\nencoding: gzip\n{more}"
    return f"NRRD0004\n{fields}\n".encode() + gzipped(b"", 8)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_bombs_are_refused_within_seconds_under_a_cap_on_memory(tmp_path, write_dicom, grey):
    def dicom(**tags):
        return write_dicom(tmp_path / ".source", grey, **tags).read_bytes()

    dicom(syntax=uid.DeflatedExplicitVRLittleEndian, PixelData=None)
    whole, meta = (tmp_path / ".source").read_bytes(), pydicom.dcmread(tmp_path / ".source").file_meta
    start = 144 + meta.FileMetaInformationGroupLength
    tags = zlib.decompress(whole[start:], -15) + struct.pack("<HH2sHI", 0x7FE0, 0x10, b"OB", 0, 4_000_000_000)
    wide = encoded("JPEG2000", no_jp2=True).replace(struct.pack(">II", 32, 32), struct.pack(">II", 50_000, 50_000))
    pixels, frames, size = "limit of 64,000,000 pixels", "limit of 10,000 frames", "bytes unpacked"
    files = {
        "wide.png": (png(60_000), pixels),
        "text.png": (png(32, b"zTXtk\0\0\x78\x9c" + deflated(b"", 4)), "damaged"),
        "wide.jpg": (jpeg(65_000), pixels),
        "wide.tif": (tiff(30_000), pixels),
        "long.tif": (tiff(5_000, pages=100), frames),
        "endless.tif": (tiff(32, pages=200_000), frames),
        "tile.tif": (tiff(32, tile=32_768), pixels),
        "deflated.dcm": (whole[:start] + deflated(tags, 4), size),
        "long.dcm": (dicom(Rows=2_000, Columns=2_000, NumberOfFrames=5_000), frames),
        "deep.dcm": (dicom(Rows=2_000, Columns=2_000, NumberOfFrames=250, BitsAllocated=32), size),
        "jpeg.dcm": (dicom(syntax=uid.JPEGBaseline8Bit, PixelData=encapsulate([jpeg(12_000)])), "another size"),
        "jpeg2000.dcm": (dicom(syntax=uid.JPEG2000, PixelData=encapsulate([wide])), "another size"),
        "zeros.dcm": (CHUNK * 5, "damaged"),
        "padded.dcm": (dicom() + CHUNK * 5, "loaded"),
        "long.nii.gz": (nifti((2000, 2000, 2000), np.uint8), frames),
        "deep.nii.gz": (nifti((1000, 1000, 1000), np.float64), size),
        "extension.nii.gz": (nifti((32, 32, 2), np.uint8, offset=2**30), size),
        "padded.nii.gz": (nifti((32, 32, 2), np.uint8), "loaded"),
        "long.nrrd": (nrrd("2000 2000 2000", "uchar"), frames),
        "deep.nrrd": (nrrd("1000 1000 1000", "double"), size),
        "skip.nrrd": (nrrd("32 32 2", "uchar", "byte skip: 7000000000\n"), "byte skip"),
        "last.nrrd": (nrrd("32 32 2", "uchar", "byteskip: -1\n"), "byte skip"),
        "padded.nrrd": (nrrd("32 32 2", "uchar"), "loaded"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    done = subprocess.run([sys.executable, "-c", LOAD, tmp_path], capture_output=True, text=True)
    for name in files:
        (tmp_path / name).unlink()
    answers = {name: rest for name, *rest in map(json.loads, done.stdout.splitlines())}
    assert (done.returncode, done.stderr, files.keys() - answers.keys()) == (0, "", set())
    assert {name: answer for name, (answer, _) in answers.items() if files[name][1] not in answer} == {}
    assert {name: seconds for name, (_, seconds) in answers.items() if seconds > 10} == {}
