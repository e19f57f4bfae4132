"""The options that say how a file is read, and the names of the files that are written."""

from pathlib import Path

import pytest

import gradfit


def test_na_and_max_rows_reach_every_command_that_reads(command):
    Path("t.csv").write_text("x,y\n1,3\n2,5\n-9,1\nn.v.,2\n4,9\n\nSums\nx,y\n7,17\n")
    assert "--max-rows 5 " in command("fit t.csv -t y").err
    options = "--na -9 --na n.v. --max-rows 5"
    found = command(f"fit t.csv -t y --json -o m.json {options}").json
    assert (found["rows_used"], found["terms"]["x"]["coef"]) == (3, pytest.approx(2))
    assert command(f"predict m.json t.csv {options}").table.prediction.isna().tolist() == [0, 0, 1, 1, 0]
    assert command(f"evaluate m.json t.csv --json {options}").json["r2"] == pytest.approx(1)


def test_a_guessed_encoding_is_shown_with_a_name_as_it_reads(command):
    Path("t.csv").write_bytes("Größe,y\n1,3\n2,5\n4,8\n".encode("cp1252"))
    assert "(cp1252 as in 'Größe', separated by commas)" in command("fit t.csv -t y").err
    assert "(cp1252, separated by commas)" in command("fit t.csv -t y --encoding cp1252").err


@pytest.mark.parametrize(
    ("words", "refused", "offered", "neutral"),
    [
        ("predict m.json houses.csv -o", "p.XLSX", "p.csv", "p.txt"),
        ("predict m.json houses.csv -o", "p.csv.gz", "p.csv", "p"),
        ("fit houses.csv -t price -o", "n.pkl", "n.json", "n.model"),
        ("fit houses.csv -t price --report", "r.pdf", "r.html", "r.htm"),
    ],
)
def test_an_output_is_what_its_extension_says_or_is_refused(command, words, refused, offered, neutral):
    command("fit houses.csv -t price -o m.json")
    done = command(words, refused)
    assert (done.status, Path(refused).exists()) == (1, False)
    assert f"Call it {offered}." in done.err
    assert command(words, neutral).status == 0


def test_a_model_remembers_the_spellings_of_a_missing_cell(command):
    Path("t.csv").write_text("x,y\n1,3\n2,5\n-9,1\nn.v.,2\n4,9\n5,-9.0\n")
    assert command("fit t.csv -t y -o m.json --na -9 --na n.v.").status == 0
    assert command("predict m.json t.csv").table.prediction.isna().tolist() == [0, 0, 1, 1, 0, 0]
    assert command("predict m.json t.csv --na 4").table.prediction.isna().tolist() == [0, 0, 1, 1, 1, 0]
    assert command("evaluate m.json t.csv --json").json["r2"] == pytest.approx(1)


def test_one_models_missing_cells_are_not_anothers(command):
    Path("t.csv").write_text("x,y\n1,3\n2,5\n-9,-17\n4,9\n")
    command("fit t.csv -t y -o strict.json --na -9")
    command("fit t.csv -t y -o plain.json")
    table = gradfit.scan("t.csv")
    with pytest.warns(gradfit.DataWarning, match="No prediction for 1 of 4"):
        gradfit.load("strict.json").predict(table)
    assert gradfit.load("plain.json").predict(table) == pytest.approx([3, 5, -17, 9])


@pytest.mark.parametrize(("width", "n_values"), [(2, 8), (2, 24), (6, 40)])
def test_zero_padded_amounts_are_numbers_by_the_option_that_the_note_offers(command, width, n_values):
    rows = "".join(f"{i % n_values:0{width}},{i * i % 7},{3 * (i % n_values)}\n" for i in range(40))
    Path("t.csv").write_text("hour,z,y\n" + rows)
    assert "add --numeric 'hour'" in command("fit t.csv -t y").err
    found = command("fit t.csv -t y --json --numeric hour -o m.json").json
    assert found["terms"]["hour"]["coef"] == pytest.approx(3)
    assert command("evaluate m.json t.csv --json").json["r2"] == pytest.approx(1)
    assert "both categorical and numeric" in command("fit t.csv -t y --numeric hour --categorical 1").err


@pytest.mark.parametrize("mark", ["(-)", "[..]", "(*)", "†", "•"])
def test_punctuation_in_brackets_and_footnote_marks_are_missing_numbers(command, mark):
    Path("t.csv").write_text(f"x,y\n1,3\n2,5\n{mark},1\n4,9\n", encoding="utf-8")
    found = command("fit t.csv -t y --json").json
    assert (found["rows_used"], found["terms"]["x"]["coef"]) == (3, pytest.approx(2))


@pytest.mark.parametrize("name", ["m.pkl", "m.JOBLIB", "m.json.gz"])
def test_a_model_is_not_saved_under_another_formats_extension(tmp_path, name):
    model = gradfit.GDRegressor().fit([[1.0], [2.0], [4.0]], [3.0, 5.0, 9.0])
    with pytest.raises(gradfit.InputError, match=r"Call it .*m\.json\.$"):
        model.save(tmp_path / name)
    assert not list(tmp_path.iterdir())
