"""A formula's text as a run of tokens, and errors that point at one of them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, cast

from gradfit.errors import InputError
from gradfit.problem.formula.expression import PLAIN_NAME

MAX_LENGTH = 100_000  # characters: room for several thousand columns by name, and read in a tenth of a second
MAX_DEPTH = 50  # of brackets or operations, so that no walk over a formula nears Python's limit on recursion
_SHOWN = 30  # characters on each side of a fault

TokenKind = Literal["number", "name", "quoted", "text", "symbol", "end"]

_TOKEN = re.compile(
    rf"""
    (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>{PLAIN_NAME})
    | (?P<quoted>`(?:[^`]|``)*+`)
    | (?P<text>"(?:[^"]|"")*+"|'(?:[^']|'')*+')
    | (?P<symbol>\*\*|[=!<>]=|[-+*/:^~(),.=<>&|])
    """,
    re.VERBOSE,
)
_SPACE = re.compile(r"\s*")
BACKTICK_ADVICE = "Put a column's name in backticks if it has spaces or signs, as in `living area`."


class Token(NamedTuple):
    kind: TokenKind
    text: str  # without its quotes
    start: int


class Tokens:
    """A formula's tokens, and how many of them have been taken."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(
                f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
                "A dot stands for all the other columns."
            )
        self._text = text
        self._tokens = list(self._split())
        self._taken = 0
        self._depth = 0

    def _split(self) -> Iterator[Token]:
        at = self._after_space(0)
        while at < len(self._text):
            found = _TOKEN.match(self._text, at)
            if found is None:
                character = self._text[at]
                stray = Token("symbol", character, at)
                if character in "`'\"":
                    raise self.error(f"This {character} is never closed. {BACKTICK_ADVICE}", stray)
                raise self.error(f"{character!r} has no meaning in a formula. {BACKTICK_ADVICE}", stray)
            kind, word = cast(TokenKind, found.lastgroup), found[0]
            if kind in ("quoted", "text"):
                word = word[1:-1].replace(word[0] * 2, word[0])
            yield Token(kind, "**" if (kind, word) == ("symbol", "^") else word, at)
            at = self._after_space(found.end())
        yield Token("end", "", at)

    def _after_space(self, at: int) -> int:
        space = _SPACE.match(self._text, at)
        return space.end() if space else at

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._taken + ahead, len(self._tokens) - 1)]

    def symbol(self, ahead: int = 0) -> str:
        """Return the next token's text if it is a symbol, and otherwise nothing."""
        token = self.peek(ahead)
        return token.text if token.kind == "symbol" else ""

    def has(self, symbol: str) -> bool:
        return any(token.kind == "symbol" and token.text == symbol for token in self._tokens)

    def take(self) -> Token:
        token = self.peek()
        self._taken += 1
        return token

    def skip(self, symbol: str) -> bool:
        """Take the next token if it is this symbol, and say whether it was."""
        if self.symbol() != symbol:
            return False
        self.take()
        return True

    def require(self, symbol: str) -> None:
        if not self.skip(symbol):
            raise self.unexpected(repr(symbol))

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Read something within something else."""
        self._depth += 1
        self.check_depth(self._depth)
        yield
        self._depth -= 1

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.error(f"It has over {MAX_DEPTH} brackets or operations within each other.")

    def unexpected(self, wanted: str) -> InputError:
        """Return the error for a next token that is not what is `wanted`."""
        token = self.peek()
        if token.kind == "end":
            return self.error(f"It ends where {wanted} should follow.")
        advice = "" if token.kind == "symbol" else f" {BACKTICK_ADVICE}"
        return self.error(f"It needs {wanted} here, and has {token.text[:_SHOWN]!r}.{advice}")

    def error(self, fault: str, token: Token | None = None) -> InputError:
        """Return the error for a fault at a token, or else at the next one."""
        start = (token or self.peek()).start
        nearby = self._text[max(start - _SHOWN, 0) : start + _SHOWN]
        return InputError(f"The formula cannot be read at character {start + 1}, in {nearby!r}. {fault}")
