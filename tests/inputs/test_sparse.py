"""Sparse matrices whose structure is unusual, or wrong."""

import copy

import numpy as np
import pytest
from scipy import sparse

from gradfit import GDRegressor, InputError
from tests.reference import least_squares

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(40, 6)) * (RNG.random((40, 6)) < 0.5)
Y = DENSE @ np.arange(6) + RNG.normal(size=40)


def stored_as(form):
    return (
        sparse.bsr_array(DENSE, blocksize=(2, 2)) if form == "bsr" else sparse.csr_array(DENSE).asformat(form)
    )


def with_cell(name, at, value):
    return lambda matrix: getattr(matrix, name).__setitem__(at, value)


def with_array(name, change):
    return lambda matrix: setattr(matrix, name, change(getattr(matrix, name)))


COMPRESSED_FAULTS = {
    "index past the end": with_cell("indices", 3, 40),
    "index far away": with_cell("indices", -1, 2**31 - 1),
    "negative index": with_cell("indices", 0, -1),
    "falling indptr": with_cell("indptr", 1, 10**6),
    "negative indptr": with_cell("indptr", 0, -5),
    "indptr past the entries": with_cell("indptr", -1, 10**6),
    "long indptr": with_array("indptr", lambda indptr: np.r_[indptr, indptr[-1]]),
    "short indptr": with_array("indptr", lambda indptr: indptr[:-1]),
    "short data": with_array("data", lambda data: data[:-2]),
    "short indices": with_array("indices", lambda indices: indices[:-2]),
    "fractional indices": with_array("indices", lambda indices: indices + 0.5),
}
FAULTS = {
    **{(form, name): spoil for form in ("csr", "csc", "bsr") for name, spoil in COMPRESSED_FAULTS.items()},
    ("coo", "row past the end"): with_cell("row", 3, 40),
    ("coo", "negative column"): with_cell("col", 3, -1),
    ("coo", "short data"): with_array("data", lambda data: data[:-2]),
    ("dia", "short data"): with_array("data", lambda data: data[:-2]),
    ("dia", "far offset"): with_cell("offsets", 0, -(2**31)),
    ("lil", "column past the end"): with_cell("rows", 1, [6] * np.count_nonzero(DENSE[1])),
    ("lil", "values without columns"): with_cell("data", 1, [1.0] * 50),
    ("dok", "negative row"): lambda matrix: matrix.setdefault((-1, 0), 1.0),
}


@pytest.mark.parametrize(("form", "fault"), FAULTS)
def test_a_malformed_matrix_is_refused_by_every_call(form, fault):
    matrix = stored_as(form)
    model = GDRegressor().fit(matrix, Y)  # what SciPy remembers of a sound matrix must not vouch for it later
    FAULTS[form, fault](matrix)
    for call in GDRegressor().fit, model.partial_fit, model.score:
        with pytest.raises(InputError, match="malformed sparse matrix"):
            call(matrix, Y)
    for call in model.predict, model.predict_interval:
        with pytest.raises(InputError, match="malformed sparse matrix"):
            call(matrix)


def test_a_malformed_dask_partition_is_refused():
    da = pytest.importorskip("dask.array")

    def spoiled(block):
        matrix = sparse.csr_matrix(block)
        matrix.indices[0] = 10**9
        return matrix

    X = da.from_array(DENSE, chunks=(10, 6)).map_blocks(spoiled, meta=sparse.csr_matrix((0, 0)))
    with pytest.raises(InputError, match="column index 1000000000"):
        GDRegressor().fit(X, Y)
    with pytest.raises(InputError, match="column index 1000000000"):
        GDRegressor().fit(DENSE, Y).predict(X).compute()


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("degree", [1, 2])
def test_duplicate_and_unsorted_entries_add_up_and_are_left_as_they_are(form, degree):
    sound = form(DENSE)
    lines = np.repeat(np.arange(len(sound.indptr) - 1), np.diff(sound.indptr))
    order = np.lexsort([RNG.random(2 * sound.nnz), np.tile(lines, 2)])
    data, indices = np.r_[3 * sound.data, -2 * sound.data][order], np.tile(sound.indices, 2)[order]
    matrix = form((data, indices, 2 * sound.indptr), shape=DENSE.shape)
    before = copy.deepcopy(matrix)
    model, expected = (GDRegressor(degree=degree).fit(X, Y) for X in (matrix, DENSE))
    np.testing.assert_allclose(model.predict(matrix), expected.predict(DENSE), atol=1e-8)
    np.testing.assert_allclose(model.predict_interval(matrix), expected.predict_interval(DENSE), atol=1e-7)
    assert np.array_equal(matrix.indices, before.indices)
    assert np.array_equal(matrix.data, before.data)


@pytest.mark.parametrize("form", ["csr", "csc", "bsr", "coo", "dia", "lil", "dok"])
def test_every_format_is_fitted(form):
    matrix = stored_as(form)
    np.testing.assert_allclose(GDRegressor().fit(matrix, Y).predict(matrix), least_squares(DENSE, Y))
