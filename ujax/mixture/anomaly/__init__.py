"""Anomaly scores: how improbable a row is, on average over mixtures of many sizes.

`rule` has the score. `fit` learns the mixtures of `ladder` by EM, once for each fold of the rows.
"""

from ujax.mixture.anomaly.fitting import History, fit
from ujax.mixture.anomaly.readouts import explain, predict, score
from ujax.mixture.anomaly.rule import Columns, State

__all__ = ["Columns", "History", "State", "explain", "fit", "predict", "score"]
