"""Trace one member of a sweep, to learn how many are best vmapped at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from ujax.core import jaxprs
from ujax.core.tracing import NotTraceable, has_tracer

_MOST_MEMBERS = 64
_CHUNK_NUMBERS = 2**15  # Vmapping spreads a step's fixed cost. Past this there is none to speak of.


class Member(NamedTuple):
    bytes: int  # Roughly the memory that it needs.
    best_chunk_size: int
    least_chunk_size: int  # Fewer at a time would cost more in calls than a second core saves.
    closes_over_tracers: bool
    lapack_rank: int  # See `jaxprs.lapack_rank`.


def survey(call: Callable[[Any], Any], values: Any) -> Member | None:
    """What ``call(values)`` is like, or None if it cannot be traced."""
    try:
        closed = jax.make_jaxpr(call)(values)
    except (NotTraceable, jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return None
    equations = [(_size(each), *rest) for each, *rest in jaxprs.equations(closed.jaxpr)]
    largest = max((size for size, _, _ in equations), default=1)
    looped = [(runs * size, waits) for size, runs, waits in equations if runs > 1]
    work, waits = max(looped, default=(0, False))
    # What an epoch does once, such as its shuffle, is spread over the innermost loop's steps.
    stepped = -(-work // max((runs for _, runs, _ in equations), default=1))
    best = _MOST_MEMBERS
    if jax.default_backend() == "cpu" and stepped:
        # Under vmap, members that have converged wait for the slowest, and take no shortcuts.
        best = 1 if waits else min(max(_CHUNK_NUMBERS // stepped, 1), best)
    return Member(
        16 * largest,
        best,
        1 if stepped else best,
        has_tracer(closed.consts),
        jaxprs.lapack_rank.__wrapped__(closed.jaxpr),
    )


def _size(equation: Any) -> int:
    return max((getattr(result.aval, "size", 1) for result in equation.outvars), default=1)
