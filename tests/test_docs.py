"""Every example in the README, the docs and the docstrings runs as written."""

import doctest
import importlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


# tests/test_tutorial.py runs the tutorial, with no examples/ beside it.
PYTHON_PAGES = [page for page in PAGES if blocks(page, "python") and page.name != "tutorial.md"]


@pytest.mark.parametrize("page", PYTHON_PAGES, ids=lambda page: page.name)
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    command = [sys.executable, "-X", "utf8", "-c", "\n".join(blocks(page, "python"))]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def commands(page):
    return re.findall(
        r"(?:^ {4}|^\$ |^|bin/)gradfit (\w+ [^`\n]*examples/[^`\n]*)$", page.read_text("utf-8"), re.MULTILINE
    )


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_a_pages_commands_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for line in commands(page):
        command = [sys.executable, "-m", "gradfit", *shlex.split(line, comments=True)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, (line, result.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


MODULES_WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(ROOT / "src" / "gradfit").with_suffix("").parts)
    for path in (ROOT / "src" / "gradfit").rglob("*.py")
    if ">>> " in path.read_text("utf-8")
)


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_docstring_examples(module):
    failed, tried = doctest.testmod(importlib.import_module(f"gradfit.{module}"))
    assert (failed, tried > 0) == (0, True)
