"""Measuring a Hessian, and the rest of the normal equations, in one pass over a source of rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.kernels.loss import GRADIENT
from gradfit.linalg.dense import DenseForm, as_dense
from gradfit.linalg.diagonal import DiagonalForm
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.low_rank import LowRankForm
from gradfit.linalg.preconditioner import Form
from gradfit.linalg.structure import Kind, Structure
from gradfit.problem.loss import SQUARED
from gradfit.rows.block import NO_ORIGIN, Block
from gradfit.rows.host import as_sparse
from gradfit.rows.source import Rows
from gradfit.rows.sums import sampled, target_moments


class NormalEquations(NamedTuple):
    """All that the squared loss depends on, as weighted means over the rows. y stands for y − origin."""

    hessian: Hessian
    cross: np.ndarray  # Aᵀy, with a row for each target
    target_squares: np.ndarray  # yᵀy


class NormalSums(NamedTuple):
    """The normal equations before they are divided by the weight. These add up over blocks."""

    form: Form
    cross: np.ndarray
    target_squares: np.ndarray

    def merge(self, other: NormalSums) -> NormalSums:
        return NormalSums(
            self.form.plus(other.form), self.cross + other.cross, self.target_squares + other.target_squares
        )

    def averaged(self, rows: Rows) -> NormalEquations:
        """Divide by the weight. `rows` are those that were summed."""
        form, cross, squares = self
        weight = form.total_weight
        hessian = _hessian(rows, form, weight)
        rows.require_finite(np.concatenate([hessian.moments[1], squares]))
        return NormalEquations(hessian, cross / weight, squares / weight)


def measure(rows: Rows, structure: Structure, origin: np.ndarray, stride: int = 1) -> NormalEquations:
    """Measure the normal equations. `origin` is a value near each target's mean.

    A dense form can come from a sample of one row in `stride`."""
    sums = _sums(rows, structure, origin, stride)
    equations = sums.averaged(rows)
    if stride == 1:
        return equations
    coverage = min(sums.form.total_weight / rows.size.weight, float(np.nextafter(1, 0)))
    return equations._replace(hessian=replace(equations.hessian, coverage=coverage, through_rows=None))


def measure_hessian(rows: Rows, structure: Structure, divisor: float) -> Hessian:
    """Measure AᵀWA / `divisor`, for rows whose weights are the curvatures of some loss."""
    return _hessian(rows, _sums(rows, structure, NO_ORIGIN, 1).form, divisor)


def _sums(rows: Rows, structure: Structure, origin: np.ndarray, stride: int) -> NormalSums:
    size = rows.basis.size
    n_numbers = size * (size if structure.kind is Kind.DENSE else len(structure.dense) + 2)
    sums = rows.total(partial(block_sums, structure, origin, stride), NormalSums.merge, n_numbers)
    return sums._replace(form=as_dense(sums.form)) if structure.written_out else sums


def _hessian(rows: Rows, form: Form, divisor: float) -> Hessian:
    form = form if divisor == 1 else form.scaled(1 / divisor)
    through_rows = partial(product_through_rows, rows, divisor)
    return Hessian(
        form, through_rows=through_rows, cholesky_inverse=rows.cholesky_inverse if rows.on_gpu else None
    )


def product_through_rows(rows: Rows, weight: float, vectors: np.ndarray) -> np.ndarray:
    """Aᵀ·W·(A·v) / weight, which is the gradient of the squared loss at v if every target is 0."""
    sums = rows.with_targets(slice(0)).evaluate(np.array(vectors, order="C", ndmin=2), SQUARED)
    return np.asarray(sums[:, GRADIENT:] / weight).reshape(vectors.shape)


def block_sums(structure: Structure, origin: np.ndarray, stride: int, block: Block) -> NormalSums:
    """One block's share of what `measure` gives."""
    size = block.basis.size
    if structure.kind is Kind.DENSE:
        gram = block.gram(origin, stride)
        return NormalSums(DenseForm(gram[:size, :size]), gram[size:, :size], gram.diagonal()[size:])
    if structure.kind is Kind.LOW_RANK:
        return _low_rank_sums(sampled(block, 1), origin)
    if structure.kind is Kind.DIAGONAL and not block.sparse and len(structure.dense) == 1:
        return NormalSums(DiagonalForm.of_moments(block.term_moments()), *_target_sums(block, origin))
    return _bordered_sums(structure, origin, block)


def _target_sums(block: Block, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`NormalSums.cross` and `NormalSums.target_squares`, from the squared loss of predicting the origin."""
    theta = np.zeros((len(origin), block.basis.size))
    if not len(origin):
        return theta, origin
    theta[:, 0] = origin
    return -block.evaluate(theta, SQUARED)[:, GRADIENT:], target_moments(block, origin)[1]


def _low_rank_sums(block: Block, origin: np.ndarray) -> NormalSums:
    root = block.design()
    targets = block.y[: len(origin)].reshape(len(origin), block.n_rows) - origin[:, None]
    if block.weight is not None:
        root *= np.sqrt(block.weight)[:, None]
        targets *= np.sqrt(block.weight)
    return NormalSums(LowRankForm(root, 1.0, block.n_jobs), targets @ root, np.vecdot(targets, targets))


def _bordered_sums(structure: Structure, origin: np.ndarray, block: Block) -> NormalSums:
    from gradfit.linalg.bordered import BorderedForm  # SciPy's sparse matrices take long to import

    block, dense, size = as_sparse(block), structure.dense, block.basis.size
    products, diagonal = block.border(dense, origin)
    border, of_targets = products[: len(dense), :size], products[len(dense) :]
    form: Form = DiagonalForm(dense, border, diagonal)
    if structure.kind is Kind.BORDERED:
        pairs = block.pairs(dense, structure.eliminated)
        form = BorderedForm(dense, border, diagonal, pairs, structure.eliminated, block.n_jobs)
    return NormalSums(form, of_targets[:, :size], of_targets[:, size:].diagonal())
