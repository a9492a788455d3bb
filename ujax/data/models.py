"""A rule's state, with all that it takes to apply it to another file."""

import dataclasses
import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array

import ujax
from ujax.core import validation
from ujax.data import dates, tables
from ujax.data.gaps import Guesser
from ujax.data.labels import MOST_CLASSES
from ujax.data.methods import METHODS, Name, Results
from ujax.data.preparation import Preparation
from ujax.data.reports import check_not_input
from ujax.data.scaling import Scaling, blocks
from ujax.data.sheet import Conventions, listed, quoted
from ujax.data.tables import Column, Table
from ujax.numerics import scales


@dataclass(frozen=True, eq=False)
class TableModel:
    """What `fit_table` learned. ``state`` works on the features that ``preparation`` makes."""

    method: Name
    state: Any
    preparation: Preparation
    guesser: Guesser | None  # Of empty cells, if the rule needs whole rows. 0.2 had none.
    target_scaling: Scaling | None  # That of the label, in a regression.
    label: str | None
    label_names: Sequence[str]
    row_column: str | None
    missing: Sequence[str]
    positions: int | None
    conventions: Conventions
    details: dict[str, Any]
    source: Path | str | None = None  # The training file, which `save` will not replace.

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.preparation.kinds)

    @property
    def scaling(self) -> Scaling:
        return self.preparation.scaling

    def read(
        self,
        path: Any,
        *,
        label: Column | None = None,
        row_names: Column | None = None,
        missing: Sequence[str] = (),
        decimal: str | None = None,
        day_first: bool | None = None,
        header: bool | None = None,
        **layout: Any,
    ) -> Table:
        """Read this model's columns from a table that has them in any order, among any others.

        The options are those of `read_table`. What the file leaves open is read as the training
        file had it. The label is read if the file has it.
        """
        header = self.conventions.header if header is None else header
        sheet, columns = tables.open_sheet(path, header=header, **layout), list(self.columns)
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
        found = {sheet.match(name) or "": name for name in columns}
        if absent := [
            name for name in columns if name not in found.values() or not sheet.match(name)
        ]:
            raise ValueError(
                f"{sheet.path} lacks {listed(absent)}, which the model needs. "
                f"It has {listed(sheet.names, 30)}."
            )
        sheet.rename(found)
        label = saved[0] if label is None else label
        row_names = saved[1] if row_names is None else row_names
        missing = [*self.missing, *tables.many(missing)]
        cells = tables.read_cells(sheet, missing, decimal, day_first, self.conventions)
        return tables.select(cells, label, columns, (), self.preparation.kinds, row_names)

    def apply(self, table: Any) -> Results:
        """Columns of results, with an entry for each row, masked where a row cannot be used.

        ``table`` is a `Table`, a path, or a pandas or Polars DataFrame.
        """
        table = table if isinstance(table, Table) else self.read(table)
        held = {"category": table.categories, "date": table.dates}
        kinds, numbers = self.preparation.kinds, set(table.columns)
        if absent := [name for name in kinds if name not in held.get(kinds[name], numbers)]:
            raise ValueError(
                f"The model needs {listed(absent)}, which this table lacks or has read as "
                "another kind. Read it with model.read(path)."
            )
        for news in self.preparation.unknown(table):
            warnings.warn(news, stacklevel=2)
        usable = self.usable_rows(table)
        # With no usable row, the read-out of a stand-in still gives the columns and their types.
        z = self.prepare(table, usable) if usable.any() else np.zeros((1, len(self.scaling.scale)))
        return self._by_row(table, usable, METHODS[self.method].results(self.state, z))

    def usable_rows(self, table: Table) -> np.ndarray:
        """The mask of the rows that get results: those with any value, if gaps can be handled."""
        takes_gaps = METHODS[self.method].takes_missing or self.guesser is not None
        filled, _ = _filled_cells(table, self.preparation)
        return filled > 0 if takes_gaps else filled == len(self.preparation.owners)

    def prepare(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """What ``state`` sees of the rows in that mask."""
        z = self.preparation.apply(table, rows)
        if self.guesser is not None:
            self.guesser.fill(z)
        return z

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file with `ujax.save`."""
        check_not_input(path, self.source)
        fields = vars(self) | dataclasses.asdict(self.preparation)
        fields |= {"conventions": dataclasses.asdict(self.conventions)}
        del fields["source"], fields["preparation"]
        parts = {name: fields.pop(name) for name in _RECORDS}
        parts = {name: record and record._asdict() for name, record in parts.items()}
        parts |= {name: fields.pop(name) for name in ("state", "knees", "bounds")}
        text = json.dumps(fields, default=np.generic.item)
        ujax.save(path, parts | {"table": text})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TableModel":
        """Read what `save` wrote."""
        saved = ujax.load(path)
        if not isinstance(saved, dict) or "table" not in saved:
            raise ValueError(f"{path} has a state but no column names. Open it with ujax.load.")
        fields = json.loads(saved.pop("table")) | saved
        if "kinds" not in fields:  # 0.2 took only numbers, and only standardised them.
            kinds = dict.fromkeys(fields.pop("columns"), "linear")
            none = np.full(len(kinds), np.inf)
            fields |= {"kinds": kinds, "levels": {}, "knees": none, "bounds": none}
        for name, record in _RECORDS.items():
            fields[name] = record(**fields[name]) if fields.get(name) else None
        own = {field.name: fields.pop(field.name) for field in dataclasses.fields(Preparation)}
        fields |= {name: tuple(fields[name]) for name in ("label_names", "missing")}
        conventions = Conventions(**fields.pop("conventions", {}))
        return cls(preparation=Preparation(**own), conventions=conventions, **fields)

    def _by_row(self, table: Table, usable: np.ndarray, results: Results) -> Results:
        """Put results in the user's words and units, and at their rows."""
        results = {name: np.asarray(values)[: usable.sum()] for name, values in results.items()}
        if "filled" in results:
            return self._filled(table, usable, results["filled"])
        if self.target_scaling is not None:
            results["predicted"] = self.target_scaling.undo(results["predicted"]).ravel()
        elif "predicted" in results:
            results["predicted"] = np.array(self.label_names, object)[results["predicted"]]
        if "strangest_column" in results:
            names = np.array([*self.columns, ""], object)[np.append(self.preparation.owners, -1)]
            results["strangest_column"] = names[results["strangest_column"]]
        for name, values in results.items():
            results[name] = np.ma.array(np.zeros(len(table), values.dtype), mask=True)
            results[name][usable] = values
        return results

    def _filled(self, table: Table, usable: np.ndarray, z: np.ndarray) -> Results:
        """The table's own cells, with guesses only where they were empty."""
        values, results = table.values(self.columns), {}
        gaps = np.isnan(values) & usable[:, None]
        guessed = gaps.any(1)
        guesses = self.preparation.undo(z[guessed[usable]])
        for name, cells, own in zip(self.columns, values.T, gaps.T, strict=True):
            empty, clock = np.isnan(cells) & ~usable, name in table.dates and dates.has_clock(cells)
            if name in table.categories:
                codes, names = table.categories[name]
                cells = np.array([*names, ""], object)[codes]
            cells[own] = self.preparation.likeliest(guesses[own[guessed]], name)
            cells = dates.written(cells, clock) if name in table.dates else cells
            results[name] = np.ma.array(cells, mask=empty)
        return results


_RECORDS = {"scaling": Scaling, "target_scaling": Scaling, "guesser": Guesser}


def fit_table(
    key: Array,
    table: Any,
    method: Name,
    *,
    label: Column | None = None,
    standardize: bool = True,
    regression: bool | None = None,
    **options: Any,
) -> tuple[TableModel, Results]:
    """Prepare the table's columns, fit a rule to them, and give each row's results.

    Args:
        key: Seeds the rule.
        table: A path, a pandas or Polars DataFrame, or what `read_table` made of either.
        method: "cluster" (`kmeans`), "mixture" or "fill" (`gmm`), "map" (`som`), "anomalies",
            "reduce" (`sanger`), "classify" (`m1m2`), "lvq" or "experts".
        label: The column of labels, of a path or a DataFrame.
        standardize: If False, numbers keep their relative sizes, which suits those in one unit.
        regression: Whether "experts" takes the label as a quantity. By default,
            ``table.label_is_quantity``.
        **options: Those of the rule's ``fit``. With no ``k``, clusters and mixtures choose one,
            of at most ``most`` if that is given.
    """
    validation.choice("method", method, Name)
    if not isinstance(table, Table):
        table = tables.read_table(table, label=label)
    elif label not in (None, table.label):
        raise ValueError("This table has been read already. Pass label= to read_table.")
    rule = METHODS[method]
    plain = Preparation.plain(table.kinds, {})
    in_rows, in_columns = _filled_cells(table, plain)
    if not in_columns.all():
        empty = quoted(list(table.kinds)[in_columns.argmin()])
        raise ValueError(f"{empty} has no values in {table.path}. Leave it out of the columns.")
    usable = in_rows > 0
    y, target_scaling = (
        _targets(table, usable, method, regression) if rule.labelled else (None,) * 2
    )

    style = rule.style if standardize else "unscaled"
    preparation = Preparation.of(table, style, weigh=not rule.labelled)
    z = preparation.apply(table, usable)
    guesser = None if rule.takes_missing else Guesser.of(z)
    if guesser is not None:
        guesser.fill(z)
    shown = preparation.blurred(z) if method == "mixture" else z
    state, details, results = rule.fit(key, shown, *[y] * rule.labelled, **options)
    model = TableModel(
        method=method,
        state=state,
        preparation=preparation,
        guesser=guesser,
        target_scaling=target_scaling,
        label=table.label,
        label_names=table.label_names if rule.labelled and target_scaling is None else (),
        row_column=table.row_column,
        missing=table.missing,
        positions=table.positions,
        conventions=table.conventions,
        details=details,
        source=table.path,
    )
    return model, model._by_row(table, usable, results or rule.results(state, z))


def _filled_cells(table: Table, preparation: Preparation) -> tuple[np.ndarray, np.ndarray]:
    """How many features have a value in each row, and how many rows in each feature."""
    width = len(preparation.owners)
    in_rows, in_columns = np.empty(len(table), int), np.zeros(width, int)
    for rows in blocks(len(table), width):
        x = preparation.features(table, rows)
        for row, column in np.argwhere(np.isinf(x))[:1]:  # Only a matrix is read unchecked.
            raise ValueError(
                f"{table.path}: row {rows.start + row} (from 0) has {x[row, column]} in "
                f"{preparation.names[column]!r}. Correct it, or list it in missing=."
            )
        filled = ~np.isnan(x)
        in_rows[rows], in_columns = filled.sum(1), in_columns + filled.sum(0)
    return in_rows, in_columns


def _targets(
    table: Table, usable: np.ndarray, method: Name, regression: bool | None
) -> tuple[np.ndarray, Scaling | None]:
    """The usable rows' classes, or their scaled targets with that scaling."""
    if table.y is None:
        raise ValueError(f"{method!r} learns from labels. Name their column with label=.")
    y, targets = table.y[usable], table.targets
    if len(np.unique(y[y >= 0])) < 2:
        raise ValueError(f"{table.label!r} needs two or more different labels.")
    if table.label_fault and method == "experts" and regression is not False:
        raise ValueError(f"{table.path}: {table.label_fault}. For classes, pass regression=False.")
    if regression is None:
        # Many numbered classes, or a few such as 3.5 stars, suit a rule that can only classify.
        has_fractions = targets is not None and np.any(targets % 1 > 0)
        is_measured = has_fractions and len(np.unique(y)) > MOST_CLASSES
        regression = table.label_is_quantity if method == "experts" else bool(is_measured)
    if not regression:
        return y, None
    if method != "experts":
        raise ValueError(
            f"{table.label!r} is a quantity, and {method!r} needs classes. Use 'experts'."
        )
    if targets is None:
        raise ValueError(f"regression needs numbers, but {table.label!r} holds text.")
    scaling = Scaling(*scales.centre_and_scale(targets[:, None]))
    return scaling.apply(targets, usable)[:, 0], scaling
