"""How few MNIST labels are enough? The table of Kingma et al. (2014), beside ujax's default.

Every run keeps a checkpoint and ends in a JSON file under OUT/kingma/, so the script can be
stopped and started again at any time. The table shows the runs that have finished.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import jax
import numpy as np

import _common
import _few_labels as few
import ujax
from ujax import m1m2, m2, plot, tsvm, vae
from ujax.data import Images
from ujax.networks import MLP

Method = Literal["labels-only", "tsvm", "default", "paper", "m2", "m2-default"]
NAMES = {
    "labels-only": "Labels only",
    "tsvm": "M1 + TSVM",
    "default": "M1+M2, default",
    "paper": "M1+M2, paper's objective",
    "m2": "M2, paper's objective",
    "m2-default": "M2, default objective",
}
PUBLISHED = {
    "tsvm": {100: 11.82, 600: 5.72, 1000: 4.24, 3000: 3.49},
    "paper": {100: 3.33, 600: 2.59, 1000: 2.40, 3000: 2.18},
    "m2": {100: 11.97, 600: 4.94, 1000: 3.60, 3000: 3.92},
}
SPLITS_AT_100 = {"labels-only": 5, "tsvm": 3, "default": 5, "paper": 3, "m2": 2, "m2-default": 2}


@dataclass(kw_only=True)
class Options(_common.Options):
    methods: tuple[Method, ...] = get_args(Method)
    """The rows to run."""
    labels: tuple[int, ...] = (100, 600, 1000, 3000)
    """The columns to run."""
    splits: int | None = None
    """Label splits a cell. By default 2 to 5 at 100 labels, and 1 otherwise."""
    validate: bool = False
    """Train on the first 50,000 images and score on the other 10,000, for tuning."""

    @property
    def folder(self) -> Path:
        return self.out / ("kingma" + "-quick" * self.quick + "-validate" * self.validate)

    def data(self) -> Images:
        data = few.digits() if self.quick else ujax.data.mnist()
        return few.held_out(data) if self.validate else data

    def m1(self, data: Images) -> vae.State:
        """The one M1 that every row stands on. It is what `m1m2.fit` would train."""
        small = {**few.QUICK, "latent": 12, "beta": 0.25, "learning_rate": 0.02}
        return few.trained(
            self.folder / "m1", vae.fit, 0, data.x_train, **small if self.quick else {}
        )


def score_m1(m1: vae.State, data: Images, samples: int) -> dict[str, Any]:
    keys = jax.random.split(jax.random.key(0), 10)
    return {
        "method": "m1",
        "elbo": round(float(np.mean([vae.elbo(m1, data.x_test, key) for key in keys])), 2),
        "log_prob": round(float(np.mean(vae.log_prob(m1, data.x_test, keys[0], samples))), 2),
        "live": int(vae.live(m1, data.x_train).sum()),
    }


def recipe(method: Method, labels: int, rows: int, m1: vae.State) -> dict[str, Any]:
    """The options of a row, chosen with `Options.validate` on label splits from seed 100 up."""

    def beta_from(start: float, epochs: int) -> Any:
        """β reaches the paper's 1 after ``epochs``."""
        return ujax.decay(start, 1, epochs * rows / 250, shape="linear")

    if method == "paper":
        epochs = 100 if labels <= 100 else 60
        return {
            "objective": "paper",
            "summed": 2,
            "epochs": epochs,
            "learning_rate": 0.01,
            "weight_decay": 0,
            "alpha": 1,
            # Starting at 1 leaves most of z₂ unused, and starting far below puts the class in it.
            "beta": beta_from(0.8, epochs // 2),
            "encoder": MLP((200,), 2 * 20, "relu"),
            "decoder": MLP((300,), 2 * m1.latent, "relu"),
        }
    if method == "m2":
        return {
            "objective": "paper",
            "summed": 2,
            "epochs": 80,
            "hidden": 200,
            "latent": 50,
            "learning_rate": 0.01,
            "labelled_share": 0.1,
            "alpha": 100,
            # A dear z makes the decoder lean on the class.
            "beta": beta_from(4, 70),
        }
    return {"epochs": 15, "hidden": (200, 200)} if method == "m2-default" else {}


def score(
    options: Options, m1: vae.State, data: Images, method: Method, labels: int, seed: int
) -> dict[str, Any]:
    y, run = (
        few.hide(data.y_train, labels, seed),
        {"method": method, "labels": labels, "seed": seed},
    )
    path, small = options.folder / f"{method}-{labels}-{seed}", few.QUICK if options.quick else {}
    if method == "labels-only":
        errors = few.labels_only(data, y, m1)
        return run | {"error": min(errors.values()), "each": errors}
    if method == "tsvm":
        live = np.asarray(vae.live(m1, data.x_train))
        z, z_test = (np.asarray(vae.encode(m1, x))[:, live] for x in (data.x_train, data.x_test))
        small = {"epochs": 40, "landmarks": 100} if options.quick else {}
        predicted = tsvm.predict(tsvm.fit(jax.random.key(seed), z, y, **small)[0], z_test)
    else:
        rule, lower = (m2, {}) if method.startswith("m2") else (m1m2, {"m1": m1})
        chosen = recipe(method, labels, len(y), m1) | lower | small
        predicted = rule.predict(
            few.trained(path, rule.fit, seed, data.x_train, y, **chosen), data.x_test
        )
    return run | {"error": few.error(predicted, data.y_test)}


def show(options: Options, runs: list[dict[str, Any]]) -> None:
    picture, axes = plot.figure(size=(6.4, 3.6))
    counts = sorted({run["labels"] for run in runs if "labels" in run})
    print(f"\n| Error, % | {' | '.join(f'{n} labels' for n in counts)} |")
    print("|---" * (len(counts) + 1) + "|")
    for (method, name), colour in zip(NAMES.items(), plot.COLORS, strict=False):
        errors = {n: [] for n in counts}
        for run in runs:
            if run["method"] == method:
                errors[run["labels"]].append(run["error"])
        published = {} if options.quick else PUBLISHED.get(method, {})
        cells = [
            (f"{np.mean(errors[n]):.2f} {errors[n]}" if errors[n] else "not run")
            + (f", paper {published[n]}" if n in published else "")
            for n in counts
        ]
        print(f"| {name} | {' | '.join(cells)} |")
        means = {n: np.mean(splits) for n, splits in errors.items() if splits}
        if means:
            axes.plot(*zip(*means.items(), strict=True), "o-", color=colour, label=name)
        if published:
            label = f"{name.partition(',')[0]}, as published"
            axes.plot(*zip(*published.items(), strict=True), "x:", color=colour, label=label)
    axes.set(xscale="log", yscale="log", xlabel="Labelled images", ylabel="Test error, %")
    axes.minorticks_off()
    axes.set_xticks(counts, map(str, counts))
    axes.set_yticks(ticks := [1, 2, 3, 5, 10, 20, 30], map(str, ticks))
    picture.legend(loc="outside right center")
    options.write("kingma_table", picture, runs)


def main(options: Options) -> None:
    data = options.data()
    m1 = options.m1(data)
    few.record(options.folder / "m1", score_m1, m1, data, 10 if options.quick else 100)
    for method in options.methods[:3] if options.quick else options.methods:
        for labels in options.labels[:1] if options.quick else options.labels:
            splits = SPLITS_AT_100[method] if labels == 100 and not options.quick else 1
            for seed in range(options.seed, options.seed + (options.splits or splits)):
                path = options.folder / f"{method}-{labels}-{seed}"
                few.record(path, score, options, m1, data, method, labels, seed)
    show(options, few.records(options.folder))


if __name__ == "__main__":
    _common.run(main)
