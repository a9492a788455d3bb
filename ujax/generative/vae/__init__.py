"""The variational autoencoder: model M1 of Kingma, Rezende, Mohamed and Welling (2014).

`rule` has the equations and `update`.
"""

from ujax.generative.vae.fitting import fit, init
from ujax.generative.vae.readouts import (
    decode,
    elbo,
    encode,
    generate,
    live,
    log_prob,
    posterior,
    sample,
)
from ujax.generative.vae.rule import Hyper, Info, State, p_x, q_z, terms, update

__all__ = [
    "Hyper",
    "Info",
    "State",
    "decode",
    "elbo",
    "encode",
    "fit",
    "generate",
    "init",
    "live",
    "log_prob",
    "p_x",
    "posterior",
    "q_z",
    "sample",
    "terms",
    "update",
]
