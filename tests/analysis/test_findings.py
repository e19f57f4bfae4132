import numpy as np
import pandas as pd
import pytest

import gradfit
from gradfit.analysis import findings
from gradfit.cli.process import run
from gradfit.inputs import scanned
from gradfit.problem.settings import Settings
from gradfit.rows import stream
from tests.reference import least_squares


@pytest.fixture(params=["in memory", "streamed"])
def investigate(request, tmp_path, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(scanned, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(stream, "BLOCK_CELLS", 2000)

    def run(table, **settings):
        table.to_csv(tmp_path / "t.csv", index=False)
        dataset = gradfit.scan(tmp_path / "t.csv").select("y")
        return findings.investigate(dataset, Settings.checked(random_state=0, **settings))

    return run


def series(n):
    rng = np.random.default_rng(0)
    day, x = rng.permutation(n), rng.normal(size=n)
    y = x + 5 * (day / n) ** 4 + 0.1 * rng.normal(size=n)
    return pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"), "x": x, "y": y}), day


def test_with_a_date_the_latest_fifth_is_held_out(investigate):
    table, day = series(500)
    found, A, y, late = investigate(table), np.c_[np.ones(500), day, table.x], table.y.to_numpy(), day >= 400
    errors = A[late] @ np.linalg.lstsq(A[~late], y[~late])[0] - y[late]
    held = found.held_out
    assert (held.latest_by, held.rows) == ("day", 100)
    expected = (
        np.mean(errors**2) ** 0.5,
        np.mean(abs(errors)),
        np.mean((y[late] - y[~late].mean()) ** 2) ** 0.5,
    )
    np.testing.assert_allclose([held.rmse, held.mae, held.baseline_rmse], expected, rtol=1e-8)
    np.testing.assert_allclose(found.model.raw[0, 1:], np.linalg.lstsq(A, y)[0][1:], rtol=1e-8)


def test_overfitting_shows_on_the_held_out_rows(investigate):
    found = investigate(
        pd.DataFrame(np.random.default_rng(0).normal(size=(100, 61)))
        .add_prefix("x")
        .rename(columns={"x0": "y"})
    )
    assert found.held_out.latest_by is None
    assert found.held_out.rmse > found.held_out.baseline_rmse > found.summary.rmse
    assert "worse than predicting the mean" in found.warnings(lambda *_: "")[0]


def test_a_large_sorted_table_is_judged_from_a_sample_of_all_of_it(investigate, monkeypatch):
    monkeypatch.setattr(findings, "SAMPLE_ROWS", 4000)
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=20_000))
    found = investigate(pd.DataFrame({"x": x, "y": 3 * x + rng.normal(size=20_000)}))
    assert (found.summary.rows_used, found.held_out.of_rows) == (20_000, 4096)
    assert (found.held_out.rmse, found.held_out.baseline_rmse) == pytest.approx((1, 10**0.5), rel=0.1)


@pytest.mark.parametrize("investigate", ["in memory"], indirect=True)
def test_a_shuffled_time_series_is_still_autocorrelated(investigate):
    assert investigate(series(500)[0]).summary.autocorrelation > 0.9


@pytest.mark.parametrize("investigate", ["in memory"], indirect=True)
def test_a_code_is_suggested_as_a_category_and_a_count_is_not(investigate):
    rng = np.random.default_rng(0)
    hour, rooms = rng.integers(0, 24, 1000), rng.integers(1, 7, 1000)
    y = 2 * np.sin(hour) + rooms + rng.normal(size=1000)
    found = investigate(pd.DataFrame({"hour": hour, "rooms": rooms, "y": y}))
    r2 = 1 - np.var(y - least_squares(np.c_[np.eye(24)[hour][:, 1:], rooms], y)) / np.var(y)
    assert [(each.column, each.values) for each in found.suggestions] == [("hour", 24)]
    assert found.summary.r2 + found.suggestions[0].r2_gain == pytest.approx(r2, rel=1e-9)


def pasted(option, columns):
    return f"--{option} {' '.join(columns)}"


