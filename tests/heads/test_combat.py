import numpy as np
import pandas as pd
import torch
from neuroCombat import neuroCombat

from sonocad.heads import ComBat

RNG = np.random.default_rng(0)
SITES = ["a"] * 9 + ["b"] * 20 + ["c"] * 14
INDEX = np.unique(SITES, return_inverse=True)[1]
ROWS = (RNG.normal(size=(43, 25)) * RNG.uniform(0.5, 2, (3, 25))[INDEX] + RNG.normal(size=(3, 25))[INDEX]) * 10 + 50


def test_it_equals_neurocombat():
    expected = neuroCombat(ROWS.T.copy(), pd.DataFrame({"site": SITES}), "site")["data"].T
    rows = torch.tensor(ROWS)
    # neuroCombat stops once its estimates change by less than 1e-4.
    np.testing.assert_allclose(ComBat().fit(rows, SITES)(rows, SITES), expected, atol=1e-3)


def test_unseen_and_tiny_sites_and_constant_features_stay_as_they_are():
    rows, sites = torch.tensor(ROWS), ["tiny", *SITES[1:]]
    rows[9:29, 0] = 7
    combat = ComBat().fit(rows, sites)
    assert [combat.has_seen(site) for site in (" B", "tiny", "new", None)] == [True, False, False, False]
    assert torch.equal(combat(rows[:2], ["tiny", "new"]), rows[:2])
    harmonised = combat(rows, sites)
    assert torch.equal(harmonised[:, 0], rows[:, 0]) and (harmonised[1:, 1:] != rows[1:, 1:]).all()
    assert torch.equal(combat(rows[5:6], ["a"]), harmonised[5:6])
