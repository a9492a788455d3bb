"""Cluster, map, score, reduce or classify the rows of your own table.

For example: analyse.py cluster --data FILE --save MODEL, and later: analyse.py --load MODEL --data
NEW. Each row's results go to a CSV file, in the input's order. With no --data, it writes
scikit-learn's wine table as a CSV file and reads that.
"""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

import _common
import _own_data
from ujax import data
from ujax.data.methods import Name

# The methods that each flag of this script applies to.
FLAGS = {
    "k": ("cluster", "mixture", "fill", "reduce", "experts"),
    "grid": ("map",),
    "contamination": ("anomalies",),
    "per_class": ("lvq",),
    "regression": ("experts",),
    "epochs": ("map", "classify", "lvq", "experts"),
}


@dataclass
class Options(_own_data.Options):
    method: tyro.conf.Positional[Name | None] = None
    """cluster is k-means, and the default. classify is M1+M2, for few labels. fill imputes."""
    k: int | None = None
    """How many clusters, components or experts. By default clusters are counted from the data."""
    grid: tuple[int, int] | None = None
    """A map's rows and columns."""
    contamination: float | None = None
    """The share of ordinary rows to flag as anomalies: 0.05 by default."""
    per_class: int | None = None
    """LVQ's prototypes a class."""
    regression: bool | None = None
    """Whether experts take the label as a quantity. By default its values decide."""
    epochs: int | None = None
    """Passes over the rows."""


def example(folder: Path) -> Path:
    """The wines of Forina and colleagues, with a label on every fifth row."""
    from sklearn.datasets import load_wine

    wine, path = load_wine(), folder / "example_wine.csv"
    kind = np.where(np.arange(len(wine.target)) % 5 == 0, wine.target_names[wine.target], "")
    data.write_csv(
        path, {"cultivar": kind, **dict(zip(wine.feature_names, wine.data.T, strict=True))}
    )
    return path


def main(options: Options) -> None:
    settings = {name: value for name in FLAGS if (value := getattr(options, name)) is not None}
    for name in settings:
        if options.load or (options.method or "cluster") not in FLAGS[name]:
            raise ValueError(
                f"--{name.replace('_', '-')} is for training {', '.join(FLAGS[name])}."
            )
    if not options.own_data:
        options = dataclasses.replace(options, data=example(options.out), label="cultivar")
        if options.quick and options.method is None:
            settings = {"k": 3, "relocate": False} | settings
    _own_data.run(options, options.method, **settings)


if __name__ == "__main__":
    _common.run(main)
