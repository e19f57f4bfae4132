"""The command on two classes and on counts."""

import numpy as np
import pandas as pd
import pytest

import gradfit
from gradfit import GDClassifier, GDRegressor
from tests.reference import outcome

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"age": RNG.uniform(20, 70, 400).round(1), "town": RNG.choice(list("ABC"), 400)})
ETA = ((TABLE.age - 45) / 15 + (TABLE.town == "B")).to_numpy()
SECOND = outcome(ETA, "logistic", RNG) == 1


@pytest.mark.parametrize("words", [("no", "yes"), ("kept", "lost"), ("FALSE", "TRUE"), ("F", "N")], ids=str)
def test_a_target_of_two_words_gets_the_logistic_loss(command, words):
    TABLE.assign(left=np.where(SECOND, words[1], words[0])).to_csv("t.csv", index=False)
    expected = GDClassifier().fit(TABLE, SECOND)
    fitted = command("fit t.csv --target left -o m.json --report r.html")
    assert fitted.status == 0, fitted.err
    assert all(each in fitted.out for each in ("odds ratio", "log loss", "AUC"))
    assert "logistic fit" in fitted.err
    assert "Whether the predictions come true" in open("r.html").read()  # noqa: SIM115
    model = gradfit.load("m.json")
    assert [label.lower() for label in model.classes_] == [word.lower() for word in words]
    np.testing.assert_allclose(model.coef_, expected.coef_)
    assert command("show m.json").out.startswith(fitted.out.strip().split("\nHeld out")[0])
    np.testing.assert_allclose(
        command("predict m.json t.csv").table.prediction, expected.predict_proba(TABLE)[:, 1]
    )
    assert command("evaluate m.json t.csv --json").json["accuracy"] == expected.score(TABLE, SECOND)
    assert "would give log loss" in command("evaluate m.json t.csv").out
    assert "evaluate" in command("predict m.json t.csv --residuals").err
    assert command("compare t.csv --target left --degree 1,2 --json").json["error"] == "log loss"
    assert command("compare t.csv --target left --report c.html").status == 0


def test_another_loss_can_be_asked_for_and_zeros_and_ones_get_a_hint(command):
    TABLE.assign(left=np.where(SECOND, "yes", "no")).to_csv("t.csv", index=False)
    assert command("fit t.csv --target left --loss squared_error --json").json["deviance"] is None
    TABLE.assign(left=SECOND * 1).to_csv("t.csv", index=False)
    assert "add --loss logistic" in command("fit t.csv --target left").err
    assert command("fit t.csv --target left --loss logistic --json").json["classes"] == ["0", "1"]


@pytest.mark.parametrize("gap", ["missing", "unknown", "***"])
def test_a_word_for_no_value_is_no_third_class_beside_yes_and_no(command, gap):
    TABLE.assign(left=[gap, *np.where(SECOND, "yes", "no")[1:]]).to_csv("t.csv", index=False)
    found = command("fit t.csv --target left --json").json
    assert (found["classes"], found["rows_dropped"]) == (["no", "yes"], 1)
    expected = GDClassifier().fit(TABLE[1:], SECOND[1:])
    assert found["terms"]["age"]["coef"] == pytest.approx(expected.coef_[0])


def test_a_target_with_a_unit_is_an_amount_and_no_class(command):
    TABLE.assign(left=[f"{2 * age} kg" for age in TABLE.age]).to_csv("t.csv", index=False)
    assert command("fit t.csv --target left --json").json["terms"]["age"]["coef"] == pytest.approx(2)


def test_two_initials_are_not_both_read_as_no(command):
    TABLE.assign(left=np.where(SECOND, "N", "F")).to_csv("t.csv", index=False)
    assert "should hold numbers" in command("fit t.csv --target left --loss squared_error").err


def test_a_third_class_is_refused(command):
    assert "OneVsRestClassifier" in command("fit houses.csv --target district --loss logistic").err
    TABLE.assign(left=np.where(SECOND, "kept", "lost")).to_csv("t.csv", index=False)
    assert command("fit t.csv --target left -o m.json").status == 0
    TABLE.assign(left=["kept"] * 5 + ["moved"] * 395).to_csv("t.csv", index=False)
    assert "neither 'kept' nor 'lost' in line 7" in command("evaluate m.json t.csv").err


@pytest.mark.parametrize("loss", ["poisson", "tweedie --power 1.2"])
def test_counts_with_an_exposure(command, loss):
    years = np.random.default_rng(1).uniform(1, 5, 400)
    claims = outcome(ETA / 2 + np.log(years), "poisson", np.random.default_rng(2))
    table = TABLE.assign(years=years, claims=claims)
    table.to_csv("t.csv", index=False)
    formula = "claims ~ age + town + offset(log(years))"
    found = command(f"fit t.csv --loss {loss} -o m.json --report r.html --json --formula", formula).json
    expected = GDRegressor(loss=loss.split()[0], power=1.2, formula=formula).fit(table)
    assert found["ratios"]["age"] == pytest.approx(np.exp(expected.coef_[0]))
    assert found["held_out"]["measure"] == "deviance"
    assert found["held_out"]["error"] < found["held_out"]["baseline_error"]
    predicted = command("predict m.json t.csv --residuals").table
    np.testing.assert_allclose(predicted.residual, claims - expected.predict(table), atol=1e-8)
    scores = command("evaluate m.json t.csv --json").json
    assert 400 * scores["deviance"] == pytest.approx(found["deviance"])
