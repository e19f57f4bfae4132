"""A fold learns its knots and means as a fit to its training rows alone would."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gradfit
from gradfit import GDRegressor
from gradfit.inputs import scanned
from gradfit.inputs.lookup import as_table
from gradfit.inputs.relearning import fold_of, learns_from_rows
from gradfit.model.fit import fit
from gradfit.problem.settings import Settings
from gradfit.rows import stream
from gradfit.rows.holdout import hold_out
from gradfit.rows.sums import row_numbers

N_ROWS, N_EARLY = 600, 400
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": np.linspace(1, 9, N_ROWS) + rng.random(N_ROWS),
        "gappy": np.where(rng.random(N_ROWS) < 0.2, np.nan, np.linspace(1, 30, N_ROWS)),
        "few": rng.choice(list("abc"), N_ROWS),
        "many": [f"level {row % 120}" for row in range(N_ROWS)],
        "yes": rng.random(N_ROWS) < 0.4,
    }
)
FRAME["y"] = np.sin(FRAME.x) + FRAME.gappy.fillna(3) / 10 + rng.normal(size=N_ROWS)


def is_late(block):
    return row_numbers(block) >= N_EARLY


def predicted_by_a_fold(X, y, **given):
    settings = Settings.checked(**given)
    rows, layout = as_table(X, y, None, settings)
    table, held_out = fold_of(layout, *hold_out(rows, is_late))
    model = fit(table, settings)
    return np.hstack(list(held_out.with_basis(model.basis).map(lambda block: block.predict(model.theta)[0])))


@pytest.mark.filterwarnings("ignore::gradfit.errors.DataWarning")
@pytest.mark.parametrize("store", ["memory", "streamed", "dask"])
@pytest.mark.parametrize(
    "formula",
    [
        'y ~ spline(x, 4) * C(few, reference="b") + yes',
        "y ~ spline(log(gappy), 3) + x + few + many",
        "y ~ gappy * x + many:x + yes - 1",
    ],
)
def test_a_formulas_fold_predicts_as_a_fit_to_its_training_rows(formula, store, tmp_path, monkeypatch):
    table = dd.from_pandas(FRAME, 4) if store == "dask" else FRAME
    if store == "streamed":
        monkeypatch.setattr(scanned, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(stream, "BLOCK_CELLS", 2000)
        monkeypatch.setattr(stream, "_ROWS_A_TERM", 0)
        FRAME.to_csv(tmp_path / "table.csv", index=False)
        table = gradfit.scan(tmp_path / "table.csv")
    given = {"formula": formula, "missing": "fill", "alpha": 0.1}
    expected = GDRegressor(**given).fit(FRAME[:N_EARLY]).predict(FRAME[N_EARLY:])
    np.testing.assert_allclose(predicted_by_a_fold(table, None, **given), expected, atol=1e-7)


@pytest.mark.parametrize(
    "X",
    [
        FRAME[["x", "gappy"]].to_numpy().copy(order="C"),
        sparse.csr_array(FRAME[["x", "gappy"]].to_numpy()),
        FRAME[["few", "gappy", "x"]],
        FRAME[["many", "gappy", "x"]],
    ],
    ids=["array", "sparse", "frame", "codes"],
)
def test_gaps_get_the_training_rows_means_in_every_storage(X):
    given = {"missing": "fill", "alpha": 0.1}
    expected = GDRegressor(**given).fit(X[:N_EARLY], FRAME.y[:N_EARLY]).predict(X[N_EARLY:])
    np.testing.assert_allclose(predicted_by_a_fold(X, FRAME.y, **given), expected, atol=1e-7)


def test_a_fold_with_fewer_values_than_knots_is_still_fitted():
    table = pd.DataFrame({"x": np.arange(N_ROWS) // 100, "y": np.arange(N_ROWS) // 100 * 2.0})
    assert np.isfinite(predicted_by_a_fold(table, None, formula="y ~ spline(x, 5)")).all()


def test_other_tables_are_left_as_they_are():
    rows, layout = as_table(FRAME, None, None, Settings.checked(formula="y ~ poly(x, 2) + few"))
    assert not learns_from_rows(layout)
    assert fold_of(layout, rows, rows)[0].rows is rows
