import copy
import json
import pickle
from contextlib import nullcontext, suppress

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gradfit
from gradfit import DataWarning, GDRegressor, InputError
from gradfit.cli.process import run
from gradfit.inputs import scanned

LONE = 17  # the row that is alone in something


def table(case, seed=0):
    """Rows of which one is alone in some term, and their target."""
    rng = np.random.default_rng(seed)
    n = 3000 if "many" in case else 300
    X = pd.DataFrame({"debt": rng.uniform(0, 9000, n), "age": rng.uniform(20, 70, n)})
    X.loc[LONE] = 4000.0, 45.0
    y = (0.5 * X.debt + X.age + rng.normal(size=n)).to_numpy(copy=True)
    is_lone = np.arange(n) == LONE
    if "level" in case or "reference" in case:
        jobs = [f"job{k % (300 if 'many' in case else 3)}" for k in range(n)]
        X["job"] = np.where(is_lone, "actor" if "reference" in case else "mayor", jobs)
    if "two" in case:
        towns = np.array([f"town{k}" for k in rng.integers(0, 7, n)], object)
        towns[[LONE, LONE + 1]] = "village"  # once the first is gone, the second is alone
        X["town"] = towns
    if "true" in case or "false" in case:
        X["flag"] = is_lone == ("true" in case)
    if "amount" in case:
        X["bonus"] = is_lone * 731.5
    if "collinear" in case:
        X["debt again"] = X.debt + 1e-3 * rng.normal(size=n)
    if "array" in case or "sparse" in case:
        X = X.to_numpy(float)
    return (sparse.csr_array(X) if "sparse" in case else X), y


CASES = [
    "level",
    "reference",
    "many levels",
    "many, reference",
    "two categories with a level",
    "two categories, many, reference",
    "true",
    "false",
    "true array",
    "false array",
    "amount array",
    "true sparse",
    "false sparse",
    "amount sparse",
    "level, collinear",
    "many levels, collinear",
]


def saved(model, tmp_path):
    model.save(tmp_path / "model.json")
    return gradfit.load(tmp_path / "model.json")


def holds(path, values):
    found = np.array(numbers(json.loads(path.read_text())))
    return np.isclose(found[:, None], values, rtol=1e-7).any()


def with_other_age(X):
    if isinstance(X, pd.DataFrame):
        return X.assign(age=X.age.where(X.index != LONE, 46.0))
    other = X.toarray() if sparse.issparse(X) else X.copy()
    other[LONE, 1] = 46.0
    return sparse.csr_array(other) if sparse.issparse(X) else other


def raw_products(model):
    """The Hessian that a model holds, in the user's units, and divided by its first entry."""
    statistics = model.model_.statistics
    change = statistics.basis.inverse_matrix.toarray()
    products = change.T @ statistics.hessian.form.times(change.T).T
    return products / products[0, 0]


def assert_alike(first, second):
    """Two models have the same sums."""
    units = np.append(1, first.model_.statistics.basis.term_scale)
    first, second = raw_products(first), raw_products(second)
    lengths = np.sqrt(abs(first.diagonal())) + 1e-2 * units
    assert abs((first - second) / np.outer(lengths, lengths)).max() < 1e-9


def assert_hides_age(fit, X, y, share):
    """`fit` gives models that differ with the lone row's age, and `share` makes them alike."""
    first, second = fit(X, y), fit(with_other_age(X), y)
    with pytest.raises(AssertionError):
        assert_alike(first, second)
    assert_alike(share(first), share(second))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_file_does_not_depend_on_a_lone_rows_inputs(tmp_path, case, weighted):
    X, y = table(case)
    w = np.random.default_rng(1).uniform(0.5, 3, len(y)) if weighted else None
    assert_hides_age(lambda X, y: GDRegressor().fit(X, y, w), X, y, lambda model: saved(model, tmp_path))


