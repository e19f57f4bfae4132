"""Why a run of the textbook's steps fell short, and what to change, in the words of its warning."""

import math

import numpy as np

from gradfit.descent.loop import DECAYED
from gradfit.descent.remedy import Remedy, ShortRun, find_remedy
from gradfit.kernels.update import THETA
from gradfit.optimizers import steady_gain
from gradfit.problem.settings import Settings
from gradfit.schedules import Exponential

WOBBLING = "wobbling"  # the word for a run that its own steps keep from settling

_LOSS_ROUNDING = 1e-12  # a relative change of the loss that is no change
_ONLY_ROUNDING = 1e-14  # an excess within a few dozen units in J's last place
_RISING_SHARE = 0.2  # of the later epochs: a loss that rose in more of them rises often
_JITTER = 0.1  # of the excess: changes from epoch to epoch that are larger are a wobble, and not a ripple
_WINDOW_SHARE = 0.2  # of the later epochs, at each end, over which the excess is averaged to see its trend
_LEVEL, _PLUNGE = 2, 10  # factors by which the excess fell in the later epochs: hardly, and without doubt
_HELD_UP = 3  # if clean steps would have shrunk the error e³ times and it is level, something holds it up
_ALL_NOISE = 30  # and at e³⁰ nothing is left of the start, even if the epochs are too few to show a trend
_FAR_BELOW = 2  # a rate is too small if one this many times as large would do
_NEAR_THE_LIMIT = 0.9  # of the largest stable rate
_NARROW_BOWL = 1000  # a ratio of curvatures at which even the best rate needs thousands of epochs
# Such a bowl is blamed if it holds most of the excess. If no rate would help, it is blamed beside any noise.
_MOST_OF_THE_EXCESS, _MUCH_OF_THE_EXCESS = 0.5, 0.1


def diagnose(run: ShortRun) -> str:
    """Say how far the run is from the optimum, why, and which settings do better."""
    now = f"The excess loss is {run.excess:.1e}"
    if float(run.excesses(_later(run.history["loss"])).max()) < _ONLY_ROUNDING:
        return f"{now}, which is only rounding. Use tol={_LOSS_ROUNDING:g}."
    if run.excess <= run.tol:
        now += ", but it has not stayed within tol"
    remedy = find_remedy(run)
    return f"{now}{_cause(run, remedy)} {_advice(run, remedy)}"


def rises_often(losses: np.ndarray) -> bool:
    """Whether the loss rose in many of the later epochs."""
    later = _later(losses)
    return bool(np.count_nonzero(np.diff(later) > _LOSS_ROUNDING * later[1:]) > _RISING_SHARE * len(later))


