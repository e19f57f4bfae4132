"""The default fit lands on the optimum of hard tables, and knows that it has."""

import json
import tracemalloc
import warnings
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures

from gradfit import ConvergenceWarning, GDRegressor, InputError
from tests.real_tables import real_tables
from tests.reference import awkward, excess, objective

N = 40_000


def assert_optimal(X, y, w=None, **given):
    model = GDRegressor(**given).fit(X, y, w)
    assert model.converged_
    assert excess(model.predict(X), X, y, w) <= 1e-10
    return model


def test_every_real_table():
    for _, X, y in real_tables():
        assert_optimal(X, y)
    assert len(real_tables()) > 400


@pytest.mark.parametrize("method", ["batch", "minibatch", "sgd"])
def test_untuned_methods_on_every_real_table(method):
    for name, X, y in real_tables():
        model = GDRegressor(method=method, random_state=0).fit(X, y)
        assert excess(model.predict(X), X, y) <= (1e-10 if method == "batch" else 1e-4), name


@pytest.mark.parametrize("method", ["auto", "minibatch", "sgd"])
@pytest.mark.parametrize("optimizer", ["momentum", "nesterov", "adagrad", "rmsprop", "adam"])
def test_untuned_optimizers_on_real_tables(optimizer, method):
    """They reach 1e-4. RMSProp's steps on single rows are biased, and may stop just short with a warning."""
    short = []
    for name, X, y in real_tables()[::4]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            model = GDRegressor(method=method, optimizer=optimizer, random_state=0).fit(X, y)
        assert model.converged_ == (not caught), name
        assert excess(model.predict(X), X, y) <= (1e-4 if model.converged_ else 4e-4), name
        short += [] if model.converged_ else [name]
    assert len(short) <= (1 if (optimizer, method) == ("rmsprop", "sgd") else 0), short


@pytest.mark.parametrize("method", ["minibatch", "sgd"])
def test_a_named_method_takes_its_own_steps(method):
    X, y = awkward(3000, 5)
    model = GDRegressor(method=method, keep_path=True, random_state=0).fit(X, y, None, np.ones(5), 2.0)
    assert len(model.path_) == model.history_["updates"][-1] >= 40 * model.n_iter_
    assert excess(model.path_[0, 0] + X @ model.path_[0, 1:], X, y) > 1e3
    np.testing.assert_allclose(model.path_[-1, 1:], model.coef_)


@pytest.fixture
def large(monkeypatch):
    """A table that is fitted from a sample, as far larger ones are."""
    monkeypatch.setattr("gradfit.descent.geometry.sample_stride", lambda rows: 8)
    return awkward(N, 30)


def spoil(X, y, kind):
    X, y, rng = X.copy(), y.copy(), np.random.default_rng(5)
    if kind == "rare indicators":
        X[:, :6] = 0
        X[rng.integers(N, size=6), np.arange(6)] = 1
        y += X[:, :6].sum(1) * 500
    elif kind == "heavy tails":
        X[:, :10] = rng.standard_cauchy((N, 10))
        y += X[:, :10].sum(1)
    elif kind == "one far row":
        X[N // 3] *= 1e5
    elif kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif kind == "constant":
        X[:, 3], X[:, 4] = 0.1, 0
    elif kind == "collinear":
        X[:, 3], X[:, 4] = X[:, 0], X[:, 1] - 3 * X[:, 2]
    elif kind == "collinear but for one row":
        X[:, 3] = X[:, 0]
        X[77, 3] += X[:, 0].std()
        y[77] += 300
    elif kind == "timestamps":
        X[:, 0] = 1.7e18 + 1e9 * np.arange(N)
        y += 1e7 + np.arange(N) / N
    elif kind == "no noise":
        y = X[:, 0] - X[:, 1] / X[:, 1].std()
    return X, y


@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        "rare indicators",
        "heavy tails",
        "one far row",
        "sorted",
        "constant",
        "collinear",
        "collinear but for one row",
        "timestamps",
        "no noise",
    ],
)
def test_a_sample_that_lies_does_no_harm(large, kind):
    model = assert_optimal(*spoil(*large, kind))
    assert model.n_iter_ <= 10
    if kind == "plain":
        assert model.n_iter_ > 1, "this table no longer exercises sampling"


