import math

import numpy as np
import pytest

from gradfit.descent.line_search import Probe, wolfe_search


def search(f, slope, first_length, flatness=0.1, **options):
    """Returns the probe found, and every length that was tried."""
    tried = []

    def probe(length):
        tried.append(length)
        return Probe(length, f(length), slope(length), f"at {length}")

    start = Probe(0.0, f(0.0), slope(0.0), "start")
    return wolfe_search(probe, start, first_length, flatness=flatness, **options), tried


@pytest.mark.parametrize("flatness", [0.9, 0.3, 0.05])
@pytest.mark.parametrize("seed", range(30))
def test_the_length_found_meets_the_strong_wolfe_conditions(seed, flatness):
    rng = np.random.default_rng(seed)
    centre, ripple, first_length = 10 ** rng.uniform(-3, 3), rng.uniform(0, 0.3), 10 ** rng.uniform(-8, 8)

    def f(t):
        return (t / centre - 1) ** 2 + ripple * math.sin(5 * t / centre)

    def slope(t):
        return (2 * (t / centre - 1) + 5 * ripple * math.cos(5 * t / centre)) / centre

    found, tried = search(f, slope, first_length, flatness)
    assert f(found.length) <= f(0) + 1e-4 * found.length * slope(0)
    assert abs(slope(found.length)) <= flatness * abs(slope(0))
    assert found.payload == f"at {found.length}"
    assert len(tried) < 20


def test_a_good_first_length_is_the_only_one_tried():
    assert search(lambda t: (t - 1) ** 2, lambda t: 2 * (t - 1), 1.0)[1] == [1.0]


def test_a_slope_is_computed_once_and_only_where_the_value_has_fallen():
    asked = []

    def probe(length):
        return Probe(length, (length - 1) ** 2, lambda: asked.append(length) or 2 * (length - 1), None)

    assert wolfe_search(probe, Probe(0.0, 1.0, -2.0, None), 10.0, flatness=0.1).length == pytest.approx(1)
    assert asked == [pytest.approx(1)]


@pytest.mark.parametrize("first_length", [1e-3, 5.0, 1e3])
def test_the_slope_decides_where_rounding_hides_the_fall(first_length):
    found, _ = search(lambda t: 1e20 + (t - 3) ** 2, lambda t: 2 * (t - 3), first_length, 0.01)
    assert found.length == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize("first_length", [0.01, 7.0])
def test_the_longest_length_is_accepted_while_still_descending(first_length):
    found, tried = search(lambda t: (t - 9) ** 2, lambda t: 2 * (t - 9), first_length, longest=2.0)
    assert found.length == max(tried) == 2.0


def test_a_kink_is_located_though_no_slope_is_flat():
    found, _ = search(lambda t: abs(t - 0.7), lambda t: math.copysign(1, t - 0.7), 1.0)
    assert found.length == pytest.approx(0.7, rel=1e-3)


@pytest.mark.parametrize("outside", [math.nan, math.inf])
def test_the_search_backs_out_of_where_the_objective_is_undefined(outside):
    found, _ = search(lambda t: (t - 1) ** 2 if t < 2 else outside, lambda t: 2 * (t - 1), 1e6)
    assert found.length == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("height", [0.0, 1.0])
@pytest.mark.parametrize("claimed_slope", [1.0, 0.0, math.nan, -1.0])
def test_nothing_is_found_uphill_whatever_the_slope_claims(claimed_slope, height):
    found, tried = search(lambda t: height + ((1 + t) - 1), lambda t: claimed_slope, 1.0)
    assert found is None
    assert len(tried) < 50
