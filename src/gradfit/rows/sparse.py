"""Sparse blocks. Their terms stay sparse: only columns that the basis centres are filled in."""

from typing import Any

import numpy as np
from scipy import sparse

from gradfit.kernels.loss import GRADIENT, VALUE
from gradfit.kernels.sparse import Csr, sparse_gram, sparse_moments, sparse_pass, sparse_steps
from gradfit.problem.basis import Basis
from gradfit.problem.loss import SQUARED, Loss
from gradfit.rows.block import NO_PREDICTIONS, BadCell, Block, Ranges, frozen
from gradfit.rows.dense import plain_basis
from gradfit.rows.walk import Walk


def _expand(x: Any, basis: Basis) -> tuple[Any, np.ndarray]:
    """A matrix and a factor for each of its columns, which together are the terms."""
    if (centred := np.flatnonzero(basis.centre)).size:
        row = sparse.csr_array((basis.centre[centred], centred, [0, len(centred)]), shape=(1, x.shape[1]))
        x = x - row[np.zeros(x.shape[0], np.int32)]
    if basis.terms.linear:
        return x, 1 / basis.scale
    terms = inputs = sparse.csc_array(x @ sparse.diags_array(1 / basis.scale))
    for parents, factors in basis.terms.by_degree():
        # Products a few at a time: each copies both of its columns, however few rows they share.
        copied = np.cumsum(np.diff(terms.indptr)[parents] + np.diff(inputs.indptr)[factors], dtype=np.int64)
        cuts = np.flatnonzero(np.diff(copied >> 22)) + 1
        pairs = zip(np.split(parents, cuts), np.split(factors, cuts), strict=True)
        terms = sparse.hstack([terms, *(terms[:, a].multiply(inputs[:, b]) for a, b in pairs)], format="csc")
    return terms.tocsr(), np.ones(terms.shape[1])


