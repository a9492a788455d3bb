"""Full-batch passes over a memory-mapped file, beside the same passes in memory."""

import os
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
import tyro

import ujax
from _harness import report
from ujax import gmm, kmeans, sanger, som

FEATURES, PASSES = 32, 3
RULES = {
    "k-means, k=32": (kmeans, {"k": 32}),
    "Batch map, 8×8": (som, {"grid": (8, 8), "learning_rate": None}),
    "EM, 8 diagonal": (gmm, {"k": 8, "covariance": "diag"}),
    "Sanger, k=8": (sanger, {"k": 8, "memory": 0}),
}


def write(path: Path, rows: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    x = np.lib.format.open_memmap(path, "w+", np.float32, (rows, FEATURES))
    noise = rng.standard_normal((2**16, FEATURES), np.float32)
    centres = 2 * rng.standard_normal((50, FEATURES), np.float32)
    for first in range(0, rows, len(noise)):
        block = x[first : first + len(noise)]
        block[:] = noise[: len(block)] + centres[rng.integers(50, size=len(block))]
    x.flush()
    return np.load(path, mmap_mode="r")


class Peak(threading.Thread):
    """The most memory that the process has allocated, which leaves out the file's cached pages."""

    daemon, bytes = True, 0

    def run(self) -> None:
        while not time.sleep(0.05):
            memory = psutil.Process().memory_info()
            self.bytes = max(self.bytes, memory.rss - memory.shared)


def seconds(rule: Any, state: Any, x: Any, passes: int) -> float:
    began = time.perf_counter()
    _, history = ujax.converge(rule.update, state, x, max_steps=passes, tol=0)
    return (time.perf_counter() - began) / int(history.steps)


def main(gigabytes: float = 8.0, folder: Path | None = None) -> None:
    """A call makes three passes. The first of them also checks every cell."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch, "rows.npy")
        x = write(path, int(gigabytes * 1e9 / 4 / FEATURES))
        tenth, peak, rows, states = x[: len(x) // 10], Peak(), [], []
        peak.start()
        for name, (rule, options) in RULES.items():
            peak.bytes = 0
            states.append(state := rule.init(jax.random.key(0), x, **options))
            first = seconds(rule, state, x, 1)
            row = {"rule": name, "first call, 1 pass": first}
            row["pass, s"] = seconds(rule, state, x, PASSES)
            seconds(rule, state, tenth, 1)
            row["time against a tenth"] = row["pass, s"] / seconds(rule, state, tenth, PASSES)
            rows.append(row | {"allocated, GB": peak.bytes / 1e9})

        # Checked and on the device beforehand, so that it is timed at its best.
        held = ujax.core.validation.dataset(np.array(tenth)).x
        for row, state, (rule, _) in zip(rows, states, RULES.values(), strict=True):
            seconds(rule, state, held, 1)
            row["share of in-memory rate"] = (
                10 * seconds(rule, state, held, PASSES) / row["pass, s"]
            )

        del x, tenth
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        cold = np.load(path, mmap_mode="r")
        rows[0]["pass from the disk, s"] = seconds(kmeans, states[0], cold, 1)
    report("streams", rows)


if __name__ == "__main__":
    tyro.cli(main)
