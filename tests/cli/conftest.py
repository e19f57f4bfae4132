import io
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest

from gradfit.cli.process import run


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `gradfit` in this process, beside a copy of houses.csv. The first argument is split at spaces."""
    shutil.copy(Path(__file__).parents[2] / "examples" / "houses.csv", tmp_path)
    monkeypatch.chdir(tmp_path)

    def call(words, *more):
        status = run([*words.split(), *map(str, more)])
        return Result(status, *capsys.readouterr())

    return call
