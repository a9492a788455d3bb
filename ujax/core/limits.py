"""Refuse at once a request that cannot fit in memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import psutil
from jax.typing import DTypeLike

_MACHINE = psutil.virtual_memory().total
_members = ContextVar("members", default=1)


def check(what: str, numbers: int, dtype: DTypeLike, *, copies: int = 1) -> None:
    """Refuse ``what`` if ``copies`` of so many ``numbers`` are above the limit.

    The limit is this machine's memory, or the gigabytes in the variable ``UJAX_MEMORY_GB``.
    """
    members = _members.get()
    size, limit = int(numbers) * np.dtype(dtype).itemsize * copies * members, _limit()
    if size > limit:
        swept = f" for {members} members of a sweep at once (see chunk_size)" * (members > 1)
        raise ValueError(
            f"{what} needs about {_in_gb(size)}{swept}, above the limit of {_in_gb(limit)}. "
            "Ask for less, or raise the limit with the environment variable UJAX_MEMORY_GB."
        )


@contextmanager
def times(members: int) -> Iterator[None]:
    """Count each request inside this many times, as `jax.vmap` will."""
    token = _members.set(_members.get() * members)
    try:
        yield
    finally:
        _members.reset(token)


def _limit() -> float:
    given = os.environ.get("UJAX_MEMORY_GB")
    if not given:
        return _MACHINE
    try:
        return 1e9 * float(given)
    except ValueError:
        raise ValueError(f"UJAX_MEMORY_GB must be a number of gigabytes, not {given!r}.") from None


def _in_gb(size: float) -> str:
    return f"{size / 1e9:,.0f} GB" if size >= 1e11 else f"{size / 1e9:.3g} GB"
