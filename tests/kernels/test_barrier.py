"""The interior-point kernels solve the Newton equations that they stand for."""

import numpy as np
import pytest

from gradfit.kernels.barrier import advance, back_substitute, eliminate

pytestmark = pytest.mark.parametrize("n", [1, 7, 300])


def newton_step(n, reach=1.0):
    rng = np.random.default_rng(n)
    iterate, predictor = rng.lognormal(size=(4, n)), 0.1 * rng.normal(size=(3, n))
    high, dz = rng.random(n), reach * rng.normal(size=n)
    weights, slopes, drifts = eliminate(iterate, high, 0.3, predictor)
    return iterate, predictor, high, dz, weights, slopes, *back_substitute(iterate, weights, drifts, dz)


def test_the_direction_solves_the_linearised_equations(n):
    (u, v, s, t), second, high, dz, weights, slopes, (du, dv, dpsi), _, _ = newton_step(n)
    np.testing.assert_allclose(du - dv, dz, atol=1e-12)
    np.testing.assert_allclose(u * s + s * du - u * dpsi, 0.3 + second[0] * second[2], atol=1e-12)
    np.testing.assert_allclose(v * t + t * dv + v * dpsi, 0.3 - second[1] * second[2], atol=1e-12)
    np.testing.assert_allclose(slopes + weights * dz, high - s + dpsi, atol=1e-12)


@pytest.mark.parametrize("reach", [0.01, 30])
def test_the_step_lengths_reach_the_first_boundary(n, reach):
    iterate, *_, (du, dv, dpsi), primal, dual = newton_step(n, reach)
    shrinking = -np.array([du, dv, -dpsi, dpsi]) / iterate
    assert primal == pytest.approx(1 / max(shrinking[:2].max(), 0.5))
    assert dual == pytest.approx(1 / max(shrinking[2:].max(), 0.5))


@pytest.mark.parametrize("move", [False, True])
def test_a_step_gives_the_complementarity_and_moves_only_if_asked(n, move):
    iterate, *_, direction, primal, dual = newton_step(n)
    (du, dv, dpsi), before = direction, iterate.copy()
    after = before + np.array([primal * du, primal * dv, -dual * dpsi, dual * dpsi]) / 2
    found = advance(iterate, direction, primal / 2, dual / 2, move)
    assert found == pytest.approx(after[0] @ after[2] + after[1] @ after[3], rel=1e-12)
    np.testing.assert_allclose(iterate, after if move else before, rtol=1e-12)
