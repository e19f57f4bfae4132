import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gradfit


@pytest.fixture
def houses(command):
    assert command("fit houses.csv -t price -o m.json").status == 0
    return pd.read_csv("houses.csv")


def test_predict_adds_the_librarys_numbers_to_the_rows_at_full_precision(command, houses):
    new = houses.iloc[::-1, ::-1].reset_index(drop=True)
    new.to_csv("new.csv", index=False, sep=";")
    found, model = command("predict m.json new.csv --interval 0.9").table, gradfit.load("m.json")
    pd.testing.assert_frame_equal(found.iloc[:, :5], new)
    printed = [line.split(",")[-1] for line in command("predict m.json new.csv").out.split()[1:]]
    assert list(map(float, printed)) == model.predict(new).tolist()
    np.testing.assert_allclose(
        found[["prediction_low", "prediction_high"]], model.predict_interval(new, 0.9), 1e-14
    )


def test_gaps_new_levels_and_extrapolation_are_counted_and_nothing_is_clipped(command, houses):
    Path("new.csv").write_text(
        "area,bedrooms,age,district\n80,,3,hills\n80,2,3,moon\n80,2,900, HILLS\n80,2,3,hills\n"
    )
    result, model = command("predict m.json new.csv"), gradfit.load("m.json")
    found = result.table.prediction
    assert np.isnan(found[0])
    assert found[1] == pytest.approx(model.predict(houses.assign(area=80, bedrooms=2, age=3)).mean())
    assert found[2] == pytest.approx(found[3] + 897 * model.coef_[2])
    for said in (
        "No prediction for 1 of 4",
        "'moon'",
        "training range in 1 row ('age')",
        "negative in 1 row",
    ):
        assert said in result.err


def test_text_stays_text_and_numbers_stay_numbers(command, houses):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =cmd|' /C calc'!A0", "-1-1", "＝1"]
    plain = [
        "-5",
        "-1.5e-3",
        "+3",
        "-1,200.50",
        "-$4",
        "-",
        'say "a,b"',
        "two\nlines",
        "a;=1",
        "007",
        "2020-01-02",
        "NA",
    ]
    new = houses[:20].assign(**{"=note": formulas + plain, "sum": ["-1-1", "-2"] * 10})
    new.to_csv("new.csv", index=False)
    rows = list(csv.reader(io.StringIO(command("predict m.json new.csv").out)))
    assert [row[5].replace("\t", "").replace("' =", "'=") for row in rows] == [
        "'=note",
        *("'" + text.strip() for text in formulas),
        *plain,
    ]
    assert [row[6] for row in rows[1:3]] == ["'-1-1", "-2"]


def test_an_earlier_prediction_is_kept_under_another_name(command, houses):
    command("predict m.json houses.csv -o once.csv")
    assert list(command("predict m.json once.csv").table)[-2:] == ["prediction_old", "prediction"]


def test_a_failed_prediction_leaves_the_old_output(command, houses):
    houses.astype({"area": str}).replace({"area": {"100": "1OO"}}).to_csv("new.csv", index=False)
    Path("out.csv").write_text("old")
    status, _, err = command("predict m.json new.csv -o out.csv")
    assert (status, Path("out.csv").read_text(), list(Path().glob(".*"))) == (1, "old", [])
    assert "line 2" in err


def test_evaluate_scores_other_rows(command, houses):
    new = houses[:50].rename(columns={"price": "paid"})
    new.to_csv("new.csv", index=False)
    assert "--target" in command("evaluate m.json new.csv").err
    found, errors = (
        command("evaluate m.json new.csv -t paid --json").json,
        gradfit.load("m.json").predict(new) - new.paid,
    )
    expected = 50, 1 - np.mean(errors**2) / np.var(new.paid), np.mean(errors**2) ** 0.5, np.mean(abs(errors))
    assert [found[key] for key in ("rows_used", "r2", "rmse", "mae")] == pytest.approx(expected)


