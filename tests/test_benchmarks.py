"""The benchmarks' own plumbing. Nothing here is timed."""

import shutil
from collections import Counter

import pytest

from benchmarks import publish, r
from benchmarks.harness import LessAccurate, Race, Row, Skipped, YardstickRow, table


@pytest.fixture
def page(tmp_path, monkeypatch):
    shutil.copy(publish.PAGE, tmp_path / "speed.md")
    monkeypatch.setattr(publish, "PAGE", tmp_path / "speed.md")
    monkeypatch.setattr(publish, "CHART", tmp_path / "speed.png")
    return publish.PAGE


@pytest.mark.parametrize("group", ["levels", "statistics", "cluster"])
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


def test_a_new_headline_figure_reaches_the_opening_table_and_the_chart(page):
    publish.publish("files", [Row("`gradfit fit`, 411 MB CSV", 1, "a peer", 7.5, "")])
    opening, rest = page.read_text("utf-8").split("\n## ", 1)
    line = "411 MB CSV | 1 s | a peer | 7.5 s | 7.50× |  |"
    assert (opening.count(line), rest.count(line)) == (1, 1)
    assert publish.CHART.read_bytes().startswith(b"\x89PNG")


def test_every_contender_has_as_many_tries_and_yardsticks_stand_apart():
    calls = Counter()
    ours, peer = (lambda name=name: calls.update([name]) for name in ("ours", "peer"))
    row = Race("A job", ours, {"a peer": peer}, lambda _: 0, tries=4).run()
    assert calls["ours"] == calls["peer"] > 4
    first, second = table([YardstickRow("Another", 1, "a limit", 2, ""), row]).split("\n\n")
    assert ("a peer" in first, "| Yardstick |" in second) == (True, True)


def test_a_race_that_is_won_with_a_worse_answer_gives_no_row():
    with pytest.raises(LessAccurate, match=r"excess 0\.87; 0\.00014"):
        Race("A job", lambda: 0.87, {"a peer": lambda: 0.00014}, float, tries=1).run()


def test_without_r_its_peers_are_skipped_with_the_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("RSCRIPT", str(tmp_path / "Rscript"))
    with pytest.raises(Skipped, match="needs R"):
        r.rscript(["fixest"])
