"""Rows can be traced back to what the user gave, past the rows that were left out."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import gradfit
from gradfit import GDRegressor, InputError
from gradfit.inputs import scanned
from gradfit.inputs.lookup import as_table
from gradfit.rows import stream
from gradfit.tables.formats import delimited

pytestmark = pytest.mark.filterwarnings("ignore::gradfit.DataWarning")
N_ROWS = 400


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(N_ROWS) < 0.2, np.nan, rng.normal(size=N_ROWS))
    x[100:200] = np.nan  # a whole partition
    shop = rng.choice(["north", "North ", "south", "007", "7", None], N_ROWS)
    return pd.DataFrame({"x": x, "shop": shop, "y": rng.normal(size=N_ROWS)})


@pytest.fixture(params=["pandas", "polars", "dask", "csv", "streamed", "parquet"])
def rows(request, frame, tmp_path, monkeypatch):
    model = GDRegressor(missing="drop").fit(frame[["x"]], frame.y).model_
    X, y = frame, frame.y
    if request.param == "polars":
        X = pl.from_pandas(frame)
    elif request.param == "dask":
        X = dd.from_pandas(frame, 4)
        y = X.y
    elif request.param == "parquet":
        frame.to_parquet(tmp_path / "rows.parquet")
        X, y = gradfit.scan(tmp_path / "rows.parquet"), "y"
    elif request.param != "pandas":
        if request.param == "streamed":
            monkeypatch.setattr(scanned, "IN_MEMORY_BYTES", 0)
            monkeypatch.setattr(stream, "BLOCK_CELLS", 64)
            monkeypatch.setattr(delimited, "PIECE_BYTES", 2048)
        frame.to_csv(tmp_path / "rows.csv", index=False)
        X, y = gradfit.scan(tmp_path / "rows.csv"), "y"
    return as_table(X, y, None, model.settings, model.layout).rows


def numbers_of(rows, labels):
    labelled = rows.provenance.with_labels(rows, "label", labels)
    return np.concatenate(list(labelled.map(lambda block: block.columns["label"])))


def test_a_kept_row_is_found_among_all_the_rows(rows, frame):
    kept = np.flatnonzero(frame.x.notna())
    for row in (0, 79, 80, 81, len(kept) - 1):
        place = rows.provenance.place(row)
        assert place.row == kept[row]
        assert place.words in (None, f"line {kept[row] + 2}", f"row {kept[row] + 1}")


@pytest.mark.parametrize("given", [lambda shop: "shop", lambda shop: shop, list, np.asarray])
def test_rows_have_one_number_where_they_have_one_label(rows, frame, given):
    numbers = numbers_of(rows, given(frame.shop))
    expected, _ = pd.factorize(frame.shop[frame.x.notna()].str.strip().str.lower())
    np.testing.assert_array_equal(numbers < 0, expected < 0)
    np.testing.assert_array_equal(numbers[:, None] == numbers, expected[:, None] == expected)


def test_labels_of_another_length_and_unknown_columns_are_refused(rows):
    with pytest.raises(InputError, match="3 labels, but X has 400 rows"):
        numbers_of(rows, [1, 2, 3])
    with pytest.raises(InputError, match="Did you mean 'shop'"):
        numbers_of(rows, "shops")


def test_a_dask_array_of_labels_is_cut_where_x_is():
    X, labels = np.random.default_rng(0).normal(size=(50, 2)), np.arange(50) % 7
    model = GDRegressor().fit(X, X[:, 0]).model_
    rows = as_table(da.from_array(X, chunks=(12, 2)), X[:, 0], None, model.settings, model.layout).rows
    np.testing.assert_array_equal(numbers_of(rows, da.from_array(labels, chunks=9)), labels)


def test_lines_count_the_titles_blank_lines_and_earlier_files(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n2,3\n3,5\n")
    (tmp_path / "b.csv").write_text("x,y\n4,4\n\n5,\n6,9\n")
    kept = gradfit.scan([tmp_path / "a.csv", tmp_path / "b.csv"]).select("y").kept
    assert kept.find(4) == (5, "line 5 of b.csv")
