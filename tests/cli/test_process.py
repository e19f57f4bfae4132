"""The command as a real process."""

import errno
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import click
import pandas as pd
import pytest

from gradfit.cli.process import run

GRADFIT = [sys.executable, "-m", "gradfit"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def imports_of(*words, **options):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *GRADFIT[1:], *words], capture_output=True, **options
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return {line.rpartition(b"|")[2].strip().decode() for line in done.stderr.splitlines()}, done.stdout


def test_help_loads_no_numpy():
    modules, out = imports_of("fit", "--help")
    assert b"--target" in out
    assert "numpy" not in modules


def test_a_fit_from_standard_input_and_a_prediction_load_no_heavy_library(command):
    heavy = {"sklearn", "matplotlib", "pandas"}
    modules, out = imports_of(
        *["fit", "-", "-t", "price", "--json", "-o", "m.json"], input=Path("houses.csv").read_bytes()
    )
    assert json.loads(out)["rows_used"] == 300
    assert not heavy & modules
    assert not heavy & imports_of("predict", "m.json", "houses.csv")[0]


def test_an_ascii_console_gets_escapes_and_a_pipe_gets_the_data_whole(command):
    pd.read_csv("houses.csv").rename(columns={"area": "面積"}).to_csv("t.csv", index=False)
    options = {"capture_output": True, "check": True, "env": os.environ | {"PYTHONIOENCODING": "ascii"}}
    assert (
        b"\\u9762"
        in subprocess.run([*GRADFIT, "fit", "t.csv", "-t", "price", "-o", "m.json"], **options).stdout
    )
    assert subprocess.run([*GRADFIT, "predict", "m.json", "t.csv"], **options).stdout.startswith(
        "面積,".encode()
    )


@posix
def test_a_reader_that_stops_early_ends_it_quietly(command):
    command("fit houses.csv -t price -o m.json")
    pd.concat([pd.read_csv("houses.csv")] * 100).to_csv("long.csv", index=False)
    with subprocess.Popen([*GRADFIT, "predict", "m.json", "long.csv"], stdout=PIPE, stderr=PIPE) as child:
        assert child.stdout.readline().endswith(b",prediction\n")
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


@posix
def test_ctrl_c_stops_a_fit_and_leaves_nothing(command):
    words = (
        "fit houses.csv -t price -o m.json --method sgd --learning-rate 1e-9 --tol none --max-iter 1000000000"
    )
    heed = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}  # a test runner may ignore it
    with subprocess.Popen([*GRADFIT, *words.split(), "--verbose"], stderr=PIPE, **heed) as child:
        try:
            seen = b""
            while b"loss" not in seen and (byte := child.stderr.read(1)):
                seen += byte
            child.send_signal(signal.SIGINT)
            assert b"Traceback" not in child.communicate(timeout=20)[1]
        finally:
            child.kill()
    assert (child.returncode, os.listdir()) == (130, ["houses.csv"])


@posix
def test_a_disk_with_no_room_leaves_the_old_file(command):
    import resource

    command("fit houses.csv -t price -o m.json")
    command("predict m.json houses.csv")  # so that no kernel is left to write to the cache
    Path("out.csv").write_text("old")
    done = subprocess.run(
        [*GRADFIT, "predict", "m.json", "houses.csv", "-o", "out.csv"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert (done.returncode, done.stderr) == (1, b"Error: Cannot write out.csv: File too large.\n")
    assert (Path("out.csv").read_text(), len(os.listdir())) == ("old", 3)


@pytest.mark.parametrize("words", ["show m.json", "show m.json --json", "predict m.json houses.csv"])
def test_a_closed_pipe_as_windows_reports_it_ends_it_quietly(command, monkeypatch, words):
    class ClosedPipe(io.RawIOBase):
        def writable(self):
            return True

        def write(self, data):
            raise OSError(errno.EINVAL, "Invalid argument")

    command("fit houses.csv -t price -o m.json")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(ClosedPipe(), write_through=True))
        result = command(words)
    assert (result.status, result.err) == (141, "")


def test_on_windows_a_star_is_a_pattern_only_among_the_files(command, monkeypatch, capsys):
    houses = pd.read_csv("houses.csv").rename(columns={"area": "h*"})  # which matches houses.csv
    houses[:100].to_csv("part1.csv", index=False)
    houses[100:].to_csv("part2.csv", index=False)
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["gradfit", "fit", "part*.csv", "-t", "price", "--use", "h*", "--json"])
    assert run() == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["rows_used"], list(found["terms"])) == (300, ["intercept", "h*"])


def test_a_files_own_name_is_no_pattern_and_one_that_matches_nothing_is_named(command):
    pd.read_csv("houses.csv")[:50].to_csv("[h]ouses.csv", index=False)
    assert command("fit [h]ouses.csv -t price --json").json["rows_used"] == 50
    assert "no*.csv" in command("fit no*.csv -t price").err
