"""A formula or an offset gives one model, wherever the rows come from and however they are fitted."""

import copy
import json
import pickle
import random
import subprocess
import sys
import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from sklearn.model_selection import cross_val_score

import gradfit
from gradfit import DataWarning, GDRegressor, InputError
from gradfit.inputs import scanned
from gradfit.tables.files import stored

FORMULA = "log(y) ~ spline(z, 3) + poly(x, 2) + x:a + a * flag + C(k) + month(day) + offset(log(size))"
SOURCES = ["pandas", "polars", "arrow", "dicts", "file", "streamed", "dask"]


def table(n_rows=900, n_firms=130):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n_rows),
            "z": rng.uniform(1, 9, n_rows),
            "size": rng.uniform(1, 3, n_rows),
            "a": rng.choice(["p", "q", "r"], n_rows),
            "firm": [f"f{k:03}" for k in rng.permutation(n_rows) % n_firms],
            "k": rng.integers(1, 5, n_rows),
            "flag": rng.random(n_rows) < 0.4,
            "day": pd.Timestamp("2019-01-01") + pd.to_timedelta(np.arange(n_rows), "D"),
            "w": rng.uniform(0.5, 2, n_rows),
        }
    )
    return frame.assign(
        y=frame["size"] * np.exp(0.3 * frame.x + np.sin(frame.z) + rng.normal(0, 0.3, n_rows))
    )


@pytest.fixture(params=SOURCES)
def source(request, tmp_path, monkeypatch):
    """Turns a frame into X. Its `column(frame, name)` gives a column as that kind of X takes weights."""

    def as_x(frame):
        if request.param in ("file", "streamed"):
            path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
            frame.to_csv(path, index=False)
            return gradfit.scan(path)
        if request.param == "dask":
            return dd.from_pandas(frame, 4, sort=False)
        if request.param == "dicts":
            return frame.to_dict("records")
        return {"pandas": pd.DataFrame, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}[
            request.param
        ](frame)

    if request.param == "streamed":
        monkeypatch.setattr(scanned, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(stored, "_RUN_CELLS", 1000)
        monkeypatch.setattr("gradfit.rows.stream.BLOCK_CELLS", 5000)
    as_x.is_file = request.param in ("file", "streamed")
    as_x.column = lambda frame, name: name if as_x.is_file else frame[name].to_numpy()
    return as_x


@pytest.mark.parametrize("more", ["", " + firm"])
def test_every_source_gives_the_same_model_summary_and_intervals(source, more):
    frame = table()
    expected = GDRegressor(formula=FORMULA + more).fit(frame, sample_weight=frame.w)
    X, w = source(frame), source.column(frame, "w")
    model = GDRegressor(formula=FORMULA + more).fit(X, sample_weight=w)
    assert model.term_names_ == expected.term_names_
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-8)
    new = source(frame.drop(columns=["y", "w"]))
    np.testing.assert_allclose(model.predict(new), expected.predict(frame), rtol=1e-8)
    np.testing.assert_allclose(model.predict_interval(new), expected.predict_interval(frame), rtol=1e-8)
    assert model.score(X) == pytest.approx(expected.score(frame))
    errors = [
        gradfit.summarize(each, rows, sample_weight=weights).terms["x"].std_error
        for each, rows, weights in ((model, X, w), (expected, frame, frame.w))
    ]
    assert errors[0] == pytest.approx(errors[1], rel=1e-8)


@pytest.mark.filterwarnings("ignore::gradfit.DataWarning")
@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_gaps_count_only_in_the_columns_that_the_formula_uses(source, missing):
    frame = table()
    for at, name in enumerate(["y", "z", "a", "size", "firm", "day"]):
        frame[name] = frame[name].mask(frame.index % 50 == at)
    formula = "log(y) ~ log(z) * a + quarter(day) + offset(log(size))"
    model = GDRegressor(formula=formula, missing=missing).fit(source(frame))
    known = frame.dropna(subset=["y", "size"] if missing == "fill" else ["y", "size", "z", "a", "day"])
    filled = known.fillna({"z": known.z.mean(), "a": "(missing)", "day": known.day.mean()})
    terms = "np.log(z) * a + C(day.dt.quarter)" + (" + no_z + no_day" if missing == "fill" else "")
    filled = filled.assign(no_z=known.z.isna(), no_day=known.day.isna())
    expected = np.exp(smf.ols(f"np.log(y / size) ~ {terms}", filled).fit().fittedvalues) * known["size"]
    found = np.asarray(model.predict(source(frame)))
    np.testing.assert_allclose(found[known.index], expected, rtol=1e-8)
    if missing == "drop":
        assert np.array_equal(np.isnan(found), frame[["size", "z", "a", "day"]].isna().any(axis=1))


