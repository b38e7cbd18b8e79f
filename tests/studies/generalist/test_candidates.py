import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonocad.studies.generalist.candidates import find_candidates
from sonocad.studies.generalist.views import PreparedScan
from sonocad.transforms import NormaliseScand

PIXELS = np.zeros((160, 320), np.uint8)


def maps(*blobs):
    logits = np.full((2, 80, 80), -8.0, np.float32)
    for level, row, column in blobs:
        logits[:, row : row + 10, column : column + 5] = level
    return logits[None]


def test_candidates_are_ranked_and_in_the_scans_pixels():
    found = find_candidates(maps((1, 5, 10), (4, 50, 60), (-5, 30, 30)), PreparedScan(PIXELS))
    assert [(candidate.box, candidate.lead) for candidate in found] == [
        ((240, 100, 260, 120), 3),
        ((40, 10, 60, 30), -3),
    ]


def test_the_faintest_scan_still_has_a_candidate_and_a_region_picks_its_own():
    assert find_candidates(maps((-5, 30, 30)), PreparedScan(PIXELS))[0].box == (120, 60, 140, 80)
    (found,) = find_candidates(maps((4, 50, 60), (-5, 30, 30)), PreparedScan(PIXELS, region=(100, 40, 200, 90)))
    assert found.box == (120, 60, 140, 80)


@given(st.integers(0, 300), st.integers(0, 140), st.integers(8, 320), st.integers(8, 160), st.booleans())
def test_a_crop_holds_its_target_and_pastes_it_back(x0, y0, width, height, mirror):
    mask = np.zeros(PIXELS.shape, np.float32)
    mask[y0 : y0 + height, x0 : x0 + width] = 1
    view = PreparedScan(PIXELS).crop_view((x0, y0, min(x0 + width, 320), min(y0 + height, 160)), 448)
    view = view.mirrored() if mirror else view
    assert np.array_equal(view.paste(view.sample(mask, 448), mask.shape) > 0.5, mask)


def test_a_region_follows_the_crop_and_the_shrinking():
    image = np.random.default_rng(0).uniform(20, 120, (1, 400, 800)).astype(np.float32)
    item = {"image": image, "window": (100, 50, 900, 450), "roi": (300, 10, 500, 150)}
    scan = PreparedScan.of(NormaliseScand(size=200)(item)["image"])
    assert (scan.pixels.shape, scan.region) == ((100, 200), (50, 0, 100, 25))


def test_gain_and_black_level_are_taken_out():
    image = np.random.default_rng(0).uniform(0, 100, (1, 30, 40)).astype(np.float32)
    plain, brighter = (NormaliseScand()({"image": pixels})["image"].astype(int) for pixels in (image, 2 * image + 30))
    assert plain == pytest.approx(brighter, abs=1)
