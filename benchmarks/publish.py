"""Write a group's table into docs/speed.md, and draw the README's chart."""

import re
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.harness import Row, table

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
CHART = PAGE.parent / "images" / "speed.png"
OPENING = "headlines"  # the comment above the page's first table
HEADLINES = {  # each bar's label, and how its job begins
    "Least squares, 2,000,000 × 20": "Default fit, 2,000,000 × 20",
    "Least squares, 100,000 × 700": "Default fit, 100,000 × 700",
    "Least squares, 100 × 1": "Default fit, 100 × 1",
    "Ridge, 100 × 2,000": "Ridge, 100 × 2,000",
    "Sparse ridge, 500,000 × 100,000": "Sparse ridge",
    "Five epochs of SGD, 2,000,000 × 20": "Five shuffled epochs, sgd, 2,000,000 × 20",
    "Cross-validated lasso, 200,000 × 100": "Lasso, 200,000 × 100",
    "Logistic, 1,000,000 × 20": "Logistic, 1,000,000 × 20",
    "Quantile, 1,000,000 × 20": "Quantile 0.9, 1,000,000 × 20",
    "Three categories, up to 100,000 levels": "1,000,000 rows, 4 numbers, levels: 100,000, 5,000",
    "A formula and its summary, 1,000,000 rows": "Frame of 1,000,000 rows",
    "The command, on a 411 MB CSV": "`gradfit fit`, 411 MB",
}
_ROW = re.compile(r"^\| (?P<job>[^|]+) \|[^|]+\| (?P<peer>[^|]+) \|[^|]+\| (?P<ratio>[\d.]+)×.*", re.M)


class Headline(NamedTuple):
    ratio: float
    label: str
    peer: str
    line: str


def headlines(page: str) -> list[Headline]:
    """For each of those jobs, its row against the fastest peer.

    They are read from the groups' tables, so that the opening table and the chart agree with those."""
    rows = list(_ROW.finditer(_with_table(page, OPENING, "")))
    found = []
    for label, job in HEADLINES.items():
        of_job = [row for row in rows if row["job"].startswith(job)]
        if of_job:
            row = min(of_job, key=lambda row: float(row["ratio"]))
            line = row[0].replace(row["job"], label, 1)
            found.append(Headline(float(row["ratio"]), label, row["peer"], line))
    return sorted(found)


def chart(bars: list[Headline]) -> Figure:
    figure = Figure((8, 5), layout="constrained")
    ax = figure.subplots()
    labels, ratios = [f"{bar.label}\nagainst {bar.peer}" for bar in bars], [bar.ratio for bar in bars]
    colours = ["#0072B2" if ratio >= 1 else "#D55E00" for ratio in ratios]
    drawn = ax.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    ax.bar_label(drawn, [f"{ratio:.3g}×" for ratio in ratios], padding=3)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", xlim=(min(*ratios, 1) / 1.7, max(ratios) * 1.7))
    ax.set_xlabel("times as fast as the fastest peer, on two cores")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params(axis="y", labelsize=8, length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    return figure


def groups() -> list[str]:
    """The groups that the page has a place for."""
    return re.findall(r"^<!-- benchmarks (\S+) -->$", PAGE.read_text("utf-8"), flags=re.M)


def _with_table(page: str, comment: str, markdown: str) -> str:
    """Replace the tables under a comment."""
    line = f"<!-- {comment} -->\n"
    return re.sub(rf"{re.escape(line)}(\n(\|.*\n)+)*", lambda _: f"{line}\n{markdown}\n", page)


def publish(group: str, rows: list[Row]) -> None:
    """Replace a group's tables, and the opening table and the chart if they change with it."""
    before = PAGE.read_text("utf-8")
    after = _with_table(before, f"benchmarks {group}", table(rows))
    if (bars := headlines(after)) != headlines(before):
        after = _with_table(after, OPENING, "\n".join([Row.HEADER, *(bar.line for bar in bars[::-1])]))
        chart(bars).savefig(CHART, dpi=100)
    PAGE.write_text(after, "utf-8")
