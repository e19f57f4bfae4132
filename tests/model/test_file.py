import base64
import copy
import errno
import json
import os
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
from gradfit.model import saving
from tests.reference import awkward, tame

VERSION_1 = Path(__file__).parent / "files" / "version-1.json"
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
    packed = (loss := saved["memory"]["losses"][0])["curvature"]
    assert len(base64.b64decode(packed)) == 8 * 81 * 82 // 2
    for spoilt in (packed[:-12], "not base64", packed[:32] + "/" * 32 + packed[64:]):
        loss["curvature"] = spoilt
        path.write_text(json.dumps(saved))
        with pytest.raises(InputError, match="damaged"):
            gradfit.load(path)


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


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: "", "not a gradfit model"),
        (lambda text: "area,price\n1,2\n", "not a gradfit model"),
        (lambda text: '{"coef": [1]}', "not a gradfit model"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "version 2.*Upgrade"),
        (lambda text: text.replace("2042.0", "2043.0", 1), "coefficients differ"),
        (lambda text: text.replace('"harbour"', '"port"'), "terms are not those of the inputs"),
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
    10**30,
    1e308,
    -1e308,
    1e-320,
    "",
    "x",
    "code",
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


@pytest.mark.parametrize(
    "settings", [None, *SETTINGS[1::3]], ids=lambda settings: ",".join(settings or ["command"])
)
def test_damage_gives_only_our_own_errors(path, settings):
    table = pd.read_csv(HOUSES)[:40]
    X, y = (table.iloc[:, :4], table.price) if settings is None else tame(40, 3)
    (gradfit.load(VERSION_1) if settings is None else GDRegressor(**settings).fit(X, y)).save(path)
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
            model.predict_interval,
            lambda X, model=model: model.partial_fit(X, y).predict(X),
        ):
            with suppress(InputError, gradfit.DivergenceError, gradfit.ConvergenceWarning):
                assert len(use(X)) == 40
    assert refused > 100
