"""Well-conditioned equivalents of a table, for solvers that work in doubles."""

import numpy as np
from scipy import sparse

from tests.differential.objective import EXTENDED, Objective

NOISE = 1e-12  # a direction this small, beside the values that make it, may be taken for their rounding
WEAK = 1e-3  # below this singular value, forming a direction in doubles would lose digits that matter


class Basis:
    """Coordinates z in which the predictions are `design @ z`, and the coefficients `transform @ z`.

    Only the coefficients marked in `free` may differ from 0. The numbers are centred and every column is
    scaled. With `whiten`, the numbers are also made orthonormal. `damping` is the penalty's share of a
    column's scale, which keeps a direction that only the penalty can see.
    """

    def __init__(self, objective: Objective, free: np.ndarray, damping: float, whiten: bool):
        shares, split = objective.shares, 1 + objective.n_numbers
        numbers = objective.numbers
        largest = abs(numbers).max(axis=0)
        centres = shares @ numbers if objective.fit_intercept else np.zeros(split - 1, EXTENDED)
        if objective.fit_intercept:
            centres += shares @ (numbers - centres)  # the shares add up to 1 only as doubles
        varies = abs(numbers - centres).max(axis=0) > NOISE * largest
        kept = np.flatnonzero(free[: split - 1] & varies)
        centred = (numbers - centres)[:, kept]
        scales = np.hypot(np.sqrt(shares @ centred**2), damping).astype(float)
        if whiten and len(kept):
            sizes = np.sqrt(shares @ numbers[:, kept] ** 2).astype(float)
            mixing, columns = _whitened(centred, shares, scales, sizes, damping)
        else:
            mixing, columns = np.diag(1 / scales), (centred / scales).astype(float)

        level_shares = objective.indicators.T @ shares
        levels = np.flatnonzero(free[split - 1 :] & (level_shares > 0))
        level_scaling = sparse.diags_array(1 / np.hypot(np.sqrt(level_shares[levels]), damping))

        self._objective, self._centres = objective, centres
        ones = np.ones((len(shares), int(objective.fit_intercept)))
        self.design = sparse.hstack(
            [sparse.csr_array(np.c_[ones, columns]), objective.indicators[:, levels] @ level_scaling], "csr"
        )
        blocks = sparse.block_diag([np.zeros((0, ones.shape[1])), mixing, level_scaling], "csr")
        blocks.eliminate_zeros()
        placing = sparse.eye_array(objective.size - 1, format="csc")[:, np.r_[kept, split - 1 + levels]]
        self.transform = sparse.csr_array(placing @ blocks)

    def theta(self, z: np.ndarray) -> np.ndarray:
        """The raw parameters, in extended precision."""
        coef = self.transform @ z.astype(EXTENDED)
        if self._objective.positive:
            coef = np.maximum(coef, 0)
        intercept = z[0] - self._centres @ coef[: len(self._centres)] if self._objective.fit_intercept else 0
        return np.r_[intercept, coef]


def _whitened(centred, shares, scales, sizes, damping):
    """The matrix that makes the columns orthonormal, less directions that are rounding; and their product."""
    rounded = centred.astype(float)
    stacked = np.sqrt(shares)[:, None] * rounded / scales
    if damping:
        stacked = np.r_[stacked, np.diag(damping / scales)]
    _, lengths, axes = np.linalg.svd(stacked, full_matrices=False)
    directions = axes.T / scales[:, None]
    real = lengths > NOISE * np.maximum(np.linalg.norm(sizes[:, None] * directions, axis=0), lengths[0])
    mixing = directions[:, real] / lengths[real]
    columns = rounded @ mixing
    weak = lengths[real] < WEAK
    columns[:, weak] = centred @ mixing[:, weak].astype(EXTENDED)
    return mixing, columns
