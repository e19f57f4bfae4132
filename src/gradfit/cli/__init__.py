"""The `gradfit` command. Its modules import NumPy and the rest only inside the commands, so that help is instant."""

from gradfit.cli.process import main

__all__ = ["main"]