@pytest.mark.filterwarnings("ignore::gradfit.DataWarning")
@pytest.mark.parametrize("missing", ["auto", "drop", "fill"])
@pytest.mark.parametrize("column", ["y", "z", "size"])
def test_the_log_of_a_negative_number_names_its_row(source, column, missing):
    frame = table()
    model = GDRegressor(formula="log(y) ~ log(z) + x + offset(log(size))", missing=missing).fit(frame)
    frame.loc[700, column] = -2.5
    if missing != "auto":
        frame.loc[[3, 690], ["y", "x"]] = np.nan
    message = rf"'log\({column}\)' has no finite value {{}}.*, where '{column}' is -2.5"
    with pytest.raises(InputError, match=message.format("at line 702" if source.is_file else "in row 700")):
        copy.copy(model).fit(source(frame))
    with pytest.raises(InputError, match=message.format("at line 702" if source.is_file else "in row 700")):
        model.score(source(frame))
    if column != "y" and source.is_file:
        with pytest.warns(gradfit.DataWarning, match=rf"'log\({column}\)' has no finite value at line 702"):
            assert np.isnan(model.predict(source(frame))[700])
    elif column != "y":
        with pytest.raises(InputError, match=message.format("(in row 700|in row 25)")):
            np.asarray(model.predict(source(frame)))  # a Dask frame counts within the partition that it names


@pytest.mark.parametrize("column", ["y", "z", "size", "a", "day"])
def test_a_frames_gap_is_refused_by_default(column):
    frame = table()
    frame[column] = frame[column].mask(frame.index == 7)
    with pytest.raises(InputError, match=f"'{column}'.*row 7.*missing=\"fill\""):
        GDRegressor(formula=FORMULA).fit(frame)


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "huber"},
        {"loss": "quantile", "quantile": 0.8},
        {"alpha": 0.01, "l1_ratio": 1},
        {"positive": True},
        {"method": "sgd", "random_state": 0},
        {"learning_rate": 0.01, "max_iter": 30, "tol": None},
        {"early_stopping": True, "random_state": 0},
        {"fit_intercept": False},
    ],
    ids=str,
)
def test_any_fit_is_that_of_the_same_columns_made_by_hand(settings):
    frame = table()
    model = GDRegressor(formula="log(y) ~ poly(x, 2) + x:sqrt(z) + offset(size)", **settings).fit(frame)
    by_hand = np.column_stack([frame.x, frame.x**2, frame.x * np.sqrt(frame.z)])
    expected = GDRegressor(**settings).fit(by_hand, np.log(frame.y) - frame["size"])
    np.testing.assert_allclose(
        model.predict(frame), np.exp(expected.predict(by_hand) + frame["size"]), rtol=1e-7
    )


@pytest.mark.parametrize("alpha", [0, 0.01])
@pytest.mark.parametrize(
    "terms",
    [
        "month(day)",
        "a:firm + x",
        "firm * x",
        "firm:x",
        "C(a, reference='p') * quarter(day) + poly(year(day), 2)",
    ],
)
def test_chunks_that_bring_new_levels_and_months_reach_the_fit_of_all_rows(source, terms, alpha):
    frame = table(1500).assign(firm=lambda frame: [f"f{k // 12:03}" for k in frame.index])
    frame.loc[:19, "a"] = "p"
    frame["day"] += pd.to_timedelta(frame.index % 2 * 365, "D")
    model = GDRegressor(formula=f"log(y) ~ {terms}", alpha=alpha)
    for rows in np.split(frame.index, [20, 200, 700]):
        model.partial_fit(source(frame.loc[rows]))
    expected = GDRegressor(formula=f"log(y) ~ {terms}", alpha=alpha).fit(frame)
    assert len(model.coef_) == len(expected.coef_)
    np.testing.assert_allclose(model.predict(frame), expected.predict(frame), rtol=1e-6)


