"""The benchmarks' own plumbing. Nothing here is timed."""

import shutil

import pytest

from benchmarks import publish, r
from benchmarks.harness import Row, Skipped


@pytest.fixture
def page(tmp_path, monkeypatch):
    shutil.copy(publish.PAGE, tmp_path / "speed.md")
    monkeypatch.setattr(publish, "PAGE", tmp_path / "speed.md")
    monkeypatch.setattr(publish, "CHART", tmp_path / "speed.png")
    return publish.PAGE


@pytest.mark.parametrize("group", ["specialists", "statistics", "cluster"])
def test_publishing_a_group_replaces_its_table_and_nothing_else(page, group):
    before = page.read_text("utf-8").split("\n## ")
    publish.publish(group, [Row("An old job", 1, "a peer", 2, "")])
    publish.publish(group, [Row("A new job", 1, "a peer", 3, "")])
    after = page.read_text("utf-8").split("\n## ")
    (changed,) = (new for old, new in zip(before, after, strict=True) if old != new)
    assert changed.endswith(
        f"<!-- benchmarks {group} -->\n\n{Row.HEADER}\n| A new job | 1 s | a peer | 3 s | 3.00× |  |\n"
    )
    assert not publish.CHART.exists()


def test_a_new_headline_figure_redraws_the_chart(page):
    publish.publish("files", [Row("`gradfit fit`, 411 MB CSV", 1, "a peer", 7.5, "")])
    assert (7.5, "`gradfit fit`, 411 MB CSV", "a peer") in publish.headlines(page.read_text("utf-8"))
    assert publish.CHART.read_bytes().startswith(b"\x89PNG")


def test_without_r_its_peers_are_skipped_with_the_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("RSCRIPT", str(tmp_path / "Rscript"))
    with pytest.raises(Skipped, match="needs R"):
        r.rscript(["fixest"])
