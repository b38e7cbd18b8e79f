import numpy as np
import pytest
from scipy import ndimage

from sonocad.contour import Settings, itk, level_set, refine
from sonocad.contour.shapes import fill_holes, fit_ellipse, signed_distance
from tests.contour.phantoms import dice, ellipse

DISTANCE = np.hypot(*(np.indices((64, 64)) - 31.5))
FLAT = np.ones((64, 64))


def radius(phi):
    return np.sqrt(np.clip(0.5 - phi, 0, 1).sum() / np.pi)


@pytest.mark.parametrize("steps", [100, 300])
def test_a_disc_under_curvature_flow_follows_the_closed_form(steps):
    # A very wide Dirac function is the constant 1 / width, so phi = r - 24 + 0.2 t / r, away from the centre.
    distance = np.hypot(*(np.indices((128, 128)) - 63.5))
    phi = level_set.advance(distance - 24, np.ones((128, 128)), 200.0, 0.0, 0.0, 1000.0, np.inf, steps)
    assert radius(phi) == pytest.approx(12 + np.sqrt(144 - 0.2 * steps), abs=0.1)


@pytest.mark.parametrize("engine", [level_set, itk])
def test_pressure_balances_curvature_at_the_critical_radius(engine):
    small, critical, large = (
        radius(engine.evolve(DISTANCE - start, FLAT, pressure=1 / 14, iterations=20)) for start in (9, 14, 22)
    )
    assert small < 8.8 and large > 22.2
    assert critical == pytest.approx(14, abs=0.2)


def test_the_penalty_restores_a_distance_function():
    phi = level_set.advance(3 * (DISTANCE - 16), FLAT, 0.0, 0.0, 0.2, 1.5, np.inf, 4000)
    assert np.abs(np.hypot(*np.gradient(phi)) - 1)[np.abs(DISTANCE - 16) < 3].mean() < 0.05


def test_both_engines_come_to_rest_on_the_same_edge():
    truth = ellipse((64, 64), (32, 31), (17, 21), lobes=0.1)
    stopping = 1 / (1 + 20 * ndimage.gaussian_gradient_magnitude(truth.astype(float), 1.5))
    start = signed_distance(DISTANCE < 17)
    ours, theirs = (engine.evolve(start, stopping, pressure=0.1, iterations=200) < 0 for engine in (level_set, itk))
    assert dice(start < 0, truth) < 0.9
    assert min(dice(ours, theirs), dice(ours, truth)) > 0.98


@pytest.mark.parametrize(
    ("area", "count"), [(100, 20), (109, 20), (91, 20), (110, 30), (88, 30), (113, None), (50, None)]
)
def test_the_iteration_rule(area, count):
    assert refine.iteration_count(area, 100) == count


def test_a_poor_ellipse_runs_to_convergence_and_no_further(monkeypatch):
    rounds, evolve = [], level_set.evolve

    def counted(*arguments, **options):
        rounds.append(options["iterations"])
        return evolve(*arguments, **options)

    monkeypatch.setattr("sonocad.contour.level_set.evolve", counted)
    truth = DISTANCE < 22
    phi = refine.refine(truth.astype(float), DISTANCE < 14, truth, Settings(max_iterations=1000))
    assert dice(phi < 0, truth) > 0.97
    assert 30 < sum(rounds) < 200


def test_the_fitted_ellipse_of_an_ellipse_is_itself():
    assert dice(fit_ellipse(ellipse()), ellipse()) > 0.99


def test_holes_are_filled_as_by_scipy():
    mask = np.random.default_rng(0).random((40, 50)) < 0.55
    assert np.array_equal(fill_holes(mask), ndimage.binary_fill_holes(mask))
