"""Tables for experiments: public ones from the folder that UJAX_DATA names, and a made-up one."""

import numpy as np
import polars as pl

from ujax import data

PLANS = np.array(["Basic", "Plus", "Pro", "Family"])
REGIONS = np.array(["North", "South", "East", "West"])
REMARKS = np.array(["called", "about", "the", "bill", "again", "wants", "a", "refund", "moved"])


def read(name: str, numbers: list[int], text: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Some numeric columns of tables/NAME.csv, with NaN for "NA", and one column as text."""
    path = data.folder() / "tables" / f"{name}.csv"
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing. Set UJAX_DATA to its folder, or pass --quick.")
    table = data.read_table(path, label=text, columns=numbers)
    return table.x, np.array(table.label_names)[table.y]


def customers(rows: int, seed: int) -> tuple[pl.DataFrame, np.ndarray]:
    """A table as an analyst would export it, and each row's segment, of four.

    The region is noise, 0.5% of rows spend 100 times more, and a fifth of rows have a gap.
    """
    rng = np.random.default_rng(seed)
    segment = rng.choice(4, rows, p=[0.35, 0.3, 0.2, 0.15])

    def about(means, spread):
        return rng.normal(np.array(means)[segment], spread)

    def with_gaps(values):
        return pl.Series(values).scatter(np.flatnonzero(rng.random(rows) < 0.05), None)

    spend = np.exp(about([2.8, 3.8, 5.2, 4.3], 0.3)) * np.where(rng.random(rows) < 0.005, 100, 1)
    days = about([19700, 19000, 18300, 17800], 200).astype("datetime64[D]")
    plan = np.where(rng.random(rows) < 0.85, segment, rng.integers(4, size=rows))
    autopay = rng.random(rows) < np.array([0.1, 0.8, 0.9, 0.3])[segment]
    columns = {
        "acct": 10_000_000 + rng.choice(90_000_000, rows, replace=False),
        "area": rng.integers(10_000, 100_000, rows),
        "joined": days,
        "plan": with_gaps(PLANS[plan]),
        "region": REGIONS[rng.integers(4, size=rows)],
        "autopay": np.where(autopay, "yes", "no"),
        "age": with_gaps(about([24, 38, 47, 62], 5).round().astype(int)),
        "spend": with_gaps(spend.round(2)),
        "visits": with_gaps(rng.poisson(np.array([3, 14, 25, 5])[segment])),
        "remark": [" ".join(words) for words in REMARKS[rng.integers(9, size=(rows, 8))]],
    }
    return pl.DataFrame(columns), segment
