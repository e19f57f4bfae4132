"""Settings as plain data, and back. Code is never among it."""

from dataclasses import asdict, dataclass, fields
from numbers import Integral, Real
from typing import Any, NoReturn

from gradfit import optimizers, schedules
from gradfit.errors import InputError
from gradfit.problem.settings import Settings

_NOT_KEPT = ("callback", "device")  # one is code, and the other belongs to a machine
_EPOCH_DIGITS = 15  # the most that a float64 always holds exactly


def _lost(what: str) -> NoReturn:
    raise InputError(
        f"This model's {what} was your own code, which a model file does not hold. Set it again."
    )


@dataclass(frozen=True)
class UnsavedSchedule:
    """Stands in a loaded model for a schedule that was the user's own code."""

    def __call__(self, epoch: int) -> float:
        _lost("learning_rate")


@dataclass(frozen=True)
class UnsavedOptimizer(optimizers.Optimizer):
    """Stands in a loaded model for an optimizer that was the user's own code."""

    def constants(self) -> optimizers.Constants:
        _lost("optimizer")


@dataclass(frozen=True)
class UnsavedSplitter:
    """Stands in a loaded model for folds that were given as a splitter, or as indices."""

    def split(self, *data: object) -> NoReturn:
        raise InputError("a model file holds cv only as a number, so set it again")

    def __repr__(self) -> str:
        return "<a splitter that was not saved>"


# The settings whose value may be an object, and the kinds of it by name.
KINDS: dict[str, dict[str, Any]] = {
    "learning_rate": {name: getattr(schedules, name) for name in schedules.__all__},
    "optimizer": {type(each).__name__: type(each) for each in optimizers.BY_NAME.values()},
}
_UNSAVED = {"learning_rate": UnsavedSchedule(), "optimizer": UnsavedOptimizer()}


def settings_to_data(settings: Settings) -> dict[str, Any]:
    """Return the settings that differ from the defaults, as data for JSON."""
    data = {}
    for setting in fields(Settings):
        if setting.name in _NOT_KEPT:
            continue
        value = _setting_to_data(setting.name, getattr(settings, setting.name))
        if value != setting.default:
            data[setting.name] = value
    return data


def _setting_to_data(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str | Real):
        return _scalar_to_data(value)
    if name == "alpha":
        return list(value)
    if name == "cv":
        return {"kind": "code"}
    if name in KINDS:
        if type(value) not in KINDS[name].values():
            return {"kind": "code"}
        constants = value.rates if isinstance(value, schedules.Piecewise) else asdict(value)
        plain = {str(key): _scalar_to_data(constant) for key, constant in constants.items()}
        return {"kind": type(value).__name__, **plain}
    if name == "categorical":
        return [_scalar_to_data(each.item() if hasattr(each, "item") else each) for each in value]
    return None if name == "random_state" else str(value)  # a generator's state is not kept


def _scalar_to_data(value: object) -> bool | int | float | str | None:
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) else str(value)


def settings_from_data(data: dict[str, Any]) -> Settings:
    """Undo `settings_to_data`, for data that may be damaged."""
    given = dict(data)
    known = {each.name for each in fields(Settings)}.difference(_NOT_KEPT)
    if unknown := given.keys() - known:
        raise InputError(f"There is no setting called {min(unknown)!r}.")
    if not isinstance(given.get("cv", 0), int):
        given["cv"] = UnsavedSplitter()
    for name in KINDS:
        if isinstance(given.get(name), dict):
            constants = dict(given[name])
            kind = str(constants.pop("kind", ""))
            given[name] = _UNSAVED[name] if kind == "code" else build(name, kind, [], constants)
    return Settings.checked(**given)


def build(setting: str, kind: str, values: list[Any], named: dict[str, Any]) -> Any:
    """Make the schedule or optimizer called `kind`, in any case and with or without hyphens."""
    kinds = {name.lower(): make for name, make in KINDS[setting].items()}
    if not (make := kinds.get(kind.lower().replace("-", "").replace("_", ""))):
        first = "'auto', a positive number" if setting == "learning_rate" else "'auto'"
        raise InputError(f"{setting} must be {first} or one of {', '.join(KINDS[setting])}, not {kind!r}.")
    if make is schedules.Piecewise:
        if values or not all(epoch.isdecimal() and len(epoch) <= _EPOCH_DIGITS for epoch in named):
            raise InputError("Piecewise takes a rate for each of some epochs, such as 0=0.1,50=0.01.")
        return make({int(epoch): rate for epoch, rate in named.items()})
    try:
        return make(*values, **named)
    except TypeError:
        wanted = ", ".join(each.name for each in fields(make)) or "no constants"
        raise InputError(f"{make.__name__} takes {wanted}.") from None
