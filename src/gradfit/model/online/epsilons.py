"""Choosing `epsilon="auto"` for a stream, whose first rows may be few.

A robust fit passes through as many rows as it has parameters, so among few rows the median residual is far
too small. A stream therefore keeps its first rows, and chooses again as they grow, until they are enough.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from gradfit.descent.task import Task
from gradfit.model.model import Model
from gradfit.model.online.past import enough_rows
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.host import gathered, joined
from gradfit.rows.source import MemoryRows, Rows


@dataclass(frozen=True)
class Epsilons:
    """Each target's epsilon, for the losses that have one."""

    values: dict[int, float]
    is_settled: bool = False
    first_rows: tuple[Block, ...] = ()  # until then

    @classmethod
    def of(cls, before: Model | None) -> Epsilons:
        """Those of the model to carry on from, if there is one."""
        if before is None:
            return cls({})
        return cls(dict(before.epsilons), before.rows_learnt >= enough_rows(before.basis.size))

    def with_rows(self, rows: Rows, settings: Settings, penalty: Penalty) -> Epsilons:
        """Return the epsilons for a chunk of raw rows."""
        if self.is_settled:
            return self
        enough = enough_rows(rows.basis.size)
        if settings.epsilon != "auto" or rows.size.weighted_rows >= enough:
            return Epsilons(_chosen(rows, settings, penalty), is_settled=True)
        kept = MemoryRows(joined(*self.first_rows, gathered(rows).block), rows.names)
        n_rows = kept.size.weighted_rows
        # A choice costs a fit, so the next waits until the rows have passed a power of two.
        has_doubled = n_rows.bit_length() > (n_rows - rows.size.weighted_rows).bit_length()
        if not (has_doubled or n_rows >= enough):
            return replace(self, first_rows=(kept.block,))
        values = _chosen(kept, settings, penalty)
        if n_rows >= enough or not values:
            return Epsilons(values, is_settled=True)
        values = {j: max(each, self.values.get(j, 0.0)) for j, each in values.items()}
        return Epsilons(values, first_rows=(kept.block,))


def _chosen(rows: Rows, settings: Settings, penalty: Penalty) -> dict[int, float]:
    task = Task(rows, settings, penalty=penalty)
    for target in range(rows.n_targets):
        task.epsilon(target)
    return task.epsilons
