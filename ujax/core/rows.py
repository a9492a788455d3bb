"""Rows that stay on the host, to be read a part at a time: a large file, or a mesh's data."""

import dataclasses
import mmap
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from ujax.core import sharding
from ujax.core.cells import aligned, check_cast, check_cells

LARGEST_LOADED = 2**26  # The cells of a memory-mapped array that is simply read into memory.
SAMPLE_CELLS = 2**24
SAMPLE_ROWS = 2**12, 2**18  # The fewest and the most.


def is_large_file(x: np.ndarray) -> bool:
    """Whether ``x`` is memory-mapped, or a view of such an array, and too large to load."""
    base: Any = x
    while isinstance(base, np.ndarray):
        base = base.base
    return isinstance(base, mmap.mmap) and x.size > LARGEST_LOADED


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """Stands for ``x`` in a `Batch`. Rows are numbered over all the hosts, one after another."""

    held: np.ndarray  # This host's array.
    kept: np.ndarray | None = None  # Which of its rows count, if not all.
    mesh: Mesh | None = None
    before: int = 0  # How many rows the earlier hosts have.
    after: int = 0
    cast: np.dtype | None = None
    missing: bool = False

    ndim = 2

    def __len__(self) -> int:
        return self.before + self.own + self.after

    def __getitem__(self, indices: np.ndarray) -> "Rows":
        """The rows at rising ``indices``, still unread."""
        first, last = map(int, np.searchsorted(indices, [self.before, self.before + self.own]))
        kept = self._places(indices[first:last] - self.before)
        return dataclasses.replace(self, kept=kept, before=first, after=len(indices) - last)

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError("these rows are streamed or sharded, which only init, fit and loops take")

    @property
    def own(self) -> int:
        """How many of the rows are on this host."""
        return len(self.held if self.kept is None else self.kept)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.held.shape[1]

    @property
    def size(self) -> int:
        return len(self) * self.held.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.cast or self.held.dtype

    def across(self, mesh: Any) -> "Rows":
        """These rows as this host's share of the data on ``mesh``."""
        mesh = sharding.flat(mesh)
        counts, widths = sharding.each_host(np.array(self.shape), mesh).T
        if len(set(widths)) > 1:
            raise ValueError(f"x has {widths.tolist()} columns on the hosts. Pass the same ones.")
        me = sharding.hosts(mesh).index(jax.process_index())
        before, after = int(counts[:me].sum()), int(counts[me + 1 :].sum())
        return dataclasses.replace(self, mesh=mesh, before=before, after=after)

    def joined(self, values: np.ndarray) -> np.ndarray:
        """One value a row for all the hosts' rows, from each host's own."""
        padding = [(self.before, self.after)] + [(0, 0)] * (values.ndim - 1)
        return sharding.total(np.pad(values, padding), self.mesh)

    def read_as(self, dtype: DTypeLike, missing: bool) -> "Rows":
        """Rows that are cast to ``dtype`` and checked as they are read. ``missing`` allows NaN."""
        if self.own and (self.cast is None or self.cast != dtype):
            check_cast(self.held[self._places(_spread(self.own, self._sample_size))], dtype)
        return dataclasses.replace(self, cast=np.dtype(dtype), missing=missing)

    def run(self, first: int, last: int) -> tuple[np.ndarray, Any]:
        """Some of this host's rows, counted from its own first, and their places in its array."""
        if self.kept is None:
            return self.held[first:last], range(self.own)[first:last]
        return self.held[self.kept[first:last]], self.kept[first:last]

    def read(self, first: int, last: int, check: bool = True) -> np.ndarray:
        """A `run`, ready for the device. It is a view where it can be."""
        part, places = self.run(first, last)
        if check:
            check_cells(part, self.dtype, missing=self.missing, rows=places)
        if part.dtype != self.dtype or not part.flags.c_contiguous:
            return _cast(part, self.dtype)
        # Touching each page reads it from the disk now, while the part before this one computes.
        part.reshape(-1)[:: mmap.PAGESIZE // part.itemsize].sum()
        return part

    def take(self, indices: np.ndarray) -> np.ndarray:
        """The rows at ``indices``, from whichever host has each. All the hosts must ask at once."""
        own = (self.before <= indices) & (indices < self.before + self.own)
        places = self._places(indices[own] - self.before)
        # `take` would first copy the whole of an array that is not contiguous.
        part = self.held.take(places, 0) if self.held.flags.c_contiguous else self.held[places]
        if len(part):
            check_cells(part, self.dtype, missing=self.missing, rows=places)
        if own.all():
            whole = _cast(part, self.dtype)
        else:
            whole = np.zeros((len(indices), self.shape[1]), self.dtype)
            whole[own] = part
        return sharding.total(whole, self.mesh)

    def sample(self, y: Any, least: int) -> np.ndarray:
        """The indices of a bounded random sample, which misses no class and no scarce label."""
        size = max(self._sample_size, least)
        chosen = _spread(len(self), size)
        if y is None or isinstance(y, jax.core.Tracer) or len(chosen) == len(self):
            return chosen
        y = np.asarray(y).reshape(len(self), -1)[:, 0]
        known = ~np.isnan(y) if y.dtype.kind == "f" else y >= 0
        if known.sum() <= size:
            return np.union1d(chosen, np.flatnonzero(known))
        if y.dtype.kind == "f":
            return chosen
        unseen = np.flatnonzero(~np.isin(y, np.unique(y[chosen])))
        return np.union1d(chosen, unseen[_spread(len(unseen), size)])

    def extremes(self) -> np.ndarray:
        """Two rows: each column's least and greatest value over all the hosts. It takes a pass."""
        ends, size = np.full((2, self.shape[1]), np.inf), self._sample_size
        for first in range(0, self.own, size):
            part = self.read(first, first + size)
            ends = np.minimum(ends, [part.min(0), -part.max(0)])
        return (sharding.each_host(ends, self.mesh).min(0) * [[1], [-1]]).astype(self.dtype)

    @property
    def _sample_size(self) -> int:
        return int(np.clip(SAMPLE_CELLS // self.held.shape[1], *SAMPLE_ROWS))

    def _places(self, own: np.ndarray) -> np.ndarray:
        return own if self.kept is None else self.kept[own]


def like(x: Any, values: Any) -> Any:
    """``values``, a read-out of this host's rows of ``x``, on the same mesh if ``x`` is on one."""
    if not isinstance(x, Rows) or x.mesh is None:
        return values
    return Rows(np.asarray(values), None, x.mesh, x.before, x.after)


def _spread(rows: int, size: int) -> np.ndarray:
    """One index at random from each of ``size`` equal runs, so sorted rows are sampled evenly."""
    if rows <= size:
        return np.arange(rows)
    edges = np.arange(size + 1) * rows // size
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _cast(part: np.ndarray, dtype: np.dtype) -> np.ndarray:
    buffer = aligned(part.shape, dtype)
    np.copyto(buffer, part, casting="unsafe")
    return buffer
