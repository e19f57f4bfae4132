"""The one pass behind a summary."""

import dask.array as da
import numpy as np

from gradfit import GDRegressor
from gradfit.analysis.survey.piece import Piece
from gradfit.analysis.survey.sums import Survey
from gradfit.inputs.lookup import as_table


class EveryResidual(Piece):
    def of(self, block, residuals):
        return residuals[0].tolist()

    def merge(self, earlier, later):
        return earlier + later


def test_a_piece_sees_every_residual_in_the_order_of_the_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 2)), rng.normal(size=50)
    estimator = GDRegressor().fit(X, y)
    model = estimator.model_
    rows = as_table(da.from_array(X, chunks=(7, 2)), y, None, model.settings, model.layout).rows

    survey = Survey.of(model, rows, pieces=[EveryResidual()])

    np.testing.assert_allclose(survey.sums_of(EveryResidual), estimator.predict(X) - y, atol=1e-13)
    assert Survey.of(model, rows).sums_of(EveryResidual) is None
