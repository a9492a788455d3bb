"""Learning vector quantisation: a classifier made of labelled prototypes.

`rule` has the equation, its variants and `update`.
"""

from ujax.competitive.lvq.by_row import update_by_row
from ujax.competitive.lvq.fitting import fit
from ujax.competitive.lvq.readouts import accuracy, predict
from ujax.competitive.lvq.rule import Hyper, Info, Rival, State, Variant, delta, pulls, update
from ujax.competitive.lvq.start import init

__all__ = [
    "Hyper",
    "Info",
    "Rival",
    "State",
    "Variant",
    "accuracy",
    "delta",
    "fit",
    "init",
    "predict",
    "pulls",
    "update",
    "update_by_row",
]