def test_a_target_may_come_apart_from_the_frame():
    frame = table()
    expected = GDRegressor(formula="log(y) ~ x + a").fit(frame)
    for X in (frame, frame.drop(columns="y"), dd.from_pandas(frame.drop(columns="y"), 3)):
        np.testing.assert_allclose(
            GDRegressor(formula="log(y) ~ x + a").fit(X, frame.y).coef_, expected.coef_
        )
    with pytest.raises(InputError, match="y holds something else"):
        expected.fit(frame, np.log(frame.y))
    both = GDRegressor(formula="x + a").fit(frame, np.log(frame[["y", "z"]]))
    np.testing.assert_allclose(both.coef_[0], expected.coef_)
    np.testing.assert_allclose(cross_val_score(expected, frame), cross_val_score(expected, frame, frame.y))


def test_an_arrays_columns_are_known_by_position():
    frame = table()
    X = frame[["w", "z", "x"]].to_numpy()
    model, expected = (
        GDRegressor(formula="log(x1) * x2").fit(X, frame.y),
        GDRegressor(formula="y ~ log(z) * x"),
    )
    np.testing.assert_allclose(model.predict(X), expected.fit(frame).predict(frame))
    assert expected.feature_names_in_.tolist() == ["z", "x"]
    np.testing.assert_allclose(expected.predict(X[:, 1:]), expected.predict(frame))


def test_a_dot_on_a_file_leaves_out_what_a_fit_without_a_formula_would(tmp_path):
    frame = table()[["y", "x", "w", "a"]].assign(note=lambda frame: "n" + frame.index.astype(str))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.warns(DataWarning, match="'note' is left out"):
        model = GDRegressor(formula="log(y) ~ .**2").fit(
            gradfit.scan(tmp_path / "rows.csv"), sample_weight="w"
        )
    assert str(model.model_.layout.formula) == "log(y) ~ x + a + x:a"


def test_an_offset_is_added_to_the_line(source):
    frame = table()[["x", "z", "y", "size"]]
    frame.loc[5, "size"] = np.nan
    known = frame.dropna()
    expected = GDRegressor().fit(known[["x", "z"]], known.y - known["size"])
    predictions = expected.predict(known) + known["size"]

    def arguments(rows):
        X = source(rows if source.is_file else rows[["x", "z"]])
        return {"X": X, "y": source.column(rows, "y"), "offset": source.column(rows, "size")}

    is_dicts = isinstance(arguments(known)["X"], list)
    model = GDRegressor(missing="drop", formula="x + z" if is_dicts else None)
    with pytest.warns(DataWarning) if source.is_file else np.errstate():
        model.fit(**arguments(frame))
    X, y, offset = arguments(known).values()
    np.testing.assert_allclose(model.predict(X, offset=offset), predictions)
    bounds = expected.predict_interval(known) + known[["size"]].to_numpy()
    np.testing.assert_allclose(model.predict_interval(X, offset=offset), bounds)
    r2 = 1 - ((known.y - predictions) ** 2).mean() / known.y.var(ddof=0)
    assert model.score(X, y, offset=offset) == pytest.approx(r2)
    assert gradfit.summarize(model, X, y, offset=offset).terms["x"].std_error == pytest.approx(
        gradfit.summarize(expected, known, known.y - known["size"]).terms["x"].std_error
    )
    np.testing.assert_allclose(model.partial_fit(X, y, offset=offset).coef_, expected.coef_)
    if source.is_file:  # whose model knows the column's name
        np.testing.assert_allclose(model.predict(known), predictions)
        np.testing.assert_allclose(model.predict(known.to_dict("records")), predictions)


