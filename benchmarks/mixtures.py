"""Gaussian mixtures beside scikit-learn, gmmx and torchgmm: ten EM steps, and scoring.

Each gets the same float32 NumPy rows, first means and ridge through its public interface. All but
torchgmm, which takes no covariances, also start from the same covariances.
"""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gmmx
import jax
import numpy as np
import torch
import tyro
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.mixture import GaussianMixture
from torchgmm.bayes import GaussianMixture as TorchMixture

from _harness import measure, report
from ujax import gmm

STEPS, RIDGE = 10, 1e-6
KINDS = ("full", "tied", "diag", "spherical")
Scorer = Callable[[np.ndarray], Any]


def generated(rows: int, features: int, k: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    which, x = rng.integers(k, size=rows), rng.normal(size=(rows, features))
    for j in range(k):
        root = np.eye(features) + 0.5 * rng.normal(size=(features, features)) / features**0.5
        x[which == j] = x[which == j] @ root + 2 * rng.normal(size=features)
    return x


def pixels(rows: int, features: int, k: int) -> np.ndarray:
    return load_sample_image("flower.jpg").reshape(-1, features)[::2][:rows] / 255


def patches(rows: int, features: int, k: int) -> np.ndarray:
    grey, side = load_sample_image("china.jpg").mean(2) / 255, int(features**0.5)
    found = extract_patches_2d(grey, (side, side), max_patches=rows, random_state=0)
    return found.reshape(rows, -1)


# The data, its rows, features and k, and the types of covariance to run on it.
CASES = [
    (pixels, 131_072, 3, 16, KINDS),
    (generated, 131_072, 4, 8, KINDS[:1]),
    (patches, 65_536, 16, 32, KINDS[:1]),
    (generated, 65_536, 16, 32, KINDS),
    (patches, 32_768, 64, 16, KINDS),
    (generated, 32_768, 64, 16, KINDS[:1]),
]


def with_ujax(x: np.ndarray, start: gmm.State) -> Scorer:
    options = {"covariance": start.covariance, "start": start.means, "stop": "parameters"}
    state, history = gmm.fit(
        jax.random.key(0), x, len(start.means), ridge=RIDGE, max_steps=STEPS, tol=0, **options
    )
    assert history.steps == STEPS
    return partial(gmm.log_prob, state)


def with_sklearn(x: np.ndarray, start: gmm.State) -> Scorer:
    covariances, is_matrix = np.asarray(start.covariances), start.covariance in ("full", "tied")
    model = GaussianMixture(
        len(start.means),
        covariance_type=start.covariance,
        weights_init=np.asarray(start.weights),
        means_init=np.asarray(start.means),
        precisions_init=np.linalg.inv(covariances) if is_matrix else 1 / covariances,
        reg_covar=RIDGE,
        max_iter=STEPS,
        tol=0,
    )
    return model.fit(x).score_samples


def with_gmmx(x: np.ndarray, start: gmm.State) -> Scorer:
    model = gmmx.GaussianMixtureModelJax.from_squeezed(
        start.means, start.covariances, start.weights, covariance_type=start.covariance
    )
    result = gmmx.EMFitter(max_iter=STEPS, tol=0, reg_covar=RIDGE).fit(x, model)
    return jax.block_until_ready(result).gmm.score_samples


def with_torchgmm(x: np.ndarray, start: gmm.State) -> Scorer:
    model = TorchMixture(
        len(start.means),
        covariance_type=start.covariance,
        init_means=torch.tensor(np.asarray(start.means)),
        convergence_tolerance=0,
        covariance_regularization=RIDGE,
        trainer_params={"max_epochs": STEPS, "enable_progress_bar": False},
    ).fit(torch.from_numpy(x))
    return lambda rows: -model.score_samples(torch.from_numpy(rows))


def compare(name: str, x: np.ndarray, k: int, kind: str) -> tuple[dict, dict]:
    """A row of the table for fitting, and one for scoring."""
    start = gmm.init(jax.random.key(0), x, k, covariance=kind, start="sample", ridge=RIDGE)
    contenders = {"ujax": with_ujax, "sklearn": with_sklearn, "torchgmm": with_torchgmm}
    # gmmx has two types, and its batched triangular solves can deadlock on wide data.
    if kind == "diag" or (kind == "full" and x.shape[1] <= 16):
        contenders["gmmx"] = with_gmmx
    case = {"data": f"{name} {len(x)}×{x.shape[1]}, k={k}", "type": kind}
    fitting, scoring, likelihoods = dict(case), dict(case), {}
    for who, fit in contenders.items():
        try:
            fitted = measure(partial(fit, x, start), budget=0.7, compiles=who in ("ujax", "gmmx"))
        except (ValueError, torch.linalg.LinAlgError):
            fitting[who] = "failed"  # Its covariances stopped being positive definite.
            continue
        scored = measure(partial(fitted.result, x), budget=0.1, compiles=who in ("ujax", "gmmx"))
        likelihoods[who] = float(np.mean(np.asarray(scored.result), dtype=np.float64))
        for row, timing in ((fitting, fitted), (scoring, scored)):
            row |= {"ujax first": timing.first} if who == "ujax" else {}
            row[who] = timing.warm
    for row in (fitting, scoring):
        row["ratio"] = min(row[who] for who in likelihoods if who != "ujax") / row["ujax"]
    return fitting | {f"log p, {who}": f"{ll:.4f}" for who, ll in likelihoods.items()}, scoring


@dataclass
class Options:
    features: tuple[int, ...] = (3, 4, 16, 64)
    """Run only the data sets of these widths."""
    kinds: tuple[str, ...] = KINDS
    """Run only these types of covariance."""


def main(options: Options) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    rows = [
        compare(make.__name__, np.ascontiguousarray(make(n, d, k), np.float32), k, kind)
        for make, n, d, k, kinds in CASES
        for kind in kinds
        if d in options.features and kind in options.kinds
    ]
    peers = ("scikit-learn", "gmmx", "torchgmm", "torch")
    for name, table in zip(
        ("mixtures_fit", "mixtures_score"), zip(*rows, strict=True), strict=True
    ):
        report(name, list(table), peers)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