class SparseBlock(Block):
    """`x` is a CSR array of float64 or float32."""

    sparse = True

    def __init__(self, x: Any, y: Any, w: Any, basis: Basis, n_jobs: int | None = None, ids: Any = 0) -> None:
        super().__init__(x, x.shape[0], y, w, basis, n_jobs, ids)
        self._changed({"x"})

    def _changed(self, names: set[str]) -> None:
        if names & {"x", "basis"}:
            self._made: list[Any] = []  # shared with the blocks that differ only in targets or weights

    def _terms(self) -> tuple[Any, Csr, np.ndarray]:
        """The terms' matrix, the same for kernels, and the factor of each column of A."""
        if not self._made:
            matrix, factors = _expand(self.x, self.basis)
            indices = (
                np.ascontiguousarray(a).view(f"u{a.itemsize}") for a in (matrix.indices, matrix.indptr)
            )
            values, columns, starts = map(frozen, (np.ascontiguousarray(matrix.data), *indices))
            self._made.append((matrix, Csr(values, columns, starts, matrix.shape[1]), np.r_[1.0, factors]))
        matrix, csr, factors = self._made[0]
        return matrix, csr, factors

    def times(self) -> tuple[float, float]:
        entries = 2 + self.x.nnz / max(self.n_rows, 1) * len(self.basis.terms.ends) ** 2
        return self.n_rows * entries * 1.2, self.n_rows * entries * (entries + 4) * 0.5

    def _most_parts(self, cells: int) -> int:
        """Each part has sums of its own, which must stay small beside the data."""
        return max(2 if cells < 1 << 22 else 1, self.x.nnz // (16 * cells))

    def _pass(self, theta: np.ndarray, loss: Loss, predictions: np.ndarray, gradient: bool = False) -> Any:
        _, csr, factors = self._terms()
        given = csr, self.y, self.w, theta * factors, loss, gradient
        time, most = self.times()[0] * len(theta), self._most_parts(theta.size)
        return self._in_parts(
            lambda start, stop: sparse_pass(*given, start, stop, predictions), self.n_rows, time, most
        )

    def evaluate(self, theta: np.ndarray, loss: Loss, precise: bool = False) -> np.ndarray:
        sums = self._pass(theta, loss, NO_PREDICTIONS, gradient=True)
        sums[:, GRADIENT:] *= self._terms()[2]
        return np.asarray(sums)

    def value(self, theta: np.ndarray, loss: Loss) -> np.ndarray:
        return np.asarray(self._pass(theta, loss, NO_PREDICTIONS)[:, VALUE])

    def predict(self, theta: np.ndarray) -> np.ndarray:
        predictions = np.empty((len(theta), self.n_rows))
        self._pass(theta, SQUARED, predictions)
        return predictions

    def gram(self, origin: np.ndarray, step: int = 1) -> np.ndarray:
        (rows, count), (_, csr, factors) = self._sample(step), self._terms()
        factors = np.r_[factors, np.ones(len(origin))]
        time, most = self.times()[1] * count / max(self.n_rows, 1), self._most_parts(len(factors) ** 2)
        gram = self._in_parts(
            lambda a, b: sparse_gram(csr, self.y, self.w, origin, rows, a, b), count, time, most
        )
        gram *= factors
        gram *= factors[:, None]
        return np.asarray(gram)

    def term_moments(self) -> np.ndarray:
        _, csr, factors = self._terms()
        most = self._most_parts(2 * len(factors))
        sums = self._in_parts(
            lambda a, b: sparse_moments(csr, self.w, a, b), self.n_rows, self.times()[0], most
        )
        return np.asarray(np.vstack([[self.size().weight] * 2, sums]).T * [factors, factors**2])

    def ranges(self, step: int = 1) -> Ranges:
        rows, count = self._sample(step)
        if not count:
            nothing = np.full(self.x.shape[1] + len(self.y), np.inf)
            return Ranges(nothing, -nothing, np.zeros_like(nothing), 0.0)
        some = self.take(rows) if len(rows) else self
        x, y, w = some.x.tocsc(), some.y.reshape(-1, count), some.w if len(some.w) else np.ones(count)
        low, high = np.r_[x.min(0).toarray().ravel(), y.min(1)], np.r_[x.max(0).toarray().ravel(), y.max(1)]
        return Ranges(low, high, np.r_[w @ x, (y * w).sum(1)], float(w.sum()))

    def times_matrix(self, matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
        terms, _, factors = self._terms()
        return np.ascontiguousarray(terms[rows] @ (matrix[1:] * factors[1:, None]) + matrix[0])

    def longest_row(self) -> float:
        terms, _, factors = self._terms()
        lengths = terms.multiply(terms) @ factors[1:] ** 2
        return float(np.max(lengths * self.w if len(self.w) else lengths, initial=0.0))

    def for_steps(self, scale: np.ndarray | None = None) -> Block:
        if scale is None and self.basis.terms.linear and self.basis.is_identity:
            return self
        terms, _, factors = self._terms()
        values = terms.data * (factors[1:] if scale is None else factors[1:] * scale)[terms.indices]
        x = sparse.csr_array((values, terms.indices, terms.indptr), shape=terms.shape)
        return self.but(x=x, basis=plain_basis(x.shape[1]))

    def steps(self, walk: Walk, order: np.ndarray) -> None:
        sparse_steps(self._terms()[1], self.y[0], self.w, order, *walk.over(len(order)))

    def _inputs_of(self, rows: np.ndarray) -> Any:
        return self.x[rows]

    def copied_inputs(self) -> Any:
        return self.x.astype(float)

    def _bad_input(self) -> BadCell | None:
        for at in np.flatnonzero(~np.isfinite(self.x.data[: self.x.nnz]))[:1]:
            row = int(np.searchsorted(self.x.indptr, at, side="right")) - 1
            return BadCell(row, int(self.x.indices[at]), float(self.x.data[at]))
        return None
