"""Look inside a traced program."""

import functools
from collections.abc import Iterator
from typing import Any

from jax.extend import core

_WHILE_ROUNDS = 100  # A guess.
_LAPACK = {"cholesky", "eig", "eigh", "geqrf", "lu", "qr", "schur", "svd", "triangular_solve"}


def equations(jaxpr: Any, runs: int = 1, waits: bool = False) -> Iterator[tuple[Any, int, bool]]:
    """Each equation, about how often it runs, and whether that depends on the data."""
    for equation in jaxpr.eqns:
        yield equation, runs, waits
        name = equation.primitive.name
        rounds = {"scan": equation.params.get("length"), "while": _WHILE_ROUNDS}.get(name) or 1
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner, runs * rounds, waits or name in ("while", "cond"))


@functools.lru_cache(64)
def lapack_rank(jaxpr: Any) -> int:
    """The most axes of any matrix, or stack of them, that the program hands to LAPACK.

    For a stack, XLA's thread waits on its other threads. If all of them do so at once, none ever
    returns, so such a program must not run on several cores side by side.
    """
    calls = (each for each, _, _ in equations(jaxpr) if each.primitive.name in _LAPACK)
    return max((call.invars[0].aval.ndim for call in calls), default=0)
