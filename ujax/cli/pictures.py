"""One picture of what a model makes of a user's table."""

import warnings
from typing import Any, BinaryIO

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ujax import plot
from ujax.cli.findings import short
from ujax.data import Table, TableModel, dates
from ujax.data.preparation import Preparation
from ujax.data.scaling import sample
from ujax.data.summaries import contrasts
from ujax.numerics import scales

_ROWS, _COLUMNS, _GROUPS, _PLANES = 5000, 24, 16, 9  # The most that are drawn.
_PANEL = (4.8, 3.8)


def write(
    file: BinaryIO, model: TableModel, table: Table, results: dict[str, Any], usable: np.ndarray
) -> None:
    # A name such as $a_b$ is not maths, and one in a script that the font lacks is no fault.
    with plt.rc_context(plot.STYLE | {"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        rows = np.zeros_like(usable)
        rows[np.flatnonzero(usable)[sample(usable.sum(), 1, _ROWS)]] = True
        picture = _draw(model, table, results, rows)
        picture.savefig(file, dpi=130, format="png")
        plt.close(picture)


def _draw(model: TableModel, table: Table, results: dict[str, Any], rows: np.ndarray) -> Figure:
    shown = {name: np.ma.getdata(values)[rows] for name, values in results.items()}
    labels = None if table.y is None else np.array([*table.label_names, ""], object)[table.y[rows]]
    if model.method == "map":
        return _map(model, table, results["unit"].compressed(), rows)

    has_curve = "ks" in model.details and model.method != "fill"
    picture, axes = plot.figure(1, 2 + has_curve, _PANEL)
    left, right = axes[:2]
    if model.method == "fill":
        gaps = np.isnan(table.values(model.columns))
        _rows(left, model, table, rows, np.where(gaps[rows].any(1), "with a gap", ""), "Rows")
        _bars(right, model.columns, gaps.sum(0), "empty cells")
    elif model.method == "anomalies":
        _rows(left, model, table, rows, np.where(shown["anomaly"], "anomaly", ""), "Anomalies")
        scores = results["score"].compressed()
        # The last bar takes the farthest scores, which would squeeze all the others into one.
        scores = np.minimum(scores, max(scales.bulk(scores)[-1], model.details["threshold"]))
        right.stairs(*np.histogram(scores, 50), fill=True, color="0.6")
        right.axvline(model.details["threshold"], color=plot.COLORS[1])
        right.set(xlabel="score", ylabel="rows", title="Scores, and the threshold")
    elif model.method == "reduce":
        shares = model.details["explained_variance_ratio"]
        names = [f"component {i}, {share:.0%}" for i, share in enumerate(shares, 1)]
        _scatter(left, np.column_stack(list(shown.values())[:2]), names, labels, table.label)
        _heat(right, np.asarray(model.state.components), model.preparation.names, 1, "weight")
        right.set(xlabel="component", title="Loadings")
    elif "cluster" in results:
        _rows(left, model, table, rows, shown["cluster"], "Clusters")
        _profiles(right, table, results["cluster"], "cluster")
    elif model.target_scaling is not None:
        _rows(left, model, table, rows, shown["expert"], "Experts")
        if table.targets is None:
            _profiles(right, table, results["expert"], "expert")
        else:
            pairs = np.c_[table.targets[rows], shown["predicted"]]
            _scatter(right, pairs, [table.label, "predicted"], shown["expert"], "Predictions")
    else:
        _rows(left, model, table, rows, shown["predicted"], f"Predicted {model.label}")
        classes, counts = np.unique(results["predicted"].compressed(), return_counts=True)
        _bars(right, classes, counts, "rows predicted")
    if has_curve:
        measure = "inertia" if "inertia" in model.details else "BIC"
        axes[2].plot(model.details["ks"], model.details[measure], marker="o", markersize=3)
        axes[2].axvline(model.details["k"], color=plot.COLORS[1], linestyle=":")
        axes[2].set(xlabel="k", ylabel=measure, title=f"Training chose k = {model.details['k']}")
        axes[2].locator_params(axis="x", integer=True)
    return picture


def _map(model: TableModel, table: Table, units: Any, rows: Any) -> Figure:
    from ujax.plot import maps  # It loads the rule, which other methods need not wait for.

    state, names = model.state, model.preparation.names
    varied = np.sort(np.argsort(-np.var(np.asarray(state.prototypes), 0))[:_PLANES])
    planes = {names[j]: model.preparation.undo(state.prototypes)[:, j] for j in varied}
    labelled = table.y is not None and (table.y[rows] >= 0).any() and len(table.label_names) <= 100
    panels = 2 + int(labelled) + len(planes)
    across = 3 if panels in (3, 5, 6, 9) else 4
    picture, axes = plot.figure(-(-panels // across), across, (3.6, 2.8))
    # A dozen panels without ticks need no layout solver, which would double the time.
    picture.set_layout_engine(None)
    picture.subplots_adjust(0.01, 0.02, 0.95, 1 - 0.1 / len(axes.flat) * across, 0.25, 0.15)
    free = iter(axes.flat)
    maps.u_matrix(state, ax=next(free)).set_title("U-matrix")
    hits = np.bincount(units, minlength=state.lattice.units)
    maps.cells(state, hits, label="rows won", ax=next(free)).set_title("Hits")
    if labelled and table.y is not None:
        # Three letters fit in a unit, and are enough if they tell the labels apart.
        names = [name[:3] for name in table.label_names]
        names = names if len(set(names)) == len(names) else [short(n, 8) for n in table.label_names]
        z = model.prepare(table, rows)
        ax = maps.unit_labels(state, z, table.y[rows], names=names, ax=next(free))
        ax.set_title(short(table.label))
        plt.setp(ax.texts, size=min(9, 200 / state.lattice.columns / max(map(len, names))))
    for name, plane in planes.items():
        plane = dates.years(plane) if name in table.dates else plane
        usual = np.quantile(plane, [0.02, 0.98])  # A unit of outliers would take all the colours.
        maps.cells(state, plane, label="", ax=next(free), clim=usual).set_title(short(name))
    for ax in free:
        ax.remove()
    return picture


def _rows(ax: Axes, model: TableModel, table: Table, rows: Any, groups: Any, title: str) -> None:
    """Two numbers in their own units, or else the evened columns' first two principal axes."""
    if len(model.columns) <= 2 and not (table.categories or table.dates):
        return _scatter(ax, table.values(model.columns, rows), model.columns, groups, title)
    is_even = np.isfinite(model.preparation.bounds).all()
    z = (model.preparation if is_even else Preparation.of(table, "even")).apply(table, rows)
    z = np.nan_to_num(z - np.nansum(z, 0) / np.maximum(np.sum(~np.isnan(z), 0), 1))
    axes = np.linalg.svd(z[:: len(z) // 500 + 1], full_matrices=False)[2][:2]
    _scatter(ax, z @ axes.T, ["first principal axis", "second principal axis"], groups, title)


def _scatter(ax: Axes, points: np.ndarray, names: Any, groups: Any, title: str | None) -> None:
    """Colour the points by group. The group "" is grey, as are all if there are too many."""
    if points.shape[1] == 1:
        points, names = np.c_[np.arange(len(points)), points], ["rows, in order", names[0]]
    kinds = [] if groups is None else [kind for kind in np.unique(groups) if kind != ""]
    kinds = kinds if len(kinds) <= 2 * _GROUPS else []
    style: dict[str, Any] = {"s": 12 if len(points) < 1500 else 4, "linewidths": 0}
    ax.scatter(*points[~np.isin(groups, kinds) if kinds else slice(None)].T, color="0.65", **style)
    marks = []
    for i, kind in enumerate(kinds):
        turn, hue = divmod(i, len(plot.COLORS))
        look: dict[str, Any] = style | {"color": plot.COLORS[hue], "marker": "o^sD"[turn]}
        marks.append(ax.scatter(*points[groups == kind].T, **look))
    if marks:
        place = {"bbox_to_anchor": (1, 1), "ncols": -(-len(marks) // _GROUPS), "handletextpad": 0}
        ax.legend(marks, [short(k, 16) for k in kinds], loc="upper left", markerscale=2, **place)
    for values, limit in zip(points.T, ("xlim", "ylim"), strict=True):
        # A few far rows would squeeze the others into a dot. Anomalies are the point, though.
        usual = scales.bulk(values)
        if title != "Anomalies" and len(usual) and (margin := 0.05 * np.ptp(usual)):
            ax.set(**{limit: (usual[0] - margin, usual[-1] + margin)})
    ax.set(xlabel=short(names[0]), ylabel=short(names[1]), title=short(title or "Rows"))


def _profiles(ax: Axes, table: Table, groups: Any, name: str) -> None:
    found = contrasts(table, groups)
    _heat(ax, found.values, found.names, found.groups, "below or above the other rows, by rank")
    ax.set(xlabel=name, title="What sets each apart")


def _heat(ax: Axes, values: np.ndarray, columns: Any, groups: Any, unit: str) -> None:
    """A cell for each group and column. Of many columns, those of largest values are kept."""
    sizes = np.nan_to_num(abs(values)).max(0)
    kept, limit = np.sort(np.argsort(-sizes)[:_COLUMNS]), sizes.max() or 1
    image = ax.imshow(values[:, kept].T, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=unit)
    ax.set_yticks(range(len(kept)), [short(columns[j]) for j in kept])
    groups = np.arange(len(values)) + groups if np.ndim(groups) == 0 else groups
    step = len(values) // _GROUPS + 1
    ax.set_xticks(range(0, len(values), step), groups[::step])


def _bars(ax: Axes, names: Any, counts: np.ndarray, unit: str) -> None:
    kept = np.argsort(-counts, kind="stable")[:_COLUMNS]
    ax.barh(range(len(kept)), counts[kept], tick_label=[short(names[j]) for j in kept])
    ax.invert_yaxis()
    ax.set_xlabel(unit)
    ax.locator_params(axis="x", integer=True)
