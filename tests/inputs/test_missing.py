"""The setting `missing`, for every kind of X, against pandas and least squares."""

import json
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import gradfit
from gradfit import DataWarning, GDRegressor, InputError, summarize
from gradfit.tables.formats import delimited

pytestmark = pytest.mark.filterwarnings("ignore::gradfit.DataWarning")


def numbers(seed=0, n=200, share=0.2):
    """Column 1 has no gap, and many zeros."""
    rng = np.random.default_rng(seed)
    X = rng.normal(3, 1, (n, 4)) * (rng.random((n, 4)) < 0.7)
    y = X @ [1, 2, 3, 4] + rng.normal(size=n)
    X[(rng.random(X.shape) < share) & [True, False, True, True]] = np.nan
    return X, y


def houses(seed=0, n=300, share=0.15, n_towns=3):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": rng.uniform(20, 200, n).round(2),
            "town": rng.choice([f"town {j:03}" for j in range(n_towns)], n),
            "rooms": pd.array(rng.integers(1, 6, n), "Int64"),
            "garden": pd.array(rng.random(n) < 0.5, "boolean"),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "age": rng.uniform(0, 90, n).round(1),
            "kind": rng.choice(["flat", "house"], n),
        }
    )
    y = (frame.area + 30 * (frame.town == "town 001") + rng.normal(size=n)).round(3).rename("price")
    for name in frame.columns[:5]:
        frame[name] = frame[name].mask(rng.random(n) < share)
    return frame, y


def filled_by_pandas(train, y, new):
    """The predictions for `new` of least squares on filled columns, indicators and dummies."""
    both = pd.concat([train, new], ignore_index=True)
    both["sold"] = (both.sold - pd.Timestamp(0)).dt.days
    amounts = both.drop(columns=["town", "kind"]).astype(float)
    gappy = amounts.columns[amounts[: len(train)].isna().any()]
    dummies = pd.get_dummies(both[["town", "kind"]].fillna("none"), drop_first=True)
    A = np.c_[amounts.fillna(amounts[: len(train)].mean()), amounts[gappy].isna(), dummies]
    centred = A.astype(float) - A[: len(train)].astype(float).mean(axis=0)
    return y.mean() + centred[len(train) :] @ np.linalg.lstsq(centred[: len(train)], y - y.mean())[0]


def on_dask(table):
    if isinstance(table, pd.DataFrame):
        return pytest.importorskip("dask.dataframe").from_pandas(table, 4)
    return pytest.importorskip("dask.array").from_array(table, (37, -1))


MATRICES = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "lists with None": lambda X: np.where(np.isnan(X), None, X).tolist(),
    "masked": np.ma.masked_invalid,
    "sparse": sparse.csc_array,
    "pandas": pd.DataFrame,
    "polars": lambda X: pl.DataFrame(X).fill_nan(None),
    "tensor": lambda X: pytest.importorskip("torch").tensor(X),
    "dask": on_dask,
    "sparse dask": lambda X: on_dask(X).map_blocks(sparse.csr_matrix),
}
FRAMES = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "arrow": pa.table, "dask": on_dask}