def _later(values: np.ndarray) -> np.ndarray:
    """The values of the second half of the epochs."""
    return values[len(values) // 2 :]


def _cause(run: ShortRun, remedy: Remedy | None) -> str:
    """The rest of the sentence that gives the excess."""
    stability, rates = run.stability, run.history["learning_rate"]
    state, rate = stability.state, float(rates[-1])
    keeps_its_rate = remedy is not None and remedy.schedule == state.clock.schedule
    shrinkage = _clean_shrinkage(run)
    has_stalled = rate < rates.max() / DECAYED and shrinkage < 1 and _fall(run) < _PLUNGE
    share = _MOST_OF_THE_EXCESS if remedy else _MUCH_OF_THE_EXCESS
    if not (keeps_its_rate or has_stalled) and (narrowness := _narrowness(run, share)):
        return (
            f" and falling slowly: the bowl is {narrowness:.0e} times as curved across as along, and no rate "
            "suits both directions. It would help to scale the columns and centre them."
        )
    if _wobbles(run, shrinkage):
        if stability.whole_batch and keeps_its_rate:
            return f". The steps overshoot, which keeps the loss {WOBBLING}, but the swings are dying down."
        if stability.whole_batch:
            return f". The steps overshoot, which keeps the loss {WOBBLING}: the rate must end lower."
        return f". Noise from the batches keeps the loss {WOBBLING}, and the rate must decay to quiet it."
    if state.averaging:
        return ": the average still carries the early steps."
    if has_stalled:
        return (
            f", and the descent has stalled: the rate decayed too fast, from {rates.max():g} to {rate:.2g}."
        )
    if keeps_its_rate:
        return ", and the descent is sound but needs more epochs."
    adaptive = state.rule.optimizer.is_adaptive
    may_zigzag = stability.whole_batch and not adaptive and not state.loss.hinges and shrinkage > _HELD_UP
    if may_zigzag and rate > _NEAR_THE_LIMIT * stability.largest_rate:
        return f": the steps zigzag, since the limit of a stable rate is about {stability.largest_rate:.3g}."
    if max(run.first_rates) > _FAR_BELOW * rates.max() and shrinkage < _HELD_UP:
        return " and falling slowly: the learning rate is too small."
    return ", and these rates would take many more epochs to settle."


def _narrowness(run: ShortRun, share: float) -> float | None:
    """If a share of the excess lies along far flatter axes than the steepest, the ratio of the curvatures."""
    state, (curvatures, heights, _) = run.stability.state, run.bowl
    if state.rule.optimizer.is_adaptive:  # it scales each parameter's step for itself
        return None
    travel = run.history["learning_rate"].mean() * state.updates * steady_gain(state.rule.optimizer)
    left = heights * np.exp(-2 * travel * curvatures) * (curvatures < curvatures[-1] / _NARROW_BOWL)
    if not left.sum() > share * run.excess * run.yardstick.scale:
        return None
    return float(curvatures[-1] / curvatures[left.argmax()])


def _fall(run: ShortRun) -> float:
    """The factor by which the excess fell over the later epochs."""
    later = run.excesses(_later(run.history["loss"]))
    window = math.ceil(_WINDOW_SHARE * len(later))
    return float(later[:window].sum() / later[-window:].sum())


def _wobbles(run: ShortRun, shrinkage: float) -> bool:
    """Whether the steps themselves keep the loss up: it jumps about, or it is level when it should fall."""
    if shrinkage > _ALL_NOISE and not run.stability.whole_batch:
        return True
    losses = run.history["loss"]
    later = run.excesses(_later(losses))
    changes = np.diff(later)
    if (changes < -_LOSS_ROUNDING * later[1:]).all() and (run.stability.whole_batch or _fall(run) > _LEVEL):
        return False
    if rises_often(losses) and abs(changes).mean() > _JITTER * later.mean():
        return not run.stability.whole_batch or _fall(run) < _PLUNGE
    return len(changes) > 1 and shrinkage > _HELD_UP and _fall(run) < _LEVEL


def _clean_shrinkage(run: ShortRun) -> float:
    """The logarithm of how far steps with no noise, at the later epochs' rates, would shrink the error."""
    state, rates = run.stability.state, run.history["learning_rate"]
    constants = state.rule.optimizer
    if state.averaging:
        return 0.0
    travel = _later(rates).sum() * state.updates / len(rates)
    error = state.get(THETA) - run.optimum
    if constants.is_adaptive:  # a step is as long as the rate; AdaGrad's shrink with the root of their number
        return float(travel / abs(error).max() / (math.sqrt(state.updates) if constants.never_forgets else 1))
    curvature_along_error = 2 * run.excess * run.yardstick.scale / (error @ error)
    return float(travel * steady_gain(constants) * curvature_along_error)


def _advice(run: ShortRun, remedy: Remedy | None) -> str:
    """The settings to change, written as they are passed, and what they will do."""
    if remedy is None:
        epochs = max(len(run.history["loss"]), Settings.max_iter)
        return f"Use learning_rate='auto', max_iter={epochs}, which rescales the columns and finds its rates."
    changes = f"max_iter={remedy.epochs}"
    if remedy.schedule != run.stability.state.clock.schedule:
        changes = f"learning_rate={_written(remedy)}, {changes}"
    if remedy.excess <= run.tol:
        reaches = "should reach" if run.stability.state.shuffles else "reaches"  # the order is left to chance
        return f"Use {changes}, which {reaches} tol."
    return f"Use {changes}, which lowers the excess at least tenfold."


def _written(remedy: Remedy) -> str:
    schedule = remedy.schedule
    if isinstance(schedule, Exponential):
        return f"Exponential({schedule.a0:g}, decay={schedule.decay})"
    return f"{schedule:g}"
