"""Seeded tables that have none of the faults that the diagnostics look for.

`python -m tests.faultless COUNT` prints how often each diagnostic speaks on that many tables of each size,
or on fewer of the large ones."""

import sys
from collections import Counter

import numpy as np
import pandas as pd

import gradfit

SIZES = (11, 20, 50, 200, 1000, 5000, 50_000)
NOISES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "t3": lambda rng, n: rng.standard_t(3, n),
    "skewed": lambda rng, n: rng.exponential(size=n) - 1,
    "uniform": lambda rng, n: rng.uniform(-2, 2, n),
}
COLUMNS = (
    lambda rng, n: rng.normal(size=n),
    lambda rng, n: rng.uniform(size=n),
    lambda rng, n: rng.lognormal(size=n),
    lambda rng, n: rng.integers(0, 2, n),
    lambda rng, n: rng.integers(0, 15, n),
    lambda rng, n: np.sort(rng.normal(size=n)),
)


def faultless(n, seed):
    """Return a frame with the target y, the columns to fit it on, weights or None, and the noise's name."""
    rng = np.random.default_rng([n, seed])
    n_numbers = rng.integers(1, min(n // 8, 12) + 1)
    table = pd.DataFrame({f"x{j}": COLUMNS[rng.integers(len(COLUMNS))](rng, n) for j in range(n_numbers)})
    signal = table.to_numpy(float) @ rng.normal(size=n_numbers)
    used = list(table)
    for name in ("shop", "town"):  # each in the model, or beside it with no effect
        codes = rng.integers(rng.integers(2, max(n // rng.choice([3, 10, 100]), 2) + 1), size=n)
        table[name] = pd.Categorical(np.sort(codes) if rng.random() < 0.3 else codes).rename_categories(
            "k{}".format
        )
        if n > 20 and rng.random() < 0.4:
            signal = signal + rng.normal(size=n)[codes]
            used.append(name)
    steps = np.arange(n) if rng.random() < 0.5 else rng.integers(0, max(n // 5, 2), n)
    table["day"] = pd.Timestamp("2000-01-01") + pd.to_timedelta(
        steps * rng.choice([300, 3000]) / steps.max(), "D"
    )
    if rng.random() < 0.5:
        signal = signal + steps / n
        used.append("day")
    weights = rng.lognormal(size=n) if rng.random() < 0.3 else None
    noise = rng.choice(list(NOISES))
    y = signal + NOISES[noise](rng, n) / (1 if weights is None else np.sqrt(weights))
    table["y"] = y - y.min() + 1 if rng.random() < 0.5 else y
    return table, used, weights, noise


def alarms(n, seed):
    """The kinds of fault that are reported on one table."""
    table, used, weights, _ = faultless(n, seed)
    model = gradfit.GDRegressor().fit(table[used], table.y, weights)
    return [each.kind for each in gradfit.summarize(model, table, table.y, weights).diagnostics]


if __name__ == "__main__":
    for size in SIZES:
        count = int(sys.argv[1]) // (1 if size <= 1000 else 5 if size <= 10_000 else 20)
        found = Counter(kind for seed in range(count) for kind in alarms(size, seed))
        print(f"{size:,} rows, {count:,} tables: {dict(found)}", flush=True)
