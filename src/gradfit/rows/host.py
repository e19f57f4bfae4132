"""Blocks in this machine's memory: making one from features, and joining several."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from gradfit.problem.basis import Basis
from gradfit.problem.features import CodedFeatures, Features
from gradfit.rows.block import Block, Columns
from gradfit.rows.dense import DenseBlock
from gradfit.rows.source import MemoryRows, Rows

if TYPE_CHECKING:
    from gradfit.rows.sparse import SparseBlock


def make_block(
    x: Features,
    y: np.ndarray | None,
    weight: np.ndarray | None,
    basis: Basis,
    n_jobs: int | None = None,
    first_row: int = 0,
) -> Block:
    """Make the block that suits some features. `y` is float64 (targets, rows), and `weight` is float64."""
    columns = {name: column for name, column in (("y", y), ("weight", weight)) if column is not None}
    return block_of(x, columns, basis, n_jobs, first_row)


def block_of(x: Features, columns: Columns, basis: Basis, n_jobs: int | None, first_row: int = 0) -> Block:
    """`make_block`, with any columns."""
    if isinstance(x, np.ndarray | tuple):
        return DenseBlock(x, columns, basis, n_jobs, first_row)
    from gradfit.rows.coded import sparse_block  # SciPy's sparse matrices take long to import

    return sparse_block(x, columns, basis, n_jobs, first_row)


def on_host(block: Block) -> Block:
    """The same rows in this machine's memory."""
    if block.xp is np:
        return block
    columns = {name: block.to_host(column) for name, column in block.columns.items()}
    return block_of(block.features(), columns, block.basis, block.n_jobs, block.first_row)


def with_features(block: Block, x: Features, basis: Basis, columns: Columns) -> Block:
    """The same rows on the same device, with other features and some new columns, given on the host."""
    if block.xp is np:
        return block_of(x, {**block.columns, **columns}, basis, block.n_jobs, block.first_row)
    sent = {name: block.xp.asarray(column.copy(), device=block.device) for name, column in columns.items()}
    return block.with_inputs(block.xp.asarray(_stacked([x]), device=block.device), basis).with_columns(**sent)


def as_sparse(block: Block) -> "SparseBlock":
    """The same rows in sparse storage. Rows that are added to a sparse table's sums may have come dense."""
    from scipy.sparse import csr_array

    from gradfit.rows.sparse import CsrBlock, SparseBlock

    if isinstance(block, SparseBlock):
        return block
    block = on_host(block)
    return CsrBlock(csr_array(_stacked([block.x])), block.columns, block.basis, block.n_jobs, block.first_row)


def joined(*blocks: Block) -> Block:
    """Copy some blocks on the host into one new block, whose rows are numbered anew."""
    first = blocks[0]
    columns = {}
    for name in first.columns:
        if name not in ("weight", "offset", "number") and all(name in block.columns for block in blocks):
            columns[name] = np.concatenate([block.columns[name] for block in blocks], axis=-1)
    if any(block.weight is not None for block in blocks):
        weights = [np.ones(block.n_rows) if block.weight is None else block.weight for block in blocks]
        columns["weight"] = np.concatenate(weights)
    if any(block.offset is not None for block in blocks):
        offsets = [np.zeros(block.n_rows) if block.offset is None else block.offset for block in blocks]
        columns["offset"] = np.concatenate(offsets)
    return block_of(_stacked([block.features() for block in blocks]), columns, first.basis, first.n_jobs)


def _stacked(parts: Sequence[Features]) -> Features:
    if len(parts) == 1 and isinstance(parts[0], np.ndarray):  # as for every chunk of `partial_fit`
        return np.array(parts[0], float, order="C")
    if all(isinstance(part, CodedFeatures) for part in parts):
        coded = cast(Sequence[CodedFeatures], parts)
        numbers = tuple(map(np.concatenate, zip(*(part.numbers for part in coded), strict=True)))
        return replace(coded[0], numbers=numbers, codes=np.hstack([part.codes for part in coded]))
    matrices = [
        np.column_stack(part) if isinstance(part, tuple) else part.tocsr() if hasattr(part, "tocsr") else part
        for part in parts
    ]
    if all(isinstance(matrix, np.ndarray) for matrix in matrices):
        return np.ascontiguousarray(np.concatenate(matrices), dtype=float)
    from scipy import sparse

    return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr", dtype=float)


def cell_norm(block: Block) -> float:
    """The root of the sum of the squares of a joined block's inputs and targets, which none of them exceeds.

    It is NaN if any of them is."""
    x = block.x
    inputs = x.numbers if isinstance(x, CodedFeatures) else [x.data if block.sparse else x]
    squares = np.vdot(block.y, block.y)
    for cells in inputs:
        squares += np.vdot(cells, cells)
    return math.sqrt(squares)


def gathered(rows: Rows) -> MemoryRows:
    """All the rows of a source as one block on the host. They are not copied if they are one already."""
    blocks = list(rows.map(on_host))
    return MemoryRows(blocks[0] if len(blocks) == 1 else joined(*blocks), rows.names)
