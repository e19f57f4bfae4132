"""The `gradfit` command. NumPy and the rest are imported inside the commands, so that help is instant."""

from gradfit.cli.process import main

__all__ = ["main"]
