"""k-means beside scikit-learn, scikit-learn-intelex, faiss and SuperKMeans.

Every timing runs from a NumPy array to labels. "lloyd" and "sweep" draw their shapes from --seed.
The other parts read the folder that UJAX_DATA names. For one core, run it under `taskset -c 0`.
"""

import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
import tyro
from matplotlib.image import imread
from numpy.lib.stride_tricks import sliding_window_view
from scipy.io import wavfile
from sklearn.cluster import KMeans, kmeans_plusplus

import ujax
from _harness import geometric_mean, measure, report
from _shapes import drawn
from ujax import kmeans, metrics

PEERS = ("scikit-learn", "scikit-learn-intelex", "faiss-cpu", "superkmeans")
SHAPES = (
    ("speech-2", 16),
    ("birch1", 100),
    ("pixels", 8),
    ("pixels", 64),
    ("speech-16", 32),
    ("patches-27", 1024),
    ("patches-64", 256),
    ("patches-192", 48),
    ("mnist", 10),
    ("mnist", 256),
)
SIPU = ("a1", "a3", "birch1", "s1", "s2", "s3", "s4", "unbalance")
CHOOSE_K = ("a1", "s1", "s2", "unbalance")
STEPS = 100
Part = Literal["lloyd", "sweep", "default", "clusters", "memory"]


def load(name: str) -> np.ndarray:
    folder = ujax.data.folder()
    kind, _, size = name.partition("-")
    if kind == "mnist":
        x = ujax.data.mnist()[0]
    elif kind == "pixels":
        x = imread(folder / "media/astronaut.png")[..., :3].reshape(-1, 3)
    elif kind == "speech":
        x = sliding_window_view(wavfile.read(folder / "media/speech.wav")[1] / 2**15, int(size))
    elif kind == "patches":
        photo, side = {"27": ("astronaut", 3), "64": ("camera", 8), "192": ("astronaut", 8)}[size]
        windows = sliding_window_view(imread(folder / f"media/{photo}.png"), (side, side), (0, 1))
        x = windows[::2, ::2].reshape(-1, int(size))
    else:
        x = np.loadtxt(folder / f"sipu/{name}.data.gz")
    return np.array(x, np.float32, order="C")


def inertia(x: np.ndarray, labels: Any) -> float:
    """In float64, about each cluster's own mean, so that only the labels are judged."""
    labels = np.asarray(labels).ravel()
    rows = np.split(np.argsort(labels), np.cumsum(np.bincount(labels)))
    return sum(x[own].var(0, np.float64).sum() * len(own) for own in rows if len(own))


def ours(x: np.ndarray, k: int, **options: Any) -> np.ndarray:
    state, _ = kmeans.fit(jax.random.key(0), x, k, **options)
    return np.asarray(kmeans.predict(state, x))


def with_faiss(x: np.ndarray, start: np.ndarray, steps: int) -> np.ndarray:
    import faiss

    model = faiss.Kmeans(x.shape[1], len(start), niter=steps, max_points_per_centroid=len(x))
    model.train(x, init_centroids=start)
    return model.assign(x)[1]


def with_superkmeans(x: np.ndarray, k: int, steps: int) -> np.ndarray:
    from superkmeans import SuperKMeans

    model = SuperKMeans(
        k,
        x.shape[1],
        iters=steps,
        sampling_fraction=1.0,
        early_termination=False,
        hierarchical=False,
    )
    return model.assign(x, model.train(x))


def lloyd(name: str, x: np.ndarray, k: int) -> dict[str, Any]:
    """From one k-means++ start, until no label changes or for 100 steps."""
    from sklearnex.cluster import KMeans as IntelKMeans

    sample = x[np.random.default_rng(0).choice(len(x), 10_000, replace=False)]
    start = kmeans_plusplus(sample, k, random_state=0)[0]
    settings = {"init": start, "tol": 0, "max_iter": STEPS, "n_init": 1}
    reference = KMeans(k, **settings)
    calls: dict[str, Callable[[], Any]] = {
        "Lloyd": partial(reference.fit_predict, x),
        "Elkan": partial(KMeans(k, algorithm="elkan", **settings).fit_predict, x),
        "intelex": lambda: IntelKMeans(k, **settings).fit(x).labels_,
        "faiss": lambda: with_faiss(x, start, reference.n_iter_),
    }
    peers = {peer: measure(call, compiles=False, budget=0.5) for peer, call in calls.items()}
    mine = measure(partial(ours, x, k, start=start, max_steps=STEPS), budget=1)
    return {
        "data": f"{name} ({len(x):,} × {x.shape[1]})",
        "k": k,
        **{peer: timing.warm for peer, timing in peers.items()},
        "ujax first": mine.first,
        "ujax warm": mine.warm,
        "speed-up": min(timing.warm for timing in peers.values()) / mine.warm,
        "inertia / Lloyd's": f"{inertia(x, mine.result) / inertia(x, reference.labels_):.4f}",
    }


