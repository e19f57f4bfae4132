import json
from pathlib import Path

import pandas as pd
import pytest

from gradfit import GDRegressor
from gradfit.cli.process import run

COMMAND = ["compare", str(Path(__file__).parents[2] / "examples" / "houses.csv"), "--target", "price"]


def test_it_prints_a_row_for_each_method(capsys):
    assert run(COMMAND) == 0
    rows = capsys.readouterr().out.split("\n\n")[1].splitlines()
    assert [row.split()[0] for row in rows] == ["method", "batch", "minibatch", "sgd", "auto"]


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ("--degree 1,2 --degree 3", ["1", "2", "3"]),
        (
            "--learning-rate 1e-5,1 --learning-rate InverseTime:1e-5,decay=2",
            ["1e-05", "1", "InverseTime(1e-05, decay=2)"],
        ),
        ("--learning-rate 1e-6", ["batch", "minibatch", "sgd"]),
        ("--loss huber,quantile --quantile 0.9", ["huber", "quantile"]),
        ("--alpha 0,10 --l1-ratio 1", ["0", "10"]),
    ],
)
def test_values_are_listed_with_commas_or_by_repeating_the_option(capsys, options, labels):
    assert run([*COMMAND, *options.split(), "--json"]) == 0
    runs = json.loads(capsys.readouterr().out)["runs"]
    assert [each["label"] for each in runs] == labels
    assert sum(each["best"] for each in runs) == 1


@pytest.mark.parametrize("options", ["--degree 1,2", "--learning-rate 1,10", "--learning-rate 1e-5,1"])
def test_any_outcome_has_a_report_with_pictures(tmp_path, options):
    assert run([*COMMAND, *options.split(), "--report", str(tmp_path / "r.html")]) == 0
    assert "<svg" in (tmp_path / "r.html").read_text("utf-8")


def test_a_bad_value_in_a_list_gets_one_message(capsys):
    assert run([*COMMAND, "--degree", "1,two"]) == 1
    assert capsys.readouterr().err == "Error: degree must be a whole number from 1 to 1000, not 'two'.\n"


def test_every_formula_is_compared(command, tmp_path):
    formulas = ["price ~ area", "log(price) ~ . + poly(age, 2)", "price ~ spline(area, 3) + district"]
    options = [word for formula in formulas for word in ("--formula", formula)]
    runs = command("compare houses.csv --json --report page.html", *options).json["runs"]
    assert [run["label"] for run in runs] == formulas
    houses = pd.read_csv(tmp_path / "houses.csv")
    for each in runs:
        errors = GDRegressor(formula=each["label"]).fit(houses).predict(houses) - houses.price
        assert each["train_error"] == pytest.approx((errors**2).mean() ** 0.5)
    assert "a comparison by formula" in (tmp_path / "page.html").read_text("utf-8")
