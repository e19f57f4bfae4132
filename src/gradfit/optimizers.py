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

    With `v_gain` 0 there is no division. `debias` divides m and v by the weight gathered so far.
    """

    momentum: float = 0.0
    m_gain: float = 0.0
    m_share: float = 0.0
    g_share: float = 1.0
    memory: float = 0.0
    v_gain: float = 0.0
    epsilon: float = 0.0
    debias: float = 0.0


@dataclass(frozen=True)
class Optimizer:
    """The base of all optimizers. Their constants are at least 0 and below 1, and `epsilon` is positive."""

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < 1 or (name == "epsilon" and not value):
                raise InputError(f"{type(self).__name__}'s {name} must lie between 0 and 1, not {value!r}.")
            object.__setattr__(self, name, float(value))

    def constants(self) -> Constants:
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
        return Constants(self.beta1, 1 - self.beta1, 1.0, 0.0, self.beta2, 1 - self.beta2, self.epsilon, 1.0)


BY_NAME = {kind.__name__.lower(): kind() for kind in (Plain, Momentum, Nesterov, AdaGrad, RMSProp, Adam)}
