"""A rule's state, with all that it takes to apply it to another file."""

import dataclasses
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array

from ujax.core import checkpoint, validation
from ujax.data import tables
from ujax.data.methods import METHODS, Name, Results
from ujax.data.reports import check_not_input
from ujax.data.scaling import Scaling, chunks
from ujax.data.sheet import listed
from ujax.data.tables import Column, Table


@dataclass(frozen=True, eq=False)
class TableModel:
    """What `fit_table` learned. ``state`` works on rows that ``scaling`` has scaled."""

    method: Name
    state: Any
    scaling: Scaling
    target_scaling: Scaling | None  # That of the label, in a regression.
    columns: tuple[str, ...]
    label: str | None
    label_names: tuple[str, ...]
    row_column: str | None
    missing: tuple[str, ...]
    positions: int | None
    details: dict[str, Any]
    source: Path | None = None  # The training file, which `save` will not replace. It is not saved.

    def read(
        self,
        path: str | os.PathLike[str],
        *,
        label: Column | None = None,
        row_names: Column | None = None,
        missing: Sequence[str] = (),
        decimal: str | None = None,
        **layout: Any,
    ) -> Table:
        """Read this model's columns from a file that has them in any order, among any others.

        The options are those of `read_table`. The label is read if the file has it.
        """
        sheet, columns = tables.open_sheet(path, **layout), list(self.columns)
        saved = [name and sheet.match(name) for name in (self.label, self.row_column)]
        if not sheet.named and (width := tables.positions(sheet)) != self.positions:
            if not (self.positions and width == len(columns) and all(map(str.isdecimal, columns))):
                raise ValueError(
                    f"{sheet.path} has {width} columns with no header, so they cannot be matched "
                    f"with the model's: {listed(columns)}. Lay it out as the training file was."
                )
            # The features alone are left, so their positions have moved.
            moved = sheet.names[:width]
            sheet.rename(dict(zip(moved, sorted(columns, key=int), strict=True)))
            saved = [None if name in moved else name for name in saved]
        if absent := [name for name in columns if sheet.match(name) is None]:
            raise ValueError(
                f"{sheet.path} lacks {listed(absent)}, which the model needs. "
                f"It has {listed(sheet.names, 30)}."
            )
        label = saved[0] if label is None else label
        row_names = saved[1] if row_names is None else row_names
        missing = [*self.missing, *tables.many(missing)]
        table = tables.select(sheet, label, columns, (), row_names, missing, decimal)
        return dataclasses.replace(table, columns=self.columns)

    def apply(self, table: Table) -> Results:
        """Columns of results, with an entry for each row, masked where a row cannot be used."""
        if table.columns != self.columns:
            raise ValueError(
                f"table has the columns {listed(table.columns)}, and the model needs "
                f"{listed(self.columns)}. Read it with model.read(path)."
            )
        method = METHODS[self.method]
        usable = usable_rows(table, self.method)
        # With no usable row, the read-out of a stand-in still gives the columns and their types.
        z = self.scaling.apply(*(table.x, usable) if usable.any() else [self.scaling.center[None]])
        return self._by_row(table, usable, method.results(self.state, z))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file with `ujax.save`."""
        check_not_input(path, self.source)
        fields = {name: value for name, value in vars(self).items() if name != "source"}
        parts = {name: fields.pop(name) for name in ("scaling", "target_scaling")}
        parts = {name: scaling and scaling._asdict() for name, scaling in parts.items()}
        parts["state"] = fields.pop("state")
        checkpoint.save(path, parts | {"table": json.dumps(fields, default=np.generic.item)})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TableModel":
        """Read what `save` wrote."""
        saved = checkpoint.load(path)
        if not isinstance(saved, dict) or "table" not in saved:
            raise ValueError(f"{path} has a state but no column names. Open it with ujax.load.")
        fields = json.loads(saved["table"])
        fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        for name in ("scaling", "target_scaling"):
            fields[name] = saved[name] and Scaling(**saved[name])
        return cls(state=saved["state"], **fields)

    def _by_row(self, table: Table, usable: np.ndarray, results: Results) -> Results:
        """Put results in the user's words and units, and at their rows."""
        results = {name: np.asarray(values)[: usable.sum()] for name, values in results.items()}
        if "filled" in results:
            filled = np.array(table.x, float)
            guesses = self.scaling.undo(results["filled"])
            filled[usable] = np.where(np.isnan(filled[usable]), guesses, filled[usable])
            return dict(zip(self.columns, np.ma.masked_invalid(filled).T, strict=True))
        if self.target_scaling is not None:
            results["predicted"] = self.target_scaling.undo(results["predicted"]).ravel()
        elif "predicted" in results:
            results["predicted"] = np.array(self.label_names, object)[results["predicted"]]
        if "strangest_column" in results:
            names = np.array([*self.columns, ""], object)
            results["strangest_column"] = names[results["strangest_column"]]
        for name, values in results.items():
            results[name] = np.ma.array(np.zeros(len(table), values.dtype), mask=True)
            results[name][usable] = values
        return results


