from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from sonocad.audit.comparison import align
from sonocad.audit.duplicates import are_duplicates, find_duplicates
from sonocad.audit.landmarks import LANDMARK, differing_bits
from sonocad.audit.search import candidate_pairs
from sonocad.audit.signatures import make_signature
from sonocad.audit.sketches import recognise, sketch
from sonocad.audit.survey import survey_image
from sonocad.cohort.simulation.phantom import Phantom, simulate_scan
from sonocad.images import load_image
from tests.audit.copies import CHANGES, altered
from tests.support import read_rows


def signature(image):
    return survey_image(image).signature


def unmasked(image):
    return make_signature(image, (0, 0, image.shape[2], image.shape[1]), np.zeros(image.shape[1:], bool))


def groups_of(images):
    return find_duplicates([signature(image) for image in images], [""] * len(images))


def on_screen(image):
    screen, fan = Image.new("L", (520, 360)), Image.new("L", (400, 300))
    ImageDraw.Draw(fan).pieslice((-100, -300, 500, 300), 50, 130, fill=255)
    screen.paste(Image.fromarray(image[0]), (60, 50), fan)
    draw = ImageDraw.Draw(screen)
    draw.rectangle((0, 0, 520, 30), fill=60)
    for y in range(5, 350, 22):
        draw.text((8, y), f"GAIN {y}", fill=255, font=ImageFont.load_default(14))
    draw.text((180, 230), "LEFT PAROTID", fill=255, font=ImageFont.load_default(24))
    return np.array(screen)[None]


def test_each_kind_of_copy_joins_its_source_alone(scans):
    rng = np.random.default_rng(0)
    copies = [altered(scan, change, rng) for scan, change in zip(scans, CHANGES, strict=False)]
    assert groups_of(scans + copies) == [[index, 8 + index] for index in range(len(CHANGES))]
    assert recognise([sketch(signature(scan)) for scan in scans[:5]], list(map(signature, copies))) == set(range(5))


def test_alignment_recovers_the_crop(scans):
    alignment = align(unmasked(scans[0]).landmarks, unmasked(scans[0][:, 30:270, 100:400]).landmarks)
    assert alignment.scale == pytest.approx([300 / 240, 400 / 300], abs=0.02)
    assert alignment.shift == pytest.approx([-30 / 240, -100 / 300], abs=0.02)


def test_a_shared_screen_is_no_copy_but_a_scan_cut_from_it_is(scans):
    screens = [on_screen(scan) for scan in scans]
    assert groups_of([*screens, screens[2][:, 90:330, 110:420]]) == [[2, 8]]
    for describe in signature, unmasked:
        assert not recognise([sketch(describe(own)) for own in screens[:5]], list(map(describe, screens[5:])))


@pytest.mark.parametrize("shape", [(32, 32), (48, 64), (96, 128)])
def test_no_two_small_simulated_scans_are_duplicates(shape):
    rng = np.random.default_rng(1)
    phantom = Phantom(target="gland", severity=0.1)
    signatures = [signature(simulate_scan(phantom, shape, rng)[0][None]) for _ in range(30)]
    assert not any(are_duplicates(*pair) for pair in combinations(signatures, 2))
    assert not recognise([sketch(own) for own in signatures[:15]], signatures[15:])


@pytest.mark.parametrize("shape", [(1, 1, 2), (1, 2, 900), (3, 900, 3), (3, 17, 17), (1, 30, 2100)])
def test_odd_shapes_do_no_harm(shape):
    rng = np.random.default_rng(0)
    assert groups_of([rng.integers(0, 256, shape, np.uint8) for _ in range(2)] + [np.zeros(shape, np.uint8)]) == []


def test_equal_pixels_need_no_signature():
    assert find_duplicates([None] * 5, ["a", "", "b", "a", ""]) == [[0, 3]]


def test_the_search_proposes_the_noisy_copy_and_few_others():
    rng = np.random.default_rng(0)
    landmarks = np.zeros((400, 100), LANDMARK)
    landmarks["code"] = rng.integers(0, 2**64, landmarks.shape, np.uint64)
    landmarks["place"] = rng.integers(0, 256, (*landmarks.shape, 2))
    landmarks[:, :10] = landmarks[0, :10]  # a logo
    landmarks[333] = landmarks[7]
    landmarks["code"][333] ^= np.packbits(rng.random((100, 64)) < 0.12, axis=1).view("<u8")[:, 0]
    pairs = candidate_pairs(list(landmarks))
    assert pairs[0] == (7, 333)
    assert len(pairs) <= 4 * 400


def test_bits_are_counted_alike_under_numpy_1(monkeypatch):
    first, second = np.random.default_rng(0).integers(0, 2**64, (2, 9), np.uint64)
    expected = [[(int(one) ^ int(other)).bit_count() for other in second] for one in first]
    assert differing_bits(first[:, None], second).tolist() == expected
    monkeypatch.delattr(np, "bitwise_count", raising=False)
    assert differing_bits(first[:, None], second).tolist() == expected


def test_like_heads_are_not_duplicates(shared_data):
    rows = read_rows(shared_data / "brain_t1" / "cases.csv")
    closest = [rows[index]["image"] for index in (48, 143, 74, 75, 50, 64, 121, 125)]
    assert groups_of([load_image(shared_data / "brain_t1" / name).display() for name in closest]) == []


def test_frames_of_a_sweep_are_duplicates(shared_data):
    rows = [row for row in read_rows(shared_data / "busi" / "cases.csv") if row["patient"] in ("g060", "g010")]
    groups = groups_of([load_image(shared_data / "busi" / row["image"]).display() for row in rows])
    assert sorted([rows[index]["patient"] for index in group] for group in groups) == [["g010"] * 2, ["g060"] * 7]
