import shlex
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gradfit
from gradfit import optimizers, schedules
from gradfit.cli import options
from gradfit.problem.loss import LOSSES
from gradfit.problem.settings import METHODS, Settings
from tests.reference import tame, textbook

FIT = "fit houses.csv --target price"
REAL = [
    ("winequality-red.csv", "-t quality", 1599, 0.3605517),
    ("abalone.data", "-t 9", 4177, 0.5378844),
    ("auto-mpg.data", "-t 1 --drop 9", 392, 0.8214781),
    ("mpg_scale.txt", "-t label", 392, 0.8214781),
    ("Concrete_Data.xls", "-t 9", 1030, 0.6154647),
    ("ENB2012_data.xlsx", "-t Y1 --drop Y2", 768, 0.9162022),
    ("SeoulBikeData.csv", "-t 'Rented Bike Count' --drop Date", 8760, 0.5504404),
    ("day.csv", "-t cnt --drop instant,dteday --drop casual --drop registered", 731, 0.8002441),
    ("a_lvr_land_a.csv", "-t 總價元 --use 建物移轉總面積平方公尺 --use 鄉鎮市區", 923, 0.6598992),
]


@pytest.mark.parametrize(("name", "words", "rows", "r2"), REAL)
def test_published_files_need_only_their_columns(command, shared_data, name, words, rows, r2):
    found = command("fit --json", shared_data / "real" / name, *shlex.split(words)).json
    assert (found["rows_used"], found["converged"], found["r2"]) == (rows, True, pytest.approx(r2, abs=5e-8))


@pytest.mark.parametrize(
    ("name", "words", "said"),
    [
        ("ENB2012_data.xlsx", "-t Y1 --drop Y2", ["'X2', 'X3' and 'X4' are collinear", "--drop X4"]),
        ("day.csv", "-t cnt", ["give the target away", "--drop casual --drop registered"]),
        (
            "SeoulBikeData.csv",
            "-t 2 --drop Date",
            ["cp1252", "0.55 to 0.66: add --categorical Hour", "too narrow"],
        ),
        (
            "auto-mpg.data",
            "-t 1",
            ["'column9' is left out", "Dropped 6 of 398", "'column4' in 6", "no header"],
        ),
        ("a_lvr_land_a.csv", "-t 總價元", ["Only 161 of 923 rows are complete, so the gaps were filled"]),
        (
            "a_lvr_land_a.csv",
            "-t 總價元 --missing drop",
            ["Only 161 of 923 rows were complete", "--drop 車位類別"],
        ),
    ],
)
def test_it_says_what_it_found(command, shared_data, name, words, said):
    remarks = command(f"fit {words}", shared_data / "real" / name).err
    assert [each for each in said if each not in remarks] == []


def test_json_is_the_librarys_summary_and_more(command):
    table = pd.read_csv("houses.csv")
    y = table.pop("price")
    model = gradfit.GDRegressor().fit(table, y)
    expected, found = (
        gradfit.summarize(model, table, y, robust=True, level=0.9),
        command(f"{FIT} --json --robust --level 0.9").json,
    )
    assert found.keys() >= expected.to_dict().keys()
    assert (found["rows_dropped"], found["r2"]) == (0, pytest.approx(expected.r2))
    for name, term in expected.terms.items():
        assert found["terms"][name] == pytest.approx(term.to_dict(), rel=1e-9)


def test_results_and_remarks_go_to_their_own_streams(command):
    status, out, err = command(FIT)
    assert (status, out.split("\n")[0]) == (0, "price, from 300 rows")
    assert "for predicting the mean" in out
    assert "Categories: district (4 levels)" in err


def test_several_files_are_one_table(command):
    table = pd.read_csv("houses.csv")
    table[:100].to_csv("a.csv", index=False)
    table[100:].iloc[:, ::-1].to_csv("b.csv", index=False)
    assert command("fit a.csv b.csv -t price --json").json["r2"] == pytest.approx(
        command(f"{FIT} --json").json["r2"]
    )


@pytest.mark.parametrize("spelling", ["--learning-rate", "--learning_rate"])
def test_an_explicit_rate_takes_the_textbooks_steps(command, spelling):
    X, y = tame(45, 2)
    pd.DataFrame(X, columns=["a", "b"]).assign(y=y).to_csv("t.csv", index=False)
    steps = f"{spelling} InverseTime:0.05,decay=0.3 --batch_size 8 --no-shuffle --max-iter 3 --tol none"
    found = command(f"fit t.csv -t y --json {steps}").json
    expected = textbook(X, y, schedules.InverseTime(0.05, 0.3), 3, 8)[-1]
    np.testing.assert_allclose([term["coef"] for term in found["terms"].values()], expected, atol=1e-10)
    assert (found["converged"], found["method"], found["terms"]["a"]["std_error"]) == (
        False,
        "minibatch",
        None,
    )


