"""The tutorial's output, pictures and notebook come from its own code, and its lessons are true."""

import json
import runpy
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import gradfit

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
MAKER = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "make_tutorial.py")))
PAGE = (DOCS / "tutorial.md").read_text("utf-8")
CELLS = list(MAKER.CELL.finditer(PAGE))
STALE = "Run: python examples/make_tutorial.py"


def thumbnail(file):
    """Coarse enough that another version of matplotlib or of a font gives much the same."""
    with Image.open(file) as image:
        image.seek(getattr(image, "n_frames", 1) - 1)
        return np.asarray(image.convert("RGB").resize((48, 20), Image.Resampling.BOX), dtype=float)


def test_the_tutorial_runs_in_an_empty_folder_and_gives_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        # Before 3.10.7, matplotlib draws deprecations from pyparsing that count as UserWarnings too.
        warnings.simplefilter("ignore", DeprecationWarning)
        names = MAKER.main(tmp_path)
    check_pictures(tmp_path / "images")
    check_output((tmp_path / "tutorial.md").read_text("utf-8"))
    check_lessons(SimpleNamespace(**names))


def check_pictures(folder):
    made = {file.name: thumbnail(file) for file in folder.iterdir()}
    assert made.keys() == {file.name for file in (DOCS / "images").iterdir()} - {"speed.png"}  # a benchmark's
    assert all(f"images/{name}" in PAGE for name in made)
    kept = {name: thumbnail(DOCS / "images" / name) for name in made}
    for name, picture in made.items():
        assert min(kept, key=lambda other: abs(kept[other] - picture).mean()) == name, STALE


def check_output(page):
    """The first lessons' figures are plain arithmetic. Later ones have last digits that vary by machine."""
    assert page.split("## A rate too small")[0] == PAGE.split("## A rate too small")[0], STALE
    for fresh, kept in zip(MAKER.CELL.finditer(page), CELLS, strict=True):
        assert ("```text" in fresh[0]) == ("```text" in kept[0]), STALE


def check_lessons(t):
    def last_losses(runs):
        return np.array([run.history_["loss"][-1] for run in runs.values()])

    lowest = np.linalg.lstsq(t.A, t.y)[1][0] / 200
    np.testing.assert_allclose([t.model.intercept_, t.model.coef_[0]], [t.theta0, t.theta1])
    np.testing.assert_allclose(t.theta, [t.theta0, t.theta1])
    assert [run.status for run in t.rates] == ["too slow", "converged", "diverged"]
    constant, decayed, frozen = last_losses(t.decays) - lowest
    assert decayed < constant / 5 < frozen / 100
    assert np.ptp(t.decays["too much decay"].history_["loss"]) < 1e-9
    assert (t.default.converged_, t.default.n_iter_) == (True, 1)
    plain, momentum, adam = last_losses(t.optimizers) - lowest
    assert max(momentum, adam) < plain / 100
    assert t.degrees.best.label == "2"
    assert [found.success for found in t.ravine.values()] == [True, False]
    assert len({tuple(found.x.round(2)) for found in t.dips.values()}) == 4


@pytest.mark.parametrize("cell", [cell for cell in CELLS if cell["image"]], ids=lambda cell: cell["image"])
def test_a_picture_was_drawn_by_the_block_above_it(cell):
    with Image.open(DOCS / cell["image"]) as image:
        recorded = image.info["comment"]
    assert MAKER.fingerprint(cell["code"]) in str(recorded), STALE


def test_the_notebook_has_the_pages_code_and_words():
    text = (DOCS / "tutorial.ipynb").read_text("utf-8")
    assert text == MAKER.notebook(PAGE), STALE
    code = ["".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    assert [each.removesuffix(";") for each in code] == [cell["code"].strip() for cell in CELLS]
    assert len(CELLS) == PAGE.count("```python")
    assert "images/" not in text


def test_the_installed_table_is_the_example():
    assert gradfit.example_path("houses.csv").read_text() == (ROOT / "examples" / "houses.csv").read_text()
    with pytest.raises(gradfit.InputError, match=r"examples are: houses\.csv"):
        gradfit.example_path("flats.csv")
