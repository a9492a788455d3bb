"""Time read_table beside pandas.read_csv and numpy.loadtxt, from a CSV file to a float64 array.

The peers are told the layout and the numeric columns, which read_table has to find.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import tyro

from _harness import measure, report
from ujax.data import read_table

NUMERIC = [f"x{j}" for j in range(8)]
STYLES = {
    "plain": ({}, {}),
    "NA cells": ({"null_value": "NA"}, {}),
    "decimal commas": ({"separator": ";", "decimal_comma": True}, {"sep": ";", "decimal": ","}),
}


def write(path: Path, rows: int, style: str) -> np.ndarray:
    """A column of text, six of fractions and two of whole numbers. Returns the numbers."""
    rng = np.random.default_rng(0)
    x = rng.normal(50, 20, (rows, len(NUMERIC))).round(4)
    x[:, -2:] = x[:, -2:].round()
    if style == "NA cells":
        x[rng.random(x.shape) < 0.05] = np.nan
    frame = pl.DataFrame(x, NUMERIC, nan_to_null=True).cast(dict.fromkeys(NUMERIC[-2:], pl.Int64))
    site = pl.Series("site", ["north", "south", "east"]).gather(rng.integers(3, size=rows))
    frame.insert_column(0, site).write_csv(path, **STYLES[style][0])
    return x


def race(path: Path, rows: int, style: str) -> dict:
    x, layout = write(path, rows, style), STYLES[style][1]
    readers = {
        "ujax": lambda: read_table(path).x,
        "pandas": lambda: pd.read_csv(path, usecols=NUMERIC, **layout).to_numpy(float),
    }
    if style == "plain":
        readers["numpy"] = lambda: np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 9))
    row: dict = {"rows": rows, "file": style}
    for name, reader in readers.items():
        # pandas is timed warm too, since a first call pays for memory that later ones reuse.
        timing = measure(reader, repeats=15, budget=1.0, compiles=name != "numpy")
        np.testing.assert_allclose(timing.result, x)
        row |= {} if name == "numpy" else {f"{name} first, ms": 1e3 * timing.first}
        row[f"{name}, ms"] = 1e3 * timing.warm
    fastest = min(row[f"{name}, ms"] for name in readers if name != "ujax")
    return row | {"speed-up": fastest / row["ujax, ms"]}


def main(
    rows: tuple[int, ...] = (300, 30_000, 3_000_000), styles: tuple[str, ...] = tuple(STYLES)
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = [race(Path(folder, "table.csv"), n, style) for n in rows for style in styles]
    report("tables", results, ["polars", "pandas", "numpy"])


if __name__ == "__main__":
    tyro.cli(main)
