"""One run: read the table, fit or load a model, write the results and say what was found."""

import contextlib
import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ujax import data
from ujax.cli import findings, pictures
from ujax.cli.flags import TableFlags, in_flags
from ujax.core.files import replacing
from ujax.data import TableModel
from ujax.data.reports import check_not_input


def run(flags: TableFlags, method: Any, out: Path, seed: int, settings: dict[str, Any]) -> None:
    """``settings`` are options of `fit_table`."""
    if flags.data is None:
        raise ValueError("Name a table with --data FILE. For the other flags, run: ujax --help")
    model = None if flags.load is None else _load(flags, flags.load, method)
    method = model.method if model else method or "cluster"
    stem = out.expanduser() / f"{flags.data.stem}_{method}"
    paths = [Path(f"{stem}{end}") for end in (".csv", "_profiles.csv", ".png", ".json")]
    for path in filter(None, [*paths, flags.save]):
        check_not_input(path, flags.data, flags.load)
    if flags.save and flags.save.expanduser().resolve() in [path.resolve() for path in paths]:
        raise ValueError(f"--save {flags.save} is also where results go. Use another name.")

    with _cures_as_flags() as cautions:
        _progress(f"Reading {flags.data}")
        if model:
            print(in_flags(table := model.read(flags.data, **flags.reading)))
            _progress("Scoring the rows")
            results = model.apply(table)
        else:
            print(in_flags(table := data.read_table(flags.data, **flags.choosing, **flags.reading)))
            _progress(f"Fitting {method}")
            model, results = data.fit_table(
                jax.random.key(seed), table, method, standardize=flags.standardize, **settings
            )
    print(*findings.columns(model), sep="\n")

    _progress("Writing the results")
    written = [paths[0]]
    if flags.save:
        model.save(flags.save)
        written.insert(0, flags.save)
    data.write_results(paths[0], table, results)
    profiles = None
    for group in {"cluster", "unit", "expert"} & set(results) if method != "fill" else ():
        data.write_csv(paths[1], profiles := data.profiles(table, results[group], name=group))
        written.append(paths[1])
    usable = model.usable_rows(table)
    if usable.any():
        with replacing(paths[2]) as file:
            pictures.write(file, model, table, results, usable)
        written.append(paths[2])
    figures = findings.figures(model, table, results, usable)
    with replacing(paths[3]) as file:
        text = json.dumps(figures, indent=1, default=lambda array: np.asarray(array).tolist())
        file.write(f"{text}\n".encode())
    print("Wrote", ", ".join(map(str, [*written, paths[3]])), end="\n\n")
    print(*findings.sentences(model, table, results, figures, profiles), sep="\n")
    for caution in dict.fromkeys(in_flags(caught.message) for caught in cautions):
        print(caution)


def _load(flags: TableFlags, path: Path, method: str | None) -> TableModel:
    if flags.save or any(flags.choosing.values()) or not flags.standardize:
        raise ValueError(
            "--load brings its own columns and preparation. Drop --save, --columns, --exclude, "
            "--kinds and --no-standardize."
        )
    model = TableModel.load(path)
    if method not in (None, model.method):
        raise ValueError(
            f"{path} is a {model.method!r} model, not a {method!r} one. "
            f"Run: ujax --load {path} --data {flags.data}"
        )
    return model


@contextlib.contextmanager
def _cures_as_flags() -> Iterator[list[warnings.WarningMessage]]:
    """Reword errors for the command line, and keep warnings for the end, where they are read."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield caught
        except ValueError as error:
            raise ValueError(in_flags(error)) from error


def _progress(step: str) -> None:
    """The rules add their own bars on a terminal, if they take more than a moment."""
    print(f"{step}...", file=sys.stderr)
