"""Reading format 1, which release 0.1.0 wrote. It differs only in having `memory` in place of `sums`."""

import math
from dataclasses import replace
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from gradfit.errors import InputError
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.quadratic import Quadratic
from gradfit.model.file import format, sums
from gradfit.model.file.arrays import require, table
from gradfit.model.sufficient import SufficientStatistics
from gradfit.problem.basis import Basis
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings

_SAMPLE_STEPS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128)  # a sample was one row in so many
_ROOT_ROOM = 1.1  # an entry of a root is no larger than its column's length, but for the root's own error


class Loss(Struct):
    """The summed loss of the rows fitted, to second order around some scaled coefficients."""

    rows: Annotated[int, Meta(ge=1, le=2**53)]
    weight: format.Positive
    around: format.Parameters
    value: list[float]
    gradient: format.Parameters
    complete: bool
    curvature: list[list[float]] | bytearray  # the lower triangle, or else the first row and the diagonal
    root: list[list[float]] | None = None  # R with curvature = RᵀR, if the curvature has too few digits


class Memory(Struct):
    centre: list[float]
    scale: list[float]
    losses: Annotated[list[Loss], Meta(min_length=1)]


class File(format.Common):
    memory: Memory | None = None

    def without_memory(self) -> format.File:
        """Return all but the sums, as a file of the current version."""
        return format.File(**{name: getattr(self, name) for name in format.Common.__struct_fields__})

    def statistics(self, fitted: Basis, settings: Settings, sparse: bool) -> SufficientStatistics | None:
        """`fitted` is the basis of the model's parameters, and `sparse` is whether its features are."""
        if not (memory := self.memory):
            return None
        basis = sums.restored_basis(memory.centre, memory.scale, fitted)
        penalty = Penalty(basis, fit_intercept=settings.fit_intercept)
        # The command measured every row again, for its standard errors.
        may_sample = not (sparse or (self.summary and self.summary.get("covariance")))
        quadratics = tuple(_quadratic(each, basis.size, may_sample) for each in memory.losses)
        exact = settings.squared_loss and bool(quadratics[0].hessian and quadratics[0].hessian.exact)
        found = sums.checked(SufficientStatistics(basis, quadratics, exact), settings, len(self.targets))
        pairs = zip(quadratics, memory.losses, strict=True)
        return replace(found, quadratics=tuple(_with_root(rows, saved, penalty) for rows, saved in pairs))


def _quadratic(saved: Loss, size: int, may_sample: bool) -> Quadratic:
    curvature = saved.curvature
    if saved.complete and isinstance(curvature, list):
        require([*map(len, curvature)] == [*range(1, size + 1)], "curvature has the wrong length")
        form = sums.whole_form([entry for row in curvature for entry in row], size)
    elif isinstance(curvature, list):
        form = sums.moments_form(table(curvature, (2, size), "curvature"))
    elif saved.complete:
        form = sums.whole_form(curvature, size)
    else:
        raise InputError("curvature has the wrong length")
    sampled = may_sample and saved.complete and not saved.root and _would_sample(saved.rows, size)
    shape = len(saved.value), size
    anchor, gradient = table(saved.around, shape, "around"), table(saved.gradient, shape, "gradient")
    hessian = Hessian(form, 1 / max(_SAMPLE_STEPS) if sampled else 1.0)
    summed = Quadratic(anchor, np.array(saved.value), gradient, hessian, saved.weight, saved.rows)
    return summed.scaled(1 / saved.weight)


def _would_sample(n_rows: int, size: int) -> bool:
    """The file does not say whether its curvature is from a sample. This is that release's rule, with its
    constants, for the table on which a sample paid best: dense, in memory, by rows, and with one target."""
    if n_rows * (size - 1) <= 1_000_000:
        return False
    pass_time, gram_time = 1 + 0.22 * size, 0.0097 * (size + 36) * size
    for step in _SAMPLE_STEPS:
        if (rate := size * step / n_rows) < 0.1:
            passes = math.ceil(math.log(0.3e-10 / step) / math.log(rate * (1 - 1 / step)))
            if (gram_time + 2 * pass_time) / step + passes * pass_time < 0.9 * gram_time:
                return True
    return False


def _with_root(rows: Quadratic, saved: Loss, penalty: Penalty) -> Quadratic:
    """Keep what a root knows beyond the curvature, as the products with the weak directions."""
    if not (saved.root and saved.complete and rows.hessian):
        return rows
    root = table(saved.root, (len(saved.root), penalty.basis.size), "root") / saved.weight**0.5
    lengths = np.sqrt(rows.hessian.moments[1])
    require((abs(root) <= _ROOT_ROOM * lengths + 1e-150).all(), "no rows have that curvature")
    rooted = Hessian(rows.hessian.form, through_rows=lambda vectors: vectors @ root.T @ root)
    return replace(rows, hessian=rooted.without_rows(rooted.preconditioner(penalty, for_results=True)))