@pytest.mark.parametrize("options", ["", "--alpha 1"])
def test_show_repeats_the_fit_without_the_table(command, options):
    fit = f"fit houses.csv -t price -o m.json {options}"
    printed, data = command(fit).out, command(f"{fit} --json").json
    Path("houses.csv").unlink()
    assert command("show m.json").out.startswith(printed.partition("Held out")[0])
    assert command("show m.json --json").json["terms"] == data["terms"]


def test_the_librarys_models_work_with_the_command(command, houses):
    X, Y = houses[["area", "district"]], houses[["price", "age"]]
    model = gradfit.GDRegressor().fit(X, Y)
    model.save("two.json")
    found = command("predict two.json houses.csv --interval 0.95").table
    np.testing.assert_allclose(found[["prediction_price", "prediction_age"]], model.predict(X), rtol=1e-14)
    np.testing.assert_allclose(found.prediction_age_high, model.predict_interval(X)[:, 1, 1], rtol=1e-14)
    assert command("show two.json --json").json["age"]["terms"]["area"]["coef"] == model.coef_[1, 0]
    assert command("evaluate two.json houses.csv --json").json["age"]["rows_used"] == 300


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_row_of_empty_cells_keeps_its_place(command, suffix):
    command("fit houses.csv -t price --use area,age -o m.json")
    new = pd.DataFrame({"area": [90, None, 70, None, 80], "age": [3, None, 5, None, 1]})
    (new.to_csv if suffix == "csv" else new.to_excel)(f"new.{suffix}", index=False)
    assert (
        command(f"predict m.json new.{suffix}").table.prediction.isna().tolist() == new.area.isna().tolist()
    )


def test_one_column_of_decimal_commas_is_predicted(command, tmp_path):
    command("fit houses.csv -t price --use area -o m.json")
    (tmp_path / "commas.csv").write_text("area\n90,5\n70,25\n")
    (tmp_path / "points.csv").write_text("area\n90.5\n70.25\n")
    commas, points = (command(f"predict m.json {name}.csv").table for name in ("commas", "points"))
    assert commas.prediction.tolist() == points.prediction.tolist()


def test_a_model_from_the_library_notes_extrapolation_too(command, tmp_path):
    gradfit.GDRegressor().fit(gradfit.scan("houses.csv"), "price").save("m.json")
    assert "far outside" not in command("predict m.json houses.csv").err
    (tmp_path / "new.csv").write_text("area,bedrooms,age,district\n9000,3,10,hills\n90,3,10,hills\n")
    assert "far outside the training range in 1 row ('area')" in command("predict m.json new.csv").err


def test_intervals_are_for_each_rows_weight_if_the_table_has_it(command):
    table = pd.read_csv("houses.csv").assign(sales=lambda table: 1.0 + table.index % 7)
    table.to_csv("weighted.csv", index=False)
    assert command("fit weighted.csv -t price --weight sales -o w.json").status == 0
    X, bounds = table.drop(columns=["price", "sales"]), ["prediction_low", "prediction_high"]
    model, weights = gradfit.GDRegressor().fit(X, table.price, table.sales), table.sales.to_numpy(copy=True)
    found = command("predict w.json houses.csv --interval 0.9").table
    np.testing.assert_allclose(found[bounds], model.predict_interval(X, 0.9), rtol=1e-10)

    table.loc[3, "sales"], weights[3] = np.nan, weights.mean()
    table.to_csv("weighted.csv", index=False)
    found = command("predict w.json weighted.csv --interval 0.9").table
    np.testing.assert_allclose(found[bounds], model.predict_interval(X, 0.9, weights), rtol=1e-10)

    table.assign(sales=weights - 2).to_csv("weighted.csv", index=False)
    assert "negative weight in row 1 " in command("predict w.json weighted.csv --interval 0.9").err
    assert command("predict w.json weighted.csv").status == 0


