"""The tables in docs/from-scikit-learn.md, run as written."""

import re
from pathlib import Path

import numpy as np
import pytest
from sklearn import linear_model, pipeline, preprocessing, svm
from sklearn.base import is_classifier

from gradfit import GDClassifier, GDRegressor, schedules

PAGE = (Path(__file__).parents[1] / "docs" / "from-scikit-learn.md").read_text("utf-8")
_, OPTIMA, STEPS, DEFAULTS, _ = PAGE.split("\n## ")
PAIR = r"^\| `(.*)` \| `(.*)` \|$"

rng = np.random.default_rng(0)
X = rng.normal(size=(203, 3))
y = 1 + X @ [2, -1, 0.05] + rng.normal(size=len(X))
NAMES = {"m": len(X), "GDRegressor": GDRegressor, "GDClassifier": GDClassifier}
for module in (linear_model, pipeline, preprocessing, svm, schedules):
    NAMES |= vars(module)


def predictions(call, **settings):
    model = eval(call, NAMES)
    model.set_params(**{k: v for k, v in settings.items() if k in model.get_params()})
    if is_classifier(model):
        return model.fit(X, y > 1).predict_proba(X)
    return model.fit(X, abs(y) if "poisson" in call.lower() else y).predict(X)


@pytest.mark.parametrize(("theirs", "ours"), re.findall(PAIR, OPTIMA, re.MULTILINE))
def test_equivalent_calls_give_the_same_model(theirs, ours):
    np.testing.assert_allclose(predictions(ours, tol=1e-10), predictions(theirs, tol=1e-10), atol=1e-4)


@pytest.mark.parametrize(("theirs", "ours"), re.findall(PAIR, STEPS, re.MULTILINE))
def test_equivalent_calls_take_the_same_steps(theirs, ours):
    same = {"shuffle": False, "max_iter": 5, "tol": None}
    np.testing.assert_allclose(predictions(ours, **same), predictions(theirs, **same), atol=1e-10)


def test_the_listed_defaults_are_the_real_ones():
    rows = re.findall(r"^\| `(\w+)` \| `(.*?)`.*? \| `(.*?)`", DEFAULTS, re.MULTILINE)
    assert len(rows) == 5
    for name, theirs, ours in rows:
        assert (repr(getattr(linear_model.SGDRegressor(), name)), repr(getattr(GDRegressor(), name))) == (
            theirs,
            ours,
        )
