"""Write a whole run into docs/speed.md, and draw the README's chart."""

import re
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import Row, table

DOCS = Path(__file__).parents[1] / "docs"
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


def chart(rows: list[Row]) -> Figure:
    shown = [
        next(r for r in rows if r.job.startswith(job) and r.peer.startswith(peer)) for job, peer in HEADLINES
    ]
    shown.sort(key=lambda row: row.ratio)
    figure = Figure((8, 4.2), layout="constrained")
    ax = figure.subplots()
    labels = [f"{row.job.replace('`', '')}\nagainst {row.peer}" for row in shown]
    ax.bar_label(ax.barh(labels, [row.ratio for row in shown], color="#0072B2"), fmt="%.1f×", padding=3)
    ax.axvline(1, color="black", linewidth=1)
    ax.set_xlabel("times as fast as the peer, on two cores")
    ax.tick_params(axis="y", labelsize=8, length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.margins(x=0.08)
    return figure


def publish(rows: list[Row]) -> None:
    page = DOCS / "speed.md"
    text = re.sub(
        r"\| Job \| gradfit .*?(?=\n\n|\n?\Z)",
        lambda _: table(rows),
        page.read_text("utf-8"),
        count=1,
        flags=re.S,
    )
    page.write_text(text, "utf-8")
    chart(rows).savefig(DOCS / "images" / "speed.png", dpi=100)
