"""Users' names on a picture: as written, in any script for which the machine has a font."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib.ft2font import FT2Font

from gradfit.analysis.display import clipped, harmless, width

# Words in the name of a font's file.
_STYLED = ("bold", "italic", "oblique", "light", "thin", "black", "mono")
_SANS_SERIF = ("sans", "hei", "gothic")
_NOT_LETTERS = ("lastresort", "emoji")
_WRAPPING_SLACK = 6  # cells kept free on two lines, so that the break can fall on a space


def lettered(text: str, limit: int = 44) -> str:
    """The text made harmless, and cut to `limit` cells."""
    return clipped(harmless(text), limit)


def wrapped(text: str, limit: int) -> str:
    """The text on one line of `limit` cells or, if that is too short, on two."""
    text = lettered(text, 2 * limit - _WRAPPING_SLACK)
    if width(text) <= limit:
        return text
    middle = text.find("...") + 3 if "..." in text else len(text) // 2
    spaces = [
        at for at, c in enumerate(text) if c == " " and max(width(text[:at]), width(text[at:])) <= limit
    ]
    at = min(spaces, key=lambda at: abs(at - middle), default=middle)
    return f"{text[:at]}\n{text[at:].lstrip()}"


def as_written(*texts: str) -> dict[str, Any]:
    """Properties for matplotlib text: `$` starts no formula, and other fonts supply missing characters."""
    families = [*rcParams["font.family"], *_fallbacks(frozenset("".join(texts)))]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def _lacking(path: str, characters: frozenset[str]) -> frozenset[str]:
    """Those of the characters that the font at `path` cannot draw."""
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return characters
    return frozenset(c for c in characters if not (font.scalable and font.get_char_index(ord(c))))


@lru_cache(maxsize=1)
def _installed() -> list[str]:
    """The fonts' paths, with plain sans-serif faces first. matplotlib's own list misses the newest."""

    def rank(path: str) -> tuple[bool, bool, str]:
        name = path.lower()
        styled = any(word in name for word in _STYLED)
        serif = not any(word in name for word in _SANS_SERIF)
        return styled, serif, name

    paths = font_manager.findSystemFonts()
    usable = [path for path in paths if not any(word in path.lower() for word in _NOT_LETTERS)]
    return sorted(usable, key=rank)


@lru_cache(maxsize=256)
def _fallbacks(characters: frozenset[str]) -> list[str]:
    """Font families that supply the characters which the default font lacks."""
    missing = frozenset(c for c in characters if not c.isascii())
    if missing:
        missing = _lacking(font_manager.findfont(font_manager.FontProperties()), missing)
    if not missing:
        return []
    families = []
    for path in _installed():
        still_missing = _lacking(path, missing)
        if still_missing != missing:
            with suppress(OSError, RuntimeError):
                families.append(_registered_family(path))
                missing = still_missing
        if not missing:
            break
    return families


def _registered_family(path: str) -> str:
    """Make sure that matplotlib knows a font, and return the name to ask for it by."""
    if all(known.fname != path for known in font_manager.fontManager.ttflist):
        font_manager.fontManager.addfont(path)
    return FT2Font(path).family_name
