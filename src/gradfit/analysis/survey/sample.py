"""Some of a table's rows in this machine's memory, taken during the survey's pass.

They are chosen by their numbers, and so are the same for every source of rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import add
from typing import NamedTuple

import numpy as np

from gradfit.analysis.survey.piece import Piece
from gradfit.inputs.table import Layout
from gradfit.problem.loss import PerRow
from gradfit.rows.block import Block
from gradfit.rows.host import gathered, joined, on_host
from gradfit.rows.source import Provenance, Rows
from gradfit.rows.sums import row_numbers, sampled, weighted
from gradfit.tables.glance import Glance

# An effect of 2% of the variance is 6 standard errors from none in 2,048 rows, and 18 in 16,384.
_FEWEST_ROWS, _MOST_ROWS = 2048, 16_384
_USUAL_CELLS = 1 << 17  # which take a few milliseconds to examine
_MOST_CELLS = 1 << 22  # 32 MiB, so a very wide table gives fewer rows
_SPARSE_CELLS = 200  # as many as a sparse row counts for, since about that many of its terms are written out
_RUN = 16  # neighbouring rows, which show whether neighbours are alike
_ROWS_A_LEVEL = 4  # a category with fewer than this in the sample gets a sample of whole levels
_MOST_OTHER_COLUMNS = 30  # that are looked at, though the model does not use them

Choice = Callable[[Block], PerRow]  # gives the positions of some of a block's rows


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows of positive weight, in their table's order and in the survey's basis."""

    layout: Layout
    blocks: list[Block]
    read_others: Callable[[], Glance] = Glance  # the columns that the model does not use, in these rows
    _values: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def block(self) -> Block:
        if len(self.blocks) == 1:
            return self.blocks[0]
        return joined(*self.blocks).with_columns(number=np.concatenate(list(map(row_numbers, self.blocks))))

    @cached_property
    def weights(self) -> np.ndarray:
        """The rows' weights, scaled to a mean of 1."""
        weights = weighted(self.block, np.ones(self.block.n_rows))
        return np.asarray(weights / weights.mean())

    @cached_property
    def others(self) -> Glance:
        return self.read_others()

    def values(self, name: str) -> np.ndarray:
        """Return one of the model's input columns. A category's values are its codes."""
        if name not in self._values:
            self._values[name] = np.asarray(self.layout.input_values(name, self.block), float)
        return self._values[name]

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        return {name: self.values(name) for name in self.layout.schema.inputs.names}

    def thinned(self, most: int) -> Sample:
        """Return at most so many of the rows, evenly spread."""
        if self.block.n_rows <= most:
            return self
        return Sample(self.layout, [self.block.take(np.arange(most) * self.block.n_rows // most)])


@dataclass(frozen=True)
class Samples:
    """A sample from all over a table, and further ones for what that cannot show of a large table."""

    spread: Sample
    head: Sample | None  # from the first rows, if only those have the columns that the model does not use
    of_levels: list[Sample]  # for each category of small levels, all the rows of some of them
    n_rows: int  # of positive weight, in the table
    is_whole: bool  # whether `spread` has every row
    least_targets: np.ndarray  # in the whole table
    takes_formula: bool  # whether a formula can be fitted to the table as it was given

    @classmethod
    def of(cls, layout: Layout, taken: Taken, rows: Rows) -> Samples | None:
        """Return the samples that were taken of `rows`, or None if they met no row of positive weight."""
        found = [Sample(layout, blocks) if blocks else None for blocks in taken.blocks]
        with_others = 1 if taken.has_head else 0
        if taken.others and rows.provenance and (blocks := taken.blocks[with_others]):
            numbers = np.concatenate(list(map(row_numbers, blocks)))
            found[with_others] = Sample(layout, blocks, rows.provenance.glance(taken.others, numbers))
        if not found[0]:
            return None
        is_matrix = layout.typed is None or layout.typed.stored_sparse
        return cls(
            spread=found[0],
            head=found[1] if taken.has_head else None,
            of_levels=list(filter(None, found[1 + with_others :])),
            n_rows=rows.size.weighted_rows,
            is_whole=sum(block.n_rows for block in taken.blocks[0]) == rows.size.rows,
            least_targets=taken.least_targets,
            takes_formula=not (is_matrix and (rows.sparse or rows.on_gpu)),
        )

    @property
    def further(self) -> list[Sample]:
        return [self.head, *self.of_levels] if self.head else self.of_levels


class Taken(NamedTuple):
    """What `Sampling` gives for some blocks."""

    blocks: list[list[Block]]  # from all over the table, then from its head if it has one, then by level
    least_targets: np.ndarray
    has_head: bool
    others: list[str]  # the columns that the model does not use


class Sampling(Piece[Taken]):
    """Takes the rows of `Samples`."""

    def __init__(self, layout: Layout, rows: Rows, by_level: bool = False) -> None:
        """The samples `by_level` serve only to find clusters."""
        size = rows.size
        width = min(rows.basis.size, _SPARSE_CELLS) if rows.sparse else rows.basis.size
        wanted = min(max(_USUAL_CELLS // width, _FEWEST_ROWS), _MOST_ROWS, max(_MOST_CELLS // width, _RUN))
        self._choices = [_runs(size.rows, wanted * size.rows // size.weighted_rows)]
        self._others = _other_columns(layout, rows.provenance)
        reach = rows.provenance.glance_reach if self._others and rows.provenance else math.inf
        self._has_head = size.rows > reach
        if self._has_head:
            self._choices.append(_runs(int(reach), wanted))
        inputs = layout.schema.inputs if by_level and size.rows > 2 * wanted and layout.typed else None
        for column in (inputs.columns[at] for at in inputs.categories) if inputs else ():
            if _ROWS_A_LEVEL * len(column.levels) > wanted:
                is_chosen = np.random.default_rng(0).random(len(column.levels)) < wanted / size.rows
                self._choices.append(partial(_of_levels, layout, column.name, is_chosen))

    def of(self, block: Block, residuals: PerRow) -> Taken:
        blocks = []
        for choose in self._choices:
            chosen = choose(block)
            if block.weight is not None:
                chosen = chosen[block.weight[chosen] > 0]
            blocks.append([on_host(block.take(chosen))] if len(chosen) else [])
        least = block.to_host(block.xp.amin(block.y, 1)) if block.n_rows else np.full(len(block.y), np.inf)
        return Taken(blocks, least, self._has_head, self._others)

    def merge(self, earlier: Taken, later: Taken) -> Taken:
        blocks = list(map(add, earlier.blocks, later.blocks))
        return earlier._replace(
            blocks=blocks, least_targets=np.minimum(earlier.least_targets, later.least_targets)
        )


def sample_of(layout: Layout, rows: Rows) -> Sample:
    """Take a sample of some rows, in a pass of its own."""
    sampling = Sampling(layout, rows)
    blocks = rows.total(partial(sampling.of, residuals=None), sampling.merge).blocks[0]
    return Sample(layout, blocks or [gathered(rows.select(partial(sampled, stride=1))).block])


def _other_columns(layout: Layout, provenance: Provenance | None) -> list[str]:
    if not (provenance and layout.named):
        return []
    targets = layout.response_columns
    used = {*layout.input_names, *layout.targets, *targets, layout.weight_column, layout.offset_column}
    return [name for name in provenance.column_names() if name not in used][:_MOST_OTHER_COLUMNS]


def _runs(n_rows: int, wanted: int) -> Choice:
    """Choose a run of rows at random from each stretch of a table, for `wanted` rows in all."""
    n_runs = wanted // _RUN
    if 2 * n_rows <= 3 * wanted:  # a sample would save little
        return _every_row
    offsets = np.random.default_rng(0).integers(0, n_rows // n_runs - _RUN + 1, n_runs)
    return partial(_in_runs, np.arange(n_runs) * n_rows // n_runs + offsets, _RUN)


def _every_row(block: Block) -> PerRow:
    return block.xp.arange(block.n_rows, device=block.device)


def _in_runs(starts: np.ndarray, length: int, block: Block) -> PerRow:
    if "number" in block.columns:
        numbers = block.to_host(row_numbers(block))
        chosen = np.flatnonzero(np.isin(numbers, starts[:, None] + np.arange(length)))
    else:
        starts = starts - block.first_row
        chosen = (starts[(starts > -length) & (starts < block.n_rows), None] + np.arange(length)).ravel()
        chosen = chosen[(chosen >= 0) & (chosen < block.n_rows)]
    return block.xp.asarray(chosen, device=block.device)


def _of_levels(layout: Layout, name: str, is_chosen: np.ndarray, block: Block) -> PerRow:
    codes = block.to_host(layout.input_values(name, block)).astype(np.intp)
    return block.xp.asarray(np.flatnonzero(is_chosen.take(codes, mode="clip")), device=block.device)
