"""Optimizers: rules that turn the gradient g into a step, at rate α. Pass one, or its name, as `optimizer`.

>>> Adam(beta1=0.8).constants().momentum
0.8
"""

from dataclasses import dataclass, fields
from numbers import Real
from typing import NamedTuple

from gradfit.errors import InputError

__all__ = ["AdaGrad", "Adam", "Momentum", "Nesterov", "Optimizer", "Plain", "RMSProp"]


class Constants(NamedTuple):
    """Every optimizer is one update with different constants.

    m ← momentum·m + m_gain·g,  v ← memory·v + v_gain·g²,  θ ← θ − α·(m_share·m + g_share·g) / (√v + epsilon)

    m and v are the first and second moments of the gradient g. With `v_gain` 0 there is no division. With
    `debias` 1, m and v are each divided by the weight that they have gathered so far, as in Adam.
    """

    momentum: float = 0.0
    m_gain: float = 0.0
    m_share: float = 0.0
    g_share: float = 1.0
    memory: float = 0.0
    v_gain: float = 0.0
    epsilon: float = 0.0
    debias: float = 0.0

    @property
    def is_adaptive(self) -> bool:
        """Whether each parameter's step is divided by the root of its own squared gradients."""
        return self.v_gain != 0

    @property
    def never_forgets(self) -> bool:
        """Whether those squares are summed, as by AdaGrad, and not averaged."""
        return self.memory == 1


def steady_gain(constants: Constants) -> float:
    """By what factor momentum lengthens the step, once the gradient has long been the same.

    Then m has settled at m_gain·g / (1 − momentum). Kernels compile this function, so it is plain arithmetic.

    >>> steady_gain(Momentum(beta=0.75).constants()), steady_gain(Plain().constants())
    (4.0, 1.0)
    """
    return constants.g_share + constants.m_share * constants.m_gain / (1 - constants.momentum)


@dataclass(frozen=True)
class Optimizer:
    """The base of all optimizers. Their constants are at least 0 and below 1, and `epsilon` is positive."""

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            in_range = isinstance(value, Real) and 0 <= float(value) < 1
            if not in_range or (name == "epsilon" and value == 0):
                raise InputError(f"{type(self).__name__}'s {name} must lie between 0 and 1, not {value!r}.")
            object.__setattr__(self, name, float(value))

    def constants(self) -> Constants:
        """This optimizer as a case of the one general update."""
        return Constants()


@dataclass(frozen=True)
class Plain(Optimizer):
    """θ ← θ − α·g"""


@dataclass(frozen=True)
class Momentum(Optimizer):
    """m ← β·m + g;  θ ← θ − α·m  (Polyak, 1964)"""

    beta: float = 0.9

    def constants(self) -> Constants:
        return Constants(momentum=self.beta, m_gain=1.0, m_share=1.0, g_share=0.0)


@dataclass(frozen=True)
class Nesterov(Optimizer):
    """m ← β·m + g;  θ ← θ − α·(g + β·m), with θ kept at the look-ahead point  (Bengio et al., 2013)"""

    beta: float = 0.9

    def constants(self) -> Constants:
        return Constants(momentum=self.beta, m_gain=1.0, m_share=self.beta)


@dataclass(frozen=True)
class AdaGrad(Optimizer):
    """v ← v + g²;  θ ← θ − α·g / (√v + ε)  (Duchi et al., 2011)"""

    epsilon: float = 1e-8

    def constants(self) -> Constants:
        return Constants(memory=1.0, v_gain=1.0, epsilon=self.epsilon)


@dataclass(frozen=True)
class RMSProp(Optimizer):
    """v ← ρ·v + (1 − ρ)·g²;  θ ← θ − α·g / (√v + ε)  (Tieleman and Hinton, 2012)"""

    rho: float = 0.9
    epsilon: float = 1e-8

    def constants(self) -> Constants:
        return Constants(memory=self.rho, v_gain=1 - self.rho, epsilon=self.epsilon)


@dataclass(frozen=True)
class Adam(Optimizer):
    """m ← β₁·m + (1 − β₁)·g;  v ← β₂·v + (1 − β₂)·g²;  θ ← θ − α·m̂ / (√v̂ + ε)  (Kingma and Ba, 2015)

    At update t, m̂ = m / (1 − β₁ᵗ) and v̂ = v / (1 − β₂ᵗ).
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def constants(self) -> Constants:
        return Constants(
            momentum=self.beta1,
            m_gain=1 - self.beta1,
            m_share=1.0,
            g_share=0.0,
            memory=self.beta2,
            v_gain=1 - self.beta2,
            epsilon=self.epsilon,
            debias=1.0,
        )


BY_NAME = {kind.__name__.lower(): kind() for kind in (Plain, Momentum, Nesterov, AdaGrad, RMSProp, Adam)}
