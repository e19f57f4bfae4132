import base64
import copy
import errno
import json
import os
import pickle
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gradfit
from gradfit import GDRegressor, InputError, optimizers, schedules
from gradfit.cli.process import run
from gradfit.model.file import saving
from tests.model.files import make_version_1
from tests.reference import awkward, tame

VERSION_1 = Path(__file__).parent / "files" / "version-1.json"
VERSION_1_ANSWERS = json.loads(VERSION_1.with_stem("version-1-answers").read_text())
HOUSES = Path(__file__).parents[2] / "examples" / "houses.csv"
STEPS = {"max_iter": 3, "tol": None, "random_state": 1}
SETTINGS = [
    {},
    {"degree": 3},
    {"degree": 2, "interaction_only": True, "fit_intercept": False},
    {"alpha": 0.1, "l1_ratio": 0.5},
    {"loss": "huber"},
    {"method": "sgd", "random_state": 3},
    {"learning_rate": 0.01, "method": "sgd", "average": True, **STEPS},
    {"learning_rate": schedules.InverseTime(0.1, per="step"), "batch_size": 7, "optimizer": "adam", **STEPS},
    {
        "learning_rate": schedules.Piecewise({0: 0.05, 4: 0.01}),
        "optimizer": optimizers.Momentum(0.5),
        **STEPS,
    },
    {"learning_rate": schedules.Plateau(0.05, patience=1), "method": "sgd", "loss": "huber", **STEPS},
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def reloaded(model, path):
    model.save(path)
    return gradfit.load(path)


@pytest.mark.parametrize("targets", [0, 2])
@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: ",".join(settings))
def test_a_loaded_model_predicts_and_carries_on_exactly_as_the_saved_one(path, settings, targets):
    X, y = tame(100, 3)
    y = np.c_[y, np.sin(y)] if targets else y
    model = GDRegressor(**settings).fit(X[:60], y[:60])
    loaded = reloaded(model, path)
    assert (loaded.get_params(), loaded.converged_) == (model.get_params(), model.converged_)
    np.testing.assert_array_equal(loaded.history_["loss"], model.history_["loss"])
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    for part in (slice(60, 80), slice(80, 100)):
        loaded = reloaded(loaded.partial_fit(X[part], y[part]), path)
        model = GDRegressor.from_model(model.partial_fit(X[part], y[part]).model_)
        np.testing.assert_array_equal(loaded.coef_, model.coef_)


def test_names_kinds_levels_and_intervals_survive(path):
    X, y = awkward(90, 2)
    table = pd.DataFrame(X, columns=["面積", 'a "b"']).assign(
        town=["x", "é", "z"] * 30,
        code=np.arange(90) % 4,
        day=pd.date_range("2020", periods=90),
        flag=y > y.mean(),
    )
    model = GDRegressor(categorical=np.array(["code"]), degree=2).fit(table, y)
    loaded = reloaded(model, path)
    assert loaded.term_names_ == model.term_names_
    np.testing.assert_array_equal(loaded.predict_interval(table.iloc[:, ::-1]), model.predict_interval(table))
    saved = json.loads(path.read_text("utf-8"))
    assert saved["coefficients"] == [[model.intercept_, *model.coef_]]


def test_a_large_curvature_is_packed_exactly_and_checked(path):
    X, y = tame(300, 80)
    model = GDRegressor().fit(X, y)
    np.testing.assert_array_equal(reloaded(model, path).predict_interval(X), model.predict_interval(X))
    saved = json.loads(path.read_text())
    packed = (curvature := saved["sums"]["losses"][0]["curvature"])["triangle"]
    assert len(base64.b64decode(packed)) == 8 * 81 * 82 // 2
    for spoilt in (packed[:-12], "not base64", packed[:32] + "/" * 32 + packed[64:]):
        curvature["triangle"] = spoilt
        path.write_text(json.dumps(saved))
        with pytest.raises(InputError, match="damaged"):
            gradfit.load(path)


def levels_table(n_rows, n_levels):
    """Two categories, and two columns that their sums alone cannot tell apart. No row is alone in a level."""
    rng = np.random.default_rng(0)
    start, hours = rng.uniform(0, 1e9, n_rows), rng.uniform(0, 8, n_rows)
    X = pd.DataFrame({"start": start, "end": start + hours})
    X["shop"] = pd.Categorical(rng.permutation(n_rows) % n_levels)
    X["day"] = pd.Categorical(rng.integers(0, 7, n_rows))
    return X, hours + np.sin(X.shop.cat.codes.to_numpy(float)) + rng.normal(size=n_rows)


@pytest.mark.parametrize("n_levels", [3, 300, 20_000])
def test_the_sums_of_any_number_of_levels_survive_bit_for_bit(path, n_levels):
    X, y = levels_table(100 + 3 * n_levels, n_levels)
    model = GDRegressor().fit(X, y)
    loaded = reloaded(model, path)
    assert path.stat().st_size < 20_000 + 400 * n_levels
    np.testing.assert_array_equal(loaded.predict_interval(X[:50]), model.predict_interval(X[:50]))
    for each in (model, loaded):
        assert each.partial_fit(X[:100], y[:100] + 1).converged_
    np.testing.assert_array_equal(loaded.coef_, model.coef_)
    assert loaded.coef_[1] == pytest.approx(1, abs=0.2)


