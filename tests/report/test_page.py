import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gradfit.cli.process import run
from gradfit.plot import lettering

HOUSES = str(Path(__file__).parents[2] / "examples" / "houses.csv")
TAG, TARGET = "<img src=x onerror=f()>", "</title><script>f()</script>"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH, such as Debian's chromium package")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def odd_names(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1500, 3)), columns=[TAG, "面積", "$a$"])
    table["kind"] = rng.choice(["1st", "<b>b"], len(table))
    table[TARGET] = 1e6 * (3 * table[TAG] + table["面積"] + rng.normal(size=len(table)))
    table.to_csv(tmp_path / "odd.csv", index=False)
    return str(tmp_path / "odd.csv")


def report(tmp_path, *arguments):
    assert run([*arguments, "--report", str(tmp_path / "report.html")]) == 0
    return (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("command", ["fit", "compare"])
def test_in_a_browser_it_asks_for_nothing_fits_a_phone_and_keeps_names_as_text(
    browser, odd_names, tmp_path, command
):
    report(tmp_path, command, odd_names, "--target", TARGET)
    page, requests, complaints = browser.new_page(viewport={"width": 360, "height": 700}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.goto(address := (tmp_path / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert complaints == []
    assert page.locator("script, img, b").count() == 0
    assert TARGET in page.title()
    assert {TAG, "kind[<b>b]"} <= set(page.locator("td").all_inner_texts())
    assert any(TAG in text for text in page.locator("svg text").all_text_contents())
    assert page.evaluate("[...document.querySelectorAll('html, .table')].every(e => e.scrollWidth <= 360)")


def test_it_names_the_file_and_not_its_folders(tmp_path):
    text = report(tmp_path, "fit", HOUSES, "--target", "price")
    assert "from houses.csv" in text
    assert str(Path(HOUSES).parent) not in text


def test_the_result_comes_first_in_plain_words(tmp_path):
    page = report(tmp_path, "fit", HOUSES, "--target", "price")
    table = pd.get_dummies(pd.read_csv(HOUSES), drop_first=True, dtype=float)
    y = table.pop("price")
    coef, squares, *_ = np.linalg.lstsq(table.assign(one=1), y)
    opening = page[: page.index("<h2>")]
    assert f"explains {1 - squares[0] / y.var(ddof=0) / len(y):.1%} of the variation in price" in opening
    assert f"{coef[0]:,.0f} higher for each rise of 1 in &#x27;area&#x27;" in opening
    assert f"{-coef[5]:,.0f} lower where &#x27;district&#x27; is &#x27;suburb&#x27;" in opening
    assert re.findall("<h2>(.*?)<", page) == ["How the file was read", "Coefficients", "Pictures"]
    assert "://" not in page


def test_a_fit_that_falls_short_says_so_at_the_top(tmp_path):
    page = report(
        tmp_path, "fit", HOUSES, "-t", "price", "--learning-rate", "InverseTime:1e-6", "--max-iter", "9"
    )
    assert "stopped before it converged" in page[: page.index("<h2>")]
    assert "<h2>Warnings" in page
    assert "The learning rate in each epoch" in page


@pytest.mark.filterwarnings("error")
def test_chinese_names_are_in_the_pictures_without_a_font_for_them(tmp_path, odd_names, monkeypatch):
    monkeypatch.setattr(lettering, "_fallbacks", lambda characters: [])
    texts = re.findall(r">([^<]*)</text>", report(tmp_path, "fit", odd_names, "--target", TARGET))
    assert {"面積", "$a$"} <= set(texts)


def test_the_page_stays_small_however_many_rows(tmp_path):
    pd.DataFrame(np.random.default_rng(0).normal(size=(300_000, 3))).add_prefix("x").to_parquet(
        tmp_path / "big"
    )
    assert len(report(tmp_path, "fit", str(tmp_path / "big"), "--target", "x0")) < 400_000


def test_a_report_never_overwrites_the_data_or_the_model(odd_names, tmp_path, capsys):
    model = str(tmp_path / "model.json")
    assert run(["compare", odd_names, "-t", "1", "--report", odd_names]) == 1
    assert run(["fit", odd_names, "-t", "1", "-o", model, "--report", model]) == 1
    assert capsys.readouterr().err.count("would overwrite") == 2


def test_commands_that_draw_nothing_do_not_import_matplotlib():
    code = f"""
import json, sys
from gradfit.cli.process import run
statuses = [run([command, {HOUSES!r}, "--target", "price"]) for command in ("fit", "compare")]
print(json.dumps([statuses, [name for name in ("matplotlib", "sklearn") if name in sys.modules]]))
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert json.loads(output.splitlines()[-1]) == [[0, 0], []]
