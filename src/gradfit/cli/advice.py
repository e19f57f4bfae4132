"""Advice on a fit, in the words of the command's options."""

from collections.abc import Sequence

from gradfit.analysis.advice import Advice
from gradfit.analysis.display import listed
from gradfit.cli import console
from gradfit.cli.reading import further_columns
from gradfit.problem.formula.parsing import outline
from gradfit.tables.scan import Dataset
from gradfit.tables.terms.schema import Schema


def advice_for(dataset: Dataset, drop: Sequence[str]) -> Advice:
    """How to word advice for a command with these values of --drop, which apply to any formula too."""
    dropped = further_columns(dataset, drop)

    def in_words(option: str, values: Sequence[str]) -> str:
        words = console.adding(option, values)
        if option != "formula":
            return words
        needed = [name for name in outline(values[0]).input_columns if name in dropped]
        return f"take {listed(needed)} out of --drop and {words}" if needed else words

    return in_words


def notes_on_clusters(schema: Schema, clusters: Sequence[str]) -> list[str]:
    """A sentence on each cluster column that is fitted as an amount, though it is likely an identifier."""
    as_numbers = [
        name
        for name in clusters
        if name in schema.names and schema.columns[schema.names.index(name)].kind == "number"
    ]
    return [
        f"{listed([name])} names the clusters, but is fitted as a number, with one slope. To give each "
        f"of its values an effect of its own, {console.adding('categorical', [name])}"
        for name in as_numbers
    ]
