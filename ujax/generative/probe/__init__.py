"""A classifier or a regressor on a VAE's latents.

`rule` has the loss and `update`.
"""

from ujax.generative.probe.fitting import fit, init
from ujax.generative.probe.readouts import predict, predict_proba
from ujax.generative.probe.rule import Hyper, Info, State, update

__all__ = ["Hyper", "Info", "State", "fit", "init", "predict", "predict_proba", "update"]
