"""The command as a process: its streams, signals and exit status."""

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from gradfit.cli.commands import gradfit
from gradfit.cli.console import error
from gradfit.errors import DivergenceError, InputError

_INTERRUPTED, _CLOSED_PIPE = 130, 141  # as a shell reports those signals
_RARE_COLLECTIONS = 200_000, 50, 50  # the usual ones, during the imports, take a tenth of a small fit


def run(arguments: list[str] | None = None) -> int:
    """Run the command, and return its exit status. A user's mistake becomes one message."""
    try:
        # On Windows, click would take the * of a column's name or a formula for a pattern of files.
        status = gradfit.main(arguments, "gradfit", standalone_mode=False, windows_expand_args=False)
        sys.stdout.flush()
        return status or 0
    except click.ClickException as mistake:
        mistake.show()
        return mistake.exit_code
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except BrokenPipeError:
        return _CLOSED_PIPE
    except SystemExit as end:  # click turns a broken pipe into an exit with a status
        return _CLOSED_PIPE if end.code else 0
    except (InputError, DivergenceError) as mistake:
        error(str(mistake))
    except OSError as fault:
        error(f"Cannot write {fault.filename or 'the output'}: {fault.strerror or fault}.")
    except MemoryError:
        error("There is not enough memory. Use fewer columns or levels, or a lower --degree.")
    return 1


def main() -> NoReturn:
    """Set the process up, run the command, and exit."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a half-written file is removed
    gc.set_threshold(*_RARE_COLLECTIONS)
    status = run()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)  # every file is closed, and unloading the libraries would take as long as a small fit