@pytest.mark.parametrize("kind", MATRICES)
class TestNumbers:
    def test_filling_is_scikit_learns_imputer_with_indicators(self, kind):
        (X, y), (new, _) = numbers(), numbers(1)
        new[::7, 1] = np.nan  # in a column that had no gap
        peer = make_pipeline(SimpleImputer(add_indicator=True), Ridge(alpha=0.1 * len(y))).fit(X, y)
        model = GDRegressor(missing="fill", alpha=0.1).fit(MATRICES[kind](X), y)
        np.testing.assert_allclose(model.coef_, peer[-1].coef_, rtol=1e-7)
        np.testing.assert_allclose(
            np.asarray(model.predict(MATRICES[kind](new))), peer.predict(new), rtol=1e-7
        )
        assert model.n_features_in_ == 4

    def test_dropping_fits_the_complete_rows_and_predicts_only_those(self, kind):
        X, y = numbers()
        X[:40, 0], y[50], w = np.nan, np.nan, np.where(np.arange(200) % 9, np.arange(200.0), np.nan)
        inputs = ~np.isnan(X).any(axis=1)
        kept = inputs & ~np.isnan(y + w)
        peer = LinearRegression().fit(X[kept], y[kept], w[kept])
        model = GDRegressor(missing="drop").fit(given := MATRICES[kind](X), y, w)
        np.testing.assert_allclose(model.coef_, peer.coef_)
        assert model.score(given, y, w) == pytest.approx(peer.score(X[kept], y[kept], w[kept]))
        with pytest.warns(DataWarning, match="No prediction for"):
            predictions = np.asarray(model.predict(given))
        assert np.isnan(predictions[~inputs]).all()
        np.testing.assert_allclose(predictions[inputs], peer.predict(X[inputs]))

    @pytest.mark.parametrize("rule", ["auto", "error"])
    def test_by_default_a_gap_is_an_error_that_offers_to_fill(self, kind, rule):
        X, y = numbers()
        with pytest.raises(InputError, match='missing="fill"'):
            GDRegressor(missing=rule).fit(MATRICES[kind](X), y)

    def test_a_row_with_no_target_is_dropped_and_counts_for_no_mean(self, kind):
        X, y = numbers()
        X[:30, 0], y[:30] = 1e6, np.nan
        given = MATRICES[kind](X)
        with pytest.warns(DataWarning, match="Dropped 30 of 200 rows"):
            model = GDRegressor(missing="fill").fit(given, y)
        peer = make_pipeline(SimpleImputer(add_indicator=True), LinearRegression()).fit(X[30:], y[30:])
        np.testing.assert_allclose(model.coef_, peer[-1].coef_)


@pytest.mark.parametrize("kind", ["rows", "sparse", "pandas", "dask"])
@pytest.mark.parametrize("rule", ["drop", "fill"])
def test_infinity_is_no_gap_and_keeps_its_row_number(kind, rule):
    X, y = numbers()
    X[150, 2], y[3] = np.inf, np.nan
    with pytest.raises(InputError, match=r"2' has infinity in row 150 "):
        GDRegressor(missing=rule).fit(MATRICES[kind](X), y)


def test_a_table_with_no_complete_row_cannot_be_fitted_by_dropping():
    with pytest.raises(InputError, match=r'none is left.*missing="fill"'):
        GDRegressor(missing="drop").fit(*numbers(share=1))


def test_a_column_of_nothing_but_gaps_has_no_effect():
    X, y = numbers(share=1)
    model = GDRegressor(missing="fill").fit(X, y)
    np.testing.assert_allclose(
        model.predict(np.nan_to_num(X, nan=7)), GDRegressor().fit(X[:, [1]], y).predict(X[:, [1]])
    )


def test_a_polynomial_has_no_power_of_an_indicator():
    X, y = numbers()
    model = GDRegressor(missing="fill", degree=2).fit(X, y)
    peer = make_pipeline(SimpleImputer(add_indicator=True), PolynomialFeatures(2), LinearRegression())
    np.testing.assert_allclose(model.predict(X), peer.fit(X, y).predict(X), atol=1e-6)
    assert "x0[missing]^2" not in model.term_names_


def test_numeric_codes_with_gaps_get_a_level():
    X, y = numbers()
    X[:, 0] = X[:, 0].round() % 2
    for given in X, on_dask(X):
        model = GDRegressor(missing="fill", categorical=[0]).fit(given, y)
        assert model.term_names_ == ["x0[1]", "x0[(missing)]", "x1", "x2", "x3", "x2[missing]", "x3[missing]"]


@pytest.mark.parametrize("kind", FRAMES)
class TestFrames:
    @pytest.mark.parametrize("n_towns", [3, 120])
    def test_every_kind_of_column_is_filled(self, kind, n_towns):
        (X, y), (new, _) = houses(n=1500, n_towns=n_towns), houses(1, n_towns=n_towns)
        new.loc[::5, "age"] = np.nan
        model = GDRegressor(missing="fill").fit(FRAMES[kind](X), y)
        assert model.term_names_[-4:] == [
            "area[missing]",
            "rooms[missing]",
            "garden[missing]",
            "sold[missing]",
        ]
        assert "town[(missing)]" in model.term_names_
        np.testing.assert_allclose(model.predict(FRAMES[kind](new)), filled_by_pandas(X, y, new), atol=1e-4)

    def test_dropping_is_dropna_and_loses_the_levels_of_the_rows_that_go(self, kind):
        X, y = houses()
        X.loc[X.area.isna(), "town"] = "a first town"
        complete = X.notna().all(axis=1)
        model, expected = GDRegressor(missing="drop"), GDRegressor().fit(X[complete], y[complete])
        assert model.fit(FRAMES[kind](X), y).term_names_ == expected.term_names_
        np.testing.assert_allclose(model.coef_, expected.coef_)
        assert summarize(model, FRAMES[kind](X), y).rows_used == complete.sum()