@pytest.mark.parametrize(
    "settings",
    [
        {"degree": 2},
        {"degree": 3},
        {"alpha": 0.01},
        {"alpha": 0.01, "l1_ratio": 1},
        {"loss": "huber"},
        {"method": "sgd", "random_state": 0},
    ],
    ids=str,
)
@pytest.mark.parametrize("case", ["level", "reference", "many levels", "true array"])
@pytest.mark.filterwarnings("ignore::gradfit.ConvergenceWarning")
def test_nor_does_it_with_other_settings(tmp_path, case, settings):
    X, y = table(case)
    if case == "many levels" and "degree" in settings:
        X, y = X[:1500].assign(job=X.job.str[:5]), y[:1500]
    assert_hides_age(
        lambda X, y: GDRegressor(**settings).fit(X, y), X, y, lambda model: saved(model, tmp_path)
    )


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.1}, {"loss": "huber"}, {"method": "sgd"}], ids=str)
@pytest.mark.parametrize("case", ["level", "reference", "many levels", "true array"])
@pytest.mark.parametrize("order", [1, -1])
def test_nor_does_a_pickle_after_partial_fit(case, settings, order):
    def fit(X, y):
        model = GDRegressor(random_state=0, **settings)
        for part in np.array_split(np.arange(len(y)), 3)[::order]:
            model.partial_fit(X.iloc[part] if isinstance(X, pd.DataFrame) else X[part], y[part])
        return model

    X, y = table(case)
    if settings.get("loss") == "huber" and len(y) > 2000:  # each chunk's curvature depends on its residuals
        X, y = X[:1800], y[:1800]
    if settings.get("method") == "sgd" or settings.get("loss"):
        assert pickle.loads(pickle.dumps(fit(X, y))).model_.statistics.withheld.any()
    else:
        assert_hides_age(fit, X, y, lambda model: pickle.loads(pickle.dumps(model)))


def test_nor_do_joblib_and_deepcopy(tmp_path):
    def through_joblib(model):
        joblib.dump(model, tmp_path / "model")
        return joblib.load(tmp_path / "model")

    for share in (through_joblib, copy.deepcopy):
        assert_hides_age(lambda X, y: GDRegressor().fit(X, y), *table("level"), share)


def test_nor_do_a_streamed_file_and_dask(tmp_path, monkeypatch):
    import dask.dataframe as dd

    def from_file(X, y):
        X.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
        return GDRegressor().fit(gradfit.scan(tmp_path / "rows.csv"), "y")

    def from_dask(X, y):
        frame = dd.from_pandas(X.assign(y=y), npartitions=3)
        return GDRegressor().fit(frame[list(X)], frame.y)

    monkeypatch.setattr(scanned, "IN_MEMORY_BYTES", 0)
    for fit in (from_file, from_dask):
        assert_hides_age(fit, *table("level"), lambda model: saved(model, tmp_path))


def with_lone_cell(case):
    """The lone row is in the left-out level of some indicators, or is the only one of two levels together."""
    X, y = table("")
    rng = np.random.default_rng(3)
    job, town = rng.choice([*"abc"], 300), rng.choice([*"uvw"], 300)
    if case == "indicators":
        job = np.where(X.index == LONE, "A", job)
        return X.join(pd.get_dummies(job, drop_first=True)).to_numpy(float), y, 1
    own_job, own_town = case
    town[(job == own_job) & (town == own_town)] = "w"
    job[LONE], town[LONE] = case
    return X.assign(job=job, town=town), y, 2


@pytest.mark.parametrize("case", ["indicators", "au", "av", "bu", "bv"])
def test_a_row_that_is_alone_in_a_combination_of_terms_is_withheld(tmp_path, case):
    X, y, degree = with_lone_cell(case)
    assert_hides_age(lambda X, y: GDRegressor(degree=degree).fit(X, y), X, y, lambda m: saved(m, tmp_path))
    model = GDRegressor(degree=degree).fit(X, y)
    with pytest.warns(DataWarning, match="only one training row"):
        found = saved(saved(model, tmp_path), tmp_path).predict_interval(X)
    assert np.flatnonzero(np.isnan(found[:, 0])).tolist() == [LONE]
    widths = [np.delete(np.diff(bounds), LONE) for bounds in (found, model.predict_interval(X))]
    np.testing.assert_allclose(*widths, rtol=1e-8)


@pytest.mark.parametrize("seed", range(20))
def test_rows_are_counted_alike_in_any_storage(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([5, 200, 3000]))
    shares = rng.choice([0, 1 / n, 2 / n, 0.5, 1 - 1 / n, 1], 6)
    X = (rng.uniform(size=(n, 6)) < shares) * rng.choice([1.0, 2.5], 6)
    w = rng.uniform(size=n) * (rng.uniform(size=n) < 0.9) + (np.arange(n) == 0)
    expected = np.minimum([(X[w > 0] != value).sum(0) for value in (0, 1)], 2)
    for rows in (X, np.asfortranarray(X), pd.DataFrame(X), sparse.csr_array(X)):
        counts = GDRegressor().fit(rows, rng.normal(size=n), w).model_.statistics.counts
        np.testing.assert_array_equal(2 if counts is None else np.minimum(counts[:, 1:], 2), expected)


