import numpy as np
import pandas as pd
import pytest

from sonocad.radiomics.robustness import agreement, perturbed_masks


def test_the_icc_and_its_interval_are_pingouins():
    import pingouin

    rng = np.random.default_rng(0)
    values = rng.normal(size=(12, 1, 3)) + rng.normal(size=(1, 4, 3)) / 3 + rng.normal(size=(12, 4, 3)) * [0.1, 1, 3]
    regions, outlines = np.indices((12, 4)).reshape(2, -1)
    for feature, found in enumerate(np.transpose(agreement(values))):
        data = pd.DataFrame({"region": regions, "outline": outlines, "value": values[..., feature].ravel()})
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(pingouin.options, "round.column.CI95", None)
            expected = pingouin.intraclass_corr(data, "region", "outline", "value").set_index("Type").loc["ICC(A,1)"]
        assert found == pytest.approx([expected["ICC"], *expected["CI95"]], rel=1e-9)


def test_a_constant_has_no_icc_and_equal_outlines_have_1():
    values = np.stack([np.full((5, 2), 0.1), np.arange(5.0).repeat(2).reshape(5, 2) / 3], axis=-1)
    np.testing.assert_allclose(agreement(values), [[np.nan, 1]] * 3)


@pytest.mark.parametrize("slices", [1, 15])
def test_perturbed_outlines_overlap_like_those_of_two_readers(slices):
    z, y, x = np.indices((17, 50, 50))
    mask = (((z - 8) * 2) ** 2 + (y - 25) ** 2 + (x - 25) ** 2 < 14**2) & (abs(z - 8) <= slices // 2)
    copies = list(perturbed_masks(mask, (2, 1, 1), 12, seed=0))
    dice = [2 * (copy & mask).sum() / (copy.sum() + mask.sum()) for copy in copies]
    assert 0.8 < np.mean(dice) < 0.96 and max(dice) < 1
    assert min(map(np.sum, copies)) < mask.sum() < max(map(np.sum, copies))
    assert slices > 1 or all(copy.sum() == copy[8].sum() for copy in copies)
