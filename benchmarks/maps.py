"""Self-organising maps, LVQ and product codes beside their peers.

Needs the data folder that UJAX_DATA names, and Rscript with the packages kohonen and class.
"""

import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import tyro
from matplotlib.image import imread
from minisom import MiniSom
from sklearn.datasets import load_digits

import ujax
from _harness import geometric_mean, measure, report
from ujax import lvq, som, vq

Part = Literal["online", "batch", "sweep", "lvq", "vq"]

KEY = jax.random.key(0)
# The data, the map's side, and how many rows MiniSom gets through in a second or three.
MAPS = [
    ("pixels", 10, 40_000),
    ("pixels", 100, 10_000),
    ("letter", 10, 20_000),
    ("letter", 50, 6_000),
    ("patches", 30, 6_000),
    ("mnist", 10, 6_000),
    ("mnist", 20, 2_000),
]
CODES = [
    ("patches", 4),
    ("patches", 8),
    ("patches", 16),
    ("letter", 2),
    ("mnist", 16),
    ("mnist", 98),
]


@cache
def letters() -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(ujax.data.folder() / "tables/letter-recognition.data", str, delimiter=",")
    return table[:, 1:].astype(np.float32), np.unique(table[:, 0], return_inverse=True)[1]


@cache
def rows(name: str) -> np.ndarray:
    """A data set in a fixed random order."""
    if name == "pixels":
        x = imread(ujax.data.folder() / "media/astronaut.png")[..., :3].reshape(-1, 3)
    elif name == "patches":
        image = imread(ujax.data.folder() / "media/camera.png")
        x = np.lib.stride_tricks.sliding_window_view(image, (8, 8))[::2, ::2].reshape(-1, 64)
    else:
        x = letters()[0] if name == "letter" else ujax.data.mnist()[0][:20_000]
    return np.random.default_rng(0).permutation(np.asarray(x, np.float32))


def in_r(code: str, **arrays: np.ndarray) -> tuple[float, np.ndarray]:
    """The seconds that R takes over ``code``, the best of two runs if quick, and its value."""
    with tempfile.TemporaryDirectory() as folder:
        script = ["set.seed(0)"]
        for name, array in arrays.items():
            np.float64(array).tofile(Path(folder, name))
            read = f"readBin('{name}', 'double', {array.size})"
            script.append(f"{name} <- matrix({read}, {len(array)}, byrow=TRUE)")
        script += [
            f"timed <- function() system.time(out <<- {{ {code} }})[['elapsed']]",
            "seconds <- timed(); if (seconds < 2) seconds <- min(seconds, timed())",
            "writeBin(c(seconds, as.double(t(out))), 'result')",
        ]
        Path(folder, "run.R").write_text("\n".join(script), encoding="utf-8")
        subprocess.run(["Rscript", "run.R"], cwd=folder, check=True)
        result = np.fromfile(Path(folder, "result"))
    return result[0], result[1:]


def errors(x: np.ndarray, side: int, **maps: Any) -> dict[str, Any]:
    """Each map's quantisation / topographic error, and those of the second over the first's."""
    found = {}
    for name, prototypes in maps.items():
        state = som.init(KEY, x, (side, side), start=np.reshape(prototypes, (side * side, -1)))
        found[name] = np.array([som.quantization_error(state, x), som.topographic_error(state, x)])
    ours, theirs, *_ = found.values()
    columns = {f"errors, {name}": "{:.4g} / {:.3f}".format(*pair) for name, pair in found.items()}
    return columns | dict(zip(("x QE", "x TE"), map(float, theirs / ours), strict=True))


def minisom(x: np.ndarray, start: np.ndarray, sigma: float, rate: float, epochs: int = 1) -> Any:
    """σ falls as 1/t to 1, and η linearly to 0."""
    side, steps = round(len(start) ** 0.5), epochs * len(x)
    peer = MiniSom(
        side,
        side,
        x.shape[1],
        sigma,
        rate,
        decay_function="linear_decay_to_zero",
        sigma_decay_function="inverse_decay_to_one",
        random_seed=0,
    )
    peer.get_weights()[:] = start.reshape(side, side, -1)
    peer.train(x, steps, random_order=True)
    return peer.get_weights()


def with_means(table: list[dict[str, Any]]) -> list[dict[str, Any]]:
    ratios = [column for column in table[0] if column.startswith("x ")]
    means = {column: geometric_mean(row[column] for row in table) for column in ratios}
    return [*table, {"data": "geometric mean", **means}]


