import numpy as np
import pytest
import scipy.sparse

import gradfit
from gradfit.problem.features import CodedFeatures
from gradfit.tables import spill
from gradfit.tables.formats import delimited, libsvm


def _dense(X):
    if isinstance(X, tuple):
        return np.column_stack(X)
    if isinstance(X, CodedFeatures):
        X = X.tocsr()
    return X.toarray() if scipy.sparse.issparse(X) else X


@pytest.fixture
def dense():
    """Any form of features as one array."""
    return _dense


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a file, and give its path."""

    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load(save):
    """Scan content or a path, and give the dataset with all of its X and its first target."""

    def read(content, target="y", options=None, **selection):
        path = save(content) if isinstance(content, str | bytes) else content
        data = gradfit.scan(path, **(options or {})).select(target, **selection)
        X, columns = data.block_parts([(0, data.n_rows)])
        return data, _dense(X), columns["y"][0]

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of a few kilobytes behave like one of gigabytes."""
    monkeypatch.setattr(delimited, "PIECE_BYTES", 1024)
    monkeypatch.setattr(libsvm, "PIECE_BYTES", 1024)
    monkeypatch.setattr(spill, "MEMORY_BYTES", 2000)
