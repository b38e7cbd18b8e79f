import os
import time
from fractions import Fraction

import av
import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from sonocad.errors import ImageError
from sonocad.images import Header, find_images, load_image, load_volume, read_header, video
from sonocad.images.dicom import frame_sources
from tests.images.writers import write_video


@pytest.fixture
def cine():
    """Seven grey frames, each brighter than the last, with a bright block near one corner."""
    frames = np.repeat(np.arange(30, 170, 20, dtype=np.uint8), 32 * 48).reshape(7, 32, 48)
    frames[:, :16, :16] = 220
    return frames


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.MOV", "libx264"), ("a.avi", "mjpeg"), ("b.avi", "mpeg4"), ("a.mpg", "mpeg2video")],
)
def test_frames_come_in_order_with_their_grey_levels(tmp_path, cine, name, codec):
    path = write_video(tmp_path / name, cine, codec)
    assert find_images(tmp_path) == [path]
    assert read_header(path) == Header((32, 48), 7, "cine")
    pixels = load_volume(path).pixels
    assert pixels.shape == (1, 7, 32, 48)
    assert np.abs(pixels[0] - cine).mean() < 1


def test_colour(tmp_path):
    frames = np.broadcast_to(np.array([200, 40, 90], np.uint8), (2, 32, 48, 3))
    pixels = load_image(write_video(tmp_path / "a.mp4", frames)).pixels
    np.testing.assert_allclose(pixels.mean(axis=(1, 2)), [200, 40, 90], atol=3)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_the_shape_of_pixels(tmp_path, cine, turns, mirrored):
    def describe(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)  # anticlockwise, then mirrored
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    scan = load_image(write_video(tmp_path / "a.mp4", cine, describe=describe), 0)
    expected = np.rot90(cine[0], turns)
    np.testing.assert_allclose(scan.pixels[0], expected[:, ::-1] if mirrored else expected, atol=6)
    assert (scan.spacing, scan.header.aspect) == (None, 2 if turns % 2 else 0.5)


def test_a_misstated_number_of_frames(tmp_path, cine):
    content = bytearray(write_video(tmp_path / "a.avi", cine, "mjpeg").read_bytes())
    content[content.index(b"avih") + 24] = content[content.index(b"strh") + 40] = 99
    (tmp_path / "a.avi").write_bytes(content)
    with av.open(tmp_path / "a.avi") as container:
        assert container.streams.video[0].frames == 99
    assert load_volume(tmp_path / "a.avi").pixels.shape[1] == 7


def test_mpeg_4_in_dicom(tmp_path, cine, write_dicom):
    stream = write_video(tmp_path / "a.mp4", cine).read_bytes()
    tags = {"space": "YBR_PARTIAL_420", "syntax": uid.MPEG4HP41, "PixelSpacing": [0.1, 0.2], "NumberOfFrames": 9}
    tags["PixelData"] = encapsulate([stream], fragments_per_frame=3, has_bot=False)
    path = write_dicom(tmp_path / "IM1", np.zeros((32, 48, 3), np.uint8), **tags)
    assert read_header(path) == Header((32, 48), 7, "cine", (0.1, 0.2), "007")
    assert [index for _, index in frame_sources(path)] == list(range(7))
    np.testing.assert_array_equal(load_volume(path).pixels, load_volume(tmp_path / "a.mp4").pixels)


@pytest.mark.parametrize("playlist", ["ffconcat version 1.0\nfile other.avi\n", "#EXTM3U\n#EXTINF:1,\nother.avi\n"])
def test_a_playlist_named_as_a_video_opens_nothing(tmp_path, cine, playlist, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.avi", cine, "mjpeg")
    (tmp_path / "a.mp4").write_text(playlist)
    with pytest.raises(ImageError, match="not an image"):
        load_image(tmp_path / "a.mp4")


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mjpeg")])
def test_cut_short(tmp_path, name, codec, capfd):
    noise = np.random.default_rng(0).integers(0, 256, (5, 64, 64), np.uint8)
    path = write_video(tmp_path / name, noise, codec)
    os.truncate(path, int(0.7 * path.stat().st_size))
    with pytest.raises(ImageError, match="cut short"):
        load_image(path)
    assert capfd.readouterr().err == ""


def test_the_limits_come_before_decoding(tmp_path, cine, monkeypatch):
    monkeypatch.setattr("sonocad.images.header.MAX_FRAMES", 6)
    monkeypatch.setattr(video, "_frames", None)
    with pytest.raises(ImageError, match="7 frames of 48 x 32 pixels, past the limit"):
        read_header(write_video(tmp_path / "a.mp4", cine))


def test_going_through_all_frames_decodes_once_to_count_and_once_to_read(tmp_path, cine, monkeypatch):
    path, passes, frames = write_video(tmp_path / "a.mp4", cine), [], video._frames
    monkeypatch.setattr(video, "_frames", lambda stream: passes.append(1) or frames(stream))
    time.sleep(0.05)
    for frame in range(7):
        assert load_image(path, frame).header == read_header(path)
    assert len(passes) == 2


def test_a_real_clip_whose_container_gives_no_count(shared_data):
    assert read_header(shared_data / "lung_cines/Reg_pat1Image_133410.mpeg") == Header((370, 370), 183, "cine")
