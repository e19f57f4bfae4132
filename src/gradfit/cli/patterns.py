"""Wildcards in the names of input files, which Windows' shells leave to the program."""

import glob
import os

import click


def matching_files(context: click.Context, parameter: click.Parameter, words: tuple[str, ...]) -> list[str]:
    """Replace each pattern by the files that it matches, in order of name.

    A word that names a file is no pattern. One that matches nothing is kept, for the error to name."""
    paths = []
    for word in words:
        path = os.path.expanduser(word)
        matches = [] if os.path.exists(path) else sorted(glob.glob(path, recursive=True))
        paths += matches or [word]
    return paths
