import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import gradfit
from gradfit.inputs import scanned
from gradfit.inputs.lookup import as_table
from gradfit.problem.settings import Settings
from gradfit.rows import holdout, stream
from gradfit.rows.holdout import split_rows
from gradfit.rows.sums import row_numbers


def dated(days):
    x = np.random.default_rng(0).normal(size=len(days))
    return pd.DataFrame({"x": x, "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})


def split_of(X, y=None, weight=None, n_folds=5, **settings):
    """The split, and each row's part."""
    settings = Settings(**settings)
    rows, layout = as_table(X, np.zeros(len(X)) if y is None else y, weight, settings)
    split = split_rows(rows, layout.typed, settings, n_folds)
    return split, np.concatenate(list(split.labelled(rows).map(lambda block: block.columns["part"])))


@pytest.mark.parametrize(("n", "n_folds"), [(10, 5), (103, 5), (1000, 3), (7, 7), (5000, 10)])
def test_random_parts_are_equally_large_and_each_is_predicted_from_the_rest(n, n_folds):
    split, parts = split_of(np.ones((n, 1)), n_folds=n_folds)
    assert np.ptp(np.bincount(parts, minlength=n_folds)) <= 1
    for part in split.held_out_parts:
        assert sorted([part, *split.training_parts(part)]) == list(range(n_folds))


@pytest.mark.parametrize("n_rare", [5, 12, 150])
def test_each_part_has_its_share_of_a_rare_class_whatever_its_name(n_rare):
    X, y = np.ones((300, 1)), np.random.default_rng(0).permutation(300) < n_rare
    parts = split_of(X, y, loss="logistic")[1]
    assert np.ptp(np.bincount(parts[y], minlength=5)) <= 1
    assert np.ptp(np.bincount(parts)) <= 1
    assert parts.tolist() == split_of(X, ~y, loss="logistic")[1].tolist()
    chunked = dd.from_pandas(pd.DataFrame({"x": X[:, 0]}), 4)
    assert parts.tolist() == split_of(chunked, y, loss="logistic")[1].tolist()


def test_the_deal_is_the_same_on_every_run_and_random_state_gives_another():
    first, again, zero, other = (split_of(np.ones((500, 1)), random_state=s)[1] for s in (None, None, 0, 1))
    assert first.tolist() == again.tolist() == zero.tolist()
    assert 0.05 < np.mean(first == other) < 0.35


@pytest.mark.parametrize("period", [2, 5, 7, 10, 12, 24, 55, 64, 100])
def test_no_part_follows_a_period_in_the_rows(period):
    parts = split_of(np.ones((1000 * period, 1)))[1].reshape(1000, period)
    shares = np.array([np.mean(parts == part, axis=0) for part in range(5)])
    assert abs(shares - 0.2).max() < 5 * np.sqrt(0.2 * 0.8 / 1000)


@pytest.mark.parametrize("seed", range(12))
def test_each_fold_is_later_than_the_rows_that_it_is_predicted_from(seed):
    rng = np.random.default_rng(seed)
    days = rng.integers(0, rng.choice([2, 3, 8, 50, 10_000]), rng.integers(30, 600))
    rows, layout = as_table(dated(days), np.zeros(len(days)), None, Settings())
    split = split_rows(rows, layout.typed, Settings())
    assert split.date.name == "day"
    for part in split.held_out_parts:
        training, testing = (row_numbers(each.block) for each in split.fold(rows, part))
        assert training.tolist() == np.flatnonzero(days < days[testing].min()).tolist()
    assert days[testing].max() == days.max()


def test_with_distinct_dates_there_are_as_many_folds_as_asked_and_the_last_is_its_share():
    split, parts = split_of(dated(np.random.default_rng(0).permutation(500)))
    assert len(split.held_out_parts) == 5
    assert np.bincount(parts).tolist() == [80, 80, 80, 80, 80, 100]


def test_rows_of_no_weight_do_not_move_the_cuts():
    days = np.arange(1000)
    parts = split_of(dated(days), weight=days < 500)[1]
    assert np.bincount(parts[:500]).tolist() == [80, 80, 80, 80, 80, 100]


@pytest.mark.parametrize("days", [[3] * 100, [1] * 5 + [3] * 95])
def test_a_date_that_nearly_every_row_shares_is_no_order_in_time(days):
    assert split_of(dated(days))[0].date is None


@pytest.mark.parametrize("columns", [["x"], ["x", "day"]])
def test_every_source_of_rows_has_the_same_parts(columns, tmp_path, monkeypatch):
    monkeypatch.setattr(holdout, "_SAMPLED_DATES", 300)
    monkeypatch.setattr(scanned, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(stream, "BLOCK_CELLS", 700)
    table = dated(np.tile(np.arange(10), 300))[columns].assign(y=np.arange(3000.0) ** 0.5)
    table.to_csv(tmp_path / "t.csv", index=False)
    split, wanted = split_of(table[columns], table.y)
    assert len(split.held_out_parts) == 5
    lazy = dd.from_pandas(table, npartitions=7)
    np.testing.assert_array_equal(split_of(lazy[columns], lazy.y)[1], wanted)
    np.testing.assert_array_equal(split_of(gradfit.scan(tmp_path / "t.csv"), "y")[1], wanted)