def sweep(name: str, x: np.ndarray, k: int) -> dict[str, Any]:
    """24 default fits of 20,000 rows, against a loop over scikit-learn's default."""
    x, k, seeds = x[:20_000, :32].copy(), min(k, 32), range(24)

    def error(seed: Any) -> Any:
        return kmeans.inertia(kmeans.fit(jax.random.key(seed), x, k)[0], x)

    def loop() -> list[float]:
        return [KMeans(k, random_state=seed).fit(x).inertia_ for seed in seeds]

    peer = measure(loop, compiles=False, budget=0.5)
    mine = measure(partial(ujax.sweep, error, seed=seeds), budget=0.5)
    return {
        "data": f"{name} ({len(x):,} × {x.shape[1]})",
        "k": k,
        "scikit-learn": peer.warm,
        "ujax first": mine.first,
        "ujax warm": mine.warm,
        "speed-up": peer.warm / mine.warm,
        "inertia / theirs": f"{np.mean(mine.result) / np.mean(peer.result):.4f}",
    }


def default(name: str, x: np.ndarray, k: int) -> dict[str, Any]:
    """The default fit against ten restarts, and SuperKMeans' time to reach its inertia."""
    peer = measure(partial(KMeans(k, n_init=10, random_state=0).fit_predict, x), compiles=False)
    mine = measure(partial(ours, x, k))
    reached = inertia(x, mine.result)
    for steps in (25, 100):
        rival = measure(partial(with_superkmeans, x, k, steps), compiles=False, budget=0.5)
        excess = inertia(x, rival.result) / reached - 1
        if excess <= 0:
            break
    return {
        "data": name,
        "k": k,
        "10 restarts": peer.warm,
        "ujax first": mine.first,
        "ujax warm": mine.warm,
        "speed-up": peer.warm / mine.warm,
        "inertia / theirs": f"{reached / inertia(x, peer.result):.4f}",
        "SuperKMeans": f"{rival.warm:.3g}" + (f", still {excess:+.2%}" if excess > 0 else ""),
    }


def clusters(name: str) -> dict[str, Any]:
    """How often every true cluster is found, and the k that each method picks from 1 to 40."""
    x = load(name)
    labels = np.loadtxt(ujax.data.folder() / f"sipu/{name}.labels0.gz")
    true = np.stack([x[labels == label].mean(0) for label in np.unique(labels)])
    k, seeds = len(true), range(20)
    found = {
        "ujax": [kmeans.fit(jax.random.key(seed), x, k)[0].prototypes for seed in seeds],
        "scikit-learn": [KMeans(k, random_state=seed).fit(x).cluster_centers_ for seed in seeds],
    }
    row: dict[str, Any] = {"data": name, "k": k}
    for library, fits in found.items():
        row[f"{library}, of 20"] = sum(int(metrics.centroid_index(c, true)) == 0 for c in fits)
    for method in ("elbow", "silhouette", "cv") if name in CHOOSE_K else ():
        row[method] = kmeans.select_k(jax.random.key(0), x, range(1, 41), method=method).k
    return row


PEAK_MEMORY = """
import re, numpy, jax
from _shapes import drawn
from ujax import kmeans
def megabytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1e3
x = numpy.random.default_rng(0).random(({rows}, {features}), "float32")
before = megabytes("VmRSS")
state, _ = kmeans.fit(jax.random.key(0), x, {k}, max_steps=10)
kmeans.predict(state, x)
print(megabytes("VmHWM") - before)
"""


def memory() -> list[dict[str, Any]]:
    """Each in a process of its own. Memory is read from Linux's /proc."""
    table = []
    for rows, features, k in ((100_000, 512, 1000), (5_000_000, 3, 64)):
        what = (
            f"peak MB beyond {rows * features * 4e-6:.0f} MB of data ({rows:,} × {features}, k={k})"
        )
        printed = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY.format(**locals())])
        table.append({"what": what, "value": float(printed)})
    return table


def main(
    parts: tuple[Part, ...] = ("lloyd", "sweep", "default", "clusters", "memory"),
    data: tuple[str, ...] = (),
    seed: int = 2027,
) -> None:
    """Run the benchmarks.

    Args:
        parts: Which tables to make.
        data: Only these of the named data sets.
        seed: Draws the other shapes.
    """
    warnings.simplefilter("ignore")
    named = ((name, load(name), k) for name, k in SHAPES if not data or name in data)
    tables = {lloyd: drawn(seed, 10), sweep: drawn(seed, 5), default: named}
    for compare, shapes in tables.items():
        if compare.__name__ in parts:
            rows = [compare(*shape) for shape in shapes]
            mean = geometric_mean(row["speed-up"] for row in rows)
            rows.append({"data": "geometric mean", "speed-up": mean})
            report(f"kmeans-{compare.__name__}", rows, PEERS[: 4 if compare is default else 3])
    if "clusters" in parts:
        report("kmeans-clusters", [clusters(name) for name in SIPU if not data or name in data])
    if "memory" in parts:
        report("kmeans-memory", memory())


if __name__ == "__main__":
    tyro.cli(main)
