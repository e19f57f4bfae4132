import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from gradfit.inputs import arrays
from gradfit.rows import dense, dense_steps
from gradfit.tables.formats import frame
from tests.rows.suite import SourceSuite


class TestRowMajor(SourceSuite):
    def store(self, X, y, w):
        return np.ascontiguousarray(X), y, w


class TestColumnMajor(SourceSuite):
    def store(self, X, y, w):
        return np.asfortranarray(X), y, w


class TestStridedBackwards(SourceSuite):
    def store(self, X, y, w):
        return np.repeat(X[::-1], 2, axis=1)[::-1, ::2], y, w


class TestFloat32(SourceSuite):
    @pytest.fixture(autouse=True)
    def read_in_place(self, monkeypatch):
        monkeypatch.setattr(arrays, "_READ_IN_PLACE", 0)

    def as_stored(self, X):
        return X.astype(np.float32).astype(float)

    def store(self, X, y, w):
        return X.astype(np.float32), y, w


class TestWithoutRoomForACopy(TestColumnMajor):
    @pytest.fixture(autouse=True)
    def small_tiles(self, monkeypatch):
        monkeypatch.setattr(dense_steps, "_COPY_CELLS", 0)
        monkeypatch.setattr(dense_steps, "_TILE_CELLS", 100)
        monkeypatch.setattr(dense, "_TILE_CELLS", 100)
        monkeypatch.setattr(dense, "_BLAS_FROM", 0)


class TestSparse(SourceSuite):
    def as_stored(self, X):
        return X * (np.random.default_rng(2).random(X.shape) < 0.6)

    def store(self, X, y, w):
        return sparse.csr_array(X), y, w


class TestPandas(SourceSuite):
    def store(self, X, y, w):
        return pd.DataFrame(X).add_prefix("x"), pd.Series(y) if y.ndim == 1 else pd.DataFrame(y), w


class TestPolarsColumns(SourceSuite):
    @pytest.fixture(autouse=True)
    def column_by_column(self, monkeypatch):
        monkeypatch.setattr(frame, "_MAX_COPIED_CELLS", 0)

    def store(self, X, y, w):
        return pl.DataFrame({f"x{j}": column for j, column in enumerate(X.T)}), y, w
