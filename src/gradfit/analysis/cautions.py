"""The warnings of a summary: what in a fit's statistics may mislead, and what to do."""

import math
from itertools import islice, zip_longest

from gradfit.analysis.advice import Advice, few_clusters_caveat
from gradfit.analysis.display import listed, number
from gradfit.analysis.results import Results

_SHOWN_GROUPS = 10  # of collinear columns
# Poisson errors are too small by the root of the dispersion: from here on by a tenth, which is worth a word
# if it is also this many standard errors above 1.
_OVERDISPERSED, _BEYOND_CHANCE = 1.2, 3


def cautions(results: Results, advice: Advice) -> list[str]:
    """Return a sentence or two on each thing that may mislead. `advice` words the remedies."""
    found = []
    if results.give_away:
        found.append(_give_away_warning(results, advice))
    groups = zip_longest(results.collinear, results.collinear_levels, fillvalue=list[str]())
    for group, levels in islice(groups, _SHOWN_GROUPS):
        found.append(_collinear_warning(results, group, levels, advice))
    if constant := results.constant_columns:
        verb = "never varies" if len(constant) == 1 else "never vary"
        found.append(
            f"{listed(constant)} {verb}, so there is no effect to measure: {advice('drop', constant)}"
        )
    if results.inflated:
        found.append(_inflation_warning(results, advice))
    if results.clusters and (caveat := few_clusters_caveat(min(results.clusters.values()))):
        found.append(caveat)
    if results.not_ordered_by:
        found.append(
            f"The rows are not in order of {listed([results.not_ordered_by])}, and several share a date, so "
            "the lags were counted in the table's own order. Sort it by time or, for a panel, cluster by "
            "its units."
        )
    if _is_overdispersed(results):
        found.append(
            f"The counts are overdispersed: they vary {number(results.dispersion, 3)} times as much as "
            "Poisson counts would, so the intervals are too narrow and the p-values too small. To allow "
            f"for that, {advice('robust', [])}"
        )
    return found + [each.text(advice) for each in results.diagnostics]


def _is_overdispersed(results: Results) -> bool:
    """Whether the errors take the target for Poisson counts, and it varies clearly more than those do."""
    if (
        results.classes
        or (results.statistic, results.covariance) != ("z", "classical")
        or not results.dispersion
    ):
        return False
    by_chance = 1 + _BEYOND_CHANCE * math.sqrt(2 / (results.degrees_of_freedom or 1))
    return results.dispersion > max(_OVERDISPERSED, by_chance)


def _give_away_warning(results: Results, advice: Advice) -> str:
    columns = results.give_away
    if len(columns) >= results.n_columns:
        return f"{listed(columns)} give the target away: it can be worked out from them."
    verb, source = ("gives", "that column") if len(columns) == 1 else ("give", "them")
    return (
        f"{listed(columns)} {verb} the target away: it can be worked out from {source} alone. "
        f"If that will not be known when you predict, {advice('drop', columns)}"
    )


def _inflation_warning(results: Results, advice: Advice) -> str:
    names, largest = list(results.inflated), max(results.inflated.values())
    finding = (
        f"{listed(names)} can nearly be worked out from the other columns (VIF "
        f"{'up to ' if len(names) > 1 else ''}{number(largest, 3)}), which widens a standard "
        f"error {number(math.sqrt(largest), 2)} times. That harms coefficients, not predictions."
    )
    if len(names) == 1:
        return finding
    return f"{finding} To do without the one that adds least, {advice('drop', names[:1])}"


def _collinear_warning(results: Results, group: list[str], levels: list[str], advice: Advice) -> str:
    spare = [name for name in group if name in results.spare_columns]
    subject = listed(group) if len(group) > 1 else f"Some terms of {listed(group)}"
    where = f" in {listed(levels)}" if levels and not spare else ""
    sentences = [
        f"{subject} are collinear{where}: one can be worked out from the rest, so their separate "
        "coefficients mean nothing."
    ]
    if spare and levels:
        sentences.append(f"Some of that lies in {listed(levels)} alone.")
    if spare:
        sentences.append(
            f"For the same fit without {'the rest' if levels else 'that'}, {advice('drop', spare)}"
        )
    return " ".join(sentences)
