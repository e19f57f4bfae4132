"""The model file's format, version 1. Released files must stay readable: add only optional fields.

A list of parameters is always [intercept, coefficients…], and a list of those has one for each target.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

NAME, VERSION = "gradfit model", 1

Count = Annotated[int, Meta(ge=0, le=2**53)]
Size = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(ge=1e-305)]
Parameters = list[list[float]]


class Header(Struct):
    """All that every version has in common."""

    format: Any = None
    format_version: Any = None


class Scaled(Struct):
    """The coefficients of the terms of (x − centre) / scale, which lose no digits in predicting."""

    centre: list[float]
    scale: list[Positive]
    coefficients: Parameters


class Fit(Struct):
    method: Literal["batch", "minibatch", "sgd"]
    converged: bool
    epochs: Count
    warning: str
    epsilon: list[Size]  # for each target, if the loss has one
    history: dict[str, list[float | None]]  # of the last epochs


class Loss(Struct):
    """The summed loss of the rows fitted, to second order around some scaled coefficients."""

    rows: Annotated[int, Meta(ge=1, le=2**53)]
    weight: Positive
    around: Parameters
    value: list[float]
    gradient: Parameters
    complete: bool
    # The lower triangle; or, if not `complete`, the first row and the diagonal. A large triangle is its rows
    # as little-endian doubles, one after another, in base64.
    curvature: list[list[float]] | bytes
    root: list[list[float]] | None = None  # R with curvature = RᵀR, if the curvature has too few digits
    means: bool = False  # whether the value, the gradient and the curvature have been divided by the weight
    coverage: Annotated[float, Meta(gt=0, le=1)] = 1.0
    weak: tuple[Parameters, list[Count], Parameters] | None = None


class Memory(Struct):
    centre: list[float]
    scale: list[Positive]
    losses: list[Loss]  # one for all the targets under the squared error, and otherwise one for each
    exact: bool = True


class Descent(Struct):
    """Where one target's descent at an explicit rate stood."""

    iterate: list[float]
    average: list[float]
    first_moment: list[float]
    second_moment: list[Size]
    moment_weights: tuple[Size, Size]  # what Adam divides its moments by
    epochs: Count
    updates: Count
    rows: Count
    averaged: Count
    shuffle_state: Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")] | None
    plateau: tuple[Count, Count, float | None]  # cuts made, epochs waited, and the lowest loss


class Steps(Struct):
    rows: Count
    weight: Size
    target_squares: Size
    descents: list[Descent]


class Ranges(Struct):
    """Of each feature, and then of each target."""

    low: list[float]
    high: list[float]


class File(Struct):
    format: str
    format_version: int
    written_by: str
    targets: Annotated[list[str], Meta(min_length=1)]
    flat_target: bool
    terms: list[str]
    coefficients: Parameters
    inputs: dict[str, Any]
    named_inputs: bool
    settings: dict[str, Any]
    fit: Fit
    scaled: Scaled
    summary: dict[str, Any] | None = None
    ranges: Ranges | None = None
    steps: Steps | None = None
    memory: Memory | None = None
