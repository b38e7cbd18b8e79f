from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sonocad.disk_list import DiskList


def test_threads_get_back_what_was_put_and_no_file_is_left(tmp_path):
    rng = np.random.default_rng(0)
    arrays = [rng.random((size, 300)) for size in range(40)]
    stored, order = DiskList(iter(arrays), tmp_path / "new"), rng.integers(40, size=400)
    with ThreadPoolExecutor(4) as pool:
        for index, array in zip(order, pool.map(stored.__getitem__, order), strict=True):
            np.testing.assert_array_equal(array, arrays[index])
    assert [len(array) for array in stored] == list(range(40))
    assert not list((tmp_path / "new").iterdir())
