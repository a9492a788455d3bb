"""How the records in a file of format version 1, from ujax 0.1 and 0.2, become today's.

A field that a file lacks takes its default, and needs no line here.
"""

from typing import Any

import numpy as np

from ujax.core.saved_types import named_type

_RENAMED = {"batch.Batch": "Batch", "driver.History": "History"}

# Records that give way to one of their fields. The bounds in the checkpoint of a large k-means run
# served only to resume it.
WRAPPERS = {"bounds.Tracked": "state"}


def upgraded(name: str, fields: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """Today's name and fields for a version 1 record. With no name, its owner gets the fields."""
    if name == "linear.Hyper":
        return None, fields
    if name in ("hebb.State", "oja.State", "sanger.State"):
        return name, fields | _spare_as_a_size(**fields["hyper"])
    if name == "selection.Selection":
        return "Selection", _selection(**fields)
    return _RENAMED.get(name, name), fields


def _selection(k: int, state: Any, ks: Any, scores: Any, **curves: Any) -> dict[str, Any]:
    if isinstance(scores, dict):  # A mixture's, by type of covariance, where lower was better.
        curves = {covariance: -curve for covariance, curve in scores.items()}
        scores = curves[state.covariance]
    return {"k": k, "state": state, "ks": ks, "scores": scores, "curves": curves}


def _spare_as_a_size(spare: Any, **others: Any) -> dict[str, Any]:
    hyper: Any = named_type("linear.Hyper")
    return {"hyper": hyper(**others), "spare": int(np.max(np.asarray(spare)))}
