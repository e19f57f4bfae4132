"""The page of recipes runs as written, and gives the figures that its lines of R give (R 4, with fixest)."""

import json
import re
import shlex
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gradfit.cli.process import run

PAGE = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text("utf-8")
SETUP, *SECTIONS = PAGE.split("\n## ")
RECIPES = {section.partition("\n")[0]: section for section in SECTIONS}
BOUNDED = ["prediction", "prediction_low", "prediction_high"]


def code(text, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipes")
    with chdir(path):
        exec(code(SETUP, "python"), {})
    return path


@pytest.fixture
def follow(folder, monkeypatch, capsys):
    """Runs a recipe's commands, and returns what each fit prints as JSON."""
    monkeypatch.chdir(folder)

    def recipe(title):
        fits = []
        for line in code(RECIPES[title], "sh").splitlines():
            program, *words = shlex.split(line)
            if program == "printf":
                text, _, name = words
                Path(name).write_text(text.replace("\\n", "\n"))
                continue
            is_fit = words[0] == "fit"
            assert run([*words, "--json"] if is_fit else words) == 0, capsys.readouterr().err
            printed = capsys.readouterr().out
            if is_fit:
                fits.append(json.loads(printed))
        return fits

    return recipe


def test_house_prices(follow):
    plain, penalised = follow("House prices")
    assert plain["terms"]["log(livingArea)"]["coef"] == pytest.approx(0.571522234343, rel=1e-9)
    first_home = pd.read_csv("priced.csv")[BOUNDED].iloc[0]
    np.testing.assert_allclose(first_home, [132483.269763, 81293.2978969, 215907.303814], rtol=1e-9)
    assert penalised["r2"] > plain["r2"]


def test_a_wage_equation(follow):
    term = follow("A wage equation")[0]["terms"]["education"]
    assert [term["coef"], term["std_error"]] == pytest.approx([0.07666364071542, 0.00515312330891], rel=1e-9)


def test_a_panel_of_states(follow):
    term = follow("A panel of states")[0]["terms"]["beertax"]
    assert [term["coef"], term["std_error"]] == pytest.approx([-0.639979985707, 0.357078345548], rel=1e-9)


def test_a_demand_forecast(follow):
    (fit,) = follow("A demand forecast")
    assert fit["terms"]["weekday(date)[Sun]"]["std_error"] == pytest.approx(33.1352609057, rel=1e-9)
    assert fit["held_out"]["rmse"] < fit["held_out"]["baseline_rmse"] / 2
    np.testing.assert_allclose(
        pd.read_csv("expected.csv")[BOUNDED].iloc[0], [10517.1141692, 9705.0087670, 11329.2195715], rtol=1e-9
    )


def test_a_calibration(folder):
    names = {}
    with chdir(folder):
        exec(code(RECIPES["A calibration"], "python"), names)
    line, reading = names["line"], {"optden": 0.5}
    found = [*line.predict(reading), *line.predict_interval(reading)[0]]
    assert found == pytest.approx([0.564740562468, 0.535084578404, 0.594396546533], rel=1e-9)


def test_a_report_for_a_manager(follow):
    follow("A report for a manager")
    page = Path("homes.html").read_text("utf-8")
    assert page.index("livingArea") < page.index("waterfront") < page.index("Coefficients")
    homes = pd.read_csv("homes.csv")
    design = pd.get_dummies(
        homes[["livingArea", "landValue", "age", "bathrooms", "heating", "waterfront"]], dtype=float
    )
    predicted = np.exp(design @ np.linalg.lstsq(design, np.log(homes.price))[0])
    assert f"off by {abs(predicted - homes.price).mean():,.0f}" in page
