"""A category of many levels beside a small one, from every source of rows and under every loss."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import gradfit
from gradfit import GDRegressor
from gradfit.inputs import scanned
from gradfit.rows import stream
from tests.reference import dual_program, indicators, objective, slope_of
from tests.rows.suite import LOSSES

N, TOWNS = 1600, 320


@cache
def shops():
    """A frame that is sorted by town, so that no block has every level, and its design matrix."""
    rng = np.random.default_rng(0)
    town, kind, x = np.arange(N) * TOWNS // N, rng.integers(12, size=N), rng.normal(size=(N, 2))
    y = x @ [1, -2] + np.sin(town) + np.cos(kind) + 0.5 * rng.standard_t(4, N)
    frame = pd.DataFrame({"a": x[:, 0], "town": [f"t{code}" for code in town], "b": 40 + x[:, 1]})
    frame = frame.assign(kind=[f"k{code}" for code in kind], y=y, w=rng.integers(1, 5, N) / 3)
    return frame, sparse.hstack([x, indicators(town), indicators(kind)], format="csr")


@cache
def least_kinked_loss(quantile, epsilon):
    frame, A = shops()
    return dual_program(A, frame.y.to_numpy(), frame.w.to_numpy(), quantile, epsilon)


@pytest.fixture(params=["pandas", "polars", "file", "streamed file", "dask"])
def rows(request, tmp_path, monkeypatch):
    """The arguments of `fit`."""
    frame = shops()[0]
    if request.param == "streamed file":
        monkeypatch.setattr(scanned, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(stream, "BLOCK_CELLS", 1500)
    if "file" in request.param:
        frame.to_csv(tmp_path / "shops.csv", index=False)
        return gradfit.scan(tmp_path / "shops.csv"), "y", "w"
    X = frame.drop(columns=["y", "w"])
    if request.param == "dask":
        X = pytest.importorskip("dask.dataframe").from_pandas(X, 3)
    return pl.from_pandas(X) if request.param == "polars" else X, frame.y.to_numpy(), frame.w.to_numpy()


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss["loss"])
def test_every_loss_reaches_its_optimum(rows, loss):
    (frame, A), model = shops(), GDRegressor(**loss).fit(*rows)
    predictions, y, w = (
        model.predict(frame[["a", "town", "b", "kind"]]),
        frame.y.to_numpy(),
        frame.w.to_numpy(),
    )
    assert model.converged_
    if loss["loss"] in ("quantile", "epsilon_insensitive"):
        best = least_kinked_loss(loss.get("quantile"), loss.get("epsilon"))
        assert objective(predictions, 0, y, w, **loss) == pytest.approx(best, rel=1e-8)
    else:
        gradient = w * slope_of(predictions - y, **loss) @ A
        assert np.sum(gradient**2 / (w @ A**2)) <= 1e-10 * w.sum()


def test_standard_errors_and_intervals_are_those_of_the_dense_design(rows):
    import statsmodels.api as sm

    (frame, A), model = shops(), GDRegressor().fit(*rows)
    peer = sm.WLS(frame.y.to_numpy(), A.toarray()[:, :-1], frame.w.to_numpy()).fit()
    terms = gradfit.summarize(model, *rows).terms
    np.testing.assert_allclose([terms["a"].std_error, terms["b"].std_error], peer.bse[:2], rtol=1e-8)
    expected = peer.get_prediction(A[:9].toarray()[:, :-1], weights=frame.w.mean()).conf_int(obs=True)
    np.testing.assert_allclose(
        model.predict_interval(frame[["a", "town", "b", "kind"]][:9]), expected, rtol=1e-7
    )