def online(name: str, side: int, n: int) -> dict[str, Any]:
    """One row a step for the same number of steps, from σ = side / 4 to 1."""
    x, start = rows(name)[:n], rows(name)[-side * side :]
    ours = measure(
        lambda: som.fit(KEY, x, (side, side), epochs=1, batch_size=1)[0].prototypes, budget=0.5
    )
    mini = measure(lambda: minisom(x, start, side / 4, 0.5), budget=0.5, compiles=False)
    # kohonen builds a units x units table first, which is timed apart and taken off.
    grid = f"kohonen::somgrid({side}, {side}, 'rectangular', 'gaussian')"
    call = (
        f"kohonen::supersom(x, {grid}, rlen=1, alpha=c(0.5, 0), radius=c({side / 4}, 1), "
        "init=start, keep.data=FALSE, normalizeDataLayers=FALSE)$codes[[1]]"
    )
    seconds, codes = in_r(call, x=x, start=start)
    seconds -= in_r(call, x=x[:2], start=start)[0]
    return {
        "data": f"{name} {n} x {x.shape[1]}, {side} x {side}",
        "ujax first": ours.first,
        "ujax": ours.warm,
        "MiniSom": mini.warm,
        "kohonen": seconds,
        "x MiniSom": mini.warm / ours.warm,
        "x kohonen": seconds / ours.warm,
        **errors(x, side, ujax=ours.result, MiniSom=mini.result, kohonen=codes),
    }


def batch(name: str, side: int, peers: tuple[str, ...]) -> dict[str, Any]:
    """The default fit beside the peers' ten epochs, all from σ = side / 4 to 1."""
    import fastersom
    import torch
    import torchsom
    import xpysom

    x, start, sigma = rows(name)[:20_000], rows(name)[-side * side :], side / 4
    beyond = sigma ** (-1 / 9)  # Their schedules reach the final σ one epoch after the last.

    def with_fastersom() -> Any:
        return fastersom.SOM(side, side, 10, sigma, beyond, init=start).fit(x).weights_

    def with_xpysom() -> Any:
        peer = xpysom.XPySom(side, side, x.shape[1], sigma, beyond, std_coeff=1, xp=np)
        peer.get_weights()[:] = start.reshape(side, side, -1)
        peer.train(x, 10)
        return peer.get_weights()

    def with_torchsom() -> Any:
        options = {"batch_size": 2048, "sigma": sigma, "search_backend": "torch", "device": "cpu"}
        peer = torchsom.SOM(
            side, side, x.shape[1], 10, sigma_decay_function="sig_inverse_decay_to_one", **options
        )
        peer.weights.data = torch.tensor(start.reshape(side, side, -1))
        peer.fit(torch.tensor(x), verbose=False)
        return peer.weights.detach().numpy()

    def fit(**options: Any) -> Any:
        return som.fit(KEY, x, (side, side), **options)[0].prototypes

    calls = {"fastersom": with_fastersom, "XPySom": with_xpysom, "torchsom": with_torchsom}
    # torchsom holds a units x units table, and takes minutes on the large maps.
    peers = tuple(peer for peer in peers if peer != "torchsom" or side <= 30)
    theirs = {peer: measure(calls[peer], budget=0.7, compiles=False) for peer in peers}
    ours, same = measure(fit, budget=0.5), measure(lambda: fit(start=start, epochs=10), budget=0.5)
    best = min(theirs.values(), key=lambda timing: timing.warm)
    return {
        "data": f"{name} {len(x)} x {x.shape[1]}, {side} x {side}",
        "ujax first": ours.first,
        "ujax": ours.warm,
        "ujax, their steps": same.warm,
        **{peer: timing.warm for peer, timing in theirs.items()},
        "x fastest": best.warm / ours.warm,
        "x fastest, their steps": best.warm / same.warm,
        **errors(x, side, ujax=ours.result, fastest=best.result, their_steps=same.result),
    }


def sweep(timed_maps: int) -> list[dict[str, Any]]:
    """64 online maps of the digits, 10 x 10, for 20 epochs, and the error of each."""
    x, epochs = load_digits().data.astype(np.float32), 20
    axes = {"sigma": np.linspace(1.5, 5, 8), "rate": np.geomspace(0.05, 0.9, 8)}
    pairs = [(sigma, rate) for sigma in axes["sigma"] for rate in axes["rate"]]

    def run(sigma: Any, rate: Any) -> Any:
        options = {"sigma": (sigma, 1), "learning_rate": (rate, 0), "start": x[:100]}
        return som.quantization_error(som.fit(KEY, x, (10, 10), epochs=epochs, **options)[0], x)

    swept = measure(lambda: ujax.sweep(run, **axes), repeats=1)
    looped = measure(lambda: [run(*pair) for pair in pairs], repeats=1)
    some = [pairs[i] for i in np.linspace(0, 63, timed_maps).astype(int)]
    mini = measure(lambda: [minisom(x, x[:100], *pair, epochs) for pair in some], compiles=False)
    seconds = mini.warm * 64 / timed_maps
    return [
        {"method": name, "first": first, "warm": warm, "x MiniSom, first": seconds / first}
        for name, first, warm in (
            ("ujax.sweep", swept.first, swept.warm),
            ("loop over som.fit", looped.first, looped.warm),
            (f"MiniSom loop, scaled from {timed_maps} maps", seconds, seconds),
        )
    ]


