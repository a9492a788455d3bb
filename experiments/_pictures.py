"""One picture of what a model makes of a user's table."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ujax import data, plot
from ujax.data import Table, TableModel
from ujax.data.models import usable_rows
from ujax.plot import maps

_ROWS, _COLUMNS, _GROUPS, _PLANES = 5000, 24, 16, 10  # The most that are drawn.
_PANEL = (4.8, 3.8)


def text_as_it_is() -> Any:
    """A context for drawing and saving, in which a name such as $a_b$ is not read as maths."""
    return plt.rc_context({"text.parse_math": False})


def draw(model: TableModel, table: Table, results: dict[str, Any]) -> Figure | None:
    rows = np.flatnonzero(usable_rows(table, model.method))
    if not len(rows):
        return None
    rows = np.sort(np.random.default_rng(0).choice(rows, min(len(rows), _ROWS), replace=False))
    z = model.scaling.apply(table.x[rows])
    shown = {name: np.ma.getdata(values)[rows] for name, values in results.items()}
    labels = None if table.y is None else np.array([*table.label_names, ""], object)[table.y[rows]]
    if model.method == "map":
        return _map(model, table, results["unit"].compressed(), z, rows)

    has_curve = "ks" in model.details and model.method != "fill"
    picture, axes = plot.figure(1, 2 + has_curve, _PANEL)
    left, right = axes[:2]
    if model.method == "fill":
        holes = np.isnan(table.x[rows])
        z = model.scaling.apply(np.column_stack(list(shown.values())))
        _rows(left, model, z, np.where(holes.any(1), "filled in", ""), "Rows with empty cells")
        _bars(right, model.columns, np.isnan(table.x).sum(0), "empty cells")
    elif model.method == "anomalies":
        _rows(left, model, z, np.where(shown["anomaly"], "anomaly", ""), "Anomalies")
        right.hist(results["score"].compressed(), 50, color="0.6")
        right.axvline(model.details["threshold"], color=plot.COLORS[1])
        right.set(xlabel="score", ylabel="rows", title="Scores, and the threshold")
    elif model.method == "reduce":
        shares = model.details["explained_variance_ratio"]
        names = [f"component {i}, {share:.0%}" for i, share in enumerate(shares, 1)]
        _scatter(left, np.column_stack(list(shown.values())[:2]), names, labels, table.label)
        _heat(right, np.asarray(model.state.components), model.columns, 1, "weight")
        right.set(xlabel="component", title="Loadings")
    elif "cluster" in results:
        _rows(left, model, z, shown["cluster"], "Clusters")
        _profiles(right, model, table, results["cluster"], "cluster")
    elif model.target_scaling is not None:
        _rows(left, model, z, shown["expert"], "Experts")
        if table.targets is None:
            _profiles(right, model, table, results["expert"], "expert")
        else:
            pairs = np.c_[table.targets[rows], shown["predicted"]]
            _scatter(right, pairs, [table.label, "predicted"], shown["expert"], "Predictions")
    else:
        _rows(left, model, z, shown["predicted"], f"Predicted {model.label}")
        names, counts = np.unique(results["predicted"].compressed(), return_counts=True)
        _bars(right, names, counts, "rows predicted")
    if has_curve:
        measure = "inertia" if "inertia" in model.details else "BIC"
        axes[2].plot(model.details["ks"], model.details[measure], marker="o", markersize=3)
        axes[2].axvline(model.details["k"], color=plot.COLORS[1], linestyle=":")
        axes[2].set(xlabel="k", ylabel=measure, title=f"Training chose k = {model.details['k']}")
        axes[2].locator_params(axis="x", integer=True)
    return picture


def _map(model: TableModel, table: Table, units: Any, z: np.ndarray, rows: Any) -> Figure:
    state, planes = model.state, model.scaling.undo(model.state.prototypes).T[:_PLANES]
    labelled = table.y is not None and (table.y[rows] >= 0).any() and len(table.label_names) <= 100
    panels = 2 + int(labelled) + len(planes)
    across = 3 if panels in (3, 5, 6, 9) else 4
    picture, axes = plot.figure(-(-panels // across), across, (3.6, 2.8))
    free = iter(axes.flat)
    maps.u_matrix(state, ax=next(free)).set_title("U-matrix")
    hits = np.bincount(units, minlength=state.lattice.units)
    maps.cells(state, hits, label="rows won", ax=next(free)).set_title("Hits")
    if labelled:
        # Three letters fit in a unit, and are enough if they tell the labels apart.
        names = [name[:3] for name in table.label_names]
        names = names if len(set(names)) == len(names) else [_cut(n, 8) for n in table.label_names]
        ax = maps.unit_labels(state, z, table.y[rows], names=names, ax=next(free))
        ax.set_title(_cut(table.label))
        plt.setp(ax.texts, size=min(9, 200 / state.lattice.columns / max(map(len, names))))
    for name, plane in zip(model.columns, planes, strict=False):
        maps.cells(state, plane, label="", ax=next(free)).set_title(_cut(name))
    for ax in free:
        ax.remove()
    return picture


def _rows(ax: Axes, model: TableModel, z: np.ndarray, groups: Any, title: str) -> None:
    """The rows in their own units, or on their first two principal axes if they have more."""
    if z.shape[1] <= 2:
        return _scatter(ax, model.scaling.undo(z), model.columns, groups, title)
    z = data.standardize(z)[0] if model.method == "classify" else z
    z = np.nan_to_num(z - data.Scaling.of(z).center)
    axes = np.linalg.svd(z[:: len(z) // 500 + 1], full_matrices=False)[2][:2]
    _scatter(ax, z @ axes.T, ["first principal axis", "second principal axis"], groups, title)


def _scatter(ax: Axes, points: np.ndarray, names: Any, groups: Any, title: str | None) -> None:
    """Colour the points by group. The group "" is grey, as are all if there are too many."""
    if points.shape[1] == 1:
        points, names = np.c_[np.arange(len(points)), points], ["rows, in order", names[0]]
    kinds = [] if groups is None else [kind for kind in np.unique(groups) if kind != ""]
    kinds = kinds if len(kinds) <= 2 * _GROUPS else []
    style = {"s": 12 if len(points) < 1500 else 4, "linewidths": 0}
    ax.scatter(*points[~np.isin(groups, kinds) if kinds else slice(None)].T, color="0.65", **style)
    marks = []
    for i, kind in enumerate(kinds):
        turn, hue = divmod(i, len(plot.COLORS))
        look = {"color": plot.COLORS[hue], "marker": "o^sD"[turn]}
        marks.append(ax.scatter(*points[groups == kind].T, **look, **style))
    if marks:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": -(-len(marks) // _GROUPS)}
        ax.legend(marks, [_cut(k, 16) for k in kinds], markerscale=2, handletextpad=0, **place)
    ax.set(xlabel=_cut(names[0]), ylabel=_cut(names[1]), title=_cut(title or "Rows"))


def _profiles(ax: Axes, model: TableModel, table: Table, groups: Any, name: str) -> None:
    present, _, *columns = data.profiles(table, groups).values()
    means = np.column_stack(columns[: len(model.columns)])
    unit = "standard deviations from the mean"
    _heat(ax, data.Scaling.of(table.x).apply(means), model.columns, present, unit)
    ax.set(xlabel=name, title="Profiles")


def _heat(ax: Axes, values: np.ndarray, columns: Any, groups: Any, unit: str) -> None:
    """A cell for each group and column. Of many columns, those of largest values are kept."""
    sizes = np.nan_to_num(abs(values)).max(0)
    kept, limit = np.sort(np.argsort(-sizes)[:_COLUMNS]), sizes.max() or 1
    image = ax.imshow(values[:, kept].T, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=unit)
    ax.set_yticks(range(len(kept)), [_cut(columns[j]) for j in kept])
    groups = np.arange(len(values)) + groups if np.ndim(groups) == 0 else groups
    step = len(values) // _GROUPS + 1
    ax.set_xticks(range(0, len(values), step), groups[::step])


def _bars(ax: Axes, names: Any, counts: np.ndarray, unit: str) -> None:
    kept = np.argsort(-counts, kind="stable")[:_COLUMNS]
    ax.barh(range(len(kept)), counts[kept], tick_label=[_cut(names[j]) for j in kept])
    ax.invert_yaxis()
    ax.set_xlabel(unit)
    ax.locator_params(axis="x", integer=True)


def _cut(name: Any, most: int = 28) -> str:
    name = " ".join(str(name).split())
    return name if len(name) <= most else name[: most - 1] + "…"
