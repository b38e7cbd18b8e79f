import numpy as np
import torch

from sonocad.transforms import CropToScan, CropToScand, RestoreGridd


def test_a_crop_and_its_restoration_put_a_mask_back_on_its_pixels():
    image, mask = np.zeros((2, 1, 120, 200), np.float32)
    image[:, 20:110, 60:190] = np.random.default_rng(0).uniform(60, 160, (90, 130))
    mask[:, 30:50, 150:185] = 1
    item = CropToScand(["image", "mask"])({"image": image, "mask": mask, "grid": (120, 200)})
    assert np.abs(np.subtract(item["window"], (60, 20, 190, 110))).max() <= 4
    assert np.array_equal(CropToScan()(image), item["image"])
    assert np.array_equal(RestoreGridd()(item | {"mask": torch.tensor(item["mask"])})["mask"], mask)


def test_results_on_a_coarser_grid_are_scaled_into_the_window():
    mask = torch.zeros(1, 10, 10)
    mask[:, 2:4, 5:9] = 1
    item = {"image": mask, "mask": mask, "boxes": torch.tensor([[5.0, 2, 9, 4]]), "window": (7, 3, 47, 23)}
    restored = RestoreGridd()(item | {"grid": (30, 50)})
    assert restored["boxes"].tolist() == [[27, 7, 43, 11]]
    rows, columns = restored["mask"][0].nonzero().T
    assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == [27, 7, 43, 11]
