import math
import re

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from gradfit import DivergenceError, InputError, minimize
from gradfit.descent.minimize import stepper
from gradfit.optimizers import BY_NAME
from gradfit.schedules import InverseTime, Plateau


def bowl(x):
    return (x[0] - 3) ** 2 + 5 * (x[1] + 1) ** 2 + 2


def bowl_gradient(x):
    return np.array([2 * (x[0] - 3), 10 * (x[1] + 1)])


@pytest.mark.parametrize("grad", [None, rosen_der])
@pytest.mark.parametrize("x0", [[-1.2, 1], [1000, -1000], [1, 1], np.zeros(12)])
def test_the_defaults_find_rosenbrocks_minimum(x0, grad):
    result = minimize(rosen, x0, grad)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-7)
    assert result.fun == rosen(result.x) == result["fun"]
    assert result.path.shape == (result.nit + 1, len(x0))
    np.testing.assert_array_equal(result.path[[0, -1]], [x0, result.x])


@pytest.mark.parametrize(("height", "units"), [(1e-20, 1), (1e20, 1), (1, 1e-9), (1, 1e9), (1, [1e-4, 1e4])])
def test_the_units_of_f_and_x_do_not_matter(height, units):
    result = minimize(lambda x: height * rosen(x / units), np.array([-1.2, 1]) * units)
    assert result.success
    np.testing.assert_allclose(result.x / units, 1, atol=1e-6)


@pytest.mark.parametrize(
    ("f", "x0", "answer"),
    [
        (lambda x: (x[0] - 1e6) ** 2 + (x[1] - 2e-6) ** 2 + (x[0] * x[1] - 2) ** 2, [1, 1], [1e6, 2e-6]),
        (lambda x: x[0] ** 2 + 1e-12 * (x[1] - 5) ** 2, [1, 1], [0, 5]),
        (lambda x: x**4, 2, [0]),
        (lambda x: (x[0] - 3) ** 2, [1e-14], [3]),
        (np.cos, 1, [math.pi]),
        (lambda x: x[0] - math.log(x[0]), [50], [1]),
        (lambda x: x @ np.log(x), [3, 1e-9], [1 / math.e] * 2),
        (lambda x: ((x - np.eye(2)) ** 2).sum(), np.ones((2, 2)), np.eye(2)),
    ],
)
def test_awkward_functions_are_minimised(f, x0, answer):
    result = minimize(f, x0)
    assert result.success
    np.testing.assert_allclose(result.x, answer, rtol=1e-6, atol=1e-7)


def test_a_function_of_a_plain_number_gets_one():
    assert minimize(lambda x: float.__abs__(x - 2) ** 2, 0).x == pytest.approx([2])


@pytest.mark.parametrize("seed", range(10))
def test_random_quadratics_agree_with_a_direct_solve(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 20)
    A, b = rng.normal(size=(n + 5, n)) * 10 ** rng.uniform(-1, 1, n), rng.normal(size=n + 5)
    result = minimize(lambda x, A: np.sum((A @ x - b) ** 2), np.zeros(n), args=(A,))
    assert result.success
    np.testing.assert_allclose(result.x, np.linalg.lstsq(A, b)[0], atol=1e-5)


@pytest.mark.parametrize("grad", [None, lambda x: 2 * x])
def test_an_explicit_rate_takes_the_steps_worked_by_hand(grad):
    result = minimize(lambda x: x @ x, [1, 3], grad, learning_rate=0.1, max_iter=3)
    np.testing.assert_allclose(result.path, [[1, 3], [0.8, 2.4], [0.64, 1.92], [0.512, 1.536]], rtol=1e-9)
    assert (result.nit, result.success) == (3, False)
    assert "max_iter" in result.message


def test_a_schedule_counts_steps_from_zero():
    result = minimize(lambda x: x @ x, [1], learning_rate=InverseTime(0.2), max_iter=2, tol=None)
    np.testing.assert_allclose(result.path.ravel(), [1, 0.6, 0.48], rtol=1e-9)


def test_plateau_rescues_a_rate_that_only_bounces():
    assert minimize(lambda x: x @ x, [1], lambda x: 2 * x, learning_rate=Plateau(1.0)).x == pytest.approx([0])


def test_adam_takes_its_published_steps():
    x, m, v = np.zeros(2), 0, 0
    for t in range(1, 21):
        g = bowl_gradient(x)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        x = x - 0.1 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    result = minimize(bowl, [0, 0], bowl_gradient, learning_rate=0.1, optimizer="adam", max_iter=20)
    np.testing.assert_allclose(result.x, x, rtol=1e-12)


@pytest.mark.parametrize("optimizer", BY_NAME)
def test_every_optimizer_works_with_the_line_search(optimizer):
    result = minimize(bowl, [0, 0], optimizer=optimizer)
    assert result.success
    np.testing.assert_allclose(result.x, [3, -1], atol=1e-6)