def test_worker_processes_fill_and_drop_as_memory_does(client):
    X, y = houses()
    y[:80] = np.nan
    for rule in "fill", "drop":
        here, there = (GDRegressor(missing=rule).fit(given, y, 2.0) for given in (X, on_dask(X)))
        np.testing.assert_allclose(there.predict(on_dask(X)).compute(), here.predict(X))


def test_a_gap_in_a_category_that_had_none_counts_as_the_average_level():
    X, y = houses()
    model = GDRegressor(missing="fill").fit(X, y)
    row = X.iloc[0].to_dict()
    by_level = model.predict([row | {"kind": kind} for kind in ("flat", "house")])
    average = by_level @ X.kind.value_counts(normalize=True)[["flat", "house"]]
    assert model.predict(row | {"kind": None})[0] == pytest.approx(average)


@pytest.mark.parametrize("dtype", ["string", "category"])
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_a_category_with_no_label_in_training_takes_labels_later(dtype, library):
    X, y = houses()
    X["pool"] = pd.Series(["heated", "plain", *[None] * 298], dtype=dtype)
    model = GDRegressor(missing="fill").fit(library(X[2:]), y[2:])
    expected = GDRegressor(missing="fill").fit(X[2:].drop(columns="pool"), y[2:]).predict(X)
    np.testing.assert_allclose(model.predict(library(X)), expected)
    assert "pool[heated]" in model.partial_fit(library(X[:2]), y[:2]).term_names_


def test_several_targets_may_be_missing_as_pandas_spells_it():
    X, y = numbers(share=0)
    Y = pd.DataFrame({"count": y.round(), "amount": y}).astype({"count": "Int64"})
    Y.loc[:9, "count"] = pd.NA
    expected = LinearRegression().fit(X[10:], Y[10:].astype(float))
    np.testing.assert_allclose(GDRegressor(missing="drop").fit(X, Y).coef_, expected.coef_)


def test_the_summary_says_what_was_filled():
    X, y = houses()
    summary = summarize(GDRegressor(missing="fill").fit(X, y), X, y)
    assert summary.to_dict()["filled"] == X.isna().sum()[:5].to_dict()
    assert f"Filled {X.isna().sum().sum()} gaps in " in str(summary)


def test_numbers_that_are_missing_together_are_collinear_only_in_their_gaps():
    X, y = numbers()
    X[:, 2] = np.where(np.isnan(X[:, 0]), np.nan, np.nan_to_num(X[:, 2]))
    summary = summarize(GDRegressor(missing="fill").fit(X, y), X, y)
    assert summary.collinear_levels == [["x0[missing]", "x2[missing]"]]
    assert summary.terms["x0"].std_error > 0


class TestTheModelFile:
    def test_it_keeps_what_was_learnt(self, tmp_path):
        (X, y), (new, _) = houses(), houses(1)
        new.loc[::5, ["age", "kind"]] = np.nan
        model = GDRegressor(missing="fill").fit(X, y)
        model.save(tmp_path / "m.json")
        loaded = gradfit.load(tmp_path / "m.json")
        assert np.array_equal(loaded.predict(new), model.predict(new))
        np.testing.assert_allclose(loaded.predict_interval(new), model.predict_interval(new))
        means = json.loads((tmp_path / "m.json").read_text())["inputs"]["fill"]["means"]
        assert means[:2] == [pytest.approx(X.area.mean()), None]

    @pytest.mark.parametrize(
        "damage", [{"means": [1.0]}, {"means": [None] * 4}, {"gaps": [0] * 4}, {"gaps": [-1] * 4}]
    )
    def test_a_damaged_filling_is_refused(self, tmp_path, damage):
        GDRegressor(missing="fill").fit(*numbers()).save(path := tmp_path / "m.json")
        data = json.loads(path.read_text())
        data["inputs"]["fill"] |= damage
        path.write_text(json.dumps(data))
        with pytest.raises(InputError, match="damaged"):
            gradfit.load(path)


