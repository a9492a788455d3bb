"""k-means: each centre moves to the mean of the rows that are nearest to it.

`rule` has the equation and `update`. `fit` adds a start, a search out of local minima, and bounds
that speed up Lloyd's steps.
"""

from ujax.competitive.kmeans.fitting import fit
from ujax.competitive.kmeans.readouts import distortion, encode, inertia, predict
from ujax.competitive.kmeans.rule import Hyper, Info, State, apply, statistics, update
from ujax.competitive.kmeans.selection import select_k
from ujax.competitive.kmeans.start import init

__all__ = [
    "Hyper",
    "Info",
    "State",
    "apply",
    "distortion",
    "encode",
    "fit",
    "inertia",
    "init",
    "predict",
    "select_k",
    "statistics",
    "update",
]
