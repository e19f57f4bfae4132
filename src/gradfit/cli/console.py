"""Results go to standard output, and everything else to standard error."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gradfit.analysis.display import harmless


def result(text: str) -> None:
    print("\n".join(map(harmless, text.split("\n"))), flush=True)


def result_as_json(data: Any) -> None:
    print(json.dumps(data, indent=2), flush=True)  # ASCII, and so right in any console's encoding


def result_as_bytes(data: Any) -> None:
    """Whole lines of UTF-8. Only a terminal gets them in its own encoding, and made harmless."""
    if sys.stdout.isatty():
        result(str(data, "utf-8").removesuffix("\n"))
        return
    rest = memoryview(data)
    while rest:  # an unbuffered stream may take only a part
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


def remark(sentences: Iterable[str], label: str = "") -> None:
    """One line each."""
    for sentence in sentences:
        print(label + harmless(sentence), file=sys.stderr, flush=True)


def warn(sentences: Iterable[str]) -> None:
    remark(sentences, "Warning: ")


def note(sentences: Iterable[str]) -> None:
    remark(sentences, "Note: ")


def error(sentence: str) -> None:
    remark([sentence], "Error: ")


def quoted(word: str) -> str:
    """As it is typed in a shell."""
    if os.name == "nt":
        return word if word.isalnum() else '"' + word.replace('"', '""') + '"'
    return word if word.isalnum() else shlex.quote(word)


def adding(option: str, columns: Sequence[str]) -> str:
    """Advice with options that can be pasted."""
    return "add " + " ".join(f"--{option} {quoted(name)}" for name in columns)


@contextmanager
def row_counter(verb: str) -> Iterator[Callable[[int], None]]:
    """Takes the rows done so far, and shows them on a terminal once the work has taken a second."""
    if not sys.stderr.isatty():
        yield lambda rows: None
        return
    from tqdm import tqdm

    with tqdm(desc=verb, unit=" rows", unit_scale=True, delay=1, leave=False) as bar:
        yield lambda rows: bar.update(rows - bar.n)