class TestFiles:
    @pytest.fixture
    def written(self, tmp_path):
        def write(X, y, name="train.csv"):
            X.assign(price=y).to_csv(tmp_path / name, index=False)
            return gradfit.scan(tmp_path / name)

        return write

    @pytest.fixture(params=["whole", "in pieces and streamed"])
    def any_size(self, request, monkeypatch):
        if request.param != "whole":
            monkeypatch.setattr(delimited, "PIECE_BYTES", 4096)
            monkeypatch.setattr("gradfit.inputs.scanned.IN_MEMORY_BYTES", 0)

    @pytest.mark.usefixtures("any_size")
    @pytest.mark.parametrize("n_towns", [3, 120])
    def test_a_file_is_filled_as_its_frame_is(self, written, n_towns):
        (X, y), (new, new_y) = houses(n=1500, n_towns=n_towns), houses(1, n_towns=n_towns)
        y[:9] = np.nan
        model = GDRegressor(missing="fill").fit(written(X, y), "price")
        expected = filled_by_pandas(X[9:], y[9:], new)
        np.testing.assert_allclose(model.predict(scan := written(new, new_y, "new.csv")), expected, atol=1e-4)
        np.testing.assert_allclose(model.predict(new), expected, atol=1e-4)
        assert summarize(model, scan, "price").rows_used == len(new)

    @pytest.mark.usefixtures("any_size")
    @pytest.mark.parametrize("gaps_come", ["first", "last"])
    @pytest.mark.parametrize(("n_gaps", "rows_used"), [(500, 500), (501, 1000)])
    def test_auto_fills_only_if_dropping_would_lose_over_half(self, written, gaps_come, n_gaps, rows_used):
        X, y = houses(n=1000, share=0)
        X.loc[X.index[:n_gaps] if gaps_come == "first" else X.index[-n_gaps:], "area"] = np.nan
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            model = GDRegressor().fit(scan := written(X, y), "price")
        assert ("gaps were filled" if rows_used == 1000 else "Dropped 500") in str(said[0].message)
        assert summarize(model, scan, "price").rows_used == rows_used

    def test_drop_and_error_hold_however_many_rows_have_gaps(self, written):
        X, y = houses(share=0.3)
        scan, complete = written(X, y), X.notna().all(axis=1)
        assert summarize(GDRegressor(missing="drop").fit(scan, "price"), scan, "price").rows_used == sum(
            complete
        )
        with pytest.raises(
            InputError, match=f"missing value at line {complete.argmin() + 2} .*--missing fill"
        ):
            GDRegressor(missing="error").fit(scan, "price")

    def test_a_wide_libsvm_file_stays_sparse(self, tmp_path):
        rng = np.random.default_rng(0)
        X, y = rng.normal(size=(400, 150)) * (rng.random((400, 150)) < 0.05), rng.normal(size=400)
        X[:, 0], X[0, -1] = 77, 1
        X[::3, 0] = rng.normal(size=134)
        dump_svmlight_file(X, y, str(path := tmp_path / "t.svm"), zero_based=False)
        path.write_text(path.read_text().replace(" 1:77", " 1:nan"))
        X[X == 77] = np.nan
        peer = make_pipeline(SimpleImputer(add_indicator=True), Ridge(alpha=400 * 0.1)).fit(X, y)
        model = GDRegressor(alpha=0.1).fit(gradfit.scan(path), 1)
        np.testing.assert_allclose(model.predict(gradfit.scan(path)), peer.predict(X), atol=1e-5)


