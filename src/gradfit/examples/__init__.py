"""The example tables that are installed with the package."""

from pathlib import Path

from gradfit.errors import InputError


def example_path(name: str = "houses.csv") -> Path:
    """The path of an example table, for `gradfit.scan` or any other reader.

    "houses.csv" has the area, bedrooms, age, district and price of 300 synthetic houses.

    >>> example_path("houses.csv").read_text().split()[0]
    'area,bedrooms,age,district,price'
    """
    tables = {file.name: file for file in Path(__file__).parent.glob("*.csv")}
    if name not in tables:
        raise InputError(f"There is no example {name!r}. The examples are: {', '.join(sorted(tables))}.")
    return tables[name]
