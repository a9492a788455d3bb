"""Read a table's column of labels, as classes and as a quantity."""

from typing import NamedTuple

import numpy as np
import polars as pl

from ujax.data.columns import Columns
from ujax.data.numerals import is_whole

MOST_CLASSES = 20  # More numbers than this are a quantity.


class Labels(NamedTuple):
    """The fields of `Table` that come from its label."""

    y: np.ndarray | None = None
    label_names: tuple[str, ...] = ()
    targets: np.ndarray | None = None
    label_fault: str | None = None


def read(columns: Columns, name: str) -> Labels:
    numbers, targets, fault = columns.numbers(name), None, None
    if numbers and len(numbers.words) < np.count_nonzero(~np.isnan(numbers.values)):
        fault = columns.number_fault(name, numbers)
        targets = None if fault else numbers.values.astype(float)
        fault = fault if is_quantity(numbers.values) else None

    text = columns.text(name)
    if targets is None:
        empty = text.is_in(list(columns.missing)).fill_null(True).to_numpy()
    else:
        empty, short = np.isnan(targets), text.str.replace(r"[.,]0{1,2}$", "")
        text = short if short.n_unique() < text.n_unique() else text  # 1 and 1.0 are one class.
    known = pl.DataFrame({"text": text, "order": text if targets is None else targets})
    names = known.filter(~empty).unique("text").sort("order", "text")["text"]
    codes = text.cast(pl.Enum(names), strict=False).to_physical().cast(pl.Int32).fill_null(-1)
    return Labels(codes.to_numpy(writable=True), tuple(names.to_list()), targets, fault)


def is_quantity(values: np.ndarray) -> bool:
    return not is_whole(values) or len(np.unique(values[~np.isnan(values)])) > MOST_CLASSES