@pytest.mark.parametrize("degree", [2, 3, 4])
@pytest.mark.parametrize("interaction_only", [False, True])
def test_no_term_multiplies_a_number_by_its_own_gap_indicator(degree, interaction_only, tmp_path):
    rng = np.random.default_rng(degree)
    X = pd.DataFrame({"shop": rng.choice(list("uvw"), 900), "a": rng.normal(9, 2, 900), "b": rng.random(900)})
    y = np.sin(X.a) + X.b * (X.shop == "v") + rng.normal(size=900)
    X[["a", "b"]] = X[["a", "b"]].mask(rng.random((900, 2)) < 0.3)
    model = GDRegressor(missing="fill", degree=degree, interaction_only=interaction_only).fit(X, y)
    filled = SimpleImputer(add_indicator=True).fit_transform(X[["a", "b"]] - [9, 0.5])
    products = PolynomialFeatures(degree, interaction_only=interaction_only)
    terms = products.fit_transform(np.c_[X.shop == "v", X.shop == "w", filled])
    assert 1 + len(model.term_names_) == np.linalg.matrix_rank(terms)
    model.save(tmp_path / "m.json")
    expected = terms @ np.linalg.lstsq(terms, y)[0]
    np.testing.assert_allclose(gradfit.load(tmp_path / "m.json").predict(X), expected, atol=1e-5)


@pytest.mark.parametrize("n_rows", [63, 64, 1000, 300_001])
@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_of_any_length_is_filled_with_its_means(n_rows, library):
    rng = np.random.default_rng(n_rows)
    X, y = rng.normal(3, 1, (n_rows, 3)), rng.normal(size=n_rows)
    X[::7, 0] = X[-1, 2] = np.nan
    frame = library.DataFrame({name: X[:, j].copy() for j, name in enumerate("abc")})
    peer = make_pipeline(SimpleImputer(add_indicator=True), LinearRegression()).fit(X, y)
    model = GDRegressor(missing="fill", n_jobs=2).fit(frame, y)
    np.testing.assert_allclose(model.coef_, peer[-1].coef_, atol=1e-5)


def test_text_held_as_objects_may_be_empty_in_the_training_fold():
    X = pd.DataFrame({"x": np.arange(9.0) ** 2, "pool": pd.Series([np.nan] * 8 + ["good"], dtype=object)})
    model = GDRegressor(missing="fill").fit(X[:8], 2 * X.x[:8])
    with pytest.warns(DataWarning, match="unseen"):
        np.testing.assert_allclose(model.predict(X), 2 * X.x, atol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ offset(size)", "y ~ x + offset(size)"])
def test_a_model_that_fills_gives_no_prediction_where_the_offset_is_missing(formula):
    table = pd.DataFrame({"y": [1.0, 2, 4, 3, 7], "x": [1.0, 3, 2, 5, 4], "size": [0.0, 1, np.nan, 2, 1]})
    with pytest.warns(DataWarning):
        predictions = GDRegressor(formula=formula, missing="fill").fit(table).predict(table)
    assert np.isnan(predictions).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("kind", ["frame", "file", "dask"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(("formula", "expected"), [("y ~ 1", [4, 4]), ("y ~ offset(e)", [np.nan, 7])])
def test_a_formula_without_inputs_is_fitted_under_fill(tmp_path, kind, method, formula, expected):
    frame = pd.DataFrame({"e": [1.0, 2.0, 3.0], "y": [2.0, 5.0, 5.0]})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    X = {"frame": frame, "file": gradfit.scan(tmp_path / "rows.csv"), "dask": dd.from_pandas(frame, 2)}[kind]
    model = getattr(GDRegressor(formula=formula, missing="fill"), method)(X)
    assert model.model_.layout.fills
    model.save(tmp_path / "model.json")
    for each in (model, gradfit.load(tmp_path / "model.json")):
        np.testing.assert_allclose(each.predict(pd.DataFrame({"e": [np.nan, 5.0]})), expected)


def test_a_model_that_never_learnt_to_fill_leaves_a_gap_unanswered():
    X, y = [[1.0], [2.0], [3.0]], [2.0, 4.0, 6.0]
    model = GDRegressor().fit(X, y).set_params(missing="fill").partial_fit(X, y)
    with pytest.warns(DataWarning, match="No prediction for 1 of 2 rows"):
        np.testing.assert_allclose(model.predict([[np.nan], [4.0]]), [np.nan, 8])
