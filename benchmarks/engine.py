"""What the engine owes every family: two cores' speed, little to compile, and level memory."""

import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from statistics import median
from typing import Any, Literal

import jax
import numpy as np
import psutil
import tyro

import ujax
from _harness import measure, report
from ujax import gmm, kmeans, sanger, som

Part = Literal["cores", "start-up", "lengths"]
TINY = {"hidden": 8, "epochs": 1}
FAMILIES: dict[str, tuple[dict[str, Any], str]] = {
    "kmeans": ({"k": 4}, "predict"),
    "wta": ({"k": 4, "epochs": 1}, "predict"),
    "som": ({"grid": (3, 3)}, "predict"),
    "vq": ({"k": 4}, "compress"),
    "lvq": ({"y": ..., "epochs": 1}, "predict"),
    "sanger": ({"k": 2}, "encode"),
    "readout": ({"y": ...}, "predict"),
    "gmm": ({"k": 2}, "predict"),
    "anomaly": ({}, "score"),
    "experts": ({"y": ..., "k": 2, "epochs": 1}, "predict"),
    "vae": (TINY, "encode"),
    "m2": ({"y": ..., **TINY}, "predict"),
}
WHOLE_PROCESS = {
    "k-means": ("kmeans", "predict", "from sklearn.cluster import KMeans as M", "predict"),
    "mixture": ("gmm", "predict", "from sklearn.mixture import GaussianMixture as M", "predict"),
    "PCA": ("sanger", "encode", "from sklearn.decomposition import PCA as M", "transform"),
}
ROWS = """
import numpy as np
rng = np.random.default_rng({seed})
x = 3 * rng.normal(size=(6, 11))[rng.integers(6, size=4000)] + rng.normal(size=(4000, 11))
"""


def blobs(rng: np.random.Generator, rows: int, features: int) -> np.ndarray:
    centres = rng.normal(size=(20, features))[rng.integers(20, size=rows)]
    return np.float32(centres + rng.normal(size=(rows, features)))


def jobs(seed: int) -> dict[str, Callable[[], Any]]:
    """Batch fits, large read-outs and a sweep, on shapes drawn from the seed."""
    rng, key = np.random.default_rng(seed), jax.random.key(seed)
    rows, features, k = (int(rng.integers(*span)) for span in ((3e5, 6e5), (4, 25), (10, 40)))
    x, wide = blobs(rng, rows, features), blobs(rng, rows // 8, 20 * features)
    centres, mixture = kmeans.init(key, x, k), gmm.init(key, x, k, start=x[:k])

    def error(sigma: float, rate: float) -> Any:
        state, _ = som.fit(key, x[:2000], (10, 10), sigma=sigma, learning_rate=rate, epochs=10)
        return som.quantization_error(state, x[:2000])

    shape = f"{rows:,} × {features}, k={k}"
    return {
        f"k-means from one start, {shape}": lambda: kmeans.fit(key, x, k, start=x[:k], epochs=50),
        "The default k-means fit": lambda: kmeans.fit(key, x, k),
        "Ten steps of EM": lambda: gmm.fit(key, x, k, start=x[:k], epochs=10, tol=0),
        "A 20 × 20 batch map": lambda: som.fit(key, x, (20, 20)),
        f"`sanger.fit`, {len(wide):,} × {wide.shape[1]}": lambda: sanger.fit(key, wide, 8),
        "`kmeans.predict`": lambda: kmeans.predict(centres, x),
        "`gmm.log_prob`": lambda: gmm.log_prob(mixture, x),
        "A sweep of 16 online maps": lambda: ujax.sweep(
            error, sigma=[0.5, 1.0, 2.0, 3.0], rate=[0.02, 0.05, 0.1, 0.2]
        ),
    }


def cores(seed: int) -> list[dict[str, Any]]:
    """Warm times in a process that is pinned to one core, and in one that has two."""
    allowed, times = sorted(os.sched_getaffinity(0)), []
    for count in (1, 2):
        printed = subprocess.check_output(
            [sys.executable, __file__, "--seed", str(seed), "--child"],
            preexec_fn=lambda count=count: os.sched_setaffinity(0, allowed[:count]),
        )
        times.append(json.loads(printed))
    return [
        {"job": job, "one core": one, "two cores": times[1][job], "ratio": one / times[1][job]}
        for job, one in times[0].items()
    ]


def start_up(name: str, seed: int) -> dict[str, Any]:
    """A whole new process that fits and reads out 4,000 x 11 rows, with no compile cache."""
    rule, read, peer, peer_read = WHOLE_PROCESS[name]
    programs = {
        "ujax": f"import jax\nfrom ujax import {rule} as M\n"
        f"np.asarray(M.{read}(M.fit(jax.random.key(0), x, 6)[0], x))",
        "scikit-learn": f"{peer}\nM(6).fit(x).{peer_read}(x)",
    }
    times: dict[str, list[float]] = {library: [] for library in programs}
    for _ in range(5):
        for library, program in programs.items():
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", ROWS.format(seed=seed) + program], check=True)
            times[library].append(time.perf_counter() - began)
    ours, theirs = map(median, times.values())
    return {"fit": name, "ujax": ours, "scikit-learn": theirs, "ratio": ours / theirs}


def lengths(name: str, seed: int) -> dict[str, Any]:
    """The memory that 1,000 lengths from 100 to 10,000 rows add, at first and later."""
    rng, (options, read) = np.random.default_rng(seed), FAMILIES[name]
    x, rule, sizes = blobs(rng, 10_000, 3), getattr(ujax, name), []
    jax.clear_caches()
    began = time.perf_counter()
    for rows in rng.permutation(np.geomspace(100, 9_000, 1000).astype(int) + np.arange(1000)):
        sizes.append(psutil.Process().memory_info().rss / 1e6)
        labels = {"y": np.arange(rows) % 3} if "y" in options else {}
        getattr(rule, read)(rule.fit(jax.random.key(0), x[:rows], **options | labels)[0], x[:rows])
    return {
        "family": name,
        "MB added by the first 200": sizes[200] - sizes[0],
        "by the other 800": sizes[-1] - sizes[200],
        "seconds": time.perf_counter() - began,
    }


def main(
    parts: tuple[Part, ...] = ("cores", "start-up", "lengths"),
    seed: int = 0,
    families: tuple[str, ...] = tuple(FAMILIES),
    child: bool = False,
) -> None:
    """Run the benchmarks.

    Args:
        parts: Which tables to make.
        seed: Draws the shapes and the rows.
        families: Those to fit at many lengths.
        child: Only print the times of "cores" in this process.
    """
    warnings.simplefilter("ignore")
    if child:
        print(json.dumps({job: measure(call, budget=1).warm for job, call in jobs(seed).items()}))
        return
    if "cores" in parts:
        report("engine-cores", cores(seed))
    if "start-up" in parts:
        report("engine-start-up", [start_up(name, seed) for name in WHOLE_PROCESS])
    if "lengths" in parts:
        report("engine-lengths", [lengths(name, seed) for name in families])


if __name__ == "__main__":
    tyro.cli(main)