def test_the_answer_is_the_same_bits_on_any_number_of_threads(large):
    one, *others = (GDRegressor(n_jobs=n).fit(*large).coef_ for n in (1, 2, 5, None))
    assert all(np.array_equal(one, other) for other in others)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_large_table_is_not_copied(order, dtype):
    X, y = awkward(100_000, 30)
    X = np.asarray(X, dtype, order)
    assert_optimal(X, y)
    tracemalloc.start()
    GDRegressor().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * X.nbytes


def test_a_large_table_is_sampled_unasked():
    assert 1 < assert_optimal(*awkward(40_000, 400)).n_iter_ < 12


def test_float32_with_millions_of_rows():
    X, y = awkward(3_000_000, 3)
    assert_optimal((X + 1000).astype(np.float32), y.astype(np.float32).astype(float))


def test_many_columns_with_a_constant_and_an_offset():
    X, y = awkward(9000, 500)
    assert_optimal(X, y)
    X[:, 0], X[:, 1] = 0.3, X[:, 1] + 1e9
    assert assert_optimal(X, y).coef_[0] == 0


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (2, 1), (3, 8), (20, 25), (30, 400), (10, 6000)])
def test_few_rows_get_the_shortest_standardised_solution(shape):
    X, y = awkward(*shape)
    model, spread = GDRegressor().fit(X, y), np.where(X.std(0) > 0, X.std(0), 1)
    expected = np.linalg.lstsq((X - X.mean(0)) / spread, y - y.mean(), rcond=1e-11)[0]
    np.testing.assert_allclose(model.coef_ * spread, expected, atol=1e-8)
    np.testing.assert_allclose(model.predict(X), y)
    assert model.converged_


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", [(200, 6), (30, 400)])
def test_ridge_equals_the_closed_form(shape, fit_intercept):
    X, y = awkward(*shape)
    model = GDRegressor(alpha=0.5, fit_intercept=fit_intercept).fit(X, y)
    peer = Ridge(0.5 * len(y), fit_intercept=fit_intercept, solver="svd").fit(X, y)
    np.testing.assert_allclose(model.coef_, peer.coef_, rtol=1e-6, atol=1e-9 * abs(peer.coef_).max())


@pytest.mark.parametrize("alpha", [0, 1e-3])
@pytest.mark.parametrize("d", [1500, 5000])
def test_many_sparse_columns(d, alpha):
    rng = np.random.default_rng(0)
    X = sparse.random_array((20 * d, d), density=8 / d, rng=rng, format="csr")
    X = sparse.hstack([X, 1.7e9 + 1e3 * rng.random((20 * d, 1))], format="csr")
    y = 7 + X[:, :d] @ rng.standard_normal(d) + rng.standard_normal(20 * d)
    model = GDRegressor(alpha=alpha).fit(X, y)
    residual = model.predict(X) - y
    gradient = (residual - residual.mean()) @ X / len(y) + alpha * model.coef_
    assert model.converged_
    assert abs(residual.mean()) < 1e-6
    assert gradient[:d] @ gradient[:d] * d / 2 < 1e-9  # each column's variance is about 2.7 / d


def test_hard_sparse_columns_fall_back_on_the_gram_matrix():
    rng = np.random.default_rng(0)
    base = sparse.random_array((3000, 1100), density=0.004, rng=rng, format="csr")
    X = sparse.csr_array(
        base @ sparse.diags_array([1.0, -1.0, -0.99, 0.99], offsets=[0, 1, 2, 3], shape=(1100, 1100))
    )
    y = rng.standard_normal(3000)
    model = GDRegressor().fit(X, y)
    assert model.converged_
    assert excess(model.predict(X), X.toarray(), y) <= 1e-10


