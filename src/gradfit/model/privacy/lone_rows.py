"""Replacing, in a Hessian, each row that is alone in some term.

If a direction u moves the prediction of one row a alone, then H·u is a multiple of a: the Hessian gives that
row away. So the row can also be taken out without having been kept, and a stand-in s put in its place.

That is a change of variables, A → A·M with M = I + u·(s − a)ᵀ / (a·u), and M is invertible. So the rank stays
the same, and so does the leverage of every row b with b·u = 0."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import qr
from scipy.sparse import csr_array
from scipy.sparse.linalg import splu

from gradfit.linalg.bordered import BorderedForm
from gradfit.linalg.dense import DenseForm, as_dense
from gradfit.linalg.hessian import Hessian, WeakProducts
from gradfit.linalg.preconditioner import Form
from gradfit.model.privacy.cells import has_one_row
from gradfit.model.privacy.counts import ABSENT, PRESENT
from gradfit.problem.basis import Basis
from gradfit.problem.penalty import Penalty
from gradfit.rows.sparse import CsrBlock

# Taking a row out can leave another alone. Only a long chain of levels needs more rounds than this.
_MOST_ROUNDS = 64
_CROWD = 16  # lone rows, among which the sum of a term's squares does not tell whose it is
_CELL = 2  # a kind of lone row, beside those of the counts
_SAME_ROW = 0.5  # the correlation of two directions is 1 if they belong to one row, and otherwise 0
# Less than this share of a sum is rounding, which would show where the row had entries.
_CANCELLED = 1e-13
_EMPTIED = 1e-9  # the same for the square of a term that has no row left, where more can be allowed
_NO_CURVATURE = 1e-14  # of the sizes that cancel in uᵀHu, below which the row's weight has faded away
_READ_ERROR = 1e-6  # in a cell that is read from the Hessian, in its term's unit


class Withheld(NamedTuple):
    hessian: Hessian
    counts: np.ndarray  # of the rows that are left
    n_rows: int  # that were replaced
    cells: np.ndarray  # the directions of the cells that had one of them
    approximate: bool = False  # whether more was changed than those rows


class _LoneRows(NamedTuple):
    """Each has an entry or a row for each lone row."""

    kinds: np.ndarray  # PRESENT, ABSENT or _CELL
    parameters: np.ndarray  # with `kinds`, the count that was 1; 0 for a cell
    directions: csr_array  # u, in raw parameters
    rows: csr_array  # in the Hessian's basis
    weights: np.ndarray


def withhold(
    hessian: Hessian, penalty: Penalty, counts: np.ndarray, starts: np.ndarray, cells: np.ndarray, n_rows: int
) -> Withheld | None:
    """Replace the lone rows of a complete Hessian by stand-ins. None if there is no way to.

    `starts` has the first feature of each span, and `cells` the direction of each cell to look into."""
    basis, spans = penalty.basis, _spans(starts, penalty.basis.size)
    rest, counts, rounds = _as_matrix(hessian.form), counts.copy(), list[_LoneRows]()
    lone_cells = np.zeros(len(cells), bool)
    while True:
        if (alone := lone_counts(counts, penalty.fit_intercept)).any():
            kinds, parameters = np.nonzero(alone)
            directions = _directions(kinds, parameters, spans)
        else:
            cell_counts = _squares(csr_array(cells) @ basis.inverse_matrix.T, rest) * n_rows
            if not (chosen := has_one_row(cell_counts / hessian.moments[0, 0]) & ~lone_cells).any():
                break
            lone_cells |= chosen
            directions = csr_array(cells[chosen])
            kinds, parameters = np.full(chosen.sum(), _CELL), np.zeros(chosen.sum(), np.int64)
        if len(rounds) == _MOST_ROUNDS:
            return None
        found = _read_rows(rest, kinds, parameters, directions, basis)
        rounds.append(found)
        rest = _without(rest, _gram(found.rows, found.weights))
        counts = np.maximum(counts - _counts_of(found.rows, basis, spans, starts), 0)
        counts[alone] = 0
    if not any(len(each.weights) for each in rounds):
        return Withheld(hessian, counts, 0, cells[lone_cells])

    squares, before = rest.diagonal(), hessian.moments[1]
    lone = _LoneRows(*map(_stacked, zip(*rounds, strict=True)))
    has_no_row = (counts[PRESENT] == 0) | (len(lone.weights) == n_rows)
    is_empty = has_no_row & (squares <= _EMPTIED * before)
    if (~is_empty & (squares < _CANCELLED * before)).any():
        return None  # a lone row was so far out that the others left no digits in the sums
    kept = sparse.diags_array(np.where(is_empty, 0.0, 1.0))
    rest = kept @ rest @ kept
    if (stand_ins := _stand_ins(lone, basis, counts, starts)) is None:
        return None

    matrix, weak = rest + _gram(stand_ins, lone.weights), hessian.weak
    # A penalty spreads what a row taught over all its terms, and the stand-ins alone would let later rows
    # undo that. Such a fit has no intervals to keep exact, so each term gets its own square back.
    approximate = len(lone.weights) >= _CROWD and (penalty.shrinks or len(lone.weights) == n_rows)
    if approximate:
        matrix, weak = matrix + sparse.diags_array(np.maximum(before - matrix.diagonal(), 0.0)), None
    form = _in_form_of(hessian.form, csr_array(matrix))
    if weak and len(weak.pivots):
        directions = csr_array(lone.directions @ basis.inverse_matrix.T)
        lengths = np.sqrt(np.maximum(hessian.moments[1], form.moments[1]))
        weak = _changed_weak(weak, directions, lone.rows, stand_ins, lengths)
    return Withheld(
        Hessian(form, hessian.coverage, weak=weak), counts, len(lone.weights), cells[lone_cells], approximate
    )


def lone_counts(counts: np.ndarray, fit_intercept: bool) -> np.ndarray:
    """Which counts stand for a row that has a parameter to itself. A reference level's is the intercept."""
    alone = np.asarray(counts == 1)
    alone[ABSENT] &= fit_intercept
    return alone


