import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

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
    assert {"面積", "$a$ +1"} <= set(texts)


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


def test_using_a_model_imports_no_solver(tmp_path):
    model = str(tmp_path / "model.json")
    assert run(["fit", HOUSES, "--target", "price", "-o", model]) == 0
    command = [sys.executable, "-X", "importtime", "-m", "gradfit", "predict", model, HOUSES]
    for _ in range(2):  # the first run may have to compile, for which Numba imports it
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "gradfit.model.model" in imports
    assert "scipy.linalg" not in imports


def opening_of(tmp_path, table, *arguments):
    table.to_csv(tmp_path / "t.csv", index=False)
    page = report(tmp_path, "fit", str(tmp_path / "t.csv"), *arguments)
    return html.unescape(page.split("<h2")[0].split("</h1>")[1]), html.unescape(page)


def test_it_leads_with_what_explains_most_and_never_with_a_level_of_a_few_rows(tmp_path):
    rng = np.random.default_rng(0)
    roof = np.array(["clay"] * 3 + ["shingle"] * 600 + ["tar"] * 297)
    table = pd.DataFrame({"roof": roof, "area": rng.uniform(40, 200, 900)})
    table["y"] = (
        1000 * table.area + 30_000 * (roof == "tar") - 4e6 * (roof == "clay") + rng.normal(0, 9000, 900)
    )
    opening, page = opening_of(tmp_path, table, "-t", "y")
    assert re.findall("<tr><td>(.*?)<", opening) == ["area", "roof"]
    assert re.search(r"(29|30),\d+ higher where 'roof' is 'tar' and not 'shingle'", opening)
    assert "clay" not in opening
    assert "adjusted" in page


def test_under_a_log_effects_are_in_per_cent_and_errors_in_the_columns_units(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"years": rng.integers(8, 20, 800), "size": rng.lognormal(3, 1, 800)})
    table["city"] = rng.choice(["a", "b"], 800)
    table["wage"] = rng.lognormal(
        5 + 0.1 * table.years + 0.3 * np.log(table["size"]) + 0.5 * (table.city == "b"), 0.2
    )
    formula = "log(wage) ~ years + log(size) + city"
    opening, page = opening_of(tmp_path, table, "--formula", formula)
    fit = smf.ols(formula.replace("log", "np.log"), table).fit()
    assert "<h1>Predicting wage</h1>" in page
    assert f"off by {abs(np.exp(fit.fittedvalues) - table.wage).mean():,.0f}. In relative terms" in opening
    assert f"{100 * np.expm1(fit.params.years):.3g}% higher for each rise of 1 in 'years'" in opening
    assert (
        f"{100 * (1.01 ** fit.params['np.log(size)'] - 1):.3g}% higher for each rise of 1% in 'size'"
        in opening
    )
    assert f"{100 * np.expm1(fit.params['city[T.b]']):.3g}% higher where 'city' is 'b' and not 'a'" in opening


def test_a_curve_is_told_by_its_peak_and_an_interaction_by_its_mean_effect(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(0, 41, 3000), "x": rng.uniform(0, 2, 3000)})
    table["kind"] = rng.choice(["a", "b"], 3000)
    table["y"] = -((table.age - 20) ** 2) + 200 * table.x * (table.kind == "b") + rng.normal(size=3000)
    opening = opening_of(tmp_path, table, "--formula", "y ~ spline(age, 6) + x * kind")[0]
    assert re.search("highest where 'age' is about (19|20|21): ", opening)
    assert re.search(r"on average (19|20)\d higher where 'kind' is 'b' and not 'a'", opening)


def test_a_quantile_fit_is_told_by_its_coverage(tmp_path):
    opening = opening_of(
        tmp_path, pd.read_csv(HOUSES), "-t", "price", "--loss", "quantile", "--quantile", "0.9"
    )[0]
    assert "90% of rows should not exceed" in opening
    assert "pinball" in opening
    assert "of the variation" not in opening


def test_a_comparisons_warnings_are_in_the_words_of_the_command(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    pd.DataFrame({"x": x, "y": x * x + rng.normal(size=300)}).to_csv(tmp_path / "t.csv", index=False)
    page = report(tmp_path, "compare", str(tmp_path / "t.csv"), "-t", "y", "--alpha", "0,0.1")
    assert "add --formula 'y ~ poly(x, 2)'" in html.unescape(page)


def test_different_quantiles_are_drawn_together_though_none_is_best(tmp_path):
    page = report(tmp_path, "compare", HOUSES, "-t", "price", "--loss", "quantile", "--quantile", "0.1,0.9")
    assert "none is best" in page
    assert "each model&#x27;s curve" in page


def test_an_effect_is_never_set_against_a_level_that_is_not_identified(tmp_path):
    """The reference level is rare, and the commonest coincides with a level of another column."""
    rng = np.random.default_rng(0)
    kind = np.r_[["a", "a"], rng.choice(["b", "c", "d"], 298, p=[0.6, 0.25, 0.15])]
    other = np.where(kind == "b", "p", rng.choice(["q", "r"], 300))
    table = pd.DataFrame({"kind": kind, "other": other, "x": rng.normal(size=300)})
    table["y"] = 5 * (kind == "c") + table.x + rng.normal(size=300)
    table.to_csv(tmp_path / "t.csv", index=False)
    page = html.unescape(report(tmp_path, "fit", str(tmp_path / "t.csv"), "--target", "y"))
    peer = smf.ols("y ~ kind + I(other == 'q') + x", table).fit().params
    assert f"{peer['kind[T.c]'] - peer['kind[T.d]']:.3g} lower where 'kind' is 'd' and not 'c'" in page
