"""What has been learnt so far, restated for a layout whose categories have gained levels.

Every term of a new level was 0 in the rows so far. So nothing is lost or approximated: each old parameter
moves to its new place, and the parameters, gradients and Hessians are 0 everywhere else."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from gradfit.inputs.table import Layout
from gradfit.kernels.update import L2, THETA
from gradfit.linalg.bordered import BorderedForm
from gradfit.linalg.dense import DenseForm
from gradfit.linalg.diagonal import DiagonalForm
from gradfit.linalg.hessian import Hessian, WeakProducts
from gradfit.linalg.preconditioner import Form
from gradfit.linalg.structure import fits_as_matrix
from gradfit.model.model import Model
from gradfit.model.privacy.counts import MANY, PRESENT, all_common
from gradfit.model.sufficient import KEPT_MATRIX_TERMS, SufficientStatistics
from gradfit.model.tuning.results import Tuning
from gradfit.model.tuning.spreads import LEAST_SPREAD
from gradfit.problem.basis import Basis
from gradfit.problem.terms import Terms
from gradfit.rows.block import Block
from gradfit.rows.host import block_of
from gradfit.rows.optimizer_state import OptimizerState


class Growth:
    """The change from one layout to another that has the same columns, and more levels."""

    def __init__(self, old: Layout, new: Layout) -> None:
        self.layout = new
        self._size = new.raw.size
        self._features = old.schema.feature_places(new.schema)
        self._parameters = _parameter_places(old.raw.terms, new.raw.terms, self._features)

    def model(self, model: Model) -> Model:
        """Return the model to carry on from. It predicts the old levels as it did."""
        return replace(
            model,
            layout=self.layout,
            basis=self._basis(model.basis),
            theta=self._vectors(model.theta),
            statistics=model.statistics and self.statistics(model.statistics),
            optimizer_states=tuple(map(self._optimizer_state, model.optimizer_states)),
            start=None,
            path=None,
            ranges=None,
            summary=None,
            spreads=self._spreads(model.spreads),
            tuning=self._tuning(model.tuning),
            separation=None if model.separation is None else self._vectors(model.separation),
        )

    def _spreads(self, spreads: np.ndarray | None) -> np.ndarray | None:
        """A new level's indicator is as rare as can be. Its products are scaled as their factors are."""
        if spreads is None:
            return None
        of_features = np.full(self.layout.raw.terms.n_inputs, LEAST_SPREAD)
        of_features[self._features] = spreads[: len(self._features)]
        longer = self.layout.raw.terms.at(of_features)
        longer[self._parameters[1:] - 1] = spreads
        return longer

    def _tuning(self, tuning: Tuning | None) -> Tuning | None:
        if tuning is None or tuning.coefficients is None:
            return tuning
        with_intercepts = np.pad(tuning.coefficients, [(0, 0), (0, 0), (1, 0)])
        return replace(tuning, coefficients=self._vectors(with_intercepts)[..., 1:])

    def statistics(self, statistics: SufficientStatistics) -> SufficientStatistics:
        statistics = statistics.without_root()  # a wide table's Hessian becomes one that can grow
        basis = self._basis(statistics.basis)
        quadratics = tuple(
            replace(
                each,
                anchor=self._vectors(each.anchor),
                gradient=self._vectors(each.gradient),
                hessian=each.hessian and self._hessian(each.hessian, basis),
                curved=each.curved and self._hessian(each.curved, basis),
            )
            for each in statistics.quadratics
        )
        counts = all_common(self._size)
        counts[PRESENT, 1:] = 0
        counts[:, self._parameters] = MANY if statistics.counts is None else statistics.counts
        withheld = None if statistics.withheld is None else self._vectors(statistics.withheld) != 0
        grown = replace(statistics, basis=basis, quadratics=quadratics, counts=counts, withheld=withheld)
        if statistics.cells is not None:
            grown = replace(grown, cells=self._vectors(statistics.cells))
        return replace(grown, exact=grown.exact and grown.hessian.form.complete)

    def block(self, block: Block) -> Block:
        """Return some raw rows, which `joined` has copied, with the new features."""
        x, shape = block.features(), (block.n_rows, self.layout.raw.terms.n_inputs)
        if isinstance(x, np.ndarray) and not self.layout.schema.sparse:
            wider = np.zeros(shape)
            wider[:, self._features] = x
        else:
            csr = sparse.csr_array(x.tocsr() if hasattr(x, "tocsr") else x)
            wider = sparse.csr_array((csr.data, self._features[csr.indices], csr.indptr), shape)
        outcomes = {name: block.columns[name] for name in ("y", "weight", "offset") if name in block.columns}
        return block_of(wider, outcomes, self.layout.raw, block.n_jobs)

    def _vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Lengthen a vector of parameters, or each row of an array of them."""
        longer = np.zeros((*vectors.shape[:-1], self._size))
        longer[..., self._parameters] = vectors
        return longer

    def _basis(self, basis: Basis) -> Basis:
        """A new indicator is neither centred nor scaled, so in this basis too it is 0 in the old rows."""
        raw = self.layout.raw
        centre, scale = raw.centre.copy(), raw.scale.copy()
        centre[self._features], scale[self._features] = basis.centre, basis.scale
        return raw.recentred(centre, scale)

    def _optimizer_state(self, state: OptimizerState) -> OptimizerState:
        state = state.copy()
        longer = OptimizerState(np.zeros(self._size), state.loss, state.rule, state.clock, None)
        for row in range(THETA, L2):  # the learner that carries on sets the penalty's rows
            longer.put(row, self._vectors(state.get(row)))
        longer.counters, longer.seed = state.counters, state.seed
        return longer

    def _hessian(self, hessian: Hessian, basis: Basis) -> Hessian:
        form, weak = self._form(hessian.form, basis), hessian.weak
        if weak is None or not form.complete:
            return Hessian(form, hessian.coverage)
        directions, products = self._vectors(weak.directions), self._vectors(weak.products)
        return Hessian(
            form, hessian.coverage, weak=WeakProducts(directions, self._parameters[weak.pivots], products)
        )

    def _form(self, form: Form, basis: Basis) -> Form:
        """A whole matrix stays one while it is small. Then the levels are eliminated, if they can be."""
        places, diagonal = self._parameters, self._vectors(form.moments[1])
        if isinstance(form, DiagonalForm):
            return DiagonalForm(places[form.dense], self._vectors(form.border), diagonal)
        if isinstance(form, BorderedForm):
            return self._bordered(form.dense, form.border, form.pairs + form.pairs.T, diagonal, form.n_jobs)
        assert isinstance(form, DenseForm)
        can_eliminate = self.layout.schema.sparse and not basis.mixes_terms
        if can_eliminate and self._size > KEPT_MATRIX_TERMS:
            dense = self._dense_parameters(basis)
            products = form.matrix.copy()
            products[dense] = products[:, dense] = 0.0
            np.fill_diagonal(products, 0.0)
            return self._bordered(dense, form.matrix[dense], sparse.csr_array(products), diagonal, None)
        if not fits_as_matrix(self._size):
            return DiagonalForm.of_moments(self._vectors(form.moments))
        matrix = np.zeros((self._size, self._size))
        matrix[np.ix_(places, places)] = form.matrix
        return DenseForm(matrix)

    def _dense_parameters(self, basis: Basis) -> np.ndarray:
        """Return the old parameters that are in most rows: the intercept, numbers and centred terms."""
        is_dense = (np.array(self.layout.schema.groups) < 0) | (basis.centre != 0)
        return np.flatnonzero(np.append(1.0, basis.terms.at(is_dense.astype(float)))[self._parameters])

    def _bordered(
        self,
        dense: np.ndarray,
        border: np.ndarray,
        products: sparse.csr_array,
        diagonal: np.ndarray,
        n_jobs: int | None,
    ) -> BorderedForm:
        """`products` has the entries that are neither in the border nor on the diagonal, in old places."""
        dense, entries = self._parameters[dense], products.tocoo()
        eliminated = self._widest_category(dense)
        rows, columns = self._parameters[entries.row], self._parameters[entries.col]
        row_goes, column_goes = ((at >= eliminated.start) & (at < eliminated.stop) for at in (rows, columns))
        # Each pair is kept once: in the row of its eliminated parameter, or else above the diagonal.
        kept = np.where(row_goes == column_goes, rows < columns, row_goes)
        places = rows[kept].astype(np.int32), columns[kept].astype(np.int32)
        pairs = sparse.csr_array((entries.data[kept], places), (self._size, self._size))
        return BorderedForm(
            dense, np.asfortranarray(self._vectors(border)), diagonal, pairs, eliminated, n_jobs
        )

    def _widest_category(self, dense: np.ndarray) -> range:
        """Return the parameters of the category with the most levels, after the last that is dense."""
        schema = self.layout.schema
        if not schema.categories:  # a formula has them only in products with numbers
            return range(self._size, self._size)
        column = max(schema.categories, key=lambda j: schema.columns[j].width)
        start = 1 + schema.feature_columns.index(column)
        stop = start + schema.columns[column].width
        return range(max(start, int(dense[dense < stop].max()) + 1), stop)


def _parameter_places(old: Terms, new: Terms, features: np.ndarray) -> np.ndarray:
    """Return where each old parameter is among the new, given where each old feature is.

    The features keep their order, so a product's parent and factor move, and it is still their product."""
    terms = features
    for parents, factors in old.by_degree():
        terms = np.concatenate([terms, new.products(terms[parents], features[factors])])
    return np.concatenate([[0], 1 + terms])