def fit_table(
    key: Array,
    table: Table,
    method: Name,
    *,
    standardize: bool = True,
    regression: bool | None = None,
    **options: Any,
) -> tuple[TableModel, Results]:
    """Scale the table, fit a rule to the rows that it can use, and give each row's results.

    Args:
        key: Seeds the rule.
        table: From `read_table`.
        method: "cluster" (`kmeans`), "mixture" or "fill" (`gmm`), "map" (`som`), "anomalies",
            "reduce" (`sanger`), "classify" (`m1m2`), "lvq" or "experts".
        standardize: If False, columns keep their relative sizes, which suits those in one unit.
        regression: Whether "experts" takes the label as a quantity. By default,
            ``table.label_is_quantity``.
        **options: Those of the rule's ``fit``. With no ``k``, clusters and mixtures choose one of
            at most ``most=10``, by their ``select_k``.
    """
    validation.choice("method", method, Name)
    rule, usable = METHODS[method], usable_rows(table, method)
    _check_values(table, usable, method)
    scaling = _scaling(table.x, method, standardize)
    z = scaling.apply(table.x, usable)

    labels, target_scaling = [], None
    if rule.labelled:
        y, target_scaling = _targets(table, usable, method, regression)
        labels.append(y)
    state, details, results = rule.fit(key, z, *labels, **options)
    model = TableModel(
        method=method,
        state=state,
        scaling=scaling,
        target_scaling=target_scaling,
        columns=table.columns,
        label=table.label,
        label_names=table.label_names if rule.labelled and target_scaling is None else (),
        row_column=table.row_column,
        missing=table.missing,
        positions=table.positions,
        details=details,
        source=table.path,
    )
    return model, model._by_row(table, usable, results or rule.results(state, z))


def usable_rows(table: Table, method: Name) -> np.ndarray:
    """The mask of the complete rows or, if the method takes empty cells, of those with a value."""
    unusable = np.all if METHODS[method].takes_missing else np.any
    usable = np.empty(len(table), bool)
    for rows, chunk in chunks(table.x):
        for row, column in np.argwhere(np.isinf(chunk))[:1]:  # Only a matrix is read unchecked.
            raise ValueError(
                f"{table.path}: row {rows.start + row} (from 0) has {chunk[row, column]} in "
                f"{table.columns[column]!r}. Correct it, or list it in missing=."
            )
        usable[rows] = ~unusable(np.isnan(chunk), axis=1)
    return usable


def _check_values(table: Table, usable: np.ndarray, method: Name) -> None:
    empty = np.sum([np.isnan(chunk).sum(0) for _, chunk in chunks(table.x)], axis=0)
    worst = table.columns[empty.argmax()]
    if empty.max() == len(table):
        raise ValueError(f"{worst!r} has no values in {table.path}. Leave it out of the columns.")
    if not usable.any():
        raise ValueError(
            f"Every row of {table.path} has an empty cell, and {method!r} needs whole rows. Leave "
            f"out columns such as {worst!r}, or use a method that takes empty cells: 'mixture'."
        )


def _scaling(x: np.ndarray, method: Name, standardize: bool) -> Scaling:
    center, scale = Scaling.of(x)
    if standardize and method != "classify":
        return Scaling(center, scale)
    # M1 scales for itself, and tells pixels by their range. So only what float32 would blur moves.
    far = abs(center) > 1e3 * scale
    if not standardize:
        return Scaling(np.where(far, center, 0), np.ones_like(scale))
    far |= (scale > 1e9) | (scale < 1e-9)
    return Scaling(np.where(far, center, 0), np.where(far, scale, 1))


def _targets(
    table: Table, usable: np.ndarray, method: Name, regression: bool | None
) -> tuple[np.ndarray, Scaling | None]:
    """The usable rows' classes, or their scaled targets with that scaling."""
    if table.y is None:
        raise ValueError(f"{method!r} learns from labels. Name their column with label=.")
    y, targets = table.y[usable], table.targets
    if len(np.unique(y[y >= 0])) < 2:
        raise ValueError(
            f"{table.label!r} needs two or more different labels, on rows with no empty cell."
        )
    if table.label_fault and method == "experts" and regression is not False:
        raise ValueError(f"{table.path}: {table.label_fault}. For classes, pass regression=False.")
    if regression is None:
        # Many numbered classes, or a few such as 3.5 stars, suit a rule that can only classify.
        is_measured = targets is not None and np.any(targets % 1 > 0) and len(np.unique(y)) > 20
        regression = table.label_is_quantity if method == "experts" else bool(is_measured)
    if not regression:
        return y, None
    if method != "experts":
        raise ValueError(
            f"{table.label!r} is a quantity, and {method!r} needs classes. Use 'experts'."
        )
    if targets is None:
        raise ValueError(f"regression needs numbers, but {table.label!r} holds text.")
    scaling = Scaling.of(targets)
    return scaling.apply(targets, usable)[:, 0], scaling
