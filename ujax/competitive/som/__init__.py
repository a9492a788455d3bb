"""The self-organising map: the winner and its neighbours on a lattice move toward the input.

`rule` has the equation and `update`. `fit` runs it on full batches, or online.
"""

from ujax.competitive.som.by_row import update_by_row
from ujax.competitive.som.fitting import fit
from ujax.competitive.som.merging import metaclusters
from ujax.competitive.som.readouts import (
    component_planes,
    encode,
    hits,
    impute,
    predict,
    quantization_error,
    topographic_error,
    u_matrix,
    unit_errors,
    unit_labels,
)
from ujax.competitive.som.rule import (
    Hyper,
    Info,
    State,
    apply,
    delta,
    neighborhood,
    statistics,
    update,
)
from ujax.competitive.som.start import init

__all__ = [
    "Hyper",
    "Info",
    "State",
    "apply",
    "component_planes",
    "delta",
    "encode",
    "fit",
    "hits",
    "impute",
    "init",
    "metaclusters",
    "neighborhood",
    "predict",
    "quantization_error",
    "statistics",
    "topographic_error",
    "u_matrix",
    "unit_errors",
    "unit_labels",
    "update",
    "update_by_row",
]
