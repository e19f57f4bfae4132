"""Write a group's table into docs/speed.md, and draw the README's chart."""

import re
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.harness import Row, table

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
CHART = PAGE.parent / "images" / "speed.png"
HEADLINES = [  # how each job and its peer begin
    ("Default fit, 2,000,000 × 20", "NumPy"),
    ("Default fit, 200,000 × 1000", "NumPy"),
    ("Default fit, 1,000,000 × 35, pandas", "Ridge"),
    ("Five shuffled epochs, sgd, 2,000,000 × 20", "SGD"),
    ("Sparse ridge", "Ridge"),
    ("Degree 3", "Polynomial"),
    ("Lasso, 500,000", ""),
    ("Default fit, 100 × 1", "Linear"),
    ("`gradfit fit`, 411 MB", ""),
]


class Bar(NamedTuple):
    ratio: float
    job: str
    peer: str


def headlines(page: str) -> list[Bar]:
    """The chart's bars, read from the page's tables, so that the two cannot disagree."""
    cells = re.findall(r"^\| ([^|]+) \|[^|]+\| ([^|]+) \|[^|]+\| ([\d.]+)×", page, flags=re.M)
    bars = sorted(Bar(float(ratio), job, peer) for job, peer, ratio in cells)
    return sorted(
        next(bar for bar in bars if bar.job.startswith(job) and bar.peer.startswith(peer))
        for job, peer in HEADLINES
    )


def chart(bars: list[Bar]) -> Figure:
    figure = Figure((8, 4.2), layout="constrained")
    ax = figure.subplots()
    labels = [f"{bar.job.replace('`', '')}\nagainst {bar.peer}" for bar in bars]
    ax.bar_label(ax.barh(labels, [bar.ratio for bar in bars], color="#0072B2"), fmt="{:.3g}×", padding=3)
    ax.axvline(1, color="black", linewidth=1)
    ax.set_xlabel("times as fast as the peer, on two cores")
    ax.tick_params(axis="y", labelsize=8, length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.margins(x=0.08)
    return figure


def groups() -> list[str]:
    """The groups that the page has a place for."""
    return re.findall(r"^<!-- benchmarks (\S+) -->$", PAGE.read_text("utf-8"), flags=re.M)


def publish(group: str, rows: list[Row]) -> None:
    """Replace the table under the group's comment, and draw the chart again if that changes it."""
    before = PAGE.read_text("utf-8")
    comment = f"<!-- benchmarks {group} -->\n"
    after = re.sub(rf"{re.escape(comment)}(\n(\|.*\n)+)*", lambda _: f"{comment}\n{table(rows)}\n", before)
    PAGE.write_text(after, "utf-8")
    if headlines(after) != headlines(before):
        chart(headlines(after)).savefig(CHART, dpi=100)
