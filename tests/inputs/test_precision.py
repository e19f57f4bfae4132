"""A layout knows how finely each of the user's columns was stored."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from gradfit.inputs.lookup import as_table
from gradfit.problem.settings import Settings
from tests.reference import tame

X, y = tame(30, 3)
DOUBLE, SINGLE, HALF = 2.0**-52, 2.0**-23, 2.0**-10


def precision(table, **settings):
    found = as_table(table, y, None, Settings(**settings)).layout.precision
    return found if found is None else found.tolist()


@pytest.mark.parametrize(
    "table",
    [X, X.tolist(), X.astype(np.int16), X > 0, X.astype(np.longdouble), pd.DataFrame(X), sparse.csr_array(X)],
)
def test_it_is_none_where_nothing_is_coarser_than_float64(table):
    assert precision(table) is None


def test_arrays_and_sparse_matrices_keep_their_types_though_they_are_widened():
    assert precision(X.astype(np.float32)) == [SINGLE] * 3
    assert precision(X.astype(">f2"), degree=2) == [HALF] * 3
    assert precision(sparse.coo_array(X.astype(np.float32))) == [SINGLE] * 3


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_each_column_of_a_frame_has_its_own(library):
    frame = library({"town": ["a", "b", "c"] * 10, "single": X[:, 0].astype(np.float32), "double": X[:, 1]})
    assert precision(frame) == [DOUBLE, DOUBLE, SINGLE, DOUBLE]


@pytest.mark.parametrize("dtype", ["Float32", "float32[pyarrow]", "Sparse[float32]"])
def test_the_other_narrow_types_of_pandas(dtype):
    frame = pd.DataFrame({"a": pd.Series(X[:, 0]).astype(dtype), "b": X[:, 1].astype(np.float16)})
    assert precision(frame) == [SINGLE, HALF]


def test_a_categorys_indicators_are_exact():
    codes = np.c_[np.arange(30) % 3, X[:, 0]].astype(np.float32)
    assert precision(codes, categorical=[0]) == [DOUBLE, DOUBLE, SINGLE]
    assert precision(codes[:, :1], categorical=[0]) is None


def test_dask_collections():
    da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
    assert precision(da.from_array(X.astype(np.float16), 10)) == [HALF] * 3
    frame = pd.DataFrame(X, columns=list("abc")).astype({"b": np.float32})
    assert precision(dd.from_pandas(frame, 2)) == [DOUBLE, SINGLE, DOUBLE]


def test_tensors():
    torch = pytest.importorskip("torch")
    assert precision(torch.tensor(X)) is None
    assert precision(torch.tensor(X).half()) == [HALF] * 3
    assert precision(torch.tensor(X).bfloat16()) == [2.0**-7] * 3