def test_an_offset_may_be_a_number_or_a_dask_collection():
    frame = table()
    X, y, offset = frame[["x", "z"]].to_numpy(), frame[["y", "w"]].to_numpy(), frame["size"].to_numpy()
    expected = GDRegressor().fit(X, y - offset[:, None])
    lazy = dd.from_pandas(frame, 3)
    for rows, added in ((da.from_array(X, 200), da.from_array(offset, 77)), (lazy[["x", "z"]], lazy["size"])):
        model = GDRegressor().fit(rows, y, offset=added)
        np.testing.assert_allclose(model.predict(rows, offset=added), expected.predict(X) + offset[:, None])
        np.testing.assert_allclose(model.predict(rows, offset=2.0), expected.predict(X) + 2)


@pytest.mark.parametrize(
    ("offset", "message"),
    [
        ([1, 2], "each of the 3 rows"),
        ([1, np.nan, 2], "'offset'.*row 1"),
        ("size", "put offset.. in a formula"),
    ],
)
def test_a_bad_offset_is_refused(offset, message):
    X, y = [[1], [2], [4]], [1, 2, 3]
    with pytest.raises(InputError, match=message):
        GDRegressor().fit(X, y, offset=offset)
    with pytest.raises(InputError, match=message):
        GDRegressor().fit(X, y).predict(X, offset=offset)


def test_a_saved_formula_predicts_the_same_with_no_library_of_frames(tmp_path):
    frame = table()
    model = GDRegressor(formula=FORMULA + " + poly(day, 3)").fit(frame)
    model.save(tmp_path / "model.json")
    for loaded in (gradfit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert loaded.formula == model.formula
        assert np.array_equal(loaded.predict(frame), model.predict(frame))
    frame[:1].to_csv(tmp_path / "new.csv", index=False)
    program = (
        "import sys\n"
        "class NoFrames:\n"
        "    def find_spec(self, name, *_):\n"
        "        if name in ('pandas', 'polars', 'formulaic'): raise ModuleNotFoundError(name)\n"
        "sys.meta_path.insert(0, NoFrames())\n"
        "from gradfit.cli.process import run\n"
        "sys.exit(run(['predict', 'model.json', 'new.csv']))"
    )
    output = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, check=True)
    assert float(output.stdout.split(b",")[-1]) == pytest.approx(model.predict(frame[:1])[0])


@pytest.mark.filterwarnings("ignore::gradfit.DataWarning")
def test_a_damaged_formula_is_refused_or_still_predicts(tmp_path):
    frame, path = table(), tmp_path / "model.json"
    GDRegressor(formula=FORMULA).fit(frame).save(path)
    sound, rng, n_refused = path.read_text(), random.Random(0), 0
    junk = [
        None,
        0,
        1e308,
        -1.0,
        [],
        {},
        [[]],
        True,
        "",
        "x",
        "a",
        "day",
        "C(x)",
        "log(a)",
        "month(x)",
        "offset(x)",
    ]
    junk += ["spline(x, 3)", "poly(z, 99)", "__import__('os')", "log(" * 999, "nobody", "x) + I(z"]
    for _ in range(400):
        data = json.loads(sound)
        parent, key = data["inputs"], "formula"
        while isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.85:
            parent = parent[key]
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        parent[key] = rng.choice(junk)
        path.write_text(json.dumps(data))
        try:
            assert np.isfinite(gradfit.load(path).predict(frame[:5])).all()
        except InputError:
            n_refused += 1
    assert n_refused > 300


def test_a_dict_may_hold_anything_under_the_keys_that_the_formula_does_not_use():
    model = GDRegressor(formula="y ~ x").fit(table())
    assert model.predict({"x": 1, "tags": ["a", "b"]}) == model.predict({"x": 1})
    with pytest.raises(InputError, match="A dict is one row"):
        model.predict({"x": [1, 2]})
    with pytest.raises(InputError, match="'x' holds list values"):
        model.predict({"x": [1, 2], "z": 1})