def test_the_inputs_precision_survives(path):
    X, y = tame(200, 2)
    X = np.c_[X, X[:, 0] * 1.1].astype(np.float32)  # collinear but for float32's rounding
    model = GDRegressor().fit(X[:100], y[:100])
    loaded = reloaded(model, path)
    np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    for each in (model, loaded):
        each.partial_fit(X[100:], y[100:])
    np.testing.assert_array_equal(loaded.coef_, model.coef_)
    assert abs(loaded.coef_).max() < 100


def test_sums_from_a_sample_are_not_loaded_as_exact(path):
    X = np.random.default_rng(0).normal(size=(40_000, 300))
    y = X[:, 0] + X[:, 1] ** 2
    model = GDRegressor().fit(X, y)
    loaded = reloaded(model, path)
    assert loaded.model_.statistics.hessian.coverage == model.model_.statistics.hessian.coverage < 1
    assert not loaded.partial_fit(X[:10], y[:10]).converged_


def test_a_wide_sparse_model_is_saved_without_a_matrix(path):
    X = sparse.random_array((300, 6000), density=0.002, rng=0, format="csr")
    model = GDRegressor(alpha=0.1).fit(X, np.arange(300.0))
    np.testing.assert_array_equal(reloaded(model, path).predict(X), model.predict(X))
    assert path.stat().st_size < 1e6


def test_a_function_is_not_saved_and_partial_fit_asks_for_it(path):
    X, y = tame(40, 2)
    model = GDRegressor(learning_rate=lambda e: 0.1 / (1 + e), callback=lambda state: None, **STEPS).fit(X, y)
    loaded = reloaded(model, path)
    with pytest.raises(InputError, match="learning_rate was your own code"):
        loaded.partial_fit(X, y)
    loaded.set_params(learning_rate=model.learning_rate)
    np.testing.assert_array_equal(loaded.partial_fit(X, y).coef_, model.partial_fit(X, y).coef_)


def test_version_1_still_loads():
    """Written by `gradfit fit examples/houses.csv --target price -o version-1.json`."""
    model, table = gradfit.load(VERSION_1), pd.read_csv(HOUSES)
    y = table.pop("price")
    fresh = GDRegressor().fit(table, y)
    np.testing.assert_allclose(model.predict_interval(table), fresh.predict_interval(table), rtol=1e-10)
    model.partial_fit(table[:50], y[:50])
    np.testing.assert_allclose(model.coef_, fresh.partial_fit(table[:50], y[:50]).coef_, rtol=1e-9)


@pytest.mark.parametrize("case", VERSION_1_ANSWERS)
def test_version_1_answers_as_the_release_that_wrote_it_did(path, case):
    model, expected = gradfit.load(VERSION_1.with_stem(f"version-1-{case}")), VERSION_1_ANSWERS[case]
    migrated, found = reloaded(model, path), make_version_1.answers(model, case)
    assert make_version_1.answers(migrated, case) == found
    assert found["predictions"] == pytest.approx(np.array(expected["predictions"]), rel=1e-14)
    # Under the other losses, both releases solve for a chunk only roughly.
    tolerance = 1e-8 if model.loss == "squared_error" else 1e-3
    # The collinear coefficients are 2e8, so that their last bit alone moves a prediction by 3e-8.
    last_bit = np.spacing(abs(model.coef_).max())
    assert found["later"] == pytest.approx(np.array(expected["later"]), abs=tolerance + last_bit)
    if case == "collinear":
        # That release left the direction which only the root resolves out of its intervals.
        X, y, w = make_version_1.rows(case)
        X[:, 1] = (X[:, 1] - X[:, 0]) * 1e8
        apart = GDRegressor().fit(X[:60], y[:60], w[:60]).predict_interval(X[-5:], sample_weight=1.0)
        np.testing.assert_allclose(found["intervals"], apart, atol=1e-6)
    elif expected["intervals"]:
        np.testing.assert_allclose(found["intervals"], expected["intervals"], rtol=1e-12)


@pytest.mark.parametrize(
    ("rows", "summary", "exact"),
    [(20_000, None, True), (10**7, None, False), (10**7, {"covariance": "classical"}, True)],
)
def test_version_1_is_taken_as_sampled_wherever_it_may_be(path, rows, summary, exact):
    saved = json.loads(VERSION_1.with_stem("version-1-packed").read_text())
    saved["memory"]["losses"][0]["rows"], saved["summary"] = rows, summary
    path.write_text(json.dumps(saved))
    X, y, _ = make_version_1.rows("packed")
    assert gradfit.load(path).partial_fit(X, y).converged_ == exact


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: "", "not a gradfit model"),
        (lambda text: "area,price\n1,2\n", "not a gradfit model"),
        (lambda text: '{"coef": [1]}', "not a gradfit model"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 3'), "version 3.*Upgrade"),
        (lambda text: text.replace("2042.0", "2043.0", 1), "coefficients differ"),
        (lambda text: text.replace('"harbour"', '"port"'), "terms are not those of the inputs"),
        (lambda text: text.replace('"updates": [1]', '"updates": [null]'), "count of updates"),
        (lambda text: '{"format": ' + "[" * 100_000, "damaged"),
    ],
)
def test_a_bad_file_gets_a_clear_error(path, change, words):
    path.write_text(change(VERSION_1.read_text()))
    with pytest.raises(InputError, match=words):
        gradfit.load(path)