@pytest.mark.parametrize(
    ("name", "text", "meaning"),
    [
        ("learning_rate", "1e-3", 0.001),
        ("learning_rate", "auto", "auto"),
        ("learning_rate", "inverse-time:0.1", schedules.InverseTime(0.1)),
        (
            "learning_rate",
            "Staircase(0.1, 0.5, every=3, per='step')",
            schedules.Staircase(0.1, 0.5, 3, "step"),
        ),
        ("learning_rate", "piecewise:0=0.1,50=0.01", schedules.Piecewise({0: 0.1, 50: 0.01})),
        ("learning_rate", "Piecewise({0: 0.1, 50: 0.01})", schedules.Piecewise({0: 0.1, 50: 0.01})),
        ("optimizer", "adam:beta1=0.8", optimizers.Adam(0.8)),
        ("loss", "Squared-Error", "squared_error"),
    ],
)
def test_values_are_read_as_python_has_them(name, text, meaning):
    assert options.setting(name, text) == meaning


def test_every_parameter_and_choice_is_in_the_help(command):
    text = command("fit --help").out
    library_only = {"callback", "keep_path", "warm_start"}
    names = ["--" + each.name.replace("_", "-") for each in fields(Settings) if each.name not in library_only]
    assert [
        word
        for word in [*names, *LOSSES, *METHODS, *optimizers.BY_NAME, *schedules.__all__]
        if word not in text
    ] == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("fit houses.csv", "with --target. The columns are 'area'"),
        ("fit houses.csv -t prize", "Did you mean 'price'?"),
        ("fit houses.csv -t price -t age", "Name one column"),
        ("fit houses.csv -t district", "'district'"),
        ("fit nowhere.csv -t price", "Cannot read nowhere.csv"),
        (f"{FIT} --learning-rate 1", "is stable here"),
        (f"{FIT} --learning-rate fast", "one of Exponential"),
        (f"{FIT} --learning-rate Plateau:1,speed=2", "Plateau takes a0, factor, patience"),
        (f"{FIT} --learning-rate nan", "learning_rate must be"),
        (f"{FIT} --method newton", "method must be one of"),
        (f"{FIT} --degree 900", "the limit is"),
        (f"{FIT} --quantile 0.9", "without --loss quantile"),
        (f"{FIT} --level 95", "between 0 and 1"),
        (f"{FIT} --degre 2", "--degree"),
        (f"{FIT} -o houses.csv", "would overwrite"),
        (f"{FIT} -o absent/m.json", "no folder absent"),
        ("predict houses.csv houses.csv", "not a gradfit model"),
        ("show absent.json", "Cannot read"),
    ],
)
def test_a_mistake_gets_one_message_and_loses_nothing(command, words, said):
    before = Path("houses.csv").read_bytes()
    status, out, err = command(words)
    assert (bool(status), out, err.count("Error:")) == (True, "", 1)
    assert said in err
    assert Path("houses.csv").read_bytes() == before


@pytest.mark.parametrize(
    "text", ["", "x,y\n", "x,y\n1,2\n2,3,4\n3,4\n4,6\n", "x,y\n1,\n2,\n", "x,y\n" + "1,2\n" * 20 + "1O,3\n"]
)
def test_a_bad_table_leaves_the_old_model(command, text):
    Path("bad.csv").write_text(text)
    Path("m.json").write_text("old")
    status, _, err = command("fit bad.csv -t y -o m.json")
    assert (status, err.count("\n"), Path("m.json").read_text()) == (1, 1, "old")


def test_a_level_typed_in_full_width_letters_is_the_same_level(command):
    Path("t.csv").write_text(Path("houses.csv").read_text().replace("hills", "Ｈｉｌｌｓ", 3), "utf-8")
    assert command("fit t.csv -t price --json").json["terms"] == command(f"{FIT} --json").json["terms"]


def test_no_name_or_level_can_steer_the_terminal(command):
    table = pd.read_csv("houses.csv").rename(columns={"price": "p\x1b[2J", "age": "a\x9b\u202e"})
    table.assign(district="\x1b]0;" + table.district, **{"twin\x07": table.area}).to_csv("t.csv", index=False)
    for words in (
        "fit t.csv -t 5 -o m.json",
        "show m.json",
        "evaluate m.json t.csv",
        "predict m.json houses.csv",
    ):
        _, out, err = command(words)
        assert (out + err).replace("\n", "").isprintable()
        assert "\\x" in out + err
