"""An exact hash of a run's inputs, by which a checkpoint knows its own run."""

import dataclasses
import functools
import hashlib
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ujax.core import cells, frames, sharding
from ujax.core.source import Source

_CELLS_AT_ONCE = 2**22
_LIBRARIES = ("ujax", "jax", "flax", "optax", "numpyro", "numpy")


def digest(*values: Any) -> str:
    """A hash of numbers, arrays, sources, records and functions, the same in every process."""
    hashed = hashlib.sha256()
    for part in _parts(values, frozenset()):
        hashed.update(part.encode() + b"\0" if isinstance(part, str) else part)
    return hashed.hexdigest()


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
    """What decides how an object behaves."""
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: repr(item[0]))
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, functools.partial):
        return getattr(value.func, "fun", value.func), value.args, value.keywords
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, types.FunctionType) and value.__module__.split(".")[0] not in _LIBRARIES:
        # A list or a dict that a function closes over is more likely its log than a setting.
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        settings = [each for each in held if not isinstance(each, list | dict)]
        return value.__code__, value.__defaults__, value.__kwdefaults__, settings
    if isinstance(value, types.FunctionType):
        return value.__qualname__, [cell.cell_contents for cell in value.__closure__ or ()]
    if isinstance(value, types.MethodType):
        return value.__self__, value.__func__
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        return type(value).__module__.split(".")[0] == "ujax" and type(value).__module__, fields
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    leaves = jax.tree.leaves(value)
    return [getattr(value, "__name__", None), [leaf for leaf in leaves if leaf is not value]]
