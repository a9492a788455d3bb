"""The stacked model M1+M2 of Kingma, Rezende, Mohamed and Welling (2014).

`rule` has the model and `update`.
"""

from ujax.generative.m1m2.fitting import fit, init
from ujax.generative.m1m2.readouts import decode, encode, predict, predict_proba, sample
from ujax.generative.m1m2.rule import Info, State, update

__all__ = [
    "Info",
    "State",
    "decode",
    "encode",
    "fit",
    "init",
    "predict",
    "predict_proba",
    "sample",
    "update",
]