def test_a_selection_is_fitted_only_by_its_own_formula(tmp_path):
    table().to_csv(tmp_path / "rows.csv", index=False)
    selection = gradfit.scan(tmp_path / "rows.csv").select(formula="y ~ a - 1")
    assert GDRegressor(formula="y ~ a - 1").fit(selection).term_names_ == ["a[p]", "a[q]", "a[r]"]
    for other in ("y ~ x", None):
        with pytest.raises(InputError, match="the same formula"):
            GDRegressor(formula=other).fit(selection)


def test_compare_takes_formulas_without_a_left_side_beside_a_y():
    frame = table()
    result = gradfit.compare(frame.drop(columns="y"), frame.y, formula=["x", "x + z"])
    np.testing.assert_allclose(result["x"].coef, np.polyfit(frame.x, frame.y, 1)[:1])


@pytest.mark.parametrize(
    "settings", [{}, {"missing": "fill"}, {"method": "sgd", "learning_rate": 1e-4}], ids=str
)
def test_a_loaded_formula_goes_on_learning_as_the_saved_one_does(tmp_path, settings):
    frame = table()
    if settings.get("missing"):
        frame.loc[::7, ["x", "a"]] = np.nan
    model = GDRegressor(formula=FORMULA, random_state=0, **settings).partial_fit(frame[:150])
    model.save(tmp_path / "model.json")
    loaded = gradfit.load(tmp_path / "model.json").partial_fit(frame[150:])
    assert "month(day)[Dec]" in loaded.term_names_
    np.testing.assert_allclose(
        loaded.predict(frame), model.partial_fit(frame[150:]).predict(frame), rtol=1e-9
    )


def test_common_slips_with_a_frame_are_explained():
    frame = table()
    model = GDRegressor(formula="y ~ log(z)").fit(frame)
    with pytest.raises(InputError, match=r"such as X\['w'\]"):
        model.fit(frame, sample_weight="w")
    with pytest.raises(InputError, match=r"X.to_dict\(\) if it is one row"):
        model.predict(frame.iloc[0])
    with pytest.raises(InputError, match=r"in row 1 .* is 0, nor in at least 2 more\. Correct such cells"):
        model.predict(pd.DataFrame({"z": [1, 0, -1, 0]}))


@pytest.mark.parametrize(("test", "sign"), [("== 'yes'", 1), ("== 'No'", -1), ("!= 'false'", 1)])
def test_a_yes_or_no_column_can_be_compared_with_its_words(source, test, sign):
    frame = table()
    expected = frame.y[frame.flag].mean() - frame.y[~frame.flag].mean()
    X = source(frame.assign(flag=np.where(frame.flag, "yes", "no")))
    assert GDRegressor(formula=f"y ~ I(flag {test})").fit(X).coef_ == pytest.approx([sign * expected])
    with pytest.raises(InputError, match="'flag' is yes or no"):
        GDRegressor(formula="y ~ I(flag == 'maybe')").fit(X)


def test_a_name_in_the_index_is_explained():
    with pytest.raises(InputError, match=r"no column 'day'.*reset_index"):
        GDRegressor(formula="y ~ month(day)").fit(table().set_index("day"))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, lambda table: dd.from_pandas(table, 2)])
def test_a_formula_may_have_no_term_but_an_intercept_and_an_offset(kind):
    table = pd.DataFrame({"claims": [1.0, 0, 4, 2], "years": [1.0, 2, 5, 6]})
    model = GDRegressor(formula="claims ~ offset(log(years))", loss="poisson").fit(kind(table))
    np.testing.assert_allclose(np.asarray(model.predict(kind(table))), table.years / 2)


def test_a_forgotten_offset_draws_a_warning_even_after_saving(tmp_path):
    rng = np.random.default_rng(0)
    X, years = rng.normal(size=(50, 1)), rng.uniform(1, 9, 50)
    y = rng.poisson(years)
    GDRegressor(loss="poisson").fit(X, y, offset=np.log(years)).save(tmp_path / "model.json")
    model = gradfit.load(tmp_path / "model.json")
    with pytest.warns(gradfit.DataWarning, match="fitted with an offset"):
        rates = model.predict(X)
    with pytest.warns(gradfit.DataWarning, match="fitted with an offset"):
        model.score(X, y)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(model.predict(X, offset=0), rates)