def test_a_quantile_model_is_shown_and_evaluated_in_its_own_terms(command, houses):
    fitted = command("fit houses.csv -t price --loss quantile --quantile 0.9 -o q.json").out
    errors = houses.price - gradfit.load("q.json").predict(houses)
    found = command("evaluate q.json houses.csv --json").json
    assert found["pinball_loss"] == pytest.approx(np.maximum(0.9 * errors, -0.1 * errors).mean())
    assert found["coverage"] == pytest.approx(np.mean(errors < 1e-3))
    for text in fitted, command("show q.json").out, command("evaluate q.json houses.csv").out:
        assert "Pinball loss" in text
        assert "R2" not in text


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("target", [1, 2])
def test_two_unnamed_columns_of_whole_numbers_are_not_one_of_decimal_commas(command, separator, target):
    rows = np.array([[1, 400], [2, 500], [3, 800], [5, 900], [4, 900]])
    np.savetxt("pairs.txt", rows, "%d", separator)
    assert command(f"fit pairs.txt -t {target} -o m.json").status == 0
    x, y = rows[:, 2 - target], rows[:, target - 1]
    expected = np.polyval(np.polyfit(x, y, 1), x)
    np.testing.assert_allclose(command("predict m.json pairs.txt").table.prediction, expected)
    np.testing.assert_allclose(command("predict m.json pairs.txt --residuals").table.residual, y - expected)
    r2 = command("evaluate m.json pairs.txt --json").json["r2"]
    assert r2 == pytest.approx(np.corrcoef(x, y)[0, 1] ** 2)


def test_a_model_of_decimal_commas_reads_an_unnamed_column_of_them(command):
    Path("train.csv").write_text("0,5;1\n1,5;3\n3,5;7\n2,5;5\n")
    Path("new.csv").write_text("1,5\n4,25\n")
    assert command("fit train.csv -t 2 -o m.json").status == 0
    np.testing.assert_allclose(command("predict m.json new.csv").table.prediction, [3, 8.5])


@pytest.mark.parametrize(
    ("columns", "later"),
    [
        ("-t 1 --use 2", "evaluate m.json new.csv"),
        ("-t 1 --use 2", "predict m.json new.csv --residuals"),
        ("-t 3 --offset 1", "predict m.json new.csv"),
    ],
)
def test_an_unnamed_input_does_not_also_pass_for_the_target_or_the_offset(command, columns, later):
    np.savetxt("train.csv", np.random.default_rng(0).normal(size=(9, 3)), delimiter=",")
    Path("new.csv").write_text("0.5\n1.5\n0.25\n")
    assert command(f"fit train.csv {columns} -o m.json").status == 0
    result = command(later)
    assert (result.status, result.out) == (1, "")
    assert "a target or an offset is needed beside the model's inputs" in result.err


def test_a_model_without_inputs_predicts_a_file_without_a_header(command):
    Path("train.csv").write_text("1.5,2\n2.5,7\n5.0,1\n")
    assert command("fit train.csv -o m.json --formula", "column1 ~ 1").status == 0
    np.testing.assert_allclose(command("predict m.json train.csv").table.prediction, [3, 3, 3])
    assert command("evaluate m.json train.csv --json").json["r2"] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("written", ["{} kg", "2024-01-{:02}"])
def test_residuals_read_the_target_as_the_fit_did(command, written):
    Path("train.csv").write_text(
        "x,y\n" + "".join(f"{x},{written.format(y)}\n" for x, y in [(0, 1), (0, 3), (1, 11), (1, 17)])
    )
    assert command("fit train.csv -t y -o m.json").status == 0
    np.testing.assert_allclose(command("predict m.json train.csv --residuals").table.residual, [-1, 1, -3, 3])


def test_a_model_of_a_wide_sparse_file_remembers_what_means_no_value(command):
    lines = [f"{i % 7} 1:{i % 5} {2 + i % 150}:1\n" for i in range(300)]
    Path("wide.svm").write_text("3 1:-999 2:1\n" + "".join(lines))
    assert command("fit wide.svm -t label --na -999 --alpha 0.1 -o m.json").status == 0
    found = command("predict m.json wide.svm --residuals").table
    assert found.prediction.isna().tolist() == [True] + [False] * 300
    np.testing.assert_allclose(found.residual, found.label - found.prediction)
    assert command("evaluate m.json wide.svm --json").json["rows_dropped"] == 1


def test_evaluate_takes_a_target_that_is_named_twice(command, houses):
    once = command("evaluate m.json houses.csv --json").json
    assert command("evaluate m.json houses.csv -t price -t PRICE --json").json == once
