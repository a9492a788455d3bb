"""What a run found, as figures for a file and as sentences for the terminal."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ujax.data import Table, TableModel
from ujax.data.methods import Results
from ujax.data.sheet import listed, quoted

_SHOWN = 20  # Groups, and columns, that get a line each.


def columns(model: TableModel) -> Iterator[str]:
    """How each column was taken."""
    by_words: dict[str, list[str]] = {}
    for name, words in model.preparation.taken().items():
        by_words.setdefault(words, []).append(name)
    for words, names in by_words.items():
        yield f"Took {listed(names, _SHOWN)} as {words}."


def figures(model: TableModel, table: Table, results: Results, usable: np.ndarray) -> dict:
    found: dict[str, Any] = {"rows": len(table), "rows_left_blank": int(np.sum(~usable))}
    found |= {"columns": model.columns, "taken_as": model.preparation.taken()}
    found |= {"left_out": table.left_out} | model.details
    if not model.source and (empty := _empty_columns(model, table)):
        found["empty_columns"] = empty
    prefix = "training_" if model.source else ""
    if model.method == "fill":
        found["cells_filled"] = int(np.isnan(table.values(model.columns, usable)).sum())
    elif model.method == "reduce":
        found["training_variance_kept"] = sum(model.details["explained_variance_ratio"])
    elif model.method == "anomalies":
        found["anomalies"] = int(results["anomaly"].filled(False).sum())
    elif table.y is None or not (known := usable & (table.y >= 0)).any():
        pass
    elif "cluster" in results and not table.label_is_quantity:
        from ujax.metrics import adjusted_rand_index  # It brings in SciPy, which is slow.

        index = adjusted_rand_index(table.y[known], results["cluster"].data[known])
        found["adjusted_rand_index"] = float(index)
    elif model.label_names:
        # One program's class 1 is another's 1.0.
        own = {name.removesuffix(".0"): name for name in model.label_names}
        names = [
            name if name in model.label_names else own.get(name.removesuffix(".0"))
            for name in table.label_names
        ]
        truth = np.array(names, object)[table.y[known]]
        found[f"{prefix}accuracy"] = float(np.mean(results["predicted"].data[known] == truth))
    elif model.target_scaling and table.targets is not None:
        errors = (results["predicted"].data - table.targets)[known]
        found[f"{prefix}rms_error"] = float(np.sqrt(np.mean(errors**2)))
    return found


def sentences(
    model: TableModel, table: Table, results: Results, found: dict, profiles: dict | None
) -> Iterator[str]:
    rows = found["rows"] - found["rows_left_blank"]
    if profiles is not None:
        (noun, groups), (_, sizes), *_, (_, traits) = profiles.items()
        how = " The number was chosen from the data." if model.source and "ks" in found else ""
        verb = "fall in" if noun == "cluster" else "are shared among"
        yield f"{rows:,} rows {verb} {len(groups):,} {noun}{'s' * (len(groups) != 1)}.{how}"
        for i in np.argsort(-sizes, kind="stable")[: _SHOWN if noun != "unit" else 0]:
            about = f": {short(traits[i], 120)}" if traits[i] else ""
            yield f"  {noun} {groups[i]}, {sizes[i]:,} rows ({sizes[i] / rows:.0%}){about}"
    if "anomalies" in found:
        yield f"{found['anomalies']:,} of {rows:,} rows are flagged as anomalies."
        if found["anomalies"]:
            names = results["strangest_column"].data[results["anomaly"].filled(False)]
            yield f"The strangest column is most often {_commonest(names)}."
            yield f"The strangest is at {_places(table, [results['score'].argmax()])}."
    if model.label_names and rows:
        yield f"The predictions are {_commonest(results['predicted'].compressed())}."
    for name, sentence in _FIGURES.items():
        if name in found:
            yield sentence.format_map(found | {"label": quoted(table.label)})
    if "labels_alone" in found and found["held_out_accuracy"] < found["labels_alone"]:
        yield "So the unlabelled rows did not help on this table."
    if found.get("empty_columns"):
        yield f"The model uses {listed(found['empty_columns'])}, where every cell is empty."
    if found["rows_left_blank"]:
        blank = np.flatnonzero(~model.usable_rows(table))
        count = f"{len(blank):,} of {len(table):,} rows"
        yield f"Left blank for their empty cells: {count}, at {_places(table, blank)}."


_FIGURES = {
    "cells_filled": "Filled {cells_filled:,} empty cells.",
    "training_variance_kept": "The components keep {training_variance_kept:.0%} of the variance.",
    "adjusted_rand_index": "The adjusted Rand index against {label} is {adjusted_rand_index:.3f}.",
    "training_accuracy": "{training_accuracy:.1%} are right on the rows that it learned from.",
    "accuracy": "{accuracy:.1%} are right on this table's labelled rows.",
    "training_rms_error": "The RMS error in {label} is {training_rms_error:.4g} in training.",
    "rms_error": "The RMS error in {label} is {rms_error:.4g}.",
    "labels_alone": "Of {held_out_labels:,} labels hidden from it, it got {held_out_accuracy:.1%} "
    "right. Logistic regression on the labels alone got {labels_alone:.1%}.",
}


def short(name: object, most: int = 28) -> str:
    """A user's text on one short line, with nothing that a terminal would obey."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(name)[: 2 * most]).split())
    return text if len(text) <= most else text[: most - 1] + "…"


def _empty_columns(model: TableModel, table: Table) -> list[str]:
    # Most columns show a value at once, and need not be read to their end.
    unseen = np.isnan(table.values(model.columns, slice(0, 100))).all(0)
    names = [name for name, is_unseen in zip(model.columns, unseen, strict=True) if is_unseen]
    return [name for name in names if np.isnan(table.values([name])).all()]


def _commonest(names: np.ndarray) -> str:
    counts = Counter(names.tolist())
    said = [f"{quoted(name)} ({count:,} rows)" for name, count in counts.most_common(4)]
    return ", ".join(said) + " and others" * (len(counts) > len(said))


def _places(table: Table, rows: Any) -> str:
    word, places = ("row", rows) if table.lines is None else ("line", table.lines[rows])
    return f"{word} {', '.join(map(str, places[:8]))}{' and so on' * (len(places) > 8)}"
