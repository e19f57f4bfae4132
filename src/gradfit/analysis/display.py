"""Numbers, names and tables as text for a terminal or a page."""

import html
import math
import unicodedata
from collections.abc import Sequence

_UNSAFE = {"Cc", "Cs", "Zl", "Zp"}
_REORDERING = {*range(0x202A, 0x202F), *range(0x2066, 0x206A)}


def harmless(text: str) -> str:
    """`text` with whatever could steer a terminal, or reorder a line, spelt out as an escape."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _UNSAFE or ord(c) in _REORDERING else c for c in text
    )


def width(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    marks = ("Mn", "Me", "Cf")
    return sum(
        1 + (unicodedata.east_asian_width(c) in "WF") for c in text if unicodedata.category(c) not in marks
    )


def clipped(text: str, limit: int = 48) -> str:
    """At most `limit` cells. The middle goes, since a level or a power is named at the end."""
    if width(text) <= limit:
        return text
    head, tail = text[: limit // 2], text[-(limit // 2) :]
    while width(short := f"{head}...{tail}") > limit:
        head, tail = head[:-1], tail[1:]
    return short


def number(value: float | None, digits: int = 4) -> str:
    """To `digits` significant digits, or to the unit if that is more."""
    if value is None or not math.isfinite(value):
        return "-"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], limit: int = 8) -> str:
    """'a', 'b' and 'c'"""
    words = [f"'{clipped(name, 60)}'" for name in names[:limit]]
    if len(names) > limit:
        words.append(f"{len(names) - limit:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def text_table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Aligned columns: the first `left` of them to the left, and the rest to the right."""
    cells = [[harmless(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]

    def padded(at: int, cell: str) -> str:
        padding = " " * (widths[at] - width(cell))
        return cell + padding if at < left else padding + cell

    return "\n".join("  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in cells)


def html_text(text: str) -> str:
    return html.escape(harmless(text))


def html_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header, and the first column is text."""

    def line(tag: str, row: Sequence[str]) -> str:
        sides = ["left"] + ["right"] * (len(row) - 1)
        pairs = zip(sides, map(html_text, row), strict=True)
        return (
            "<tr>" + "".join(f'<{tag} style="text-align:{s}">{cell}</{tag}>' for s, cell in pairs) + "</tr>"
        )

    body = "".join(line("td", row) for row in rows[1:])
    return f"<table><thead>{line('th', rows[0])}</thead><tbody>{body}</tbody></table>"
