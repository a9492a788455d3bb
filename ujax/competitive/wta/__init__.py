"""Winner-take-all learning: the unit nearest to the input moves toward it.

`rule` has the equation, its remedies for dead units, and `update`.
"""

from ujax.competitive.wta.fitting import fit, init
from ujax.competitive.wta.readouts import (
    activity,
    dead_units,
    distortion,
    encode,
    inertia,
    predict,
)
from ujax.competitive.wta.rule import Hyper, Info, State, delta, update

__all__ = [
    "Hyper",
    "Info",
    "State",
    "activity",
    "dead_units",
    "delta",
    "distortion",
    "encode",
    "fit",
    "inertia",
    "init",
    "predict",
    "update",
]
