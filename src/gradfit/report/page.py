"""The pieces of a page. Each takes plain text and gives HTML, so that users' text stays text."""

import io
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gradfit.analysis.display import html_table, html_text
from gradfit.analysis.summary import SHOWN_TERMS, Summary
from gradfit.version import __version__

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
# Text stays text in the SVG, and so shows in the reader's fonts, whichever ones this machine lacks.
_DRAWING = {"svg.fonttype": "none", "svg.hashsalt": "gradfit", "font.size": 10.5}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_PICTURE_WIDTH = 4.8  # inches: narrow enough to be read on a phone
_RASTER_DPI = 150  # of the parts that are stored as images, such as thousands of dots


def page(title: str, *parts: str) -> str:
    """A whole page, from its title and the HTML of its parts."""
    css = files("gradfit.report").joinpath("page.css").read_text("utf-8")
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
<title>{html_text(title)}</title>
<style>{css}</style>
</head>
<body>
<h1>{html_text(title)}</h1>
{"".join(parts)}
<footer>Made with gradfit {__version__}.</footer>
</body>
</html>
"""


def section(heading: str, *parts: str) -> str:
    """The HTML of some parts under a heading, or nothing if they are all empty."""
    if not any(parts):
        return ""
    return f"<section><h2>{html_text(heading)}</h2>\n{''.join(parts)}</section>\n"


def paragraphs(sentences: Iterable[str], kind: str = "") -> str:
    """A paragraph for each sentence that is not empty. `kind` is a class of the style sheet."""
    opening = f'<p class="{kind}">' if kind else "<p>"
    return "".join(f"{opening}{html_text(each.strip())}</p>\n" for each in sentences if each)


def summary_tables(summary: Summary, limit: int = SHOWN_TERMS) -> str:
    """A summary's first `limit` terms with their footnotes, its tests of whole columns, and its scores."""
    columns = summary.column_table()
    # A page would close up the wide spaces between the scores.
    scores = [line.replace("   ", " · ") for line in (*summary.scores(), *summary.tests())]
    parts = [
        table(summary.table(limit), "terms"),
        paragraphs(summary.footnotes(limit), "aside"),
        table(columns, "columns") if columns else "",
        paragraphs(scores, "aside"),
    ]
    return "".join(parts)


def table(rows: Sequence[Sequence[str]], kind: str) -> str:
    return f'<div class="table {kind}">{html_table(rows)}</div>\n'


def bars(header: Sequence[str], rows: Iterable[tuple[str, float, str]]) -> str:
    """A table whose rows each have a name, a share drawn as a bar, and some words."""
    head = "".join(f"<th>{html_text(each)}</th>" for each in header)
    body = "".join(
        f'<tr><td>{html_text(name)}</td><td><span style="width:{min(share, 1):.1%}"></span>{share:.0%}</td>'
        f"<td>{html_text(words)}</td></tr>"
        for name, share, words in rows
    )
    return f'<table class="bars"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>\n'


def gallery(pictures: Iterable[str]) -> str:
    joined = "".join(pictures)
    return f'<div class="pictures">\n{joined}</div>\n' if joined else ""


def picture(draw: Callable[..., Axes], caption: str, height: float = 3.6, has_panels: bool = False) -> str:
    """What `draw(ax=...)` draws, as inline SVG with a caption. `height` is in inches.

    The layout leaves no room for the labels of further panels, so such a picture is measured again."""
    svg = io.StringIO()
    with style.context(["default", _DRAWING]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure((_PICTURE_WIDTH, height), layout="constrained")
        draw(ax=figure.add_subplot())
        figure.savefig(
            svg,
            format="svg",
            dpi=_RASTER_DPI,
            metadata=_NO_METADATA,
            bbox_inches="tight" if has_panels else None,
        )
    # Inline, it needs no prologue or namespaces, and its groups' ids would clash with the next one's.
    head, _, body = svg.getvalue().partition("<svg")[2].partition(">")
    box = re.search(r'viewBox="[^"]*"', head)
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    opening = f'<svg {box[0] if box else ""} role="img" aria-label="{html_text(caption)}">'
    return f"<figure>{opening}{body}<figcaption>{html_text(caption)}</figcaption></figure>\n"
