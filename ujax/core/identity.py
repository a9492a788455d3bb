"""An exact hash of a run's inputs, by which a checkpoint knows its own run."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ujax.core import cells, frames, sharding
from ujax.core.source import Source

_CELLS_AT_ONCE = 2**22


def digest(*values: Any) -> str:
    """A hash of numbers, arrays, sources, and records, the same in every process."""
    hashed = hashlib.sha256()
    for part in _parts(values, frozenset()):
        hashed.update(part.encode() + b"\0" if isinstance(part, str) else part)
    return hashed.hexdigest()


def program(function: Callable[..., Any], *arguments: Any) -> str:
    """A hash of what a JAX function computes from such arguments, wherever it finds its numbers."""
    traced = jax.jit(lambda *arguments: function(*arguments)).trace(*arguments)
    return digest(traced.lower().as_text(), traced.jaxpr.consts)


def _parts(value: Any, within: frozenset[int]) -> Iterator[Any]:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | bytes | int | float | complex | range | np.dtype):
        yield repr(value)
    elif isinstance(value, Source):
        size = max(_CELLS_AT_ONCE // value.features, 1)
        for first in range(0, value.own, size):
            yield value.rows(first, min(size, value.own - first)).view(np.uint8).data
        yield from _parts((value.features, value.y, value.weight, value.header), within)
    elif hasattr(value, "__array__") and not isinstance(value, type):
        array = np.atleast_1d(cells.numbers("An argument", sharding.raw(value)))
        yield f"{array.dtype} {array.shape} {frames.header(value)}"
        size = max(_CELLS_AT_ONCE // max(array[:1].size, 1), 1)
        for first in range(0, len(array), size):
            yield np.ascontiguousarray(array[first : first + size]).view(np.uint8).data
    elif id(value) not in within:
        yield type(value).__name__
        for member in _members(value):
            yield from _parts(member, within | {id(value)})
        yield "end"


def _members(value: Any) -> Any:
    """What an object holds. Of a function it is only the name: see `program`."""
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: repr(item[0]))
    if isinstance(value, list | tuple):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    leaves = [leaf for leaf in jax.tree.leaves(value) if leaf is not value]
    return [getattr(value, "__name__", None), leaves]