def test_a_row_of_weight_zero_is_no_company(tmp_path):
    X, y = table("level")
    X.loc[5, "job"] = "mayor"
    w = (np.arange(300) != 5) * 1.0
    assert_hides_age(lambda X, y: GDRegressor().fit(X, y, w), X, y, lambda model: saved(model, tmp_path))


def test_a_level_that_a_loaded_model_first_meets_is_withheld_too(tmp_path):
    def fit(X, y):
        return saved(GDRegressor().fit(X[100:], y[100:]), tmp_path).partial_fit(X[:100], y[:100])

    assert_hides_age(fit, *table("level"), lambda model: saved(model, tmp_path))


def test_a_sample_does_not_hold_the_only_row_of_a_rare_column():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 300))
    assert GDRegressor().fit(X, X[:, 1] + X[:, 2] ** 2).model_.statistics.hessian.coverage < 1
    X[:, 0] = np.arange(len(X)) % 2500 == 0
    assert GDRegressor().fit(X, X[:, 1] + X[:, 2] ** 2).model_.statistics.hessian.coverage == 1


def numbers(value):
    if isinstance(value, dict):
        value = [each for key, each in value.items() if key != "history"]
    if isinstance(value, list):
        return [number for each in value for number in numbers(each)]
    return [value] if isinstance(value, float) else []


@pytest.mark.parametrize("case", ["level", "reference"])
def test_the_command_writes_one_file_for_two_lone_rows_that_give_one_model(tmp_path, case, capsys):
    X, y = table(case)
    slope, files = GDRegressor().fit(X, y).coef_[1], []
    for rows in (X.assign(y=y), with_other_age(X).assign(y=y + slope * (X.index == LONE))):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        assert run(["fit", str(tmp_path / "rows.csv"), "--target", "y", "-o", str(tmp_path / "m.json")]) == 0
        files.append(json.loads((tmp_path / "m.json").read_text()))
        del files[-1]["summary"]["autocorrelation"]
    np.testing.assert_allclose(*map(numbers, files), rtol=1e-6, atol=1e-8)
    assert not {X.debt.max(), X.debt.min(), y.max()} & set(numbers(files[0]))
    assert run(["show", str(tmp_path / "m.json")]) == 0
    capsys.readouterr()
    assert run(["predict", str(tmp_path / "m.json"), str(tmp_path / "rows.csv"), "--interval", "0.9"]) == 0
    output = capsys.readouterr()
    assert "only one training row" in output.err
    assert output.out.splitlines()[1 + LONE].endswith(",,")


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("case", CASES)
def test_other_rows_keep_their_intervals_and_the_lone_one_has_none(tmp_path, case, degree):
    X, y = table(case)
    if degree == 2 and ("many" in case or "collinear" in case):
        return
    model = GDRegressor(degree=degree).fit(X, y, np.linspace(1, 2, len(y)))
    loaded, expected = saved(model, tmp_path), model.predict_interval(X)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.warns(DataWarning, match="only one training row"):
        found = loaded.predict_interval(X)
    lone = [LONE, LONE + 1] if "two" in case else [LONE]
    assert np.flatnonzero(np.isnan(found[:, 0])).tolist() == lone
    np.testing.assert_allclose(np.delete(np.diff(found), lone), np.delete(np.diff(expected), lone), rtol=1e-8)
    with pytest.warns(DataWarning):
        np.testing.assert_array_equal(saved(loaded, tmp_path).predict_interval(X), found)


@pytest.mark.parametrize("case", [case for case in CASES if "collinear" not in case])
def test_partial_fit_finds_the_other_coefficients_and_claims_no_more(tmp_path, case):
    X, y = table(case)
    later, later_y = X[LONE + 2 :], y[LONE + 2 :] + np.random.default_rng(2).normal(size=len(y) - LONE - 2)
    model = GDRegressor().fit(X, y)
    loaded = saved(model, tmp_path).partial_fit(later, later_y)
    model.partial_fit(later, later_y)
    assert (model.converged_, loaded.converged_) == (True, False)
    np.testing.assert_allclose(loaded.predict_interval(later), model.predict_interval(later), rtol=1e-8)
    assert loaded.predict(X)[LONE] == pytest.approx(y[LONE], abs=3)

    loaded.partial_fit(X[: LONE + 2], y[: LONE + 2])
    assert loaded.predict(X)[LONE] == pytest.approx(y[LONE], abs=3)
    with pytest.raises(InputError, match="withheld rows"):
        loaded.predict_interval(later)


