"""Networks that compete for rows, under a gate that learns who should answer.

`rule` has the equations and `update`.
"""

from ujax.mixture.experts.fitting import fit, init
from ujax.mixture.experts.readouts import gating, opinions, predict, predict_proba
from ujax.mixture.experts.rule import Hyper, Info, Scaling, State, error, forward, update

__all__ = [
    "Hyper",
    "Info",
    "Scaling",
    "State",
    "error",
    "fit",
    "forward",
    "gating",
    "init",
    "opinions",
    "predict",
    "predict_proba",
    "update",
]
