"""Rows given as dicts."""

import datetime

import numpy as np
import pandas as pd
import pytest

from gradfit import GDRegressor, InputError

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "area": RNG.uniform(20, 200, 60),
        "rooms": RNG.integers(1, 6, 60),
        "town": RNG.choice(["Aba", "Bern", "Cork"], 60),
        "garden": RNG.random(60) < 0.5,
        "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 900, 60), "D"),
    }
)
Y = X.area + 9 * (X.town == "Cork") + RNG.normal(size=60)
HOUSE = {"sold": datetime.date(2021, 3, 4), "town": "Bern", "garden": True, "rooms": 2, "area": 80.0}


@pytest.mark.parametrize("columns", [list(X), ["area", "rooms"], ["sold", "area"], ["garden"], ["town"]])
def test_a_list_of_dicts_is_read_as_its_frame(columns):
    model, records = GDRegressor().fit(X[columns], Y), X.to_dict("records")
    np.testing.assert_allclose(model.predict(records), model.predict(X[columns]), rtol=1e-12)
    np.testing.assert_allclose(model.predict_interval(records), model.predict_interval(X[columns]))
    assert model.score(records, Y) == pytest.approx(model.score(X[columns], Y))


@pytest.mark.parametrize(
    "change", [{}, {"sold": "2021-03-04", "area": "80"}, {"area": np.float32(80), "z": []}]
)
def test_a_dict_is_one_row_whose_keys_are_in_any_order(change):
    model = GDRegressor().fit(X, Y)
    expected = model.predict(pd.DataFrame([HOUSE]).astype({"sold": "datetime64[s]"}))
    np.testing.assert_allclose(model.predict(HOUSE | change), expected, strict=True)


def test_columns_without_names_are_known_by_their_labels():
    numbers = X[["area", "rooms"]].to_numpy()
    expected = GDRegressor().fit(numbers, Y).predict([[80, 2]])
    assert GDRegressor().fit(numbers, Y).predict({"x1": 2, "x0": 80}) == expected
    assert GDRegressor().fit(pd.DataFrame(numbers), Y).predict({1: 2, 0: 80}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"area": 80}, "rooms"),
        ({}, "area"),
        ([HOUSE, {key: cell for key, cell in HOUSE.items() if key != "rooms"}], "'rooms'.* row 1"),
        ([HOUSE, [1, 2]], "row 1 is a list"),
        (X.to_dict("list"), "A dict is one row"),
        (dict(X), "A dict is one row"),
        (HOUSE | {"area": "large"}, "large"),
    ],
)
def test_unusable_dicts_are_named(rows, message):
    with pytest.raises(InputError, match=message):
        GDRegressor().fit(X, Y).predict(rows)


def test_a_new_model_needs_a_frame():
    with pytest.raises(InputError, match="Pass a frame"):
        GDRegressor().fit(X.to_dict("records"), Y)