@pytest.mark.parametrize("settings", [{"degree": 2}, {"degree": 2, "alpha": 1e-6}, {"alpha": 0.01}], ids=str)
@pytest.mark.parametrize("case", ["level", "reference", "many levels"])
def test_a_withheld_level_stays_near_its_row_in_any_model(tmp_path, case, settings):
    X, y = table(case)
    X["age"] += 2000
    y[LONE] += 100
    model = GDRegressor(**settings).fit(X, y)
    found, expected = (
        each.partial_fit(X[100:], y[100:]).predict(X) for each in (saved(model, tmp_path), model)
    )
    assert found[LONE] == pytest.approx(expected[LONE], abs=100 if "alpha" in settings else 1)
    np.testing.assert_allclose(np.delete(found, LONE), np.delete(expected, LONE), atol=0.1)


@pytest.mark.parametrize("seed", range(12))
def test_random_tables_of_rare_levels_keep_the_other_intervals(tmp_path, seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([60, 400, 3000]))
    X = pd.DataFrame({name: np.char.add("k", rng.zipf(1.6, n).astype(str)) for name in "abc"[: 1 + seed % 3]})
    X = X.assign(x=rng.normal(size=n), time=1e9 + rng.normal(size=n))
    model = GDRegressor().fit(X, X.x + rng.normal(size=n), rng.uniform(0.1, 5, n))
    with pytest.warns(DataWarning):
        found = np.diff(saved(model, tmp_path).predict_interval(X))[:, 0]
    levels, kept = X.drop(columns=["x", "time"]), 0
    while len(levels) != kept:
        kept = len(levels)
        levels = levels[levels.apply(lambda column: column.duplicated(keep=False)).all(axis=1)]
    assert np.flatnonzero(~np.isnan(found)).tolist() == levels.index.tolist()
    np.testing.assert_allclose(found[levels.index], np.diff(model.predict_interval(X))[levels.index, 0], 1e-8)


def test_a_model_whose_every_row_is_withheld_carries_on(tmp_path):
    X = sparse.random_array((300, 1500), density=0.01, rng=0, format="csr")
    y = X @ np.random.default_rng(0).normal(size=1500)
    model = GDRegressor(alpha=0.001).fit(X, y)
    loaded = saved(model, tmp_path)
    assert np.count_nonzero(np.triu(loaded.model_.statistics.hessian.form.matrix[1:, 1:], 1)) == 0
    assert loaded.partial_fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.9


@pytest.mark.parametrize("debt", [1e8, 1e10, 1e12, 1e13, 1e14])
def test_after_a_lone_row_that_swamps_the_sums_intervals_are_right_or_refused(tmp_path, debt):
    X, y = table("level")
    X.loc[LONE, "debt"] = debt
    others, loaded = X.drop(LONE), saved(GDRegressor().fit(X, y), tmp_path)
    expected = GDRegressor().fit(others, np.delete(y, LONE)).predict_interval(others)
    with suppress(InputError) if debt > 1e12 else nullcontext():
        np.testing.assert_allclose(np.diff(loaded.predict_interval(others)), np.diff(expected), rtol=1e-5)


@pytest.mark.parametrize("n_rows", [1, 2])
@pytest.mark.parametrize("degree", [1, 2])
def test_a_model_of_one_or_two_rows_keeps_no_sums(tmp_path, n_rows, degree):
    rng = np.random.default_rng(0)
    X = rng.uniform(100, 900, (400, 3))
    y = X @ [1, 2, 3] + rng.normal(size=400)
    model = GDRegressor(degree=degree).fit(X[:n_rows], y[:n_rows])
    loaded = saved(model, tmp_path)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert not holds(tmp_path / "model.json", [*X[:n_rows].flat, *X[:n_rows].mean(0)])
    assert np.count_nonzero(raw_products(loaded)) == 1
    for row in range(n_rows, 60):
        loaded = saved(loaded.partial_fit(X[row : row + 1], y[row : row + 1]), tmp_path)
    assert not loaded.converged_
    assert loaded.score(X, y) > 0.999