@pytest.mark.parametrize("x_unit", [1e-150, 1, 1e150])
@pytest.mark.parametrize("y_unit", [1e-150, 1, 1e150])
@pytest.mark.parametrize(
    "given", [{}, {"loss": "huber"}, {"loss": "quantile"}, {"positive": True}, {"method": "sgd"}]
)
def test_units_do_not_matter(x_unit, y_unit, given):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 3))
    y = X @ [1, -2, 3] + rng.standard_normal(50)
    plain, scaled = (
        GDRegressor(random_state=0, **given).fit(X * a, y * b) for a, b in ((1, 1), (x_unit, y_unit))
    )
    np.testing.assert_allclose(
        scaled.predict(X * x_unit) / y_unit,
        plain.predict(X),
        atol=1e-3 if "method" in given else 1e-7 if given else 1e-12,
    )


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_a_target_whose_squares_do_not_fit_is_refused(unit):
    X, y = awkward(20, 2)
    with pytest.raises(InputError, match="Rescale"):
        GDRegressor().fit(X, y * unit)


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"loss": "huber"},
        {"loss": "quantile"},
        {"alpha": 1, "l1_ratio": 1},
        {"degree": 3},
        {"loss": "epsilon_insensitive"},
    ],
)
def test_a_constant_target_is_fitted_exactly(given):
    model = GDRegressor(**given).fit(awkward(40, 3)[0], np.full(40, 0.1))
    assert (model.intercept_, list(np.unique(model.coef_)), model.converged_) == (0.1, [0], True)


@pytest.mark.parametrize("method", ["sgd", "minibatch"])
def test_stochastic_steps_reach_a_constant_target(method):
    X = awkward(150, 4)[0]
    np.testing.assert_allclose(GDRegressor(method=method).fit(X, np.full(150, 5.0)).predict(X), 5, rtol=1e-11)


def test_stopping_early_is_never_called_convergence(large):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not GDRegressor(max_iter=1).fit(*large).converged_


@pytest.mark.parametrize("given", [{}, {"loss": "quantile"}, {"positive": True}, {"method": "sgd"}])
def test_no_tolerance_runs_every_epoch(given):
    X, y = awkward(80, 3)
    model = GDRegressor(tol=None, max_iter=300, random_state=0, **given).fit(X, y)
    assert {len(values) for values in model.history_.values()} == {model.n_iter_} == {300}
    assert model.history_["loss"][-1] <= GDRegressor(**given).fit(X, y).history_["loss"][-1] * (1 + 1e-9)


def test_nist_certified_coefficients_to_twelve_digits(shared_data):
    for name, problem in json.loads((shared_data / "nist" / "certified.json").read_text()).items():
        table = np.genfromtxt(shared_data / "nist" / problem["csv"], delimiter=",", names=True)
        X = np.column_stack([table[column] for column in problem["predictors"]])
        model = GDRegressor(degree=problem["degree"], fit_intercept=problem["intercept"]).fit(X, table["y"])
        found = np.r_[[model.intercept_] * problem["intercept"], model.coef_]
        np.testing.assert_allclose(found, problem["coefficients"], rtol=1e-12, err_msg=name)


@pytest.mark.parametrize("degree", [1, 2, 10])
def test_a_noisy_parabola_equals_numpys_polynomial(degree):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 100)
    y = 0.5 * x**2 + x + 2 + rng.standard_normal(100)
    model = GDRegressor(degree=degree).fit(x[:, None], y)
    expected = np.polynomial.Polynomial.fit(x, y, degree).convert().coef
    np.testing.assert_allclose(np.r_[model.intercept_, model.coef_], expected, rtol=1e-9)


