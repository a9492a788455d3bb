"""A Gaussian mixture, fitted by expectation-maximisation.

`rule` has the equations and `update`. `fit` adds a search for a start, and a race among the best.
"""

from ujax.mixture.gmm.fitting import fit
from ujax.mixture.gmm.readouts import (
    aic,
    bic,
    encode,
    impute,
    log_prob,
    parameter_count,
    predict,
    predict_proba,
    sample,
)
from ujax.mixture.gmm.rule import (
    Info,
    Statistics,
    apply,
    e_step,
    m_step,
    posterior,
    statistics,
    update,
)
from ujax.mixture.gmm.selection import select_k
from ujax.mixture.gmm.start import init
from ujax.mixture.gmm.state import Hyper, State

__all__ = [
    "Hyper",
    "Info",
    "State",
    "Statistics",
    "aic",
    "apply",
    "bic",
    "e_step",
    "encode",
    "fit",
    "impute",
    "init",
    "log_prob",
    "m_step",
    "parameter_count",
    "posterior",
    "predict",
    "predict_proba",
    "sample",
    "select_k",
    "statistics",
    "update",
]