def _stacked(parts: Sequence[Any]) -> Any:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def _squares(directions: csr_array, matrix: csr_array) -> np.ndarray:
    """uᵀ·matrix·u, for each row u."""
    return np.asarray((directions @ matrix).multiply(directions).sum(axis=1))


def _spans(starts: np.ndarray, size: int) -> csr_array:
    """The matrix whose row j has ones at the parameters of the span that starts at parameter j."""
    widths = np.diff(starts)
    members = 1 + np.arange(starts[-1])
    return csr_array((np.ones(len(members)), (1 + starts[:-1].repeat(widths), members)), (size, size))


def _unit_rows(parameters: np.ndarray, size: int, values: np.ndarray | float = 1.0) -> csr_array:
    """A row for each parameter, with one entry in its place."""
    count = len(parameters)
    return csr_array((np.full(count, values, float), parameters, np.arange(count + 1)), (count, size))


def _directions(kinds: np.ndarray, parameters: np.ndarray, spans: csr_array) -> csr_array:
    """For some counts, as rows: the raw parameters that predict 0 for all but the counted rows."""
    size, is_absent = spans.shape[0], (kinds == ABSENT).astype(float)
    own = _unit_rows(np.where(kinds == PRESENT, parameters, 0), size)
    return csr_array(own - _unit_rows(parameters, size, is_absent) @ spans)


def _read_rows(
    matrix: csr_array, kinds: np.ndarray, parameters: np.ndarray, raw_directions: csr_array, basis: Basis
) -> _LoneRows:
    """Read from a Hessian the rows behind some counts of 1, each row once."""
    directions = csr_array(raw_directions @ basis.inverse_matrix.T)
    products = directions @ matrix
    gram = (products @ directions.T).tocoo()
    squares, sums = gram.diagonal(), products[:, [0]].toarray()[:, 0]
    cancelling = (abs(directions) @ np.sqrt(abs(matrix.diagonal()))) ** 2
    is_real = (squares > _NO_CURVATURE * cancelling) & (sums != 0)
    lengths = np.sqrt(abs(squares))
    repeats = (gram.col < gram.row) & ((gram.data / lengths[gram.row] / lengths[gram.col]) ** 2 > _SAME_ROW)
    is_first = is_real.copy()
    is_first[gram.row[repeats & is_real[gram.col]]] = False

    first = np.flatnonzero(is_first)
    sums, squares = sums[first], squares[first]
    rows = csr_array(products[first].multiply(1 / sums[:, None]))  # each starts with a 1
    return _LoneRows(kinds[first], parameters[first], raw_directions[first], rows, sums * sums / squares)


def _gram(rows: csr_array, weights: np.ndarray) -> csr_array:
    return csr_array(rows.T @ csr_array(rows.multiply(weights[:, None])))


def _without(matrix: csr_array, part: csr_array) -> csr_array:
    rest = matrix - part
    rest = csr_array(rest.multiply(abs(rest) > _CANCELLED * abs(part)))
    rest.eliminate_zeros()
    return rest


def _counts_of(rows: csr_array, basis: Basis, spans: csr_array, starts: np.ndarray) -> np.ndarray:
    """The counts of some rows that were read from a Hessian."""
    raw, counts = csr_array(rows @ basis.inverse_matrix), np.zeros((2, basis.size), np.int64)
    is_present = abs(raw.data) > _READ_ERROR * np.append(np.inf, basis.term_scale)[raw.indices]
    counts[PRESENT] = np.bincount(raw.indices[is_present], minlength=basis.size)
    ones = np.bincount(raw.indices[abs(raw.data - 1) < _READ_ERROR], minlength=basis.size)
    firsts = 1 + starts[:-1]
    counts[ABSENT, firsts] = np.maximum(rows.shape[0] - (spans @ ones)[firsts], 0)
    return counts