@pytest.mark.parametrize(
    ("order", "place", "noted"),
    [
        ("rising", np.arange(1, 1501), True),
        ("falling", np.arange(1500), True),
        ("rising", 2000 - np.arange(1500), True),
        ("rising", np.arange(1500) * 10 // 9, True),  # with holes
        ("unsorted", np.arange(1500), False),
        ("sorted in two halves", np.arange(1500), False),
        ("rising", np.arange(1500) * 7, False),
        ("rising", np.arange(1500) + 0.5, False),
        ("rising", np.arange(1500) % 1000, False),
    ],
)
def test_a_kept_counter_is_noted_where_the_rows_are_sorted_by_the_target(investigate, order, place, noted):
    rng = np.random.default_rng(0)
    y = rng.normal(size=1500).round(1)
    halves = np.sort(y.reshape(2, -1)).ravel()
    y = {"rising": np.sort(y), "falling": -np.sort(y), "unsorted": y, "sorted in two halves": halves}[order]
    table = pd.DataFrame({"c": rng.choice(list("abc"), 1500), "place": place, "x": rng.normal(size=1500)})
    found = investigate(table.assign(y=y))
    assert "place" in found.summary.terms
    assert found.to_dict()["sorted_counters"] == (["place"] if noted else [])
    assert (
        any("sorted by 'y'" in note and note.endswith("--drop place") for note in found.notes(pasted))
        == noted
    )


@pytest.mark.parametrize("columns", [["instant", "when"], ["when", "instant"]])
@pytest.mark.parametrize("time", ["date", "shuffled date", "decimal year"])
def test_advice_on_collinear_columns_keeps_the_date_and_drops_the_counter(investigate, time, columns):
    table, day = series(900)
    table = table.assign(instant=day + 1, when=1990 + day / 4 if time == "decimal year" else table.day)
    table = table if time == "shuffled date" else table.sort_values("instant")
    found = investigate(table[[*columns, "x", "y"]])
    assert (found.summary.collinear, found.summary.spare_columns) == ([columns], ["instant"])
    assert any(each.endswith("--drop instant") for each in found.warnings(pasted))


@pytest.mark.parametrize(("region", "plan"), [("c", "y"), ("a", "y"), ("c", "w"), ("a", "w")])
def test_levels_are_named_where_only_some_coincide(investigate, region, plan):
    """The first level of each column has no term of its own, and is named all the same."""
    rng = np.random.default_rng(0)
    regions = rng.choice(list("abcde"), 600)
    plans = np.where(regions == region, plan, rng.choice([each for each in "wxyz" if each != plan], 600))
    table = pd.DataFrame({"region": regions, "plan": plans, "y": rng.normal(size=600)})
    summary = investigate(table).summary
    assert (summary.collinear_levels, summary.spare_columns) == ([[f"region[{region}]", f"plan[{plan}]"]], [])
    assert f"are collinear in 'region[{region}]' and 'plan[{plan}]': " in summary.warnings()[0]


def test_no_level_is_named_where_a_whole_column_is_spare(investigate):
    town = np.random.default_rng(0).integers(12, size=600)
    table = pd.DataFrame({"town": [f"t{each}" for each in town], "land": [f"l{each // 4}" for each in town]})
    summary = investigate(table.assign(y=np.sin(np.arange(600)))).summary
    assert (summary.collinear_levels, summary.spare_columns) == ([[]], ["land"])


@pytest.mark.parametrize(
    ("formula", "shift", "is_noted"), [("log1p(y) ~ x", 0, True), ("y ~ x + offset(shift)", -5, False)]
)
def test_a_negative_prediction_is_noted_only_of_a_column_that_never_was(
    tmp_path, capsys, formula, shift, is_noted
):
    x = np.linspace(1, 5, 50)
    pd.DataFrame({"x": x, "shift": shift, "y": np.expm1(x - 1) + shift}).to_csv(
        tmp_path / "t.csv", index=False
    )
    pd.DataFrame({"x": [0.5], "shift": shift}).to_csv(tmp_path / "new.csv", index=False)
    assert run(["fit", str(tmp_path / "t.csv"), "--formula", formula, "-o", str(tmp_path / "m.json")]) == 0
    assert run(["predict", str(tmp_path / "m.json"), str(tmp_path / "new.csv")]) == 0
    assert ("negative in 1 row, though 'y' never was" in capsys.readouterr().err) == is_noted
