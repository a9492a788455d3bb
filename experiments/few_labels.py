"""Do unlabelled rows help beyond MNIST? The default m1m2.fit against labels-only classifiers.

Each table gets ten labels a class. "skewed" thins its classes to sizes from 1 down to 1/10, and
its labels are then drawn evenly or at random. Runs resume from OUT/few-labels/.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import jax
import numpy as np

import _common
import _few_labels as few
import ujax
from ujax import m1m2, plot
from ujax.data import Images

Table = Literal["digits", "generated", "letter", "fashion"]
Setting = Literal["balanced", "skewed-even", "skewed-random"]


@dataclass(kw_only=True)
class Options(_common.Options):
    tables: tuple[Table, ...] = get_args(Table)
    """The letter table is read from tables/letter-recognition.data under UJAX_DATA."""
    settings: tuple[Setting, ...] = get_args(Setting)
    """How classes and labels are spread."""
    splits: int = 3
    """Label splits a setting. They share one M1."""
    fashion_rows: int = 10_000
    """How many of Fashion-MNIST's training images to use."""
    validate: bool = False
    """Score on the last sixth of the training rows, for tuning."""

    @property
    def folder(self) -> Path:
        return self.out / ("few-labels" + "-quick" * self.quick + "-validate" * self.validate)


def generated(rows: int = 7000, classes: int = 5) -> Images:
    """Overlapping classes in ten factors, seen through 150 flags and 150 log-normal columns."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    factors = rng.normal(size=(rows, 10))
    factors[:, :6] += 1.3 * rng.normal(size=(classes, 6))[y]
    signal = np.tanh(factors @ rng.normal(size=(10, 40)) / 4) @ rng.normal(size=(40, 300)) / 4
    signal += rng.normal(size=signal.shape)
    skewed = np.exp(signal * rng.uniform(0.5, 1.2, 300)) * 10 ** rng.uniform(-2, 3, 300)
    x = np.float32(np.where(np.arange(300) % 2, signal > rng.normal(size=300), skewed))
    return Images(x[:5000], y[:5000], x[5000:], y[5000:])


def letter() -> Images:
    cells = np.loadtxt(ujax.data.folder() / "tables/letter-recognition.data", str, delimiter=",")
    x, y = np.float32(cells[:, 1:]), np.unique(cells[:, 0], return_inverse=True)[1]
    return Images(x[:16_000], y[:16_000], x[16_000:], y[16_000:])


def thinned(data: Images) -> Images:
    rng = np.random.default_rng(0)
    kept = rng.permutation(np.geomspace(1, 0.1, data.y_train.max() + 1))
    train, test = (rng.random(len(y)) < kept[y] for y in (data.y_train, data.y_test))
    return Images(data.x_train[train], data.y_train[train], data.x_test[test], data.y_test[test])


def load(options: Options, table: Table) -> Images:
    if table == "fashion":
        x, y, *test = ujax.data.fashion_mnist()
        data = Images(x[: options.fashion_rows], y[: options.fashion_rows], *test)
    else:
        data = {"digits": few.digits, "generated": generated, "letter": letter}[table]()
    return few.held_out(data) if options.validate else data


def score(options: Options, name: str, data: Images, setting: Setting, seed: int) -> dict[str, Any]:
    data = data if setting == "balanced" else thinned(data)
    labels = 10 * (data.y_train.max() + 1)
    y = few.hide(data.y_train, labels, seed, evenly=setting != "skewed-random")
    small = {**few.QUICK, "latent": 12, "learning_rate": 0.02} if options.quick else {}
    shared = options.folder / f"{name}-{setting.partition('-')[0]}-m1.safetensors"
    m1 = ujax.load(shared) if shared.exists() else None
    state, _ = m1m2.fit(jax.random.key(seed), data.x_train, y, m1=m1, **small)
    ujax.save(shared, state.m1)
    return {
        "table": name,
        "setting": setting,
        "seed": seed,
        "error": few.error(m1m2.predict(state, data.x_test), data.y_test),
        "labels_only": few.labels_only(data, y, state.m1),
    }


def show(options: Options, runs: list[dict[str, Any]]) -> None:
    cells: dict[str, list[dict[str, Any]]] = {}
    for run in runs:
        cells.setdefault(f"{run['table']}, {run['setting']}", []).append(run)
    picture, axes = plot.figure(size=(5.5, 1.2 + 0.25 * len(cells)))
    print("\n| Error, % | m1m2.fit | Logistic | SVM | MLP |\n|---|---|---|---|---|")
    for row, (name, cell) in enumerate(cells.items()):
        errors = [run["error"] for run in cell]
        others = np.mean([list(run["labels_only"].values()) for run in cell], axis=0)
        baselines = " | ".join(f"{error:.1f}" for error in others)
        print(f"| {name} | {np.mean(errors):.1f} {errors} | {baselines} |")
        axes.plot([np.mean(errors), others.min()], [row, row], color="0.8", zorder=0)
        (ours,) = axes.plot(np.mean(errors), row, "o", color=plot.COLORS[0])
        (theirs,) = axes.plot(others.min(), row, "x", color=plot.COLORS[1])
    axes.set(
        xlabel="Test error, %", xlim=(0, 1.1 * axes.get_xlim()[1]), ylim=(len(cells) - 0.5, -0.5)
    )
    axes.set_yticks(range(len(cells)), cells)
    names = ["m1m2.fit", "Best of three labels-only classifiers"]
    picture.legend([ours, theirs], names, loc="outside upper center", ncols=2)
    options.write("few_labels", picture, runs)


def main(options: Options) -> None:
    most = 1 if options.quick else None
    for table in options.tables[:most]:
        data = load(options, table)
        name = f"fashion-{options.fashion_rows}" if table == "fashion" else table
        for setting in options.settings[:most]:
            for seed in range(options.seed, options.seed + options.splits)[:most]:
                path = options.folder / f"{name}-{setting}-{seed}"
                few.record(path, score, options, name, data, setting, seed)
    show(options, few.records(options.folder))


if __name__ == "__main__":
    _common.run(main)