def exact_ridge(x, y, degree, alpha, intercept):
    """The optimum's predictions and objective, in rational arithmetic."""
    powers = range(0 if intercept else 1, degree + 1)
    A, y = np.array([[Fraction(int(v)) ** p for p in powers] for v in x]), np.array([Fraction(v) for v in y])
    ridge = np.diag([Fraction(alpha) * len(x) * (p > 0) for p in powers])
    system = np.c_[A.T @ A + ridge, A.T @ y]
    for j in range(len(system)):
        system[j] /= system[j, j]
        system -= np.outer(system[:, j] * (np.arange(len(system)) != j), system[j])
    return (A @ system[:, -1]).astype(float), system[intercept:, -1].astype(float)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("degree", "alpha", "intercept"), [(8, 0, True), (6, 0, False), (4, 0.01, True), (3, 0.01, False)]
)
def test_polynomials_of_calendar_years(degree, alpha, intercept, store):
    years = np.arange(1990.0, 2025)
    y = np.sin(years / 5) + np.random.default_rng(0).normal(0, 0.1, 35)
    model = GDRegressor(degree=degree, alpha=alpha, fit_intercept=intercept).fit(store(years[:, None]), y)
    predictions, coef = exact_ridge(years, y, degree, alpha, intercept)
    np.testing.assert_allclose(model.predict(store(years[:, None])), predictions, atol=1e-7)
    np.testing.assert_allclose(model.coef_, coef, rtol=1e-4)


@pytest.mark.parametrize("given", [{}, {"loss": "huber"}, {"loss": "quantile"}, {"method": "sgd"}])
def test_the_square_of_a_two_valued_column_adds_nothing(given):
    X, y = awkward(234, 2)
    X[:, 1] = np.tile([1999, 2008], 117)
    model, terms = GDRegressor(degree=2, random_state=0, **given).fit(X, y), np.c_[X, X[:, :1] * X]
    np.testing.assert_allclose(model.predict(X), GDRegressor(**given).fit(terms, y).predict(terms), atol=0.1)


def test_a_penalty_on_powers_that_doubles_cannot_tell_apart_is_refused():
    with pytest.raises(InputError, match="Subtract a round number"):
        GDRegressor(degree=9, alpha=0.1).fit(np.arange(1990.0, 2025)[:, None], np.arange(35.0))


@pytest.mark.parametrize("interaction_only", [False, True])
def test_terms_are_in_scikit_learns_order(interaction_only):
    X, y = awkward(500, 4)
    X /= X.std(0) * 5
    expander = PolynomialFeatures(3, interaction_only=interaction_only, include_bias=False)
    terms, model = (
        expander.fit_transform(X),
        GDRegressor(degree=3, interaction_only=interaction_only).fit(X, y),
    )
    assert model.term_names_ == list(expander.get_feature_names_out())
    assert excess(model.intercept_ + terms @ model.coef_, terms, y) <= 1e-10
    assert model.history_["loss"][-1] == pytest.approx(objective(model.predict(X), 0, y), rel=1e-10)


def test_too_many_terms_are_refused_with_their_count():
    with pytest.raises(InputError, match="46,897,636,623,980 terms"):
        GDRegressor(degree=10).fit(np.ones((3, 100)), np.ones(3))


@pytest.mark.parametrize("n_huge", [2, 35, 100])
@pytest.mark.parametrize("unit", [1e12, 1e16, 1e60])
def test_a_wide_ridge_with_columns_so_large_that_they_escape_it(unit, n_huge):
    """The optimum is that of the other columns, on what the huge ones leave."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 150)), rng.normal(size=40)
    axes = np.linalg.qr(np.c_[np.ones(40), X[:, :n_huge]])[0]
    others, left = (values - axes @ (axes.T @ values) for values in (X[:, n_huge:], y))
    best = 0.1 / 2 * left @ np.linalg.solve(others @ others.T + 0.1 * 40 * np.eye(40), left)
    X[:, :n_huge] *= unit
    model = GDRegressor(alpha=0.1).fit(X, y)
    assert objective(model.predict(X), model.coef_, y, alpha=0.1) == pytest.approx(best, rel=1e-10, abs=1e-20)
