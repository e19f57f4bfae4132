"""Random fits: a loss, a penalty, weights, a storage, a shape and some awkward columns, drawn from a seed."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

LOSSES = {
    "squared_error": 0.3,
    "huber": 0.2,
    "quantile": 0.3,
    "epsilon_insensitive": 0.1,
    "squared_epsilon_insensitive": 0.1,
}
STORAGES = {"C order": 0.2, "F order": 0.1, "float32": 0.1, "CSR": 0.15, "frame": 0.3, "one-hot CSR": 0.15}
PENALTIES = {"none": 0.4, "ridge": 0.2, "L1": 0.25, "elastic net": 0.15}
SHAPES = {"tall": 0.6, "near square": 0.2, "wide": 0.2}


@dataclass(frozen=True)
class Limits:
    """How large a case may be."""

    terms: int = 3000
    rows: int = 40_000
    work: float = 3e7  # rows × columns × the lesser of the two, for the numbers: what a reference step costs
    linked: bool = False  # whether its loss is one of those that have a link


@dataclass(frozen=True, eq=False)
class Case:
    """The arguments of one fit, and the same table in a plain form for the references."""

    X: object
    y: np.ndarray
    weights: np.ndarray | None
    settings: dict
    numbers: np.ndarray  # float64, and exactly the values that X holds
    indicators: sparse.csr_array  # every level of every category, if X is a frame; else those that X holds
    names: list[str] | None  # of the numbers and then the indicators, if X is a frame
    description: str
    offset: np.ndarray | None = None


def draw(seed: int, trial: int, limits: Limits) -> Case:
    rng = np.random.default_rng([seed, trial])
    storage, shape, loss = _choose(rng, STORAGES), _choose(rng, SHAPES), _choose(rng, LOSSES)
    penalty, positive = _choose(rng, PENALTIES), rng.random() < 0.15
    notes = [storage]
    has_categories = storage in ("frame", "one-hot CSR")

    n_terms = round(_log_uniform(rng, 3, limits.terms))
    if has_categories:
        n_numbers = int(rng.integers(0, min(n_terms - 1, 9)))
    else:
        # Least squares has a direct reference, which affords far more than one that iterates.
        direct = loss == "squared_error" and penalty in ("none", "ridge") and not positive
        work = limits.work * (300 if direct else 1)
        n_terms = n_numbers = min(n_terms, round(work ** (1 / 3)))
    n_rows = _row_count(rng, shape, n_terms, limits.rows)
    if not has_categories:
        n_rows = min(n_rows, round(work / n_terms**2))

    numbers = rng.standard_normal((n_rows, n_numbers))
    codes = _categories(rng, n_rows, n_terms - n_numbers, notes) if has_categories else []
    if storage == "CSR":
        numbers *= rng.random(numbers.shape) < _log_uniform(rng, min(3 / n_numbers, 0.5), 0.6)
    elif rng.random() < 0.5:
        numbers += _log_uniform(rng, 0.3, 30) * rng.standard_normal((n_rows, 1))
        notes.append("correlated")
    signals = numbers.copy()  # what y depends on: well scaled, whatever becomes of the columns
    _make_awkward(rng, numbers, signals, codes, storage == "float32", notes)
    if storage == "float32":
        numbers = numbers.astype(np.float32).astype(float)

    y, noise = _target(rng, numbers, signals, codes, notes)
    weights = _weights(rng, n_rows, notes)
    settings = _settings(rng, loss, penalty, positive, y, noise)
    X, indicators, names = _store(rng, storage, numbers, codes)
    description = f"{n_rows} rows, {n_numbers} numbers, {indicators.shape[1]} indicators; {', '.join(notes)}"
    return Case(X, y, weights, settings, numbers, indicators, names, f"{description}; {settings}")


def _choose(rng, chances: dict[str, float]) -> str:
    return str(rng.choice(list(chances), p=list(chances.values())))


def _log_uniform(rng, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _row_count(rng, shape: str, n_terms: int, most: int) -> int:
    if shape == "tall":
        return round(_log_uniform(rng, min(3 * n_terms, most), min(1000 * n_terms, most)))
    rows_per_term = rng.uniform(0.9, 1.3) if shape == "near square" else rng.uniform(0.1, 0.7)
    return max(round(rows_per_term * n_terms), 4)


def _categories(rng, n_rows: int, n_levels: int, notes: list[str]) -> list[np.ndarray]:
    """The codes of one to three categories, with up to about `n_levels` levels in all."""
    count = int(rng.integers(1, 4))
    largest = max(n_levels // count, 2)
    popularity = 1 / np.arange(1, largest + 1) ** rng.choice([0, 1])  # even, or by Zipf's law
    first = rng.choice(largest, n_rows, p=popularity / popularity.sum())
    first[:2] = 0, 1
    codes = [first]
    for _ in range(count - 1):
        relation = _choose(rng, {"crossed": 0.4, "nested": 0.3, "chained": 0.3})
        if relation == "crossed":
            # Thousands of levels crossed at random would fill in the references' sparse factors.
            other = rng.integers(round(_log_uniform(rng, 2, min(largest, 300) + 1)), size=n_rows)
        elif relation == "nested":
            other = first // rng.integers(1, 12)
        else:  # each level meets only its neighbours, so the levels are as poorly connected as can be
            other = first + rng.integers(2, size=n_rows)
        if np.ptp(other):
            codes.append(other)
            notes.append(relation)
    return [np.unique(each, return_inverse=True)[1] for each in codes]


def _make_awkward(rng, numbers, signals, codes, single: bool, notes: list[str]) -> None:
    """Spoil some columns in place. No two differ by just a few roundings: rank would be a matter of taste."""
    n_rows, n_numbers = numbers.shape
    if rng.random() < 0.5:
        numbers *= 10 ** rng.uniform(-3, 4, n_numbers)
        notes.append("scaled")
    kinds = ["offset", "near copy", "copy", "rare", "integers", "far row", "constant"]
    if not single:
        kinds += ["start and end", "powers of a year", "constant but for rounding"]
    if codes:
        kinds.append("constant within levels")

    unspoiled = list(rng.permutation(n_numbers))
    for kind in rng.choice(kinds, rng.integers(0, 4), replace=False):
        needed = {"near copy": 2, "copy": 2, "start and end": 2, "powers of a year": 3}.get(kind, 1)
        if len(unspoiled) < needed:
            continue
        j, *others = (unspoiled.pop() for _ in range(needed))
        fresh = rng.standard_normal(n_rows)
        if kind == "offset":
            signals[:, j] = fresh
            numbers[:, j] = 2000 + 10 * fresh if single else 1.7e9 + _log_uniform(rng, 1e2, 1e8) * fresh
        elif kind == "near copy":
            gap = _log_uniform(rng, 1e-3 if single else 1e-9, 1e-2)
            signals[:, others[0]] = fresh * rng.choice([0, 1])  # y may depend on the small difference
            numbers[:, others[0]] = numbers[:, j] + gap * abs(numbers[:, j]).max() * fresh
            kind = f"near copy {gap:.0e}"
        elif kind == "copy":
            signals[:, others[0]] = 0
            numbers[:, others[0]] = rng.choice([1, -2]) * numbers[:, j]
        elif kind == "rare":
            numbers[:, j] = np.isin(np.arange(n_rows), rng.integers(n_rows, size=rng.integers(1, 4)))
            signals[:, j] = 10 * numbers[:, j]
        elif kind == "integers":
            signals[:, j] = numbers[:, j] = rng.integers(0, 4, n_rows)
        elif kind == "far row":
            numbers[rng.integers(n_rows), j] = 1e3 * abs(numbers[:, j]).max()
        elif kind == "constant":
            signals[:, j] = 0
            numbers[:, j] = rng.choice([0, 1, 0.1])
        elif kind == "start and end":
            signals[:, j] = rng.random(n_rows)
            signals[:, others[0]] = rng.integers(1, 6, n_rows)
            numbers[:, j] = np.round(1.6e9 + 1e8 * signals[:, j])
            numbers[:, others[0]] = numbers[:, j] + signals[:, others[0]]
        elif kind == "powers of a year":
            year = rng.integers(2010, 2024, (n_rows, 1)).astype(float)
            signals[:, [j, *others]] = ((year - 2016.5) / 4) ** [1, 2, 3]
            numbers[:, [j, *others]] = year ** [1, 2, 3]
        elif kind == "constant but for rounding":
            shares = rng.dirichlet(np.ones(3), n_rows)
            signals[:, j] = 0
            numbers[:, j] = shares[:, 0] + shares[:, 1] + shares[:, 2]
        else:
            signals[:, j] = numbers[:, j] = rng.standard_normal(codes[0].max() + 1)[codes[0]]
        notes.append(str(kind))


def _target(rng, numbers, signals, codes, notes: list[str]) -> tuple[np.ndarray, float]:
    """y, and the size of its noise."""
    n_rows, n_numbers = signals.shape
    used = rng.random(n_numbers) < rng.choice([0.2, 1])
    y = signals @ (used * rng.standard_normal(n_numbers))
    for each in codes:
        y += rng.standard_normal(each.max() + 1)[each]
    if y.std() < 1e-6:
        y = rng.standard_normal(n_rows)
    y /= y.std()

    kind = _choose(rng, {"normal": 0.35, "heavy tails": 0.15, "outliers": 0.15, "ties": 0.2, "exact": 0.15})
    notes.append(f"y {kind}")
    noise = _log_uniform(rng, 1e-3, 3)
    if kind == "heavy tails":
        y += noise * rng.standard_t(1.5, n_rows)
    elif kind != "exact":
        y += noise * rng.standard_normal(n_rows)
    if kind == "outliers":
        y += (rng.random(n_rows) < 0.05) * _log_uniform(rng, 10, 1e5) * rng.standard_normal(n_rows)
    if kind == "ties":
        y = np.round(2 * y)
        y[0] += np.ptp(y) == 0
        return y, max(noise, 0.5)
    unit = rng.choice([1, _log_uniform(rng, 1e-6, 1e6)])
    return unit * (y + rng.choice([0, 3, 1e4])), unit * noise


def _weights(rng, n_rows: int, notes: list[str]) -> np.ndarray | None:
    kind = _choose(rng, {"none": 0.5, "mild": 0.15, "zeros": 0.15, "counts": 0.05, "wide": 0.15})
    if kind == "none":
        return None
    notes.append(f"weights {kind}")
    if kind == "counts":
        return rng.integers(1, 5, n_rows).astype(float)
    if kind == "wide":
        return 10 ** rng.uniform(-4, 4, n_rows) * _log_uniform(rng, 1e-6, 1e6)
    weights = rng.uniform(0.2, 3, n_rows)
    if kind == "zeros":
        weights[4:] *= rng.random(n_rows - 4) < 0.7
    return weights


def _settings(rng, loss: str, penalty: str, positive: bool, y: np.ndarray, noise: float) -> dict:
    settings = {"loss": loss}
    if loss == "quantile":
        settings["quantile"] = float(rng.choice([0.001, 0.01, 0.1, 0.5, 0.5, 0.75, 0.9, 0.99, 0.999]))
    elif loss != "squared_error" and rng.random() < 0.8:  # otherwise the fit chooses it
        settings["epsilon"] = _two_digits(min(noise * _log_uniform(rng, 0.01, 2), y.std() / 2))

    if penalty != "none":
        settings["l1_ratio"] = {"ridge": 0.0, "L1": 1.0}.get(penalty, float(rng.choice([0.1, 0.5, 0.95])))
        # The unit in which the penalty neither vanishes beside the loss nor swamps it.
        slope = 1 if loss in ("quantile", "epsilon_insensitive") else y.std()
        unit = slope / y.std() if penalty == "ridge" else slope
        settings["alpha"] = _two_digits(unit * _log_uniform(rng, 1e-6, 0.3))
    if positive:
        settings["positive"] = True
    if rng.random() < 0.15:
        settings["fit_intercept"] = False
    return settings


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def _one_hot(codes: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _store(rng, storage: str, numbers: np.ndarray, codes: list[np.ndarray]):
    """X as the fit gets it, the indicators that follow its numbers, and the terms' names if it has any."""
    if storage == "frame":
        frame = pd.DataFrame({f"x{j}": column for j, column in enumerate(numbers.T)})
        names = list(frame.columns)
        for c, each in enumerate(codes):
            levels = [f"v{level:05}" for level in range(each.max() + 1)]
            frame[f"c{c}"] = pd.Categorical.from_codes(each, levels)
            names += [f"c{c}[{level}]" for level in levels]
        return frame, sparse.hstack([_one_hot(each) for each in codes], format="csr"), names
    if storage == "one-hot CSR":
        first = rng.integers(2)  # with every level kept, the indicators add up to the intercept
        indicators = sparse.hstack([_one_hot(each)[:, first:] for each in codes], format="csr")
        return sparse.hstack([sparse.csr_array(numbers), indicators], format="csr"), indicators, None
    X = {
        "C order": np.array,
        "F order": lambda values: np.array(values, order="F"),
        "float32": lambda values: values.astype(np.float32),
        "CSR": sparse.csr_array,
    }[storage](numbers)
    return X, sparse.csr_array((len(numbers), 0)), None