def test_the_size_limit_holds_both_ways(path, monkeypatch):
    model = gradfit.load(VERSION_1)
    monkeypatch.setattr(saving, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="the limit"):
        gradfit.load(VERSION_1)
    with pytest.raises(InputError, match="would be over"):
        model.save(path)
    assert not os.listdir(path.parent)


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch, fault):
    def fail(descriptor):
        raise fault

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        gradfit.load(VERSION_1).save(path)
    assert (path.read_text(), os.listdir(path.parent)) == ("old", [path.name])


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_keeps_a_link_and_a_private_mode(path):
    path.touch(0o600)
    (link := path.with_name("link.json")).symlink_to(path)
    gradfit.load(VERSION_1).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert gradfit.load(path).n_features_in_ == 4


ODD = [
    None,
    True,
    -1,
    0,
    1,
    2,
    999,
    10**30,
    1e308,
    -1e308,
    1e-320,
    "",
    "x",
    "code",
    "exp(area)",
    "poly(age, 99)",
    [],
    [[]],
    [1],
    ["a"],
    {},
    {"kind": 1},
]


def damaged(data, rng):
    data = copy.deepcopy(data)
    holder = data
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.85):
            break
        holder = holder[key]
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD)
    return data


LATER_KINDS = {
    "formula": lambda: GDRegressor(
        formula="~ spline(area, 3) + poly(age, 2) + district * bedrooms + quarter(sold) + offset(log(area))"
    ),
    "classifier": lambda: gradfit.GDClassifier(alpha=[1, 0.1], l1_ratio=0.5, cv=2, missing="fill"),
    "counts": lambda: GDRegressor(loss="tweedie", power=1.2, alpha=0.1, standardize=True),
}


def file_to_damage(kind, path):
    """Write a model file, and return 40 rows that suit it."""
    if kind in ("command", "version 1"):
        table = pd.read_csv(HOUSES)[:40]
        path.write_text(VERSION_1.read_text())
        if kind == "command":
            gradfit.load(path).save(path)
        return table.iloc[:, :4], table.price
    if kind == "version 1 with a root":
        path.write_text(VERSION_1.with_stem("version-1-collinear").read_text())
        return tame(40, 3)
    if kind in ("few levels", "many levels"):
        X, y = levels_table(500, 3 if kind == "few levels" else 300)
        GDRegressor().fit(X.assign(flag=X.index == 0, small=np.float32(y > 4) * np.float32(y)), y).save(path)
        return X[:40].assign(flag=False, small=1.0), y[:40]
    if isinstance(kind, str):
        table = pd.read_csv(HOUSES)[:40].assign(sold=pd.date_range("2020-01-01", periods=40, freq="9D"))
        y = table.pop("price")
        if kind == "classifier":
            y, table = np.where(np.arange(40) % 3, "no", "yes"), table.mask(np.eye(40, 5, dtype=bool))
        LATER_KINDS[kind]().fit(table, y).save(path)
        return table, y
    X, y = tame(40, 3)
    GDRegressor(**kind).fit(X, y).save(path)
    return X, y


@pytest.mark.parametrize(
    "kind",
    [
        "command",
        "version 1",
        "version 1 with a root",
        "few levels",
        "many levels",
        *LATER_KINDS,
        *SETTINGS[1::3],
    ],
    ids=lambda kind: kind if isinstance(kind, str) else ",".join(kind),
)
@pytest.mark.filterwarnings("ignore::gradfit.DataWarning")
def test_damage_gives_only_our_own_errors(path, kind):
    X, y = file_to_damage(kind, path)
    data, rng, refused = json.loads(path.read_text()), random.Random(0), 0
    for _ in range(int(os.environ.get("GRADFIT_FUZZ", 250))):
        path.write_text(json.dumps(damaged(data, rng)))
        try:
            model = gradfit.load(path)
        except InputError:
            refused += 1
            continue
        assert run(["show", str(path)]) in (0, 1)
        for use in (
            model.predict,
            getattr(model, "predict_interval", None) or model.predict_proba,
            lambda X, model=model: pickle.loads(pickle.dumps(model)).predict(X),
            lambda X, model=model: model.partial_fit(X, y).predict(X),
        ):
            with suppress(InputError, gradfit.DivergenceError, gradfit.ConvergenceWarning):
                assert len(use(X)) == 40
    assert refused > 100
