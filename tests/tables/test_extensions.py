"""pandas' extension types mean in Parquet, Feather and Arrow what they mean in the frame."""

import json
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gradfit
from gradfit import GDRegressor, InputError
from gradfit.tables.cells.extensions import pandas_types_unregistered

ROWS = np.arange(12)
FRAME = (
    pd.DataFrame(
        {
            "month": pd.period_range("2020-01", periods=12, freq="M"),
            "quarter": pd.period_range("2020Q1", periods=12, freq="Q-MAR"),
            "week": pd.period_range("2020-01-01", periods=12, freq="W"),
            "interval": pd.IntervalIndex.from_arrays(ROWS % 3 / 2, ROWS % 3 + 1.0, closed="left"),
            "uuid": [uuid.UUID(int=row % 3) for row in range(12)],
            "cut": pd.cut(ROWS, [-1, 4, 10, 20]),
            "cut_dates": pd.cut(pd.date_range("2020", periods=12), 2),
            "months": pd.Categorical(pd.period_range("2020-01", periods=3, freq="M").repeat(4)),
        }
    )
    .drop(3)
    .reindex(ROWS)
)
FRAME["y"] = np.sin(ROWS)
NOT_IN_PARQUET = ["cut", "cut_dates", "months"]


@pytest.mark.filterwarnings("ignore::gradfit.DataWarning")
@pytest.mark.parametrize(
    ("name", "form"),
    [
        (name, form)
        for name in FRAME.columns[:-1]
        for form in ("parquet", "feather", "arrow")
        if not (form == "parquet" and name in NOT_IN_PARQUET)
    ],
)
def test_a_saved_column_gives_the_fit_of_its_frame(tmp_path, name, form):
    expected = GDRegressor(missing="drop").fit(FRAME[[name]], FRAME.y)
    if form == "arrow":
        X, y = pa.Table.from_pandas(FRAME[[name]], preserve_index=False), FRAME.y.to_numpy()
    else:
        getattr(FRAME[[name, "y"]], f"to_{form}")(tmp_path / "table")
        X, y = gradfit.scan(tmp_path / "table"), "y"
    found = GDRegressor(missing="drop").fit(X, y)
    assert found.term_names_ == expected.term_names_
    np.testing.assert_allclose([found.intercept_, *found.coef_], [expected.intercept_, *expected.coef_])


@pytest.mark.parametrize("form", ["parquet", "feather"])
def test_periods_are_their_first_days_where_pandas_has_not_registered_them(tmp_path, load, form):
    getattr(FRAME[["month", "y"]], f"to_{form}")(tmp_path / "table")
    with pandas_types_unregistered():
        data, X, _ = load(tmp_path / "table")
    assert (X[:3, 0].tolist(), data.reading["missing"]) == ([18262, 18293, 18322], {"month": 1})
    assert getattr(pd, f"read_{form}")(tmp_path / "table").month.equals(FRAME.month)


def test_the_command_reads_them_without_pandas_loaded_first(tmp_path):
    FRAME[["month", "cut", "y"]].to_feather(tmp_path / "table")
    command = [sys.executable, "-m", "gradfit", "fit", str(tmp_path / "table"), "-t", "y", "--json"]
    result = json.loads(subprocess.check_output(command))
    assert result["reading"]["columns"] == {"month": "date", "cut": "category"}
    assert list(result["terms"]) == ["intercept", "month", "cut[(4, 10]]", "cut[(10, 20]]"]


def test_a_frequency_that_pandas_does_not_know_is_named(tmp_path, load):
    metadata = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "eon"}'}
    schema = pa.schema([pa.field("when", pa.int64(), metadata=metadata), ("y", pa.float64())])
    with pandas_types_unregistered():
        pq.write_table(pa.table([[1, 2], [1.0, 3.0]], schema=schema), tmp_path / "table")
        with pytest.raises(InputError, match=r"'when' has the type pandas\.period.*eon"):
            load(tmp_path / "table")
