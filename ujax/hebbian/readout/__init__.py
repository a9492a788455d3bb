"""A supervised linear layer, to put on top of an unsupervised one.

`rule` has the delta rule, which `update` follows given a ``learning_rate``. Without one, `update`
and `fit` solve for its fixed point, by `least_squares`.
"""

from ujax.hebbian.readout.fitting import fit, init
from ujax.hebbian.readout.readouts import encode, predict
from ujax.hebbian.readout.rule import Hyper, Info, State, apply, statistics, update

__all__ = [
    "Hyper",
    "Info",
    "State",
    "apply",
    "encode",
    "fit",
    "init",
    "predict",
    "statistics",
    "update",
]