def classify() -> list[dict[str, Any]]:
    """Ten prototypes a letter, on the first 16,000 rows, scored on the last 4,000."""
    x, y = letters()
    train, test = (x[:16_000], y[:16_000]), (x[16_000:], y[16_000:])
    start = lvq.init(KEY, *train, per_class=10, start="sample")

    def row(name: str, **options: Any) -> dict[str, Any]:
        timing = measure(lambda: lvq.fit(KEY, *train, per_class=10, **options)[0], budget=0.5)
        score = 100 * float(lvq.accuracy(timing.result, *test))
        return {"method": name, "first": timing.first, "warm": timing.warm, "accuracy": score}

    seconds, codes = in_r(
        "class::lvq1(x, factor(y), list(x=start, cl=factor(labels)), niter=160000, alpha=0.03)$x",
        x=train[0],
        y=train[1],
        start=np.asarray(start.prototypes),
        labels=np.asarray(start.labels),
    )
    theirs = start.replace(prototypes=np.float32(codes).reshape(260, 16))
    ours = row("ujax lvq1, 10 epochs", variant="lvq1", epochs=10, start=start.prototypes)
    score = 100 * float(lvq.accuracy(theirs, *test))
    return [
        row("ujax default"),
        ours | {"x R": seconds / ours["warm"]},
        {"method": "R class lvq1, 10 epochs", "warm": seconds, "accuracy": score},
    ]


def product_code(name: str, subspaces: int) -> dict[str, Any]:
    """256 codes a subspace, trained on four fifths of the rows. All of them are then encoded."""
    import faiss

    x = rows(name)
    train, held_out = x[: len(x) * 4 // 5], slice(len(x) * 4 // 5, None)

    def with_faiss() -> Any:
        peer = faiss.ProductQuantizer(x.shape[1], subspaces, 8)
        peer.train(train)
        return peer

    def distortions(rebuilt: Any) -> str:
        error = np.sum((np.asarray(rebuilt) - x) ** 2, axis=1)
        return f"{error[: len(train)].mean():.4g} / {error[held_out].mean():.4g}"

    peer = measure(with_faiss, budget=1, compiles=False)
    peer_codes = measure(lambda: peer.result.compute_codes(x), budget=0.3, compiles=False)
    ours = measure(lambda: vq.fit(KEY, train, 256, subspaces=subspaces)[0], budget=0.7)
    codes = measure(lambda: vq.compress(ours.result, x), budget=0.3)
    return {
        "data": f"{name} {len(x)} x {x.shape[1]}, {8 * subspaces} bits",
        "train first": ours.first,
        "train": ours.warm,
        "faiss train": peer.warm,
        "x train": peer.warm / ours.warm,
        "encode first": codes.first,
        "encode": codes.warm,
        "faiss encode": peer_codes.warm,
        "x encode": peer_codes.warm / codes.warm,
        "distortion": distortions(vq.decompress(ours.result, codes.result)),
        "faiss distortion": distortions(peer.result.decode(peer_codes.result)),
    }


def main(
    parts: tuple[Part, ...] = ("online", "batch", "sweep", "lvq", "vq"),
    batch_peers: tuple[str, ...] = ("fastersom", "XPySom", "torchsom"),
    minisom_maps: int = 2,
) -> None:
    """Time the maps, LVQ and product codes.

    Args:
        parts: Which to run.
        batch_peers: The batch map's peers.
        minisom_maps: How many of the sweep's 64 maps MiniSom trains. Each costs it the same.
    """
    if "online" in parts:
        report("som_online", with_means([online(*case) for case in MAPS]), ["minisom"])
    if "batch" in parts:
        table = [batch(name, side, batch_peers) for name, side, _ in MAPS]
        report("som_batch", with_means(table), batch_peers)
    if "sweep" in parts:
        report("som_sweep", sweep(minisom_maps), ["minisom"])
    if "lvq" in parts:
        report("lvq", classify())
    if "vq" in parts:
        report("vq", with_means([product_code(*case) for case in CODES]), ["faiss-cpu"])


if __name__ == "__main__":
    tyro.cli(main)
