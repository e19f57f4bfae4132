"""The kernels read memory by address, so every shape, layout and type is checked against NumPy."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.preprocessing import PolynomialFeatures

from gradfit.kernels.loss import GRADIENT, VALUE
from gradfit.kernels.threads import parallel_map, split, thread_count
from gradfit.kernels.update import permute
from gradfit.problem.basis import Basis
from gradfit.problem.loss import named_loss
from gradfit.problem.terms import make_terms
from gradfit.rows.block import Detail
from gradfit.rows.host import make_block
from gradfit.rows.sums import target_moments
from tests.reference import loss_of, slope_of
from tests.rows.suite import LOSSES

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "some columns of wider rows": lambda X: np.c_[X, X, X, X][:, : X.shape[1]],
    "every other cell, backwards": lambda X: X[::-1, ::-1].repeat(2, 0).repeat(2, 1)[::-2, ::-2],
    "separate columns": lambda X: tuple(column.copy() for column in X.T),
}


def check(X, stored, degree=1, targets=1, weighted=False, loss=LOSSES[0]):
    (n, d), rng = X.shape, np.random.default_rng(0)
    basis = Basis(make_terms(d, degree), rng.normal(size=d), 2.0 ** rng.integers(1, 4, d))
    A = PolynomialFeatures(degree).fit_transform((X - basis.centre) / basis.scale)
    y, theta = rng.normal(size=(targets, n)), rng.normal(size=(targets, A.shape[1]))
    w = rng.integers(0, 3, n) / 2 if weighted else np.ones(n)
    block = make_block(stored, y, w if weighted else None, basis)
    residual, origin = theta @ A.T - y, rng.normal(size=targets)
    B = np.c_[A, y.T - origin]

    def close(found, expected):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12 * (1 + abs(expected).max()))

    close(block.predict(theta), theta @ A.T)
    close(block.gram(origin), B.T * w @ B)
    close(np.hstack([block.term_moments(), target_moments(block, origin)]), np.array([w @ B, w @ B**2]))
    for detail in (Detail.GRADIENT, Detail.PRECISE):
        sums = block.evaluate(
            theta, named_loss(loss["loss"], loss.get("epsilon"), loss.get("quantile")), detail
        )
        close(sums[:, VALUE], loss_of(residual, **loss) @ w)
        close(sums[:, GRADIENT:], slope_of(residual, **loss) * w @ A)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    n=st.one_of(st.integers(1, 40), st.integers(250, 1100)),
    d=st.one_of(st.integers(1, 18), st.sampled_from([31, 64, 131, 457, 520])),
    layout=st.sampled_from(sorted(LAYOUTS)),
    dtype=st.sampled_from([np.float64, np.float32, np.int64]),
    degree=st.integers(1, 3),
    targets=st.integers(1, 3),
    weighted=st.booleans(),
    loss=st.sampled_from(LOSSES),
)
def test_sums_equal_numpys(n, d, layout, dtype, degree, targets, weighted, loss):
    X = np.random.default_rng(n).normal(0, 3, (n, d)).astype(dtype)
    check(X, LAYOUTS[layout](X), degree if d < 10 else 1, targets, weighted, loss)


@pytest.mark.skipif(sys.platform != "linux", reason="protects pages through Linux's mprotect")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n", "d"), [(1, 1), (13, 2), (37, 5), (3, 461)])
def test_no_cell_past_the_table_is_read(n, d, order):
    size = -(-n * d * 8 // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    X = memory[size // 8 - n * d : size // 8].reshape((n, d), order=order)
    X[:] = np.random.default_rng(0).normal(size=(n, d))
    check(X, X)


def test_every_permutation_is_equally_likely():
    order, seed, seen = np.empty(4, np.uint32), np.array([1], np.uint64), []
    for _ in range(24_000):
        permute(order, seed)
        seen.append(int(order @ [64, 16, 4, 1]))
    counts = np.unique(seen, return_counts=True)[1]
    assert len(counts) == 24
    assert ((counts - 1000) ** 2).sum() / 1000 < 50  # chi-squared with 23 degrees of freedom


@given(st.integers(0, 10**7), st.floats(0, 1e11))
def test_parts_cover_the_rows_once(count, time):
    spans = split(count, time) or [(0, 0)]
    assert [start for start, _ in spans] == [0] + [stop for _, stop in spans[:-1]]
    assert spans[-1][1] == count


def test_an_error_on_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda n: 1 / n, [3, 2, 1, 0, 4], 3)


def test_threads_keep_to_the_share_that_a_scheduler_allows(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(None), thread_count(3)) == (1, 3)