@pytest.mark.parametrize(("f", "rate", "steps"), [(bowl, 0.21, 1000), (bowl, 0.21, 30), (rosen, 0.1, 1000)])
def test_too_large_a_rate_raises_and_names_one_that_works(f, rate, steps):
    with pytest.raises(DivergenceError) as caught:
        minimize(f, [-1.2, 1], learning_rate=rate, max_iter=steps)
    stable = caught.value.stable_rate
    assert f"{stable:g}" in str(caught.value)
    assert minimize(f, [-1.2, 1], learning_rate=stable).fun < f([-1.2, 1]) / 2


@pytest.mark.parametrize(
    ("f", "settings", "cause"),
    [
        (bowl, {"learning_rate": 1e-12}, "max_iter"),
        (lambda x: x[0] ** 2 + 1e-12 * (x[1] - 5) ** 2, {"learning_rate": 0.3}, "max_iter"),
        (lambda x: x[0], {}, "without bound"),
        (lambda x: -x @ x, {"learning_rate": 0.4}, "without bound"),
        (rosen, {"grad": lambda x: -rosen_der(x)}, "grad may not be"),
    ],
)
def test_falling_short_is_never_called_success(f, settings, cause):
    result = minimize(f, [-1.2, 1], **settings)
    assert not result.success
    assert cause in result.message


def test_a_callback_sees_each_step_and_can_stop():
    seen = []
    result = minimize(rosen, [-1.2, 1], callback=lambda step: seen.append(step.x) or step.epoch == 4)
    np.testing.assert_array_equal(seen, result.path[1:])
    assert (result.nit, result.success) == (5, False)


def test_a_function_that_changes_its_argument_does_no_harm():
    def careless(x):
        x -= 3
        return x @ x

    x0 = np.zeros(2)
    np.testing.assert_allclose(minimize(careless, x0).x, 3)
    assert not x0.any()


def test_a_path_too_long_to_keep_is_thinned_evenly(monkeypatch):
    whole = minimize(rosen, [-1.2, 1], rosen_der, learning_rate=1e-3, max_iter=101).path
    monkeypatch.setattr(stepper, "_PATH_CELLS", 40)
    thin = minimize(rosen, [-1.2, 1], rosen_der, learning_rate=1e-3, max_iter=101).path
    np.testing.assert_array_equal(thin, [*whole[::8], whole[-1]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((bowl, []), "x0"),
        ((bowl, [1, np.nan]), "x0"),
        ((bowl, "start"), "x0"),
        ((3, [1]), "f must be a function"),
        ((lambda x: x, [1, 2]), "one real number"),
        ((lambda x: None, [1]), "one real number"),
        ((np.log, [-1]), "Start where f is finite"),
        ((bowl, [0, 0], lambda x: [1, 2, 3]), "2 number"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        minimize(*arguments)


NO_MINIMA = {
    "saddle": (lambda v: v[0] ** 2 - v[1] ** 2, [1, 0]),
    "saddle between two wells": (lambda v: v[0] ** 2 + (v[1] ** 2 - 1) ** 2, [1, 0]),
    "slanted saddle": (lambda v: v[0] * v[1], [1, 1]),
    "saddle high up": (lambda v: 1e6 + v[0] ** 2 - v[1] ** 2, [1, 0]),
    "flat saddle": (lambda v: v[0] ** 2 - v[1] ** 4, [1, 0]),
    "monkey saddle": (lambda v: v[0] ** 3 - 3 * v[0] * v[1] ** 2, [0, 0]),
    "saddle in 50 variables": (lambda v: v[1:] @ v[1:] - v[0] ** 2, [0] + [1] * 49),
    "peak": (lambda v: np.cos(v[0]), [0]),
    "flat peak": (lambda v: 1 - v[0] ** 4, [0]),
    "ledge": (lambda v: v[0] ** 3, [0]),
}


@pytest.mark.parametrize("given", [{}, {"learning_rate": 0.1}, {"optimizer": "momentum"}, {"tol": None}])
@pytest.mark.parametrize("name", NO_MINIMA)
def test_a_vanishing_gradient_is_no_success_where_f_can_still_fall(name, given):
    f, start = NO_MINIMA[name]
    result = minimize(f, start, **given)
    at_a_well = name == "saddle between two wells" and result.fun < 1e-12
    assert not result.success or at_a_well


def test_at_a_saddle_the_message_gives_the_way_down():
    assert re.search(r"saddle.* falls along \[ ?0\., +-?1\.\]", minimize(*NO_MINIMA["saddle"]).message)


@pytest.mark.parametrize(
    ("f", "start"),
    [
        (lambda v: v[0] ** 4 + v[1] ** 2, [0, 0]),
        (lambda v: (v[0] + v[1] - 1) ** 2, [3, 4]),
        (lambda v: (v @ v - 1) ** 2, [3, 4]),
        (lambda v: v[0] ** 2, [1, 5]),
        (lambda v: 7.0, [1, 2]),
        (lambda v: v @ v / 100 - np.cos(20 * v).sum(), [3.15, 6.3]),
    ],
)
def test_flat_and_merely_local_minima_are_successes(f, start):
    assert minimize(f, start).success