def _stand_ins(lone: _LoneRows, basis: Basis, counts: np.ndarray, starts: np.ndarray) -> csr_array | None:
    """Rows that are alone in the same terms, and otherwise all the same. None if there are no such rows."""
    n_inputs, count = basis.terms.n_inputs, len(lone.weights)
    span_of = np.searchsorted(starts, np.arange(n_inputs), side="right") - 1
    is_feature = (lone.parameters <= n_inputs) & (lone.kinds != _CELL)
    own_spans = np.where(is_feature, span_of[np.minimum(lone.parameters, n_inputs) - 1], -1)

    # The neutral row is at the centre, but has nothing in a span that has a lone row.
    is_gone = counts[PRESENT] == 0
    neutral = np.where(np.isin(span_of, own_spans) | is_gone[1 : 1 + n_inputs], 0.0, basis.centre)
    features = csr_array(neutral[None])[np.zeros(count, np.int32)]
    for span in own_spans[lone.kinds == ABSENT]:  # the other rows must stay out of a lone reference level
        levels = counts[PRESENT, 1 + starts[span] : 1 + starts[span + 1]]
        if not levels.any() and (own_spans != span).any():
            return None
        commonest = np.full(count, starts[span] + np.argmax(levels))
        features += _unit_rows(commonest, n_inputs, own_spans != span)

    # A lone value is kept to within a factor of two, so that no digits are lost in replacing it.
    values = csr_array(lone.rows @ basis.inverse_matrix)[np.arange(count), lone.parameters]
    values[lone.kinds != PRESENT] = 0.0
    values = np.sign(values) * np.ldexp(1.0, np.frexp(values * 2**-0.5)[1])
    own = _unit_rows(np.where(is_feature, lone.parameters - 1, 0), n_inputs, values * is_feature)
    stand_ins = _design(features + own, basis)
    if not basis.terms.linear:
        is_gone[: 1 + n_inputs] = False  # what is left to do is for products
        wanted = _unit_rows(lone.parameters, basis.size, values * ~is_feature)
        unwanted = _design(features, Basis.identity(basis.terms)).multiply(is_gone)
        stand_ins = csr_array(stand_ins + (wanted - unwanted) @ basis.matrix)
    if (lone.kinds == _CELL).any():  # move each as little as puts it in its own cell and in no other
        directions = lone.directions.toarray()
        errors = np.diag(np.where(values, values, 1.0)) - stand_ins @ basis.inverse_matrix @ directions.T
        directions[:, 0] = 0.0
        stand_ins = csr_array(stand_ins + errors @ np.linalg.pinv(directions.T) @ basis.matrix)
    return stand_ins


def _design(features: csr_array, basis: Basis) -> csr_array:
    terms = CsrBlock(csr_array(features), {}, basis).term_matrix()
    return csr_array(sparse.hstack([np.ones((features.shape[0], 1)), terms], "csr"))


def _changed_weak(
    weak: WeakProducts, directions: csr_array, rows: csr_array, stand_ins: csr_array, lengths: np.ndarray
) -> WeakProducts:
    """A weak direction v becomes M⁻¹·v, and its product p becomes Mᵀ·p.

    With the directions U as columns, M = I + U·(rows·U)⁻¹·changes. Woodbury's identity gives the inverse."""
    changes = stand_ins - rows
    of_rows, of_stand_ins = (splu(sparse.csc_array(each @ directions.T)) for each in (rows, stand_ins))
    moved = weak.directions - (directions.T @ of_stand_ins.solve(changes @ weak.directions.T)).T
    products = weak.products + (changes.T @ of_rows.solve(directions @ weak.products.T, "T")).T
    order = qr(moved * lengths, mode="r", pivoting=True)[1]
    return WeakProducts(np.ascontiguousarray(moved), order[: len(moved)].astype(np.int64), products)


def _as_matrix(form: Form) -> csr_array:
    if not isinstance(form, BorderedForm):
        return csr_array(as_dense(form).matrix)
    size = len(form.diagonal)
    is_sparse = np.ones(size, bool)
    is_sparse[form.dense] = False
    placed = _unit_rows(form.dense, size).T
    half = form.pairs + placed @ csr_array(np.where(is_sparse, form.border, form.border / 2))
    return csr_array(half + half.T + sparse.diags_array(form.diagonal * is_sparse))


def _in_form_of(form: Form, matrix: csr_array) -> Form:
    if not isinstance(form, BorderedForm):
        whole = matrix.toarray()
        return DenseForm((whole + whole.T) / 2)
    entries = matrix.tocoo()
    is_sparse, is_eliminated = np.ones(matrix.shape[0], bool), np.zeros(matrix.shape[0], bool)
    is_sparse[form.dense] = False
    is_eliminated[form.eliminated.start : form.eliminated.stop] = True
    row, column = entries.row.astype(np.int32), entries.col.astype(np.int32)
    kept = np.where(is_eliminated[row] == is_eliminated[column], row < column, is_eliminated[row])
    kept &= is_sparse[row] & is_sparse[column]
    pairs = csr_array((entries.data[kept], (row[kept], column[kept])), matrix.shape)
    return replace(form, border=matrix[form.dense].toarray(), diagonal=matrix.diagonal(), pairs=pairs)
