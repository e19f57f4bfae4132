"""The cache of compiled kernels never stops a fit, and never runs the wrong code."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from gradfit.kernels import cache
from gradfit.kernels.compiler import kernel

ARGUMENTS = [np.array([1.5, 2.5]), np.array([1.5, 4.5], np.float32)]


def second_less_first(values):
    return values[1] - values[0]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def compilations():
    """Call a new kernel, as a new process would, on two types. Returns how many it did not find cached."""
    fresh = kernel(second_less_first)
    assert [fresh(values) for values in ARGUMENTS] == [1, 3]
    return sum(fresh.stats.cache_misses.values())


def files_in(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    assert len(files) == len(ARGUMENTS)
    return files


def flip_a_bit(contents):
    middle = len(contents) // 2
    return contents[:middle] + bytes([contents[middle] ^ 1]) + contents[middle + 1 :]


DAMAGE = {
    "emptied": lambda contents: b"",
    "cut short": lambda contents: contents[:-10],
    "zeroed": lambda contents: bytes(len(contents)),
    "one bit flipped": flip_a_bit,
}


def test_each_signature_is_compiled_once(folder):
    assert [compilations(), compilations()] == [2, 0]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_mended(folder, damage):
    compilations()
    path = files_in(folder)[0]
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


def test_code_under_another_signatures_name_is_not_run(folder):
    compilations()
    one, other = files_in(folder)
    contents = one.read_bytes()
    one.write_bytes(other.read_bytes())
    other.write_bytes(contents)
    assert [compilations(), compilations()] == [2, 0]


def test_a_change_in_any_source_compiles_again_and_leaves_no_stale_file(folder, monkeypatch):
    assert {"update.py", "loss.py", "optimizers.py"} <= {path.name for path in cache._SOURCES}
    compilations()
    monkeypatch.setattr(cache, "_VERSION", cache._VERSION + 1)
    assert compilations() == 2
    files_in(folder)


def test_a_file_that_can_be_neither_read_nor_written_only_costs_time(folder):
    compilations()
    path = files_in(folder)[0]
    path.unlink()
    path.mkdir()
    assert [compilations(), compilations()] == [1, 1]


def test_a_full_disk_only_costs_time(folder, monkeypatch):
    def refuse(path, contents):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert [compilations(), compilations()] == [2, 2]


def test_with_no_folder_to_write_to_each_process_compiles(folder, monkeypatch):
    def refuse(path, exist_ok):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "makedirs", refuse)
    assert [compilations(), compilations()] == [2, 2]


def test_an_error_in_compiling_reaches_the_caller(folder):
    with pytest.raises(numba.TypingError):
        kernel(second_less_first)(1.0)


def test_a_kernel_can_be_called_from_other_compiled_code(folder):
    callee = kernel(second_less_first)
    assert numba.njit(lambda values: 2 * callee(values))(ARGUMENTS[0]) == 2


# Ctrl-C arrives just as LLVM hands over the kernel's code, in a callback that swallows any exception.
INTERRUPTED = """
import signal, threading, time
import numpy as np
from numba.core.codegen import CPUCodeLibrary

hand_over = CPUCodeLibrary._object_compiled_hook.__func__

def interrupted(cls, module, code):
    if module.name == "dot":
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.05)
    hand_over(cls, module, code)

CPUCodeLibrary._object_compiled_hook = classmethod(interrupted)
signal.signal(signal.SIGINT, signal.default_int_handler)
from gradfit.kernels.lbfgs import dot
try:
    dot(np.ones(3), np.ones(3))
except KeyboardInterrupt:
    print("interrupted, and then", dot(np.ones(3), np.ones(3)))
"""


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_while_compiling_is_raised_and_does_no_harm(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED], env=environment, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("interrupted, and then 3.0\n", "")
