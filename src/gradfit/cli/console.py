"""Results go to standard output, and everything else to standard error."""

import errno
import json
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from gradfit.analysis.display import harmless


@contextmanager
def _writing() -> Iterator[None]:
    """Report a pipe whose reader has gone as a broken pipe. Windows calls it an invalid argument."""
    try:
        yield
    except OSError as fault:
        if fault.errno == errno.EINVAL:
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from fault
        raise


@_writing()
def result(text: str) -> None:
    """Print text for a person to read, with any control character in it made harmless."""
    print("\n".join(map(harmless, text.split("\n"))), flush=True)


@_writing()
def result_as_json(data: object) -> None:
    print(json.dumps(data, indent=2), flush=True)  # ASCII, and so right in any console's encoding


@_writing()
def result_as_bytes(data: bytes | memoryview) -> None:
    """Write whole lines of UTF-8. Only a terminal gets them in its own encoding, and made harmless."""
    if sys.stdout.isatty():
        result(str(data, "utf-8").removesuffix("\n"))
        return
    rest = memoryview(data)
    while rest:  # an unbuffered stream may take only a part
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


@_writing()
def remark(sentences: Iterable[str], label: str = "") -> None:
    """Print each sentence on a line of standard error, after `label`."""
    for sentence in sentences:
        print(label + harmless(sentence), file=sys.stderr, flush=True)


def warn(sentences: Iterable[str]) -> None:
    remark(sentences, "Warning: ")


def note(sentences: Iterable[str]) -> None:
    remark(sentences, "Note: ")


def error(sentence: str) -> None:
    remark([sentence], "Error: ")


def quoted(word: str) -> str:
    """The word as it must be typed in a shell."""
    if word.isalnum():
        return word
    if os.name == "nt":
        return '"' + word.replace('"', '""') + '"'
    return shlex.quote(word)


def adding(option: str, values: Sequence[str]) -> str:
    """Advice to add an option for each of the values, or a switch if there is none, in words to paste."""
    return "add " + (" ".join(f"--{option} {quoted(value)}" for value in values) or f"--{option}")


@contextmanager
def row_counter(verb: str) -> Iterator[Callable[[int], None]]:
    """Give a function that takes the rows done so far. A terminal shows them, once a second has passed."""
    if not sys.stderr.isatty():
        yield lambda rows: None
        return
    from tqdm import tqdm

    with tqdm(desc=verb, unit=" rows", unit_scale=True, delay=1, leave=False) as bar:
        yield lambda rows: bar.update(rows - bar.n)
