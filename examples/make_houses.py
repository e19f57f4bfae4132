"""Write houses.csv, a synthetic table: `python examples/make_houses.py`."""

from pathlib import Path

import numpy as np

ROWS = 300
DISTRICTS = {"centre": 0, "harbour": 25_000, "hills": -15_000, "suburb": -45_000}

rng = np.random.default_rng(7)
area = np.rint(rng.lognormal(4.6, 0.3, ROWS))
bedrooms = np.clip(np.rint(area / 35 + rng.normal(0, 0.7, ROWS)), 1, 6)
age = rng.integers(0, 80, ROWS)
district = rng.choice(list(DISTRICTS), ROWS)
premium = np.array([DISTRICTS[name] for name in district])
price = 90_000 + 2_100 * area + 6_000 * bedrooms - 700 * age + premium + rng.normal(0, 20_000, ROWS)

lines = ["area,bedrooms,age,district,price"]
for row in zip(area, bedrooms, age, district, price.round(-2), strict=True):
    lines.append("{:.0f},{:.0f},{},{},{:.0f}".format(*row))
root = Path(__file__).parents[1]
for folder in (root / "examples", root / "src" / "gradfit" / "examples"):  # the second is installed
    (folder / "houses.csv").write_text("\n".join(lines) + "\n")
