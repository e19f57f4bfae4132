"""A fault and its remedies as plain data, which each interface puts into its own words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gradfit.analysis.display import listed

Advice = Callable[[str, Sequence[str]], str]  # from an option and its values to what the user should type

_OF_SUMMARIZE = ("robust", "cluster", "hac")
_NUMBERS = ("hac", "degree")
_FEW_CLUSTERS = 20  # with fewer, a test at 5% rejects a true hypothesis clearly more often than that


def few_clusters_caveat(count: int) -> str:
    """Return what goes both with the advice to cluster and with clustered errors, if the clusters are few."""
    if count >= _FEW_CLUSTERS:
        return ""
    return f"With only {count} clusters, even clustered errors are rough, and tend to be too small."


def in_python(option: str, values: Sequence[str]) -> str:
    """Word some advice for a user of the library."""
    if option == "drop":
        return f"leave out {listed(values)}"
    if (option, *values) == ("loss", "logistic"):
        return "fit with GDClassifier"
    call = "summarize" if option in _OF_SUMMARIZE else "fit"
    if not values:
        return f"{call} with {option}=True"
    value = int(values[0]) if option in _NUMBERS else values[0]
    return f"{call} with {option}={value!r}"


@dataclass(frozen=True)
class Remedy:
    """What some options would achieve, and their values. A switch has none."""

    purpose: str  # such as "To allow for that"
    options: dict[str, list[str]]

    def text(self, advice: Advice) -> str:
        """A command's options follow one another with no word between, so that they can be pasted at once."""
        words, *others = (advice(*each) for each in self.options.items())
        for other in others:
            is_option = other.startswith("add --")
            words += other.removeprefix("add") if is_option else f" and {other}"
        return f"{self.purpose}, {words}"


@dataclass(frozen=True)
class Diagnostic:
    """A fault that the residuals show, and the ways to mend it, the best first."""

    kind: str  # "loss", "uneven noise", "bend", "season", "clusters", "autocorrelation" or "influential row"
    columns: list[str]
    finding: str
    remedies: list[Remedy]

    def text(self, advice: Advice = in_python) -> str:
        """No full stop follows a remedy, or it would be pasted too."""
        remedies = [each.text(advice) for each in self.remedies]
        others = [f"or, {each[0].lower()}{each[1:]}" for each in remedies[1:]]
        return " ".join([self.finding, *remedies[:1], *others])
