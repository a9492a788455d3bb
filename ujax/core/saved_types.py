"""The names under which ujax's own types and functions are saved.

A name never changes. When a class moves, only its place in the table does. A file can make ujax
import nothing but the modules named here, its public rules and Optax.
"""

import dataclasses
import importlib
import sys
import types
from typing import Any

import ujax

TYPES = {
    "Batch": "core.batch:Batch",
    "History": "core.history:History",
    "Selection": "core.selection:Selection",
    "nearest.Nearest": "numerics.nearest:Nearest",
    "running.Mean": "numerics.running:Mean",
    "schedules.Decay": "core.schedules:Decay",
    "stack.Info": "core.stack:Info",
    "stack.State": "core.stack:State",
    # Competitive rules
    "kmeans.Hyper": "competitive.kmeans:Hyper",
    "kmeans.Info": "competitive.kmeans:Info",
    "kmeans.State": "competitive.kmeans:State",
    "units.Statistics": "competitive.units:Statistics",
    "lattice.Lattice": "competitive.lattice:Lattice",
    "lvq.Hyper": "competitive.lvq:Hyper",
    "lvq.Info": "competitive.lvq:Info",
    "lvq.State": "competitive.lvq:State",
    "som.Hyper": "competitive.som:Hyper",
    "som.Info": "competitive.som:Info",
    "som.State": "competitive.som:State",
    "vq.Info": "competitive.vq:Info",
    "vq.State": "competitive.vq:State",
    "vq_training.Progress": "competitive.vq.lloyd:Progress",
    "wta.Hyper": "competitive.wta:Hyper",
    "wta.Info": "competitive.wta:Info",
    "wta.State": "competitive.wta:State",
    # Hebbian rules
    "hebb.State": "hebbian.hebb:State",
    "linear.Hyper": "hebbian.linear:Hyper",
    "linear.Info": "hebbian.linear:Info",
    "oja.State": "hebbian.oja:State",
    "readout.Hyper": "hebbian.readout:Hyper",
    "readout.Info": "hebbian.readout:Info",
    "readout.State": "hebbian.readout:State",
    "sanger.State": "hebbian.sanger:State",
    "sketch.Sketch": "hebbian.sketch:Sketch",
    # Mixtures
    "gmm.Hyper": "mixture.gmm:Hyper",
    "gmm.Info": "mixture.gmm:Info",
    "gmm.State": "mixture.gmm:State",
    # Anomalies
    "anomaly.Columns": "mixture.anomaly:Columns",
    "anomaly.History": "mixture.anomaly:History",
    "anomaly.State": "mixture.anomaly:State",
    "ladder.Ladder": "mixture.anomaly.ladder:Ladder",
    # Rules that learn by gradients
    "experts.Hyper": "mixture.experts:Hyper",
    "experts.Info": "mixture.experts:Info",
    "experts.Scaling": "mixture.experts:Scaling",
    "experts.State": "mixture.experts:State",
    "likelihoods.Columns": "generative.likelihoods:Columns",
    "likelihoods.Latents": "generative.likelihoods:Latents",
    "m1m2.State": "generative.m1m2:State",
    "m2.Hyper": "generative.m2:Hyper",
    "m2.Info": "generative.m2:Info",
    "m2.State": "generative.m2:State",
    "networks.MLP": "networks:MLP",
    "probe.Hyper": "generative.probe:Hyper",
    "probe.Info": "generative.probe:Info",
    "probe.State": "generative.probe:State",
    "tsvm.Hyper": "generative.tsvm:Hyper",
    "tsvm.Info": "generative.tsvm:Info",
    "tsvm.State": "generative.tsvm:State",
    "vae.Hyper": "generative.vae:Hyper",
    "vae.Info": "generative.vae:Info",
    "vae.State": "generative.vae:State",
    # Tables
    "images.Images": "data.images:Images",
    "scaling.Scaling": "data.scaling:Scaling",
}
_MODULES = ujax._MODULES | {"optax": "optax"}


def type_name(cls: type) -> str | None:
    """The saved name of one of ujax's or Optax's records, or None. This imports nothing."""
    for name, place in TYPES.items():
        module, attribute = place.split(":")
        if attribute == cls.__name__ and _held(f"ujax.{module}", attribute) is cls:
            return name
    is_optax = _is_record(cls) and _held("optax", cls.__name__) is cls
    return f"optax.{cls.__name__}" if is_optax else None


def named_type(name: str) -> type | None:
    """The record of that name, or None."""
    if name in TYPES:
        module, attribute = TYPES[name].split(":")
        return getattr(importlib.import_module(f"ujax.{module}"), attribute)
    found = _public(name) if name.startswith("optax.") else None
    return found if _is_record(found) else None


def code_name(code: Any) -> str | None:
    """The name of a public module of ujax, of a function in one or in Optax, or else None."""
    for name, module in _MODULES.items():
        if isinstance(code, types.ModuleType) and code.__name__ == module:
            return name
        if isinstance(code, types.FunctionType) and _held(module, code.__name__) is code:
            return f"{name}.{code.__name__}"
    return None


def named_code(name: str) -> Any:
    """The module or function of that name, or None."""
    found = _public(name)
    return found if code_name(found) else None


def _held(module: str, attribute: str) -> Any:
    return vars(sys.modules[module]).get(attribute) if module in sys.modules else None


def _public(name: str) -> Any:
    stem, _, attribute = name.partition(".")
    if stem not in _MODULES:
        return None
    module = importlib.import_module(_MODULES[stem])
    return vars(module).get(attribute) if attribute else module


def _is_record(cls: Any) -> bool:
    """Whether calling ``cls`` only stores its arguments: a dataclass or a named tuple."""
    return isinstance(cls, type) and (dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"))
