"""The flags and the steps for running an experiment on a user's table."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

import _common
import _pictures
from ujax import data, metrics
from ujax.data import Table, TableModel
from ujax.data.models import usable_rows
from ujax.data.reports import check_not_input

_LAYOUT = ("label", "row_names", "missing", "decimal", "separator", "header", "skip", "encoding")
_SHOWN = 12  # Groups and columns of the profiles that are printed.


@dataclass(kw_only=True)
class Options(_common.Options):
    data: Path | None = None
    """Your own table: CSV, TSV, whitespace, Parquet, .npy or .npz."""
    label: str | None = None
    """Its column of labels, where an empty cell is unlabelled. With no header, count from 0."""
    columns: tuple[str, ...] | None = None
    """The columns to learn from. By default, all that are numeric but identifiers."""
    exclude: tuple[str, ...] = ()
    """Columns to leave out."""
    save: Path | None = None
    """Keep the model in this file, with its scaling and its column and label names."""
    load: Path | None = None
    """Score --data with a model that --save kept."""
    standardize: bool = True
    """Give each column a variance of 1. Turn it off if all have one unit, as pixels do."""
    row_names: str | None = None
    """The column that names the rows."""
    missing: tuple[str, ...] = ()
    """More ways in which the file writes an empty cell."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, if the file leaves it open."""
    separator: str | None = None
    """The separator, if the file leaves it open."""
    header: bool | None = None
    """Whether the columns have names, if the file leaves it open."""
    skip: int = 0
    """Lines to pass over at the top of the file."""
    encoding: str = "utf-8"
    """The text's encoding, such as cp1252 or utf-16."""

    @property
    def own_data(self) -> bool:
        """Whether to run on the user's table."""
        for flag in fields(Options)[len(fields(_common.Options)) :]:
            if self.data is None and getattr(self, flag.name) != flag.default:
                raise ValueError(f"--{flag.name.replace('_', '-')} needs --data FILE.")
        return self.data is not None


def run(options: Options, method: str | None, **settings: Any) -> None:
    """Fit or load a model, and write each row's results, any profiles, a picture and figures."""
    reading = {name: getattr(options, name) for name in _LAYOUT}
    model = None if options.load is None else _load(options, method)
    method = model.method if model else method or "cluster"
    name = f"{options.data.stem}_{method}"
    outputs = [options.out / f"{name}{end}" for end in (".csv", "_profiles.csv", ".png", ".json")]
    for path in filter(None, [*outputs, options.save]):
        check_not_input(path, options.data, options.load)
    if options.save and options.save.resolve() in [path.resolve() for path in outputs]:
        raise ValueError(f"--save {options.save} is also where results go. Use another name.")

    if model:
        print(table := model.read(options.data, **reading))
        results = model.apply(table)
    else:
        columns = {"columns": options.columns, "exclude": options.exclude}
        print(table := data.read_table(options.data, **columns, **reading))
        settings = {name: value for name, value in settings.items() if value is not None}
        model, results = data.fit_table(
            jax.random.key(options.seed), table, method, standardize=options.standardize, **settings
        )
        if options.save:
            model.save(options.save)
            print(f"wrote {options.save}")

    numbers = _summarise(model, table, results)
    data.write_results(outputs[0], table, results)
    print(f"wrote {outputs[0]}")
    for group in {"cluster", "unit", "expert"} & set(results) if method != "fill" else ():
        profiles = data.profiles(table, results[group], name=group)
        data.write_csv(outputs[1], profiles)
        print(f"wrote {outputs[1]}")
        if 0 < len(profiles[group]) <= _SHOWN:
            _print_profiles(profiles)
    with _pictures.text_as_it_is():
        options.write(name, _pictures.draw(model, table, results), numbers)


def _load(options: Options, method: str | None) -> TableModel:
    if options.save or options.columns or options.exclude or not options.standardize:
        raise ValueError(
            "--load brings its own columns and scaling. Drop --save, --columns, --exclude and "
            "--no-standardize."
        )
    model = TableModel.load(options.load)
    if method not in (None, model.method):
        raise ValueError(
            f"{options.load} is a {model.method!r} model, not a {method!r} one. "
            f"Run: python experiments/analyse.py --load {options.load} --data {options.data}"
        )
    return model


def _summarise(model: TableModel, table: Table, results: dict[str, Any]) -> dict[str, Any]:
    """Print and return the figures of a run."""
    usable = usable_rows(table, model.method)
    numbers = {"rows": len(table), "rows_left_blank": int(np.sum(~usable))}
    if not usable.all():
        places = np.flatnonzero(~usable) if table.lines is None else table.lines[~usable]
        emptiest = table.columns[
            np.isnan(table.x[np.flatnonzero(~usable)[:10_000]]).sum(0).argmax()
        ]
        print(
            f"Left blank for their empty cells: {len(places):,} of {len(table):,} rows, at "
            f"{'row' if table.lines is None else 'line'} {', '.join(map(str, places[:8]))}"
            f"{' and so on' if len(places) > 8 else ''}. The emptiest column is {emptiest!r}."
        )

    figures = {name: value for name, value in model.details.items() if np.ndim(value) == 0}
    known = np.zeros_like(usable) if table.y is None else usable & (table.y >= 0)
    prefix = "training_" if model.source else ""
    if model.method == "fill":
        figures["cells_filled"] = int(np.isnan(table.x[usable]).sum())
    elif model.method == "reduce":
        figures["training_variance_kept"] = sum(model.details["explained_variance_ratio"])
    elif model.method == "anomalies":
        figures["anomalies"] = int(results["anomaly"].filled(False).sum())
    elif known.any() and "cluster" in results and not table.label_is_quantity:
        found = results["cluster"].data[known]
        figures["adjusted_rand_index"] = float(metrics.adjusted_rand_index(table.y[known], found))
    elif known.any() and model.label_names:
        # One program's class 1 is another's 1.0.
        own = {name.removesuffix(".0"): name for name in model.label_names}
        names = [
            name if name in model.label_names else own.get(name.removesuffix(".0"))
            for name in table.label_names
        ]
        truth = np.array(names, object)[table.y[known]]
        figures[f"{prefix}accuracy"] = float(np.mean(results["predicted"].data[known] == truth))
    elif known.any() and model.target_scaling and table.targets is not None:
        errors = (results["predicted"].data - table.targets)[known]
        figures[f"{prefix}rms_error"] = float(np.sqrt(np.mean(errors**2)))
    for name, value in figures.items():
        print(f"{name.replace('_', ' ')}: {_brief(value)}")
    return (
        numbers | {"columns": table.columns, "left_out": table.left_out} | model.details | figures
    )


def _print_profiles(profiles: dict[str, Any]) -> None:
    """A column for each group, since names are longer than numbers."""
    lines = [[name, *map(_brief, values)] for name, values in profiles.items()]
    lines = lines if len(lines) <= 2 * _SHOWN else [*lines[:_SHOWN], ["..."]]
    left, width = (
        max(len(cell) for line in lines for cell in line[part]) for part in (np.s_[:1], np.s_[1:])
    )
    for name, *cells in lines:
        print(" ", name.ljust(left), *(cell.rjust(width + 1) for cell in cells))


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if not 1e3 <= abs(value) < 1e16 else f"{value:.0f}"
    return str(value)
