"""What each group of rows is like, in the table's own units."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ujax.data import dates
from ujax.data.columns import MOST_LEVELS
from ujax.data.scaling import sample
from ujax.data.sheet import distinct
from ujax.data.tables import Table, read_table

_MOST_CELLS = 2**25  # Beyond these, medians are those of a sample of the rows.
_TRAITS, _LEAST_CONTRAST = 3, 0.25


class Contrasts(NamedTuple):
    groups: np.ndarray
    columns: list[str]
    levels: list[str | None]  # For a category, which of its values.
    values: np.ndarray  # Groups by columns, from -1 to 1.

    @property
    def names(self) -> list[str]:
        pairs = zip(self.columns, self.levels, strict=True)
        return [name if level is None else f"{name}: {level}" for name, level in pairs]


def profiles(table: Any, groups: Any, name: str = "group") -> dict[str, Any]:
    """For each group that has rows: its number under ``name``, its size, and what it is like.

    ``groups`` has an integer a row, and is masked or -1 for none. Numbers and dates give their
    medians, and categories the share of each value, of the cells that are not empty. With a label,
    each group's commonest one is added, with its share of the group's labelled rows, or the
    label's median if it is a quantity. Last come the columns that most set the group apart.
    """
    table = table if isinstance(table, Table) else read_table(table)
    groups = np.ma.filled(np.ma.asarray(groups), -1)
    if groups.shape != (len(table),):
        raise ValueError(
            f"groups has shape {groups.shape}. Pass one for each of {len(table)} rows."
        )
    present, rank, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    measured = [column for column in table.kinds if column not in table.categories]
    rows = sample(len(table), 1, _MOST_CELLS // max(len(measured), 1))
    medians = _medians(table.values(measured, rows), rank[rows], len(present))
    by_column = dict(zip(measured, medians, strict=True))

    found = [(name, present), ("rows", sizes)]
    for column in table.kinds:
        if column in table.categories:
            codes, levels = table.categories[column]
            shares = _shares(np.minimum(codes, MOST_LEVELS), rank, len(present))
            names = [f"{column}: {level}" for level in levels[:MOST_LEVELS]]
            found += zip(names, shares.T, strict=False)
        elif column in table.dates:
            clock = dates.has_clock(table.dates[column])
            found.append((column, dates.written(by_column[column], clock)))
        else:
            found.append((column, by_column[column]))
    if table.targets is not None and table.label_is_quantity:
        (median,) = _medians(table.targets[:, None], rank, len(present))
        found.append((f"median {table.label}", median))
    elif table.y is not None and table.label_names:
        commonest, share = _commonest(table.y, table.label_names, rank)
        found += [(f"commonest {table.label}", commonest), ("its share", share)]
    found = [(key, values[present >= 0]) for key, values in found]
    found.append(("set apart by", _traits(table, contrasts(table, groups))))
    return dict(
        zip(distinct(key for key, _ in found), (values for _, values in found), strict=True)
    )


def contrasts(table: Table, groups: Any) -> Contrasts:
    """How much likelier a row of each group is to lie above another group's row than below it.

    That is Cliff's delta. It goes by ranks, so that no outlier counts for more than one row. For a
    category's value, it is the group's share less that of the others.
    """
    groups = np.ma.filled(np.ma.asarray(groups), -1)
    rows = np.flatnonzero(groups >= 0)
    present, rank = np.unique(groups[rows], return_inverse=True)
    few = sample(len(rows), len(table.kinds))
    values, rank = table.values(list(table.kinds), rows[few]), rank[few]
    columns, levels, deltas = list[str](), list[str | None](), []
    for name, cells in zip(table.kinds, values.T, strict=True):
        own, cells = rank[~np.isnan(cells)], cells[~np.isnan(cells)]
        sizes = np.bincount(own, minlength=len(present))
        names = table.categories[name].names[:MOST_LEVELS] if name in table.categories else [None]
        for code, level in enumerate(names):
            ranks = pl.Series(cells if level is None else cells == code).rank().to_numpy()
            places = ranks - (len(cells) + 1) / 2
            pairs = np.maximum(sizes * (len(cells) - sizes), 1)
            deltas.append(2 * np.bincount(own, places, len(present)) / pairs)
        columns += [name] * len(names)
        levels += names
    return Contrasts(present, columns, levels, np.reshape(deltas, (len(deltas), len(present))).T)


def _traits(table: Table, found: Contrasts) -> np.ndarray:
    """For each group, its strongest contrasts in words, one to a column."""
    said = []
    for deltas in found.values:
        traits: dict[str, str] = {}
        # Of a category's two values, the one that the group has is named.
        for j in np.argsort(-abs(deltas) - 1e-6 * (deltas > 0)):
            if abs(deltas[j]) < _LEAST_CONTRAST or len(traits) == _TRAITS:
                break
            name, level, above = found.columns[j], found.levels[j], int(deltas[j] > 0)
            words = ("early", "late") if name in table.dates else ("low", "high")
            of_level = f"{name} {('is not', 'is')[above]} {level}"
            traits.setdefault(name, f"{words[above]} {name}" if level is None else of_level)
        said.append("; ".join(traits.values()))
    return np.array(said, object)


def _medians(values: np.ndarray, rank: np.ndarray, groups: int) -> np.ndarray:
    """Columns by groups."""
    medians = np.full((values.shape[1], groups), np.nan)
    if values.size:
        frame = pl.DataFrame(values, orient="row", nan_to_null=True)
        found = frame.group_by(pl.Series("group", rank)).median()
        medians[:, found["group"].to_numpy()] = found.drop("group").to_numpy().T
    return medians


def _shares(codes: np.ndarray, rank: np.ndarray, groups: int) -> np.ndarray:
    """Groups by codes."""
    width = codes.max() + 1
    counts = np.bincount((rank * width + codes)[codes >= 0], minlength=groups * width)
    counts = counts.reshape(groups, width)
    totals = counts.sum(1, keepdims=True)
    return counts / np.where(totals > 0, totals, np.nan)


def _commonest(
    y: np.ndarray, names: tuple[str, ...], rank: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's commonest label, and its share of the labelled rows."""
    pairs, votes = np.unique((rank * len(names) + y)[y >= 0], return_counts=True)
    order = np.argsort(votes, kind="stable")  # The last write to a group stands.
    group, label = np.divmod(pairs[order], len(names))
    commonest, share = np.full(rank.max() + 1, "", object), np.full(rank.max() + 1, np.nan)
    commonest[group], share[group] = np.array(names, object)[label], votes[order]
    return commonest, share / np.bincount(rank[y >= 0], minlength=len(share))
