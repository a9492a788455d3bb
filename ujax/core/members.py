"""Trace one member of a sweep, to learn how many are best vmapped at once."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.extend import core

from ujax.core.tracing import NotTraceable, has_tracer

_MOST_MEMBERS = 64
_CHUNK_NUMBERS = 2**13  # Vmapping spreads a step's fixed cost. Past this there is none to speak of.


class Member(NamedTuple):
    bytes: int  # Roughly the memory that it needs.
    best_chunk_size: int
    least_chunk_size: int  # Fewer at a time would cost more in calls than a second core saves.
    closes_over_tracers: bool


def survey(call: Callable[[Any], Any], values: Any) -> Member | None:
    """What ``call(values)`` is like, or None if it cannot be traced."""
    try:
        closed = jax.make_jaxpr(call)(values)
    except (NotTraceable, jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return None
    equations = list(_within(closed.jaxpr, looped=False))
    largest = max((_size(equation) for equation, _ in equations), default=1)
    stepped = max((_size(equation) for equation, looped in equations if looped), default=0)
    best = _MOST_MEMBERS
    if jax.default_backend() == "cpu" and stepped:
        # Under vmap, members that have converged wait for the slowest, and take no shortcuts.
        waits = any(equation.primitive.name == "while" for equation, _ in equations)
        best = 1 if waits else min(max(_CHUNK_NUMBERS // stepped, 1), best)
    return Member(16 * largest, best, 1 if stepped else best, has_tracer(closed.consts))


def _within(jaxpr: Any, looped: bool) -> Iterator[tuple[Any, bool]]:
    """Each equation, and whether it lies in a loop."""
    for equation in jaxpr.eqns:
        yield equation, looped
        for inner in core.jaxprs_in_params(equation.params):
            yield from _within(inner, looped or equation.primitive.name in ("scan", "while"))


def _size(equation: Any) -> int:
    return max((getattr(result.aval, "size", 1) for result in equation.outvars), default=1)
