"""The function `minimize`, and the result that it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradfit.descent.loop import Ending, History, Watcher, descend
from gradfit.descent.minimize.directions import LBFGS
from gradfit.descent.minimize.function import Function
from gradfit.descent.minimize.saddle import way_down
from gradfit.descent.minimize.scheduled import Scheduled
from gradfit.descent.minimize.searching import Searching, SearchingWithOptimizer
from gradfit.descent.minimize.stepper import FunctionStepper
from gradfit.errors import DivergenceError
from gradfit.optimizers import Optimizer
from gradfit.problem.settings import Settings
from gradfit.schedules import Schedule

_DEFAULT_TOL = 1e-8  # about √eps: closer to a minimum than that, f itself no longer changes
_SHOWN_VARIABLES = 10  # a longer direction is written with its middle left out
_MESSAGES = {
    Ending.CONVERGED: "Converged.",
    Ending.STOPPED: "Stopped by the callback.",
    Ending.FINISHED: "Took max_iter steps, and has not reached a minimum.",
}


@dataclass(frozen=True)
class Step:
    """What a callback gets after each step. `epoch` counts the steps from 0, as in schedules."""

    epoch: int
    loss: float
    learning_rate: float
    x: np.ndarray


@dataclass(frozen=True, eq=False)
class Minimum:
    """Where `minimize` ended. The fields that SciPy's result has mean the same here."""

    x: np.ndarray
    fun: float
    nit: int
    success: bool
    message: str
    jac: np.ndarray = field(repr=False)
    nfev: int = field(repr=False)
    njev: int = field(repr=False)
    path: np.ndarray = field(repr=False)  # x0, and then x after every step
    history: History = field(repr=False)  # as an estimator's, with an entry for each step
    function: Function = field(repr=False)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


def minimize(
    f: Callable[..., Any],
    x0: ArrayLike,
    grad: Callable[..., Any] | None = None,
    *,
    learning_rate: Schedule | str = "auto",
    optimizer: Optimizer | str = "auto",
    max_iter: int = 1000,
    tol: float | str | None = "auto",
    callback: Callable[[Step], object] | None = None,
    args: tuple[Any, ...] = (),
) -> Minimum:
    """Find a local minimum of `f(x, *args)` by steps x ← x + λ·p, from `x0`.

    A run that ends at a saddle or a peak is no `success`, and its message gives a direction in which f falls.

    Parameters
    ----------
    grad : function or None
        The gradient of f. Without it, central differences take two values of f for each variable.
    learning_rate : "auto", float or schedule
        λ. "auto" searches along each direction. A number or a schedule gives exactly the textbook's steps,
        and raises `DivergenceError` if they blow up.
    optimizer : str or optimizer
        What makes p from the gradient, as in `GDRegressor`. "auto" is plain descent, p = −∇f, at an explicit
        rate; with the line search, it also corrects p by the curvature seen so far (L-BFGS).
    tol : "auto", float or None
        The distance left to the minimum at which to stop, relative to each variable's size; "auto" is 1e-8.
        None takes exactly `max_iter` steps.
    callback : function or None
        Gets `epoch`, `loss`, `learning_rate` and `x` after each step, and may return True to stop.

    Examples
    --------
    >>> minimize(lambda x: (x[0] - 3) ** 2 + (x[1] + 1) ** 2, [0, 0]).x.round(6)
    array([ 3., -1.])
    """
    settings = Settings.checked(
        learning_rate=learning_rate, optimizer=optimizer, max_iter=max_iter, tol=tol, callback=callback
    )
    wanted = _DEFAULT_TOL if settings.tol == "auto" else settings.tol
    with np.errstate(all="ignore"):  # trial points may lie outside f's domain
        function = Function(f, grad, x0, args if isinstance(args, tuple) else (args,))
        stepper = _choose_stepper(function, settings)

        def position() -> np.ndarray:
            return stepper.theta.reshape(function.shape).copy()

        watchers: list[Watcher] = []
        if callback is not None:
            watchers.append(lambda epoch, loss, rate: callback(Step(epoch, loss, rate, position())))
        try:
            history, ending, warning = descend(stepper, settings.max_iter, wanted, watchers)
        except DivergenceError as error:
            error.result = _result(stepper, error.history, False, str(error))
            raise
        if ending is Ending.FINISHED and stepper.within(_DEFAULT_TOL):
            ending = Ending.CONVERGED
        if ending is Ending.CONVERGED:
            downhill = way_down(function, stepper.current, stepper.largest, wanted or _DEFAULT_TOL)
            if downhill is not None:
                return _result(stepper, history, False, _no_minimum(downhill))
    message = warning.replace(" epoch", " step") or _MESSAGES[ending]
    return _result(stepper, history, ending is Ending.CONVERGED, message)


def _no_minimum(downhill: np.ndarray) -> str:
    direction = np.array2string(downhill.round(2) + 0.0, separator=", ", threshold=_SHOWN_VARIABLES)
    return (
        "The gradient vanishes here, but at a saddle, a peak or a ledge, and not at a minimum: f falls along "
        f"{direction}. Start again from x moved a little that way."
    )


def _result(stepper: FunctionStepper, history: History, success: bool, message: str) -> Minimum:
    function = stepper.function
    return Minimum(
        x=stepper.theta.reshape(function.shape).copy(),
        fun=stepper.current.value,
        nit=stepper.updates,
        success=success,
        message=message,
        jac=stepper.current.gradient.reshape(function.shape),
        nfev=function.value_count,
        njev=function.gradient_count,
        path=stepper.path().reshape(-1, *function.shape),
        history=history,
        function=function,
    )


def _choose_stepper(function: Function, settings: Settings) -> FunctionStepper:
    if settings.textbook:
        return Scheduled(function, settings.chosen_optimizer, settings.learning_rate)
    if settings.optimizer == "auto":
        return Searching(function, function.start, LBFGS(function.start.x.size))
    return SearchingWithOptimizer(function, settings.chosen_optimizer)
