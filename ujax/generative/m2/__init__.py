"""The semi-supervised model M2 of Kingma, Rezende, Mohamed and Welling (2014).

`programs` has the model and the guide, and `rule` has the loss and `update`.
"""

from ujax.generative.m2.fitting import fit, init
from ujax.generative.m2.programs import Hyper, State, guide, log_q_y, model, p_x, q_z
from ujax.generative.m2.readouts import decode, encode, predict, predict_proba, sample
from ujax.generative.m2.rule import Info, bound, loss, update

__all__ = [
    "Hyper",
    "Info",
    "State",
    "bound",
    "decode",
    "encode",
    "fit",
    "guide",
    "init",
    "log_q_y",
    "loss",
    "model",
    "p_x",
    "predict",
    "predict_proba",
    "q_z",
    "sample",
    "update",
]
