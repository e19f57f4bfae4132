"""The group of commands."""

from typing import Any

import click

from gradfit.cli.compare import compare
from gradfit.cli.evaluate import evaluate
from gradfit.cli.fit import fit
from gradfit.cli.predict import predict
from gradfit.cli.show import show
from gradfit.version import __version__


class _Commands(click.Group):
    """Lists the commands in the order given, which is that of their use, and not by name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


_CONTEXT: dict[str, Any] = {
    "help_option_names": ["-h", "--help"],
    "max_content_width": 100,
    "token_normalize_func": lambda name: name.replace("_", "-"),  # --learning_rate, as Python spells it
}


@click.group(cls=_Commands, commands=[fit, predict, evaluate, show, compare], context_settings=_CONTEXT)
@click.version_option(__version__, message="gradfit %(version)s")
def gradfit() -> None:
    """Linear, polynomial and logistic regression by gradient descent.

    \b
      gradfit fit houses.csv --target price -o model.json
      gradfit predict model.json new.csv -o priced.csv
    """
