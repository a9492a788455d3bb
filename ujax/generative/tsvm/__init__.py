"""A transductive SVM, trained by gradient descent after Chapelle and Zien (2005).

`rule` has the loss and `update`.
"""

from ujax.generative.tsvm.fitting import fit, init
from ujax.generative.tsvm.readouts import decision_function, predict
from ujax.generative.tsvm.rule import Hyper, Info, State, update

__all__ = ["Hyper", "Info", "State", "decision_function", "fit", "init", "predict", "update"]
