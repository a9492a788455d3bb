"""Unsupervised and semi-supervised learning in JAX.

A learning rule is a module with a pure, jitted ``update(state, batch) -> (state, info)``. Loops,
sweeps and checkpoints are written once and know no rule.
"""

import importlib
from typing import TYPE_CHECKING, Any

import jax as _jax  # noqa: F401  A broken JAX should fail here, not at the first use of a rule.

if TYPE_CHECKING:
    from ujax.competitive import kmeans as kmeans
    from ujax.competitive import lvq as lvq
    from ujax.competitive import som as som
    from ujax.competitive import vq as vq
    from ujax.competitive import wta as wta
    from ujax.core.batch import Batch as Batch
    from ujax.core.batch import batch_update as batch_update
    from ujax.core.batch import unpack as unpack
    from ujax.core.checkpoint import load as load
    from ujax.core.checkpoint import save as save
    from ujax.core.history import DivergedError as DivergedError
    from ujax.core.history import History as History
    from ujax.core.loops import converge as converge
    from ujax.core.loops import shard as shard
    from ujax.core.loops import train as train
    from ujax.core.resuming import salvage as salvage
    from ujax.core.schedules import cosine as cosine
    from ujax.core.schedules import decay as decay
    from ujax.core.stack import stack as stack
    from ujax.core.sweep import sweep as sweep
    from ujax.core.sweep import tidy as tidy
    from ujax.generative import m1m2 as m1m2
    from ujax.generative import m2 as m2
    from ujax.generative import probe as probe
    from ujax.generative import tsvm as tsvm
    from ujax.generative import vae as vae
    from ujax.hebbian import hebb as hebb
    from ujax.hebbian import oja as oja
    from ujax.hebbian import readout as readout
    from ujax.hebbian import sanger as sanger
    from ujax.mixture import anomaly as anomaly
    from ujax.mixture import experts as experts
    from ujax.mixture import gmm as gmm
    from ujax.numerics.nearest import nearest as nearest

__version__ = "0.3.0"

# Everything loads on first use, so that k-means need not wait for Flax or NumPyro.
_MODULES = {
    "wta": "ujax.competitive.wta",
    "kmeans": "ujax.competitive.kmeans",
    "som": "ujax.competitive.som",
    "lvq": "ujax.competitive.lvq",
    "vq": "ujax.competitive.vq",
    "hebb": "ujax.hebbian.hebb",
    "oja": "ujax.hebbian.oja",
    "sanger": "ujax.hebbian.sanger",
    "readout": "ujax.hebbian.readout",
    "gmm": "ujax.mixture.gmm",
    "anomaly": "ujax.mixture.anomaly",
    "experts": "ujax.mixture.experts",
    "vae": "ujax.generative.vae",
    "m2": "ujax.generative.m2",
    "m1m2": "ujax.generative.m1m2",
    "probe": "ujax.generative.probe",
    "tsvm": "ujax.generative.tsvm",
    "core": "ujax.core",
    "schedules": "ujax.core.schedules",
    "metrics": "ujax.metrics",
    "networks": "ujax.networks",
    "data": "ujax.data",
    "plot": "ujax.plot",
    "sklearn": "ujax.sklearn",
}
_NAMES = {
    "Batch": "ujax.core.batch",
    "DivergedError": "ujax.core.history",
    "History": "ujax.core.history",
    "batch_update": "ujax.core.batch",
    "converge": "ujax.core.loops",
    "cosine": "ujax.core.schedules",
    "decay": "ujax.core.schedules",
    "load": "ujax.core.checkpoint",
    "nearest": "ujax.numerics.nearest",
    "salvage": "ujax.core.resuming",
    "save": "ujax.core.checkpoint",
    "shard": "ujax.core.loops",
    "stack": "ujax.core.stack",
    "sweep": "ujax.core.sweep",
    "tidy": "ujax.core.sweep",
    "train": "ujax.core.loops",
    "unpack": "ujax.core.batch",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(_MODULES[name])
    if name in _NAMES:
        return getattr(importlib.import_module(_NAMES[name]), name)
    raise AttributeError(f"module 'ujax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_MODULES, *_NAMES, "__version__"])
