"""Users' names on a picture: as written, in any script for which the machine has a font."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib.ft2font import FT2Font

from gradfit.analysis.display import clipped, harmless, width


def lettered(text: str, limit: int = 44) -> str:
    return clipped(harmless(text), limit)


def wrapped(text: str, limit: int) -> str:
    """On two lines of about `limit` cells, if one is too short."""
    text = lettered(text, 2 * limit - 6)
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
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return characters
    return frozenset(c for c in characters if not (font.scalable and font.get_char_index(ord(c))))


@lru_cache(maxsize=1)
def _installed() -> list[str]:
    """Plain sans-serif faces first. matplotlib's own list misses fonts installed since it was made."""

    def rank(path: str) -> tuple[bool, bool, str]:
        name = path.lower()
        fancy = any(word in name for word in ("bold", "italic", "oblique", "light", "thin", "black", "mono"))
        return fancy, not any(word in name for word in ("sans", "hei", "gothic")), name

    paths = font_manager.findSystemFonts()
    return sorted((p for p in paths if not any(w in p.lower() for w in ("lastresort", "emoji"))), key=rank)


@lru_cache(maxsize=256)
def _fallbacks(characters: frozenset[str]) -> list[str]:
    wanted = frozenset(c for c in characters if not c.isascii())
    missing = wanted and _lacking(font_manager.findfont(font_manager.FontProperties()), wanted)
    families: list[str] = []
    for path in _installed() if missing else ():
        if (left := _lacking(path, missing)) != missing:
            with suppress(OSError, RuntimeError):
                if all(known.fname != path for known in font_manager.fontManager.ttflist):
                    font_manager.fontManager.addfont(path)
                families.append(FT2Font(path).family_name)
                if not (missing := left):
                    break
    return families
