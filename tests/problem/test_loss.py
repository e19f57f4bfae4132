"""Each loss of the residual against its formula, and each of its properties against the loss's own values."""

import numpy as np
import pytest

from gradfit.problem.loss import LOSSES, named_loss
from tests.reference import loss_of, slope_of

STEP = 1e-6
Y = np.random.default_rng(0).normal(size=400)
RESIDUALS = np.linspace(-3.003, 2.982, 400)  # none lies within STEP of a corner
ETA = Y + RESIDUALS

pytestmark = pytest.mark.parametrize(
    "given",
    [
        {"loss": name, "epsilon": epsilon, "quantile": quantile}
        for name, family in LOSSES.items()
        if not family.has_link
        for epsilon, quantile in [(0.4, 0.5), (1.7, 0.01)]
    ],
    ids=lambda given: f"{given['loss']}-{given['epsilon']}",
)


@pytest.fixture
def loss(given):
    return named_loss(*given.values())


def derivative(function):
    return (function(ETA + STEP, Y) - function(ETA - STEP, Y)) / (2 * STEP)


def test_value_and_slope_are_the_formulas(loss, given):
    np.testing.assert_allclose(loss.value(ETA, Y), loss_of(RESIDUALS, **given), atol=1e-14)
    np.testing.assert_allclose(loss.slope(ETA, Y), slope_of(RESIDUALS, **given), atol=1e-14)
    assert not loss.value(Y, Y).any()
    assert loss.is_quadratic == (given["loss"] == "squared_error")


def test_slope_and_curvature_are_the_derivatives(loss):
    np.testing.assert_allclose(loss.slope(ETA, Y), derivative(loss.value), atol=1e-8)
    np.testing.assert_allclose(loss.curvature(ETA, Y), derivative(loss.slope), atol=1e-8)


def test_the_limits_bound_slope_and_curvature(loss):
    least, greatest = loss.slope_limits
    slopes = loss.slope(ETA, Y)
    assert least <= slopes.min() < slopes.max() <= greatest
    assert abs(slopes).max() <= loss.steepest
    assert loss.curvature(ETA, Y).max() <= loss.greatest_curvature


def test_the_majorant_nowhere_lies_below_the_loss(loss, given):
    moves = np.linspace(-7, 7, 281)[:, None]
    outside = abs(RESIDUALS) > (given["epsilon"] if given["loss"] == "epsilon_insensitive" else 0)
    with np.errstate(divide="ignore"):
        curvature = loss.majorant_curvature(ETA, Y)[outside]
    eta, y = ETA[outside], Y[outside]
    parabola = loss.value(eta, y) + loss.slope(eta, y) * moves + curvature * moves**2 / 2
    assert (parabola >= loss.value(eta + moves, y) - 1e-12).all()


def test_the_fenchel_gap_is_the_height_above_a_tangent(loss, given):
    grid = np.linspace(-5, 5, 10_001)
    for slope in slope_of(np.array([-2.5, -0.2, 0.3, 2.0]), **given) * [1, 0.5, 0.5, 1]:
        conjugate = (slope * grid - loss_of(grid, **given)).max()
        expected = loss_of(RESIDUALS, **given) + conjugate - slope * RESIDUALS
        np.testing.assert_allclose(loss.fenchel_gap(ETA, Y, slope - loss.slope(ETA, Y)), expected, atol=1e-6)


def test_a_loss_with_kinks_is_the_sum_of_its_hinges(loss, given):
    assert bool(loss.hinges) == LOSSES[given["loss"]].has_kinks == (loss.greatest_curvature == np.inf)
    if loss.hinges:
        parts = [np.maximum(low * (RESIDUALS - at), high * (RESIDUALS - at)) for at, low, high in loss.hinges]
        np.testing.assert_allclose(sum(parts), loss_of(RESIDUALS, **given), atol=1e-14)


@pytest.mark.parametrize("width", [0.5, 0.01])
def test_rounding_a_kink_moves_the_loss_by_less_than_its_width(loss, width):
    rounded = loss.smoothed(width)
    assert not rounded.hinges
    assert rounded.slope_limits == loss.slope_limits
    assert abs(rounded.value(ETA, Y) - loss.value(ETA, Y)).max() <= (width / 2 if loss.hinges else 0)


@pytest.mark.parametrize("size", [1e-3, 1, 1e3])
def test_a_mean_square_bounds_the_mean_loss(loss, given, size):
    residuals = size * RESIDUALS
    assert loss_of(residuals, **given).mean() <= loss.mean_at_most(np.mean(residuals**2)) * (1 + 1e-12)
