"""The sums over the rows, to and from their part of a model file."""

import numpy as np

from gradfit.linalg.dense import DenseForm
from gradfit.linalg.diagonal import DiagonalForm
from gradfit.linalg.hessian import Hessian, WeakProducts
from gradfit.linalg.preconditioner import Form
from gradfit.linalg.quadratic import Quadratic
from gradfit.model.file import format
from gradfit.model.file.arrays import packed, require, table, unpacked, unpacked_indices
from gradfit.model.privacy.counts import MANY, all_common
from gradfit.model.sufficient import SufficientStatistics
from gradfit.problem.basis import Basis
from gradfit.problem.settings import Settings

_MOST_MATRIX_NUMBERS = 40_000_000  # which take 410 of the 512 MiB that a file may have
_ROUNDING_ROOM, _UNDERFLOW_ROOM = 1.001, 1e-150  # in checking that a product is within its bound
_LARGEST = 1e200  # a sum that is larger would overflow in use
_CHECKED_CELLS = 1 << 16  # of a matrix at a time, so that they stay in the cache


def described(statistics: SufficientStatistics) -> format.Sums:
    """Describe statistics that are fit to leave the process."""
    basis = statistics.basis
    n_numbers = len(statistics.quadratics) * basis.size**2 // 2
    if isinstance(statistics.hessian.form, DenseForm) and n_numbers > _MOST_MATRIX_NUMBERS:
        statistics = statistics.moments_only()
    losses = [_described_loss(each) for each in statistics.quadratics]
    sums = format.Sums(packed(basis.centre), packed(basis.scale), bool(statistics.exact), losses)
    if (counts := statistics.counts) is not None:
        counted = np.flatnonzero(counts < MANY // 2)
        sums.counted, sums.counts = packed(counted), packed(counts.flat[counted])
    if statistics.withheld is not None:
        sums.withheld = packed(np.flatnonzero(statistics.withheld))
    if statistics.cells is not None:
        sums.withheld_cells = statistics.cells.tolist()
    return sums


def _described_loss(rows: Quadratic) -> format.Loss:
    hessian = rows.hessian
    assert hessian
    weak = None
    if known := hessian.weak:
        weak = format.Weak(packed(known.pivots), packed(known.directions), packed(known.products))
    return format.Loss(
        rows=int(rows.n_rows),
        weight=float(rows.weight),
        around=packed(rows.anchor),
        value=rows.value.tolist(),
        gradient=packed(rows.gradient),
        curvature=_described_form(hessian.form),
        sampled_share=float(hessian.coverage),
        weak=weak,
    )


def _described_form(form: Form) -> format.Curvature:
    if not form.complete:
        return format.Moments(*map(packed, form.moments))
    if isinstance(form, DenseForm):
        return format.Whole(packed(form.matrix[np.tri(len(form.matrix), dtype=bool)]))
    from gradfit.linalg.bordered import BorderedForm  # SciPy's sparse matrices take long to import

    assert isinstance(form, BorderedForm)
    return format.Sparse(
        dense_terms=packed(form.dense),
        dense_rows=packed(form.border),
        diagonal=packed(form.diagonal),
        exclusive=(int(form.eliminated.start), int(form.eliminated.stop)),
        starts=packed(form.pairs.indptr),
        columns=packed(form.pairs.indices),
        values=packed(form.pairs.data),
    )


def restored(saved: format.Sums, fitted: Basis, settings: Settings, n_targets: int) -> SufficientStatistics:
    """Undo `described`, for a file that may be damaged. `fitted` is the basis of the model's parameters."""
    basis = restored_basis(saved.centre, saved.scale, fitted)
    quadratics = tuple(_restored_loss(each, basis.size, settings.n_jobs) for each in saved.losses)
    counts = withheld = cells = None
    if saved.counted is not None:
        counts = all_common(basis.size)
        counted = unpacked_indices(saved.counted, counts.size, "counted")
        found = unpacked_indices(saved.counts or [], MANY, "counts")
        require(len(found) == len(counted), "counts has the wrong length")
        counts.flat[counted] = found
    if saved.withheld is not None:
        withheld = np.zeros((2, basis.size), bool)
        withheld.flat[unpacked_indices(saved.withheld, withheld.size, "withheld")] = True
    if saved.withheld_cells:
        cells = table(saved.withheld_cells, (len(saved.withheld_cells), basis.size), "withheld_cells")
        require(withheld is not None and (abs(cells) <= 1).all(), "no rows have those cells")
    return checked(
        SufficientStatistics(basis, quadratics, saved.exact, counts, withheld, cells), settings, n_targets
    )


def restored_basis(centre: format.Numbers, scale: format.Numbers, like: Basis) -> Basis:
    """Return a basis of the same terms as `like`, and `like` itself if they are the same."""
    shape = (like.terms.n_inputs,)
    basis = like.recentred(unpacked(centre, shape, "centre"), unpacked(scale, shape, "scale"))
    require((basis.scale >= format.LEAST_POSITIVE).all(), "a scale is not positive")
    return like if basis.same_as(like) else basis


def _restored_loss(saved: format.Loss, size: int, n_jobs: int | None) -> Quadratic:
    form, weak = _restored_form(saved.curvature, size, n_jobs), None
    if saved.weak:
        pivots = unpacked_indices(saved.weak.pivots, size, "pivots")
        directions = unpacked(saved.weak.directions, (len(pivots), size), "directions")
        products = unpacked(saved.weak.products, (len(pivots), size), "products")
        largest = max(abs(directions).max(initial=0.0), abs(products).max(initial=0.0))
        require(form.complete and largest < _LARGEST**0.5, "no rows have those weak directions")
        require(np.linalg.slogdet(directions[:, pivots]).sign, "the weak directions depend on each other")
        weak = WeakProducts(directions, pivots, products)
    shape = len(saved.value), size
    anchor, gradient = unpacked(saved.around, shape, "around"), unpacked(saved.gradient, shape, "gradient")
    hessian = Hessian(form, saved.sampled_share, weak=weak)
    return Quadratic(anchor, np.array(saved.value), gradient, hessian, saved.weight, saved.rows)


def _restored_form(saved: format.Curvature, size: int, n_jobs: int | None) -> Form:
    if isinstance(saved, format.Moments):
        moments = [unpacked(each, (size,), "curvature") for each in (saved.means, saved.squares)]
        return moments_form(np.array(moments))
    if isinstance(saved, format.Whole):
        return whole_form(saved.triangle, size)
    return _sparse_form(saved, size, n_jobs)


def moments_form(moments: np.ndarray) -> Form:
    lengths = _lengths(moments[1])
    _require_possible(moments[0], lengths * lengths[0])
    require(moments[0, 0] > 0, "no rows have that curvature")
    return DiagonalForm.of_moments(moments)


def whole_form(triangle: format.Numbers, size: int) -> Form:
    """From the lower triangle, row by row."""
    entries = unpacked(triangle, (size * (size + 1) // 2,), "curvature")
    matrix = np.zeros((size, size))
    matrix[np.tri(size, dtype=bool)] = entries
    lengths, height = _lengths(matrix.diagonal()), max(_CHECKED_CELLS // size, 1)
    for start in range(0, size, height):
        stop = min(start + height, size)
        _require_possible(matrix[start:stop, :stop], np.outer(lengths[start:stop], lengths[:stop]))
        matrix[:start, start:stop] = matrix[start:stop, :start].T
        corner = matrix[start:stop, start:stop]
        corner += np.tril(corner, -1).T
    return DenseForm(matrix)


def _sparse_form(saved: format.Sparse, size: int, n_jobs: int | None) -> Form:
    from scipy.sparse import csr_array

    from gradfit.linalg.bordered import BorderedForm

    dense = unpacked_indices(saved.dense_terms, size, "dense_terms")
    require(len(dense) and dense[0] == 0 and (np.diff(dense) > 0).all(), "dense_terms is out of order")
    border = unpacked(saved.dense_rows, (len(dense), size), "dense_rows")
    diagonal = unpacked(saved.diagonal, (size,), "diagonal")
    first, stop = saved.exclusive
    require(1 <= first <= stop <= size, "exclusive is out of range")

    columns = unpacked_indices(saved.columns, size, "columns")
    starts = unpacked_indices(saved.starts, len(columns) + 1, "starts")
    require(len(starts) == size + 1, "starts has the wrong length")
    widths = np.diff(starts)
    require(starts[0] == 0 and starts[-1] == len(columns) and widths.min() >= 0, "starts is out of order")
    values = unpacked(saved.values, (len(columns),), "values")
    lengths = _lengths(diagonal)
    _require_possible(border, np.outer(lengths[dense], lengths))
    _require_possible(values, lengths.repeat(widths) * lengths[columns])
    require(border[0, 0] > 0, "no rows have that curvature")
    pairs = csr_array((values, columns.astype(np.int32), starts.astype(np.int32)), (size, size))
    border = np.asfortranarray(border)  # as a fit lays it out, so that products are rounded in the same way
    return BorderedForm(dense, border, diagonal, pairs, range(first, stop), n_jobs)


def _lengths(squares: np.ndarray) -> np.ndarray:
    """Each term's length, with a little to spare."""
    require(squares[0] > 0 and (squares >= 0).all(), "no rows have that curvature")
    return np.asarray(np.sqrt(squares) * _ROUNDING_ROOM + _UNDERFLOW_ROOM**0.5)


def _require_possible(products: np.ndarray, of_lengths: np.ndarray) -> None:
    """No product of two terms can exceed that of their lengths."""
    require((abs(products) <= of_lengths).all(), "no rows have that curvature")


def checked(statistics: SufficientStatistics, settings: Settings, n_targets: int) -> SufficientStatistics:
    """Return statistics that were read from a file, if they suit the model and cannot overflow."""
    quadratics = statistics.quadratics
    widths = [len(each.value) for each in quadratics]
    require(sum(widths) == n_targets and all(widths), "the sums are not those of the targets")
    can_be_exact = settings.squared_loss and statistics.hessian.form.complete
    require(len(quadratics) == 1 or not can_be_exact, "the sums are in pieces")
    require(not statistics.exact or can_be_exact, "the sums cannot be exact")
    for each in quadratics:
        assert each.hessian
        sizes = abs(each.anchor).max(), abs(each.gradient).max(), each.hessian.moments[1].max() ** 0.5
        require(max(sizes) < _LARGEST and np.isfinite(each.value).all(), "the sums overflow")
    return statistics
