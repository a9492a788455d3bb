"""What trained prototypes say about rows."""

from typing import Any

from jax import Array

from ujax.competitive.lvq.rule import State
from ujax.core import cells, targets, validation
from ujax.core.readouts import rowwise
from ujax.core.tracing import namespace
from ujax.core.validation import Data
from ujax.numerics.nearest import nearest


@rowwise()
def predict(state: State, x: Data) -> Array:
    """The class of each row's nearest prototype."""
    return state.labels[nearest(x, state.prototypes).index]


def accuracy(state: State, x: Data, y: Any = None) -> Array:
    """The share of the labelled rows that `predict` gets right, by weight if they have any."""
    data = validation.dataset(x, y, like=state)
    y, predicted = targets.classes(data.y, len(data)), predict(state, data)
    xp = namespace(y, predicted, data)
    weight = (y >= 0) * (1.0 if data.weight is None else data.weight)
    is_right = data.joined(xp.asarray(predicted)) == y
    return cells.placed((xp.sum(weight * is_right) / weight.sum()).astype(state.dtype))
