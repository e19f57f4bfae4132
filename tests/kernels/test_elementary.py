"""The vector e^x and log x agree with NumPy's, and the losses' formulas with the textbook's."""

import numba
import numpy as np
import pytest

from gradfit.kernels import elementary
from gradfit.kernels.simd import LANES, load, store
from gradfit.problem.basis import plain_basis
from gradfit.problem.loss import named_loss
from gradfit.rows.host import block_of
from tests.reference import link_objective

RNG = np.random.default_rng(0)
SMALL = 10 ** RNG.uniform(-300, 0, 4000)
WIDE = np.r_[RNG.uniform(-700, 700, 4000), RNG.uniform(-2, 2, 4000), SMALL, -SMALL]


def applied(name, values):
    function = getattr(elementary, name)

    @numba.njit
    def apply(values, out):
        for at in range(0, len(values), LANES):
            store(out, at, function(load(values, at)))

    out = np.empty(len(values))
    apply(values, out)
    return out


@pytest.mark.parametrize(
    ("name", "values"),
    [("exp", WIDE), ("expm1", WIDE), ("log", np.exp(WIDE)), ("log1p", np.r_[SMALL, RNG.random(4000)])],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_each_function_is_right_to_a_few_units_in_the_last_place(name, values):
    np.testing.assert_allclose(applied(name, values), getattr(np, name)(values), rtol=7e-16, atol=0)


def test_exp_overflows_underflows_and_keeps_nan():
    values = np.array([np.nan, np.inf, -np.inf, 709.9, 1e300, -800, -1e300, 0])
    np.testing.assert_array_equal(applied("exp", values), [np.nan, np.inf, 0, np.inf, np.inf, 0, 0, 1])
    np.testing.assert_array_equal(applied("expm1", values), [np.nan, np.inf, -1, np.inf, np.inf, -1, -1, 0])


def test_a_pass_keeps_the_digits_of_counts_in_the_billions():
    x = RNG.normal(size=(1000, 1))
    eta = 22 + x[:, 0] / 4
    y = 1.0 * RNG.poisson(np.exp(eta))
    sums = block_of(x, {"y": y[None]}, plain_basis(1), 1).evaluate(
        np.array([[22, 0.25]]), named_loss("poisson", 0, 0)
    )
    assert sums[0, 0] / 1000 == pytest.approx(float(link_objective(eta, y, loss="poisson")), rel=1e-10)


def test_the_logistic_loss_neither_overflows_nor_loses_its_tails():
    x, y = np.array([[800.0], [-800], [40], [40]]), np.array([0.0, 0, 1, 0])
    loss = named_loss("logistic", 0, 0)
    for row, value, slope in zip(range(4), [800, 0, np.exp(-40), 40], [1, 0, -np.exp(-40), 1], strict=True):
        block = block_of(x[[row]], {"y": y[None, [row]]}, plain_basis(1), 1)
        np.testing.assert_allclose(
            block.evaluate(np.array([[0.0, 1]]), loss)[0, :2], [value, slope], rtol=1e-14
        )
