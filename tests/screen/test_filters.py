import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from sonocad.screen.filters import cluster_sizes, clusters, connected_to, dilate, erode, quantile


@given(st.integers(0, 30), st.integers(0, 30))
def test_dilate_and_erode_are_scipys_filters(rows, columns):
    plane, size = np.random.default_rng(0).integers(0, 9999, (17, 43)), (2 * rows + 1, 2 * columns + 1)
    np.testing.assert_array_equal(dilate(plane, rows, columns), ndimage.maximum_filter(plane, size, mode="nearest"))
    np.testing.assert_array_equal(erode(plane, rows, columns), ndimage.minimum_filter(plane, size, mode="nearest"))


@given(st.integers(0, 5), st.integers(0, 5), st.integers(0, 99))
def test_clusters_are_the_pieces_of_the_widened_mask(rows, columns, seed):
    mask = np.random.default_rng(seed).random((40, 60)) < 0.004
    widened = ndimage.maximum_filter(mask, (2 * rows + 1, 2 * columns + 1))
    assert clusters(mask, rows=rows, columns=columns) == ndimage.find_objects(ndimage.label(widened)[0])


def test_connected_pieces_are_scipys_propagation():
    values = np.random.default_rng(0).random((40, 60))
    expected = ndimage.binary_propagation(values > 0.98, mask=values > 0.5)
    np.testing.assert_array_equal(connected_to(values > 0.98, values > 0.5), expected)


@pytest.mark.parametrize("share", [0.002, 0.02, 1])
def test_cluster_sizes_and_windows_are_those_of_plain_labelling(share):
    mask = np.random.default_rng(0).random((70, 90)) < share
    labels = ndimage.label(ndimage.maximum_filter(mask, 7))[0]
    assert np.array_equal(cluster_sizes(mask, reach=3), np.bincount(labels[mask])[labels[mask]])
    assert clusters(mask, rows=3, columns=3) == ndimage.find_objects(labels)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 101])
def test_quantile_is_numpys(count):
    levels = np.random.default_rng(count).integers(0, 256, count, np.uint8)
    assert [quantile(levels, share) for share in (0.5, 0.75)] == np.quantile(levels, (0.5, 0.75)).tolist()
