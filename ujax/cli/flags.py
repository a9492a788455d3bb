"""The command's flags. Their docstrings are its help."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

import tyro

from ujax.data.methods import Name

# The methods that each of a rule's own flags applies to.
_SETTINGS = {
    "k": ("cluster", "mixture", "fill", "reduce", "experts"),
    "most": ("cluster", "mixture", "fill"),
    "grid": ("map",),
    "contamination": ("anomalies",),
    "per_class": ("lvq",),
    "regression": ("experts",),
    "epochs": ("map", "classify", "lvq", "experts"),
    "compare": ("classify",),
}


@dataclass(kw_only=True)
class TableFlags:
    data: Path | None = None
    """Your table: CSV, TSV, whitespace, Excel, Parquet, .npy or .npz."""
    label: str | None = None
    """Its column of labels, where an empty cell is unlabelled. With no header, count from 0."""
    columns: tuple[str, ...] | None = None
    """The columns to learn from. By default, all but identifiers and free text."""
    exclude: tuple[str, ...] = ()
    """Columns to leave out."""
    kinds: tuple[str, ...] = ()
    """How to take columns, each as NAME=KIND: number, linear (a number that is never drawn in),
    category, date or ignore."""
    save: Path | None = None
    """Keep the model in this file, with its preparation and its column and label names."""
    load: Path | None = None
    """Score --data with a model that --save kept."""
    standardize: bool = True
    """Give the columns a like say. Turn it off if all have one unit, as pixels do."""
    row_names: str | None = None
    """The column that names the rows."""
    missing: tuple[str, ...] = ()
    """More ways in which the file writes an empty cell."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, if the file leaves it open."""
    day_first: bool | None = None
    """Whether 01/02/2024 is in February, if the file leaves it open."""
    separator: str | None = None
    """The separator, if the file leaves it open."""
    header: bool | None = None
    """Whether the columns have names, if the file leaves it open."""
    skip: int = 0
    """Lines to pass over at the top of the file."""
    encoding: str = "utf-8"
    """The text's encoding, such as cp1252 or utf-16."""
    sheet: str | None = None
    """The name of a workbook's sheet. By default, the first."""

    @property
    def reading(self) -> dict[str, Any]:
        """The arguments that `read_table` and `TableModel.read` share."""
        names = [field.name for field in fields(TableFlags)]
        return {name: getattr(self, name) for name in ["label", *names[names.index("row_names") :]]}

    @property
    def choosing(self) -> dict[str, Any]:
        """The arguments of `read_table` that a saved model brings with it."""
        if unpaired := [pair for pair in self.kinds if "=" not in pair]:
            raise ValueError(f"--kinds takes pairs such as plan=category, not {unpaired[0]!r}.")
        kinds = dict(pair.rsplit("=", 1) for pair in self.kinds)
        return {"columns": self.columns, "exclude": self.exclude, "kinds": kinds}


@dataclass
class Command(TableFlags):
    """Cluster, map, score, reduce or classify the rows of a table.

    For example: ujax cluster --data march.csv --save MODEL, and later: ujax --load MODEL --data
    april.csv. Each row's results go to a CSV file, in the table's order.
    """

    method: tyro.conf.Positional[Name | None] = None
    """cluster is k-means, and the default. classify is for few labels. fill imputes."""
    k: int | None = None
    """How many clusters, components or experts. By default clusters are counted from the data."""
    most: int | None = None
    """The largest k to try. By default the range grows for as long as it has to."""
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
    compare: bool | None = None
    """Whether classify is tested against the labels alone, in up to three more fits. It is."""
    seed: int = 0
    """Seeds the starts."""
    out: Path = Path("results")
    """The folder for results."""

    @property
    def settings(self) -> dict[str, Any]:
        """The rule's own options that were given."""
        given = {name: value for name in _SETTINGS if (value := getattr(self, name)) is not None}
        for name in given:
            if self.load or (self.method or "cluster") not in _SETTINGS[name]:
                raise ValueError(f"{flag(name)} is for training {', '.join(_SETTINGS[name])}.")
        return given


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def in_flags(message: object) -> str:
    """A message with its cure in flags: header=True becomes --header True."""
    argument = "|".join(field.name for field in fields(Command))
    pattern = rf"""(?<= )({argument})=(?:\[('[^']*')\]|("."|\w+))?"""
    return re.sub(pattern, lambda m: f"{flag(m[1])} {m[2] or m[3] or ''}".strip(), str(message))
