"""DataFrames of pandas and Polars: their columns' names and types. Neither library is imported."""

import numbers
import zlib
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from ujax.core.tracing import has_tracer, namespace


def header(x: Any) -> np.ndarray | None:
    """A hash of each column's name, or None if ``x`` is no DataFrame.

    Numbers, unlike names, can be a leaf of a state, so new names compile nothing.
    """
    return _hashes(x.columns) if hasattr(x, "columns") and hasattr(x, "dtypes") else None


def matched(x: Any, expected: Any) -> Any:
    """``x`` with the columns of the ``expected`` `header`, in that order. Arrays go by position."""
    given = None if expected is None else header(x)
    places = None if given is None else order(given, expected, x.columns)
    if has_tracer(places):
        return jnp.asarray(np.asarray(x, float)).at[:, places].get(mode="fill")
    return x if places is None else x[[x.columns[place] for place in places.tolist()]]


def order(given: np.ndarray, expected: Any, names: Iterable[Any] = ()) -> Any:
    """Where each column of the ``expected`` header is in the ``given`` one, or None if in place."""
    given = np.asarray(given)
    xp, rising = namespace(expected), np.argsort(given, kind="stable")
    expected = xp.asarray(expected)
    places = xp.asarray(rising)[xp.searchsorted(given[rising], expected) % len(given)]
    has_all = (xp.asarray(given)[places] == expected).all() & (len(set(given)) == len(given))
    # A frame may have only numbered its columns.
    is_numbered = [(marks == _hashes(range(len(marks)))).all() for marks in (given, expected)]
    if has_tracer(expected):  # Nothing can be refused, so unknown columns are past the end.
        goes_by_place = is_numbered[0] | is_numbered[1] | xp.array_equal(given, expected)
        return xp.where(has_all, places, np.arange(len(places)) + ~goes_by_place * len(given))
    if np.array_equal(given, expected):
        return None
    if has_all and len(set(places)) == len(places):
        return places
    if any(is_numbered):
        return None
    unknown = [name for name, mark in zip(names, given, strict=False) if mark not in expected]
    raise ValueError(
        f"x does not have the {len(places)} columns that the state was made for, each once"
        f"{f', and has others: {unknown[:5]}' if unknown else ''}. "
        "Give them the same names, or pass x.to_numpy() to match them by position."
    )


def check_no_dates(x: Any) -> None:
    """Refuse a column of dates or durations, which would pass for very large numbers."""
    is_frame = header(x) is not None
    types = zip(x.columns, x.dtypes, strict=True) if is_frame else [("", getattr(x, "dtype", None))]
    for name, dtype in types:
        dtype = _of_values(dtype)
        if getattr(dtype, "kind", "") in ("M", "m") or getattr(dtype, "is_temporal", bool)():
            raise TypeError(f"{f'column {name!r} has' if is_frame else 'it has'} type {dtype}")


def holds_integers(y: Any) -> bool:
    """Whether ``y`` is of an integer type, even one that NumPy will see as floats for its gaps."""
    types = list(y.dtypes) if header(y) is not None else [getattr(y, "dtype", None)]
    types = [_of_values(dtype) for dtype in types]
    if types == [None] or all(getattr(dtype, "kind", "") == "O" for dtype in types):
        cells = np.asarray(y, object).ravel()
        is_whole = [isinstance(cell, numbers.Integral | np.bool_) for cell in cells]
        gaps = (cell for cell, whole in zip(cells, is_whole, strict=True) if not whole)
        return any(is_whole) and all(str(gap) in ("None", "<NA>") for gap in gaps)
    return all(
        getattr(dtype, "kind", "") in ("i", "u", "b")
        or getattr(dtype, "is_integer", bool)()
        or str(dtype) == "Boolean"
        for dtype in types
    )


def _of_values(dtype: Any) -> Any:
    """The type of a categorical column's values, and any other type as it is."""
    return getattr(getattr(dtype, "categories", None), "dtype", dtype)


def _hashes(names: Iterable[Any]) -> np.ndarray:
    return np.array([zlib.crc32(str(name).encode()) for name in names], np.uint32)
