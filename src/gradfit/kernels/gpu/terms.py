"""The terms of a table of any layout, worked out as its cells are read."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl

from gradfit.kernels.gpu.launch import Tensor, jit, sent
from gradfit.problem.basis import Basis

_WIDEST_LOAD = 16  # bytes; Triton takes that many at a time only if it can see that every row is aligned


class Recipe(NamedTuple):
    """A `Basis` on the device: term j is the product over i of x[inputs[i, j]]·slopes[i, j] + offsets[i, j].

    Scales are powers of two, so that is exactly (x − centre) / scale. Spare factors have the input −1."""

    inputs: Tensor
    slopes: Tensor
    offsets: Tensor

    @classmethod
    def of(cls, basis: Basis, device: torch.device) -> "Recipe":
        inputs = np.arange(basis.terms.n_inputs)[None]  # each degree adds a row, and its own terms' columns
        for parents, factors in basis.terms.by_degree():
            lower = np.vstack([inputs, np.full(inputs.shape[1], -1)])
            higher = np.vstack([inputs[:, parents], factors])
            inputs = np.hstack([lower, higher])
        slopes = np.r_[1 / basis.scale, 0.0]  # the last entries make a spare factor 0·x + 1
        offsets = np.r_[-basis.centre / basis.scale, 1.0]
        on_device = torch.tensor(inputs, dtype=torch.int32, device=device)
        return cls(on_device, sent(slopes[inputs], device), sent(offsets[inputs], device))

    def reading(self, x: Tensor) -> dict[str, Any]:
        """The arguments with which a kernel reads these terms of `x`."""
        align = math.gcd(x.stride(0), _WIDEST_LOAD // x.element_size())
        strides = {"row_step": x.stride(0) // align, "column_step": x.stride(1), "ALIGN": align}
        return {"recipe": tuple(self), **strides, "DEGREE": len(self.inputs), "TERMS": self.inputs.shape[1]}


@jit
def load_terms(
    starts: tl.tensor,
    live: tl.tensor,
    terms: tl.tensor,
    column_step: tl.tensor,
    recipe: tl.tuple,
    DEGREE: tl.constexpr,
    TERMS: tl.constexpr,
) -> tl.tensor:
    """Compute a tile of some `terms` of the rows at the addresses `starts`.

    It holds 0 where there is no such term, and finite values in the rows that are not `live`."""
    inputs, slopes, offsets = recipe
    known = (terms >= 0) & (terms < TERMS)
    if DEGREE == 1:
        cells = tl.load(starts + terms.to(tl.int64) * column_step, live & known, 0.0).to(tl.float64)
        tile = cells * tl.load(slopes + terms, known, 0.0) + tl.load(offsets + terms, known, 0.0)
    else:
        tile = (live & known).to(tl.float64)
        for factor in range(DEGREE):
            at = factor * TERMS + terms
            column = tl.load(inputs + at, known, -1).to(tl.int64)
            cells = tl.load(starts + column * column_step, live & (column >= 0), 0.0).to(tl.float64)
            tile *= cells * tl.load(slopes + at, known, 0.0) + tl.load(offsets + at, known, 0.0)
    return tile
