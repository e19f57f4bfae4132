"""Settings as plain data, and back. Code is never among it."""

from dataclasses import asdict, dataclass, fields
from numbers import Integral, Real
from typing import Any, NoReturn

from gradfit import optimizers, schedules
from gradfit.errors import InputError
from gradfit.problem.settings import Settings

_NOT_KEPT = ("callback", "device")  # one is code, and the other belongs to a machine


def _lost(what: str) -> NoReturn:
    raise InputError(
        f"This model's {what} was your own code, which a model file does not hold. Set it again."
    )


@dataclass(frozen=True)
class UnsavedSchedule:
    def __call__(self, epoch: int) -> float:
        _lost("learning_rate")


@dataclass(frozen=True)
class UnsavedOptimizer(optimizers.Optimizer):
    def constants(self) -> optimizers.Constants:
        _lost("optimizer")


# The settings whose value may be an object, and the kinds of it by name.
KINDS: dict[str, dict[str, Any]] = {
    "learning_rate": {name: getattr(schedules, name) for name in schedules.__all__},
    "optimizer": {type(each).__name__: type(each) for each in optimizers.BY_NAME.values()},
}
_UNSAVED = {"learning_rate": UnsavedSchedule(), "optimizer": UnsavedOptimizer()}


def settings_to_data(settings: Settings) -> dict[str, Any]:
    """Those that differ from the defaults."""
    values = ((each, getattr(settings, each.name)) for each in fields(Settings) if each.name not in _NOT_KEPT)
    plain = ((each, _plain(each.name, value)) for each, value in values if value is not each.default)
    return {each.name: value for each, value in plain if value != each.default}


def _plain(name: str, value: Any) -> Any:
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if name in KINDS:
        if type(value) not in KINDS[name].values():
            return {"kind": "code"}
        given = value.rates if isinstance(value, schedules.Piecewise) else asdict(value)
        return {"kind": type(value).__name__, **{str(key): _plain("", v) for key, v in given.items()}}
    if name == "categorical":
        return [_plain("", each.item() if hasattr(each, "item") else each) for each in value]
    return None if name == "random_state" else str(value)


def settings_from_data(data: dict[str, Any]) -> Settings:
    """The inverse of `settings_to_data`, for data that may be damaged."""
    given = dict(data)
    if unknown := given.keys() - {each.name for each in fields(Settings)} or given.keys() & _NOT_KEPT:
        raise InputError(f"There is no setting called {min(unknown)!r}.")
    for name in KINDS:
        if isinstance(given.get(name), dict):
            constants = dict(given[name])
            kind = str(constants.pop("kind", ""))
            given[name] = _UNSAVED[name] if kind == "code" else build(name, kind, [], constants)
    return Settings.checked(**given)


def build(setting: str, kind: str, values: list[Any], named: dict[str, Any]) -> Any:
    """The schedule or optimizer called `kind`, in any case and with or without hyphens."""
    kinds = {name.lower(): make for name, make in KINDS[setting].items()}
    if not (make := kinds.get(kind.lower().replace("-", "").replace("_", ""))):
        first = "'auto', a positive number" if setting == "learning_rate" else "'auto'"
        raise InputError(f"{setting} must be {first} or one of {', '.join(KINDS[setting])}, not {kind!r}.")
    if make is schedules.Piecewise:
        if values or not all(epoch.isdecimal() and len(epoch) < 16 for epoch in named):
            raise InputError("Piecewise takes a rate for each of some epochs, such as 0=0.1,50=0.01.")
        return make({int(epoch): rate for epoch, rate in named.items()})
    try:
        return make(*values, **named)
    except TypeError:
        wanted = ", ".join(each.name for each in fields(make)) or "no constants"
        raise InputError(f"{make.__name__} takes {wanted}.") from None
