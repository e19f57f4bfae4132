import numpy as np
import pandas as pd
import pytest

import gradfit
from gradfit import DataWarning, GDRegressor, InputError
from gradfit.inputs import scanned
from gradfit.rows import stream
from tests.reference import awkward, excess
from tests.rows.suite import SourceSuite


class TestSmallFile(SourceSuite):
    reports_bad_cells = False

    @pytest.fixture(autouse=True)
    def folder(self, tmp_path):
        self.path = tmp_path / "table.csv"

    def store(self, X, y, w):
        table = pd.DataFrame(X).add_prefix("x")
        target = "y" if y.ndim == 1 else [f"y{j}" for j in range(y.shape[1])]
        table[target] = y
        (table if w is None else table.assign(w=w)).to_csv(self.path, index=False)
        return gradfit.scan(self.path), target, None if w is None else "w"

    def test_predictions_keep_every_row_and_are_nan_where_an_input_is_missing(self):
        X, y = awkward(60, 3)
        model = self.fit(X, y)
        expected, bounds = model.predict(X), model.predict_interval(X)
        X[7, 1] = expected[7] = bounds[7] = np.nan
        scan = self.store(X, y, None)[0]
        with pytest.warns(DataWarning, match="No prediction for 1 of 60 rows"):
            np.testing.assert_allclose(model.predict(scan), expected, rtol=1e-12)
        with pytest.warns(DataWarning):
            np.testing.assert_allclose(model.predict_interval(scan), bounds, rtol=1e-12)

    def test_incomplete_rows_are_dropped_and_reported(self):
        X, y = awkward(60, 3)
        X[[4, 9], 2] = np.nan
        with pytest.warns(DataWarning, match="Dropped 2 of 60 rows for missing cells: 'x2' in 2"):
            model = self.fit(X, y)
        X, y = np.delete(X, [4, 9], 0), np.delete(y, [4, 9])
        assert abs(excess(model.predict(X), X, y)) <= 1e-10

    @pytest.mark.parametrize("robust", [False, "HC3"])
    def test_the_summary_equals_that_of_arrays(self, robust):
        X, y = awkward(300, 3)
        w = np.random.default_rng(0).integers(0, 3, 300).astype(float)
        w[40:140] = 0
        model = self.fit(X, y, w)
        ours, theirs = (
            gradfit.summarize(model, *rows, robust=robust) for rows in (self.store(X, y, w), (X, y, w))
        )
        assert ours.terms["x1"].to_dict() == pytest.approx(theirs.terms["x1"].to_dict(), rel=1e-9)
        for name in ("r2", "mae", "autocorrelation", "rows_used"):
            assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=1e-9)

    def test_a_selection_chooses_the_columns(self):
        X, y = awkward(60, 3)
        scan = self.store(X, y, None)[0]
        model = GDRegressor().fit(scan.select("y", drop="x1"), None)
        assert model.term_names_ == ["x0", "x2"]
        assert abs(excess(model.predict(scan), X[:, ::2], y)) <= 1e-10

    def test_an_array_is_no_target_for_a_file(self):
        X, y = awkward(20, 2)
        with pytest.raises(InputError, match="names of its columns"):
            GDRegressor().fit(self.store(X, y, None)[0], y)


class TestStreamedFile(TestSmallFile):
    @pytest.fixture(autouse=True)
    def small_blocks(self, monkeypatch):
        monkeypatch.setattr(scanned, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(stream, "BLOCK_CELLS", 160)

    @pytest.mark.parametrize("levels", [3, 150])
    def test_categories_that_no_block_has_all_of(self, levels):
        rng = np.random.default_rng(0)
        codes, x = np.sort(np.arange(600) % levels), rng.normal(size=600)
        table = pd.DataFrame({"x": x, "town": [f"t{code}" for code in codes]})
        y = x + np.sin(codes) + rng.normal(size=600)
        table.assign(y=y).to_csv(self.path, index=False)
        model = GDRegressor().fit(gradfit.scan(self.path), "y")
        assert abs(excess(model.predict(table), np.c_[x, np.eye(levels)[codes][:, 1:]], y)) <= 1e-10
