"""From the scale of a formula's left side back to the target's own units."""

from types import ModuleType
from typing import NamedTuple

from gradfit.problem.formula.expression import Call, Expression, Name, Number, Operation, label
from gradfit.problem.loss import PerRow

_UNDONE = ("log", "log1p", "log2", "log10", "sqrt")


class Transform(NamedTuple):
    """A left side of the form function(slope·target + shift). It rises, so bounds keep their order."""

    function: str
    target: str
    slope: float = 1.0
    shift: float = 0.0

    def undo(self, values: PerRow, xp: ModuleType) -> PerRow:
        """Return the target at some values of the left side. `xp` is their array library."""
        if self.function == "sqrt":
            inner = values.clip(min=0) ** 2  # no root is negative
        elif self.function == "log":
            inner = xp.exp(values)
        elif self.function == "log1p":
            inner = xp.expm1(values)
        else:
            inner = (2.0 if self.function == "log2" else 10.0) ** values
        return inner if (self.slope, self.shift) == (1, 0) else (inner - self.shift) / self.slope


def transform_of(response: Expression | None) -> Transform | None:
    """Return what predictions undo of a left side, or None if they are of it as written."""
    while isinstance(response, Call) and response.function == "I":
        response = response.argument
    if not isinstance(response, Call) or response.function not in _UNDONE:
        return None
    line = _as_line(response.argument)
    if line is None or line[1] <= 0:
        return Transform(response.function, label(response.argument))
    return Transform(response.function, *line)


def _as_line(expression: Expression) -> tuple[str, float, float] | None:
    """Return the column, the slope and the shift of an expression such as y + 1 or y / 1000."""
    if isinstance(expression, Name):
        return expression.name, 1.0, 0.0
    if isinstance(expression, Call) and expression.function == "I":
        return _as_line(expression.argument)
    if not isinstance(expression, Operation):
        return None
    operator, inner, constant = expression.operator, expression.left, expression.right
    if operator in ("+", "*") and isinstance(inner, Number):
        inner, constant = constant, inner
    if not isinstance(constant, Number) or (line := _as_line(inner)) is None:
        return None
    name, slope, shift = line
    if operator in ("+", "-"):
        return name, slope, shift + (constant.value if operator == "+" else -constant.value)
    if operator not in ("*", "/") or not constant.value:
        return None
    factor = constant.value if operator == "*" else 1 / constant.value
    return name, slope * factor, shift * factor
