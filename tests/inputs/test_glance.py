import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gradfit
from gradfit.inputs.lookup import as_table

pytestmark = pytest.mark.filterwarnings("ignore::gradfit.DataWarning")


@pytest.mark.parametrize("source", ["pandas", "polars", "arrow", "csv", "parquet", "dask"])
def test_unused_columns_are_read_beside_the_rows_that_were_kept(source, tmp_path, anywhere):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 3)), columns=["x", "y", "gappy"])
    table["firm"], table["town"] = rng.integers(40, size=600), rng.choice(list("abcdefg"), 600)
    table["day"] = pd.date_range("2020-01-01", periods=600)
    table.loc[::7, "x"] = table.loc[::2, "gappy"] = table.loc[100:199, "y"] = np.nan
    model = gradfit.GDRegressor(missing="drop").fit(table[["x"]], table.y).model_
    X, y = table, table.y.to_numpy()
    if source in ("csv", "parquet"):
        getattr(table, f"to_{source}")(tmp_path / f"t.{source}", index=False)
        X, y = gradfit.scan(tmp_path / f"t.{source}"), "y"
    elif source == "dask":
        X = dd.from_pandas(table, npartitions=6)
        y = X.y
    elif source != "pandas":
        X = pl.from_pandas(table) if source == "polars" else pa.Table.from_pandas(table)

    provenance, rows = (
        as_table(X, y, None, model.settings, model.layout).rows.provenance,
        np.arange(3, 400, 5),
    )
    found = provenance.glance(["gappy", "firm", "town", "day"], rows)()
    wanted = table.dropna(subset=["x", "y"]).iloc[rows]
    assert list(provenance.column_names()) == list(table)
    assert {name: each.kind for name, each in found.items()} == {
        "firm": "number",
        "town": "category",
        "day": "date",
    }
    np.testing.assert_array_equal(found["firm"].values, wanted.firm)
    np.testing.assert_array_equal(found["day"].values, (wanted.day - pd.Timestamp("1970")).dt.days)
    np.testing.assert_array_equal(pd.factorize(found["town"].values)[0], pd.factorize(wanted.town)[0])
