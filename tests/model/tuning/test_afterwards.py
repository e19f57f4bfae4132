"""What becomes of a cross-validated model: its file, its pickle, more rows, and its statistics."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import gradfit
from gradfit import DataWarning, GDRegressor, InputError
from gradfit.inputs import scanned
from gradfit.rows import stream
from tests.model.test_privacy import saved, table, with_other_age
from tests.model.tuning.plain import some_signal, with_categories


def pickled(model, _):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("share", [saved, pickled])
@pytest.mark.parametrize(
    "given",
    [{}, {"l1_ratio": 1}, {"alpha": [1, 0.1], "standardize": False}, {"loss": "huber", "degree": 2}],
    ids=str,
)
@pytest.mark.parametrize("n_targets", [1, 2])
def test_a_shared_model_keeps_its_path(tmp_path, share, given, n_targets):
    X, y = some_signal(100, 3)
    model = GDRegressor(**{"alpha": "cv"} | given).fit(X, y if n_targets == 1 else np.c_[y, y**2])
    again = share(model, tmp_path)
    assert again.alpha_ == model.alpha_
    assert list(again.alpha) == list(model.alpha)
    np.testing.assert_equal(again.cv_results_, model.cv_results_)
    np.testing.assert_array_equal(again.predict(X), model.predict(X))


def test_a_splitter_is_not_saved_and_a_refit_says_so(tmp_path):
    X, y = some_signal(50, 3)
    again = saved(GDRegressor(alpha="cv", cv=KFold(3)).fit(X, y), tmp_path)
    assert len(saved(again, tmp_path).cv_results_["loss"]) >= 100
    with pytest.raises(InputError, match="set it again"):
        again.fit(X, y)


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.pop("cross_validation"),
        lambda file: file.pop("spreads"),
        lambda file: file["spreads"].pop(),
        lambda file: file.update(spreads=[0, 1, 1]),
        lambda file: file["cross_validation"]["alphas"].reverse(),
        lambda file: file["cross_validation"]["losses"].pop(),
        lambda file: file["cross_validation"]["terms_kept"].pop(),
        lambda file: file["cross_validation"]["path"].update(terms=[0, 1, 3]),
    ],
)
def test_a_damaged_path_is_refused(tmp_path, damage):
    path = tmp_path / "model.json"
    GDRegressor(alpha="cv").fit(*some_signal(50, 3)).save(path)
    file = json.loads(path.read_text())
    damage(file)
    path.write_text(json.dumps(file))
    with pytest.raises(InputError, match="is damaged"):
        gradfit.load(path)


@pytest.mark.parametrize("share", [saved, pickled])
@pytest.mark.parametrize("given", [{}, {"l1_ratio": 1}, {"degree": 2}, {"loss": "huber"}], ids=str)
@pytest.mark.parametrize("case", ["level", "reference", "many levels", "true array", "amount sparse"])
def test_neither_the_path_nor_the_spreads_give_back_a_lone_row(tmp_path, case, given, share):
    X, y = table(case)
    if case == "many levels" and given:
        X, y = X[:600].assign(job=X.job.str[:5]), y[:600]
    models = [GDRegressor(alpha=[0.1, 0.01], **given).fit(each, y) for each in (X, with_other_age(X))]
    own, shared = ([each.model_ for each in some] for some in (models, [share(m, tmp_path) for m in models]))
    assert abs(own[0].spreads[1] / own[1].spreads[1] - 1) > 1e-7
    np.testing.assert_allclose(shared[0].spreads, shared[1].spreads, rtol=1e-8)
    assert shared[0].tuning.coefficients is None
    if not given:  # the gradient is minus the penalty's, and must tell no more than the shared spreads do
        sums = shared[0].statistics
        pull = shared[0].penalty(sums.basis).ridge_gradient(sums.quadratics[0].anchor)
        np.testing.assert_allclose(sums.quadratics[0].gradient, -pull, atol=1e-9 * abs(pull).max())


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_withheld_path_is_solved_for_again_and_lies_near_the_true_one(tmp_path, l1_ratio):
    X, y = with_categories()
    model = GDRegressor(alpha="cv", l1_ratio=l1_ratio).fit(X, y)
    again = saved(model, tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["cross_validation"]["path"] is None
    true, restored = model.cv_results_, again.cv_results_
    np.testing.assert_array_equal(restored["loss"], true["loss"])
    np.testing.assert_allclose(restored["coef"][true["loss"].argmin(), :2], model.coef_[:2], rtol=1e-4)
    np.testing.assert_allclose(restored["coef"][:, :2], true["coef"][:, :2], atol=0.003)


def test_a_withheld_path_of_another_loss_is_nan(tmp_path):
    again = saved(GDRegressor(alpha=[1, 0.1], loss="huber").fit(*table("level")), tmp_path)
    assert np.isnan(again.cv_results_["coef"]).all()
    assert again.cv_results_["n_terms"].tolist() == [6, 6]


@pytest.mark.parametrize("share", [saved, pickled, lambda model, _: model])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_partial_fit_keeps_the_alpha_and_the_spreads_that_fit_chose(tmp_path, share, l1_ratio):
    X, y = some_signal(200, 8)
    model = GDRegressor(alpha="cv", l1_ratio=l1_ratio).fit(X[:60], y[:60])
    alpha, units = model.alpha_, X[:60].std(0)
    model = share(share(model, tmp_path).partial_fit(X[60:100], y[60:100]), tmp_path).partial_fit(
        X[100:], y[100:]
    )
    assert model.alpha_ == alpha
    expected = GDRegressor(alpha=alpha, l1_ratio=l1_ratio).fit(X / units, y)
    np.testing.assert_allclose(model.coef_ * units, expected.coef_, atol=1e-9)


@pytest.mark.parametrize("steps", [{}, {"method": "sgd"}, {"degree": 2}], ids=str)
def test_a_level_may_come_after_the_choice(tmp_path, steps):
    X, y = with_categories()
    X, late = X[["area", "kind"]], X.kind == "kind03"
    model = GDRegressor(alpha="cv", random_state=0, **steps).fit(X[~late], y[~late])
    model = saved(model.partial_fit(X[late], y[late]), tmp_path)
    assert model.coef_[model.term_names_.index("kind[kind03]")] != 0
    assert model.cv_results_["coef"].shape[1:] == model.coef_.shape


def test_intervals_and_standard_errors_are_left_out_as_under_any_penalty():
    X, y = some_signal(80, 3)
    model = GDRegressor(alpha="cv").fit(X, y)
    with pytest.raises(InputError, match="penalty"):
        model.predict_interval(X)
    summary = gradfit.summarize(model, X, y)
    assert summary.r2 == pytest.approx(model.score(X, y))
    assert summary.terms["x0"].std_error is None


def test_compare_takes_a_chosen_alpha_as_a_model_and_as_the_objective_of_all_methods():
    X, y = some_signal(60, 40)
    models = gradfit.compare(X, y, alpha=[0, "cv"], l1_ratio=1)
    assert [run.label for run in models.runs if run.best] == ["cv"]
    methods = gradfit.compare(X[:, :3], y, alpha="cv")
    assert len({run.model.alpha for run in methods.runs}) == 1
    assert max(run.excess for run in methods.runs) < 0.2


@pytest.mark.parametrize("cv", [3, KFold(8)], ids=str)
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_streamed_file_is_read_once_for_all_folds_and_penalties(tmp_path, monkeypatch, cv, l1_ratio):
    X, y = some_signal(20_000, 60, noise=3)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(tmp_path / "table.parquet")
    monkeypatch.setattr(scanned, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(stream, "BLOCK_CELLS", 100_000)
    rows_read, read = [], stream.StreamRows.read

    def counted(self, runs, n_jobs=1):
        rows_read.extend(stop - start for start, stop in runs)
        return read(self, runs, n_jobs)

    monkeypatch.setattr(stream.StreamRows, "read", counted)
    given = {"alpha": "cv", "l1_ratio": l1_ratio, "cv": cv}
    streamed = GDRegressor(**given).fit(gradfit.scan(tmp_path / "table.parquet"), "y")
    assert 20_000 <= sum(rows_read) < 22_000  # the rest are the few rows that centre the columns
    np.testing.assert_allclose(
        streamed.cv_results_["loss"], GDRegressor(**given).fit(X, y).cv_results_["loss"]
    )


@pytest.mark.parametrize("given", [{"alpha": "cv"}, {"alpha": 0.1, "standardize": True}], ids=str)
def test_without_a_fit_the_first_chunk_decides_and_says_so(given):
    X, y = some_signal(90, 3)
    with pytest.warns(DataWarning, match="on the first chunk's 40 row"):
        model = GDRegressor(**given).partial_fit(X[:40], y[:40])
    expected = GDRegressor(**given).fit(X[:40], y[:40]).partial_fit(X[40:], y[40:])
    np.testing.assert_allclose(model.partial_fit(X[40:], y[40:]).coef_, expected.coef_, rtol=1e-9)
    with pytest.raises(InputError, match="midway"):
        GDRegressor(alpha=1).fit(X, y).set_params(**given).partial_fit(X, y)


def test_a_path_of_no_terms_is_saved(tmp_path):
    rows = pd.DataFrame({"y": np.arange(20.0)})
    GDRegressor(formula="y ~ 1", alpha="cv").fit(rows).save(tmp_path / "model.json")
    np.testing.assert_allclose(gradfit.load(tmp_path / "model.json").predict(rows), rows.y.mean())
