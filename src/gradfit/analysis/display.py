"""Numbers, names and tables as text for a terminal or a page."""

import html
import math
import unicodedata
from collections.abc import Sequence

# Unicode's categories.
_UNSAFE = {"Cc", "Cs", "Zl", "Zp"}  # controls, lone surrogates, and ends of lines and paragraphs
_ZERO_WIDTH = {"Mn", "Me", "Cf"}  # marks on the character before, and invisible formatting

_REORDERING = {*range(0x202A, 0x202F), *range(0x2066, 0x206A)}  # overrides of the writing direction
_LONGEST_WHOLE = 1e12  # from which a number is easier to read with an exponent
_FIVE_DIGITS = 9999.5
_LISTED_WIDTH = 60  # of a name in a sentence, which has more room than a table's cell


def harmless(text: str) -> str:
    """Spell out as an escape whatever could steer a terminal, or reorder a line."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _UNSAFE or ord(c) in _REORDERING else c for c in text
    )


def width(text: str) -> int:
    """Return how many of a terminal's cells some text takes."""
    if text.isascii():
        return len(text)
    visible = (c for c in text if unicodedata.category(c) not in _ZERO_WIDTH)
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in visible)


def clipped(text: str, limit: int = 48) -> str:
    """Shorten text to `limit` cells. The middle goes, since a level or a power is named at the end."""
    if width(text) <= limit:
        return text
    head, tail = text[: limit // 2], text[-(limit // 2) :]
    while width(short := f"{head}...{tail}") > limit:
        head, tail = head[:-1], tail[1:]
    return short


def number(value: float | None, digits: int = 4) -> str:
    """Write a number to `digits` significant digits, or to the unit if that is more."""
    if value is None or not math.isfinite(value):
        return "-"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < _LONGEST_WHOLE else f"{value:.{digits}g}"


def cell_value(value: float, digits: int = 4) -> str:
    """Write a column's value as `number` does, but with no comma in four digits, since it may be a year."""
    text = number(value, digits)
    return text.replace(",", "") if abs(value) < _FIVE_DIGITS else text


def per_cent(share: float) -> str:
    """Write a share as a percentage of three significant digits."""
    return f"{number(100 * share, 3)}%"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 row" and "2,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], limit: int = 8) -> str:
    """Write names as in 'a', 'b' and 'c'. Those past the limit are only counted."""
    words = [f"'{clipped(name, _LISTED_WIDTH)}'" for name in names[:limit]]
    if len(names) > limit:
        words.append(f"{len(names) - limit:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def text_table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Align columns: the first `left` of them to the left, and the rest to the right."""
    cells = [[harmless(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]

    def padded(at: int, cell: str) -> str:
        padding = " " * (widths[at] - width(cell))
        return cell + padding if at < left else padding + cell

    return "\n".join("  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in cells)


def html_text(text: str) -> str:
    return html.escape(harmless(text))


def html_heading(text: str) -> str:
    return f"<p><b>{html_text(text)}</b></p>"


def html_paragraphs(sentences: Sequence[str]) -> str:
    return "".join(f"<p>{html_text(each)}</p>" for each in sentences)


def html_table(rows: Sequence[Sequence[str]]) -> str:
    """Write a table whose first row is the header, and whose first column is text."""

    def line(tag: str, row: Sequence[str]) -> str:
        sides = ["left"] + ["right"] * (len(row) - 1)
        pairs = zip(sides, map(html_text, row), strict=True)
        cells = "".join(f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in pairs)
        return f"<tr>{cells}</tr>"

    body = "".join(line("td", row) for row in rows[1:])
    return f"<table><thead>{line('th', rows[0])}</thead><tbody>{body}</tbody></table>"
