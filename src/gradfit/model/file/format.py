"""The model file's format, version 2. Released files must stay readable: add only optional fields.

A list of parameters is always [intercept, coefficients…], and a list of those has one for each target.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

NAME, VERSION = "gradfit model", 2
LEAST_POSITIVE = 1e-305  # whose inverse does not overflow

Count = Annotated[int, Meta(ge=0, le=2**53)]
Size = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(ge=LEAST_POSITIVE)]
Parameters = list[list[float]]
# A matrix is its rows, end to end. A long array is base64, of little-endian doubles or 32-bit integers.
Numbers = list[float] | bytearray
Indices = list[Annotated[int, Meta(ge=0, lt=2**31)]] | bytearray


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


class Whole(Struct, tag_field="kind", tag="whole"):
    """The mean product of every two terms."""

    triangle: Numbers  # the lower one


class Sparse(Struct, tag_field="kind", tag="sparse"):
    """The same, where most terms seldom share a row, as levels do."""

    dense_terms: Indices  # those that are in most rows, from the intercept on
    dense_rows: Numbers  # their products with every term
    diagonal: Numbers
    exclusive: tuple[Count, Count]  # from and to: a run of terms of which a row is expected to have one
    # The other products as compressed sparse rows: each once, in the row of its exclusive term if it has one.
    starts: Indices
    columns: Indices
    values: Numbers


class Moments(Struct, tag_field="kind", tag="moments"):
    """Only each term's mean and mean square."""

    means: Numbers
    squares: Numbers


Curvature = Whole | Sparse | Moments


class Weak(Struct):
    """The curvature times the directions in which it is too small to be read from its own entries."""

    pivots: Indices  # a term for each direction, at which together they are invertible
    directions: Numbers
    products: Numbers


class Loss(Struct):
    """The mean loss of the rows fitted, to second order around some scaled coefficients."""

    rows: Annotated[int, Meta(ge=1, le=2**53)]
    weight: Positive
    around: Numbers
    value: list[float]
    gradient: Numbers
    curvature: Curvature
    sampled_share: Annotated[float, Meta(gt=0, le=1)]  # of the weight, on which the curvature was measured
    weak: Weak | None  # None if such directions were not looked for


class Sums(Struct):
    """What is kept of the rows, in the terms of (x − centre) / scale."""

    centre: Numbers
    scale: Numbers
    exact: bool  # whether this is the loss itself, and not an approximation
    # One for all the targets under the squared error, and otherwise one for each.
    losses: Annotated[list[Loss], Meta(min_length=1)]
    # Places in the array that `gradfit.model.privacy.counts` describes, and the counts there.
    counted: Indices | None = None
    counts: Indices | None = None
    withheld: Indices | None = None  # the places whose rows were replaced by stand-ins
    withheld_cells: Parameters | None = None  # for each other stand-in, raw parameters that mark its cell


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


class PenaltyPath(Struct):
    """The coefficients on all the rows, by alpha, then target, then term."""

    terms: Indices  # those that are not 0 throughout, counting from the first after the intercept
    coefficients: Numbers


class CrossValidation(Struct):
    """How alpha was chosen. Each list has an entry for each alpha, and the least loss won."""

    folds: Annotated[int, Meta(ge=1, le=2**53)]
    date: str | None  # the column by which the folds follow one another, if they do
    alphas: Annotated[list[Size], Meta(min_length=1)]
    losses: list[float]
    std_errors: list[Size] | None
    terms_kept: Indices
    path: PenaltyPath | None = None


class Common(Struct):
    """The keys that versions 1 and 2 share."""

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


class File(Common):
    precision: list[Annotated[float, Meta(gt=0, lt=1)]] | None = None  # see `Layout`
    weight_column: str | None = None
    offset_column: str | None = None
    took_offset: bool = False
    classes: list[str | bool | int | float] | None = None  # of a logistic model
    sums: Sums | None = None
    spreads: Numbers | None = None  # of the terms, if the penalty is on standardised ones
    cross_validation: CrossValidation | None = None
    separation: Numbers | None = None  # see `Model`
