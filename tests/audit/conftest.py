import numpy as np
import pytest

from sonocad.cohort.simulation.phantom import Phantom, simulate_scan


@pytest.fixture(scope="session")
def scans():
    """Eight simulated scans of about a real one's size, as (1, row, column). Tests leave them as they are."""
    rng = np.random.default_rng(0)
    phantom = Phantom(target="lesion", severity=0.5, beam_width=3)
    return [simulate_scan(phantom, (300, 400), rng)[0][None] for _ in range(8)]
