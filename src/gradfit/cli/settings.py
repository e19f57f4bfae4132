"""From a command's options to the settings of a fit."""

from typing import Any

from gradfit.analysis.display import listed
from gradfit.cli import console, options
from gradfit.errors import InputError
from gradfit.inputs.table import Classes
from gradfit.problem.settings import Settings


def given_settings(given: dict[str, Any]) -> dict[str, Any]:
    """The estimator's parameters that the options set. One that was given several times has a list."""
    values = {}
    for name in options.SETTINGS:
        texts = _as_list(given.get(name))
        if meant := [options.setting(name, text) for text in texts if text is not None]:
            values[name] = meant if len(meant) > 1 else meant[0]
    _refuse_idle_options(values)
    return values


def _refuse_idle_options(values: dict[str, Any]) -> None:
    """Refuse an option that has no effect without another, which the user has likely forgotten."""
    losses = _as_list(values.get("loss"))
    chooses_alpha = any(isinstance(alpha, str | tuple) for alpha in _as_list(values.get("alpha")))
    no_penalty = "without a penalty. Give its strength with --alpha"
    for name, has_effect, words in (
        ("quantile", "quantile" in losses, "without --loss quantile"),
        ("power", "tweedie" in losses, "without --loss tweedie"),
        ("l1_ratio", "alpha" in values, no_penalty),
        ("standardize", "alpha" in values, no_penalty),
        ("cv", chooses_alpha, "unless alpha is to be chosen. Add --alpha cv"),
    ):
        if name in values and not has_effect:
            raise InputError(f"--{name.replace('_', '-')} has no effect {words}.")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def checked_settings(given: dict[str, Any]) -> Settings:
    """The settings of one fit. They are seeded by default, so that a command always prints the same."""
    return Settings.checked(**{"random_state": 0} | given_settings(given))


def with_default_loss(given: dict[str, Any], classes: Classes) -> dict[str, Any]:
    """The options, with the logistic loss if the target is of two words and no loss was given."""
    if given["loss"] or not classes:
        return given
    first, second = (listed([label]) for label in classes)
    console.note([f"The target is {first} or {second}, so this is a logistic fit of the chance of {second}."])
    return given | {"loss": "logistic"}
