"""Sanger's and Oja's rules beside scikit-learn's PCA, and their accuracy in awkward units.

Each timing takes a NumPy array in and gives components out. "captured" is the variance in their
span, as a share of what the exact top k capture.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, get_args

import jax
import numpy as np
import tyro
from sklearn.datasets import load_digits, load_sample_image
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.feature_extraction.image import extract_patches_2d

import ujax
from _harness import measure, report
from ujax import oja, sanger

K = 16
Part = Literal["accuracy", "mnist", "wide", "floor"]


def accuracy() -> None:
    wine = ujax.data.folder() / "tables" / "winequality-red.csv"
    sets = {
        "digits": (load_digits().data, K),
        "MNIST": (ujax.data.mnist().x_train, K),
        "wine": (np.loadtxt(wine, delimiter=";", skiprows=1)[:, :11], 11),
    }
    rows = []
    for name, (x, k) in sets.items():
        covariance = np.cov(x.T)
        variances, axes = (part[..., ::-1] for part in np.linalg.eigh(covariance))
        apart = np.r_[True, variances[:-1] >= 1.1 * variances[1:], True]
        distinct = (apart[:-1] & apart[1:])[:k]
        changes = {"as is": (1, 0), "× 1e-5": (1e-5, 0), "× 1e5": (1e5, 0), "+ 1e4 sd": (1, 1e4)}
        for change, (scale, offset) in changes.items():
            moved = np.float32(scale * x + (offset * np.diag(covariance) ** 0.5).astype(x.dtype))
            row: dict[str, Any] = {"data": name, "change": change}
            for label, rule in {"Oja": oja, "Sanger": sanger}.items():
                w = np.float64(rule.fit(jax.random.key(0), moved, k)[0].components)
                basis = np.linalg.qr(w.T)[0]
                captured = np.trace(basis.T @ covariance @ basis) / variances[:k].sum()
                row[f"{label} captured"] = f"{captured:.6f}"
            row["least cosine"] = f"{abs(np.diag(w @ axes))[distinct].min():.5f}"
            rows.append(row | {"distinct axes": int(distinct.sum())})
    report("hebbian_accuracy", rows)


def race(name: str, x: np.ndarray, peers: dict[str, Any]) -> None:
    centred = x - x.mean(0, dtype=float).astype(x.dtype)
    gram = centred.T @ centred if len(x) > x.shape[1] else centred @ centred.T
    most = np.linalg.eigvalsh(np.float64(gram))[-K:].sum()
    key = jax.random.key(0)
    ours: dict[str, Callable[[], Any]] = {
        "sanger.fit": lambda: sanger.fit(key, x, K)[0].components,
        "sanger.fit, one epoch": lambda: (
            sanger.fit(key, x, K, epochs=1, batch_size=500)[0].components
        ),
    }
    theirs = {label: lambda peer=peer: peer.fit(x).components_ for label, peer in peers.items()}
    rows: list[dict[str, Any]] = []
    for label, call in (ours | theirs).items():
        timing = measure(call, budget=4, compiles=label in ours)
        basis = np.linalg.qr(np.float64(timing.result).T)[0].astype(x.dtype)
        captured = np.sum((centred @ basis) ** 2, dtype=float) / most
        rows.append({"method": label, "first s": timing.first, "warm s": timing.warm})
        rows[-1] |= {"× sanger.fit": timing.warm / rows[0]["warm s"], "captured": f"{captured:.6f}"}
    report(f"hebbian_{name}", rows, ["scikit-learn"])


def randomised(*iterations: Any) -> dict[str, PCA]:
    make = partial(PCA, K, svd_solver="randomized", random_state=0)
    return {f"randomised, iterations: {n}": make(iterated_power=n) for n in iterations}


def main(parts: tuple[Part, ...] = get_args(Part)) -> None:
    """Run the parts named."""
    if "accuracy" in parts:
        accuracy()
    if "mnist" in parts:
        exact = {"exact, by the covariance": PCA(K, svd_solver="covariance_eigh")}
        peers = {"IncrementalPCA": IncrementalPCA(K)} | randomised(3, "auto") | exact
        race("mnist", ujax.data.mnist().x_train, peers)
    if "wide" in parts:
        photograph = np.float32(load_sample_image("china.jpg").mean(axis=2) / 255)
        patches = extract_patches_2d(photograph, (125, 160), max_patches=4000, random_state=0)
        exact = {"exact, by ARPACK": PCA(K, svd_solver="arpack", random_state=0)}
        race("wide", patches.reshape(4000, 20_000), randomised(1, 2, 4, "auto") | exact)
    if "floor" in parts:  # Half of the components asked for are noise.
        normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
        x = 0.1 * normal((2000, K // 2)) @ normal((K // 2, 20_000)) + normal((2000, 20_000))
        race("floor", x, randomised("auto", 20))


if __name__ == "__main__":
    tyro.cli(main)