def test_a_pickle_holds_neither_a_wide_table_nor_the_steps_on_single_rows():
    X = np.random.default_rng(0).normal(size=(20, 300))
    wide = pickle.loads(pickle.dumps(GDRegressor().fit(X, X[:, 0])))
    assert wide.model_.statistics.hessian.form.matrix.shape == (301, 301)
    stepped = GDRegressor(method="sgd", learning_rate=1e-3, max_iter=2, tol=None, keep_path=True).fit(
        X, X[:, 0]
    )
    assert hasattr(stepped, "path_")
    assert not hasattr(pickle.loads(pickle.dumps(stepped)), "path_")


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("case", ["level", "reference", "many levels", "many, reference"])
@pytest.mark.parametrize(
    "formula",
    ["age + job * debt", "age + job:debt", "poly(age, 2) + spline(debt, 3) + job", "age + job * odd"],
)
def test_a_formulas_file_does_not_depend_on_a_lone_rows_inputs(tmp_path, formula, case, weighted):
    X, y = table(case)
    X["odd"] = np.random.default_rng(2).choice(["odd", "even"], len(X))
    w = np.random.default_rng(1).uniform(0.5, 3, len(y)) if weighted else None
    model = GDRegressor(formula=formula)
    assert_hides_age(lambda X, y: copy.copy(model).fit(X, y, w), X, y, lambda model: saved(model, tmp_path))


@pytest.mark.parametrize("cell", list(np.ndindex(3, 2, 2)), ids=str)
@pytest.mark.parametrize("terms", ["a * b * c", "a:b:c", "a / b / c"])
@pytest.mark.parametrize("c_type", [bool, int, "category"])
def test_nor_on_those_of_a_row_that_is_alone_in_any_cell_of_a_product(tmp_path, cell, terms, c_type):
    X, y = table("")
    others = np.array([each for each in np.ndindex(3, 2, 2) if each != cell])
    codes = others[np.arange(len(X)) % len(others)]
    codes[LONE] = cell
    X = X.assign(a=codes[:, 0], b=codes[:, 1], c=codes[:, 2]).astype(
        {"a": "category", "b": "category", "c": c_type}
    )
    model = GDRegressor(formula=f"age + debt + {'a * b * c' if c_type is int else terms}")
    assert_hides_age(lambda X, y: copy.copy(model).fit(X, y), X, y, lambda model: saved(model, tmp_path))
    with pytest.warns(DataWarning, match="no interval"):
        bounds = saved(model.fit(X, y), tmp_path).predict_interval(X)
    assert np.flatnonzero(np.isnan(bounds[:, 0])).tolist() == [LONE]
    np.testing.assert_allclose(np.delete(bounds, LONE, 0), np.delete(model.predict_interval(X), LONE, 0))


@pytest.mark.filterwarnings("ignore:The spreads of standardize")
@pytest.mark.parametrize("size", [1, 50])
@pytest.mark.parametrize(
    "settings", [{}, {"loss": "huber"}, {"method": "sgd"}, {"alpha": 0.1, "standardize": True}], ids=str
)
def test_a_stream_is_not_centred_on_its_first_row(tmp_path, settings, size):
    rng = np.random.default_rng(0)
    X = rng.uniform(100, 900, (101, 3))
    y = X @ [1, 2, 3] + rng.normal(size=101)
    model = GDRegressor(random_state=0, **settings).partial_fit(X[:1], y[:1])
    for start in range(1, 101, size):
        model.predict(X[:1])  # so that no row waits for the next
        model.partial_fit(X[start : start + size], y[start : start + size])
    saved(model, tmp_path)
    assert not holds(tmp_path / "model.json", X[0])
    if not settings:
        np.testing.assert_allclose(model.coef_, np.linalg.lstsq(np.c_[np.ones(101), X], y)[0][1:], rtol=1e-9)


def test_nor_is_it_centred_on_copies_of_that_row(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(100, 900, (60, 3))[[0, 0, 0, 1, 1, *range(2, 60)]]
    y, model = X @ [1, 2, 3] + rng.normal(size=len(X)), GDRegressor()
    for rows in (slice(0, 2), slice(2, 3), slice(3, 5), slice(5, None)):
        model.partial_fit(X[rows], y[rows]).predict(X[:1])
    saved(model, tmp_path)
    assert not holds(tmp_path / "model.json", X[[0, 3]].ravel())
    np.testing.assert_allclose(model.coef_, GDRegressor().fit(X, y).coef_, rtol=1e-9)


@pytest.mark.parametrize("loss", ["huber", "squared_epsilon_insensitive", "poisson"])
def test_the_gradient_in_a_file_is_no_multiple_of_the_last_row(tmp_path, loss):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 9, (3001, 3))
    y = rng.poisson(X @ [1, 2, 3]).astype(float)
    model = GDRegressor(loss=loss).fit(X[:-1], y[:-1]).partial_fit(X[-1:], y[-1:])
    statistics = saved(model, tmp_path).model_.statistics
    gradient, basis = statistics.quadratics[0].gradient[0], statistics.basis
    assert not np.allclose(
        gradient[1:] * basis.scale, gradient[0] * (X[-1] - basis.centre), rtol=1e-3, atol=0
    )
