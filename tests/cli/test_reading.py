"""The options that say how a file is read, and the names of the files that are written."""

from pathlib import Path

import pytest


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
