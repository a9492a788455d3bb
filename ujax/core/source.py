"""The one source of rows: an array, a mapped file or a host's share, checked once.

`validation.dataset` makes it. Rows stay on the host until a block of them is asked for.
"""

import mmap
from typing import Any, Literal, Self

import jax
import numpy as np
from jax.sharding import Mesh

from ujax.core import cells, cores, frames, limits, sharding
from ujax.core.batch import Batch, padded
from ujax.core.struct import Struct, static
from ujax.core.tracing import has_tracer, namespace

LARGEST_LOADED = 2**26  # The cells of a memory-mapped array that is simply read into memory.
SAMPLE_CELLS = 2**24
SAMPLE_ROWS = 2**12, 2**18  # The fewest and the most.
_CHECKED_CELLS = 2**18  # At a time, so that the second look finds them in the cache.

# How an update gets its rows: as a bare array, as the user's own `Batch`, or freely padded.
Form = Literal["bare", "batch", "padded"]


class Source(Struct):
    """Rows, numbered over all the hosts one after another. Each host has all of y and weight."""

    held: Any  # This host's array as it was given, or a tracer.
    y: Any = None
    weight: Any = None
    header: Any = None  # See `frames.header`.
    kept: np.ndarray | None = None  # Which rows of `held` count, if not all.
    dtype: np.dtype = static(default=np.dtype(np.float32))
    takes_nan: bool = static(default=True)
    has_nan: bool | None = static(default=None)  # None until every cell has been looked at.
    mesh: Mesh | None = static(default=None)
    before: int = static(default=0)  # How many rows the earlier hosts have.
    after: int = static(default=0)
    form: Form = static(default="padded")

    def __len__(self) -> int:
        return self.before + self.own + self.after

    @property
    def own(self) -> int:
        """How many of the rows are on this host."""
        return len(self.held if self.kept is None else self.kept)

    @property
    def features(self) -> int:
        return self.held.shape[1]

    @property
    def x(self) -> Any:
        """All the rows as one array, which compiles anew for each length. See `padded`."""
        if self.kept is None and self.own == len(self):
            is_ready = self.held.dtype == self.dtype
            return self.held if is_ready else cells.filled(self.held, self.dtype)
        return self.whole().x

    @property
    def mass(self) -> Any:
        """The rows' total weight."""
        if self.weight is None:
            return float(len(self))
        return self.weight.sum() if has_tracer(self.weight) else float(self.weight.sum(dtype=float))

    @property
    def is_streamed(self) -> bool:
        """Whether the rows are in a mapped file that is too large to load."""
        base = self.held
        while isinstance(base, np.ndarray):
            base = base.base
        return isinstance(base, mmap.mmap) and self.own * self.features > LARGEST_LOADED

    def checked(self, dtype: np.dtype, missing: bool) -> Self:
        """These rows as ``dtype``. Bad cells are refused now or, in a large file, when read."""
        source = self.replace(dtype=dtype, takes_nan=missing)
        is_known = self.has_nan is not None and dtype == self.dtype
        # A row that a traced weight marks as padding may hold anything.
        if (is_known and (missing or not self.has_nan)) or has_tracer(self.held, self.weight):
            return source
        if self.own and not np.can_cast(self.held.dtype, dtype):
            few = self.is_streamed or self.kept is not None
            spread = self._places(_spread(self.own, self._sample_size)) if few else slice(None)
            cells.check_cast(self.held[spread], dtype)
        has_nan, size = None, max(_CHECKED_CELLS // self.features, 1)
        if not self.is_streamed:
            firsts = range(0, self.own, size)
            has_nan = any(cores.results(lambda first: source.check(first, first + size), firsts))
        if self.own < len(self):  # Every host must run the same program.
            found = sharding.each_host(
                np.array([2 if has_nan is None else has_nan], int), self.mesh
            )
            has_nan = (False, True, None)[found.max()]
        return source.replace(has_nan=has_nan)

    def check(self, first: int, last: int) -> bool:
        """Refuse a bad cell among some of this host's rows, and say whether any is NaN."""
        places = range(self.own)[first:last] if self.kept is None else self.kept[first:last]
        part = self._run(first, last)
        return cells.check_cells(part, self.dtype, missing=self.takes_nan, rows=places)

    def matched(self, header: Any) -> Self:
        """These rows with their columns in the order of a state's ``header``."""
        if header is None or self.header is None or has_tracer(header):
            return self
        places = frames.order(self.header, header)
        return self if places is None else self.replace(held=self.held[:, places], header=header)

    def across(self, mesh: Mesh) -> Self:
        """These rows as this host's share of the data on ``mesh``."""
        mesh = sharding.flat(mesh)
        counts, widths = sharding.each_host(np.array([self.own, self.features]), mesh).T
        if len(set(widths)) > 1:
            raise ValueError(f"x has {widths.tolist()} columns on the hosts. Pass the same ones.")
        me = sharding.hosts(mesh).index(jax.process_index())
        before, after = int(counts[:me].sum()), int(counts[me + 1 :].sum())
        source = self.replace(mesh=mesh, before=before, after=after, has_nan=None)
        y, weight = jax.tree.map(source.joined, (self.y, self.weight))
        return source.replace(y=y, weight=weight)

    def joined(self, values: Any) -> Any:
        """One value a row for all the hosts' rows, from each host's own."""
        if len(sharding.hosts(self.mesh)) == 1:
            return values
        padding = [(self.before, self.after)] + [(0, 0)] * (values.ndim - 1)
        whole = np.ascontiguousarray(np.pad(values, padding))
        # As bytes, since JAX would narrow 64-bit numbers.
        return sharding.total(whole.view(np.uint8), self.mesh).view(whole.dtype)

    def with_rows(self, x: Any) -> Self:
        """The same targets, weights and hosts for other rows, such as a read-out of these."""
        x = cells.table(x)
        source = self.replace(held=x, kept=None, header=None, has_nan=None)
        return source.checked(cells.float_dtype(x), missing=True)

    def with_mean_weight_1(self) -> Self:
        """For an online rule, whose step would otherwise depend on the weights' unit."""
        if self.weight is None:
            return self
        mean = self.mass / (self.weight > 0).sum()
        return self.replace(weight=(self.weight / mean).astype(self.dtype))

    def subset(self, indices: np.ndarray) -> Self:
        """The rows at rising ``indices``, still unread and on the same hosts."""
        first, last = map(int, np.searchsorted(indices, [self.before, self.before + self.own]))
        y, weight = jax.tree.map(lambda leaf: leaf[indices], (self.y, self.weight))
        kept = self._places(indices[first:last] - self.before)
        return self.replace(y=y, weight=weight, kept=kept, before=first, after=len(indices) - last)

    def part(self, indices: Any) -> "Source":
        """The rows at ``indices``, in memory on every host. All the hosts must ask at once."""
        x, y, weight = (batch := self.take(indices)).x, batch.y, batch.weight
        has_nan = (
            False if not self.takes_nan else None if has_tracer(x) else bool(np.isnan(x).any())
        )
        return Source(x, y, weight, self.header, None, self.dtype, self.takes_nan, has_nan)

    def sample(self, least: int = 0, most: int | None = None) -> "Source":
        """A `part` of bounded size, the same every time, that misses no class and no scarce label.

        It has about ``most`` rows, by default those of 2²⁴ cells, but at least ``least``.
        """
        chosen = self.sample_indices(least, most)
        is_all = len(chosen) == len(self) and self.mesh is None and not self.is_streamed
        return self if is_all else self.part(chosen)

    def sample_indices(self, least: int = 0, most: int | None = None) -> np.ndarray:
        """The rising indices of the `sample`."""
        size = max(most or self._sample_size, least)
        chosen = _spread(len(self), size)
        if not isinstance(self.y, np.ndarray) or len(chosen) == len(self):
            return chosen
        y = self.y.reshape(len(self), -1)[:, 0]
        known = ~np.isnan(y) if y.dtype.kind == "f" else y >= 0
        if known.sum() <= size:
            return np.union1d(chosen, np.flatnonzero(known))
        if y.dtype.kind == "f":
            return chosen
        unseen = np.flatnonzero(~np.isin(y, np.unique(y[chosen])))
        return np.union1d(chosen, unseen[_spread(len(unseen), size)])

    def take(self, indices: Any) -> Batch:
        """The rows at ``indices``, from whichever host has each. All the hosts must ask at once."""
        if has_tracer(self, indices):
            whole = self.whole()
            return jax.tree.map(lambda leaf: namespace(leaf, indices).asarray(leaf)[indices], whole)
        is_shared = len(sharding.hosts(self.mesh)) > 1
        own = (self.before <= indices) & (indices < self.before + self.own) if is_shared else ...
        places = self._places(indices[own] - self.before)
        x = self._gather(places)
        if self.has_nan is None and len(x):
            cells.check_cells(x, self.dtype, missing=self.takes_nan, rows=places)
        if is_shared:
            mine, x = x, np.zeros((len(indices), self.features), self.dtype)
            x[own] = mine
        y, weight = jax.tree.map(lambda leaf: leaf[indices], (self.y, self.weight))
        return Batch(sharding.total(x.astype(self.dtype, copy=False), self.mesh), y, weight)

    def whole(self) -> Batch:
        """All the rows at once, for what cannot work on a part at a time."""
        if not has_tracer(self) and (self.is_streamed or self.own < len(self)):
            numbers = len(self) * self.features
            limits.check(f"Holding all {len(self):,} rows of x", numbers, self.dtype, copies=2)
            return self.take(np.arange(len(self)))
        x = self._run(0, self.own)
        return Batch(
            x if x.dtype == self.dtype else cells.filled(x, self.dtype), self.y, self.weight
        )

    def padded(self, length: int | None = None) -> Batch:
        """All the rows, as `batch.padded`: what to hand to a jitted function."""
        is_at_hand = self.own == len(self) and not self.is_streamed
        rows = Batch(self._run(0, self.own), self.y, self.weight) if is_at_hand else self.whole()
        return padded(rows, length, self.dtype)

    def rows(self, first: int, length: int, count: int | None = None) -> np.ndarray:
        """``count`` of this host's rows from its own ``first`` on, padded to ``length``."""
        x = self._run(first, first + (count or length))
        is_ready = len(x) == length and x.dtype == self.dtype and cells.is_aligned(x)
        return x if is_ready else cells.filled(x, self.dtype, length)

    def block(self, first: int, length: int, count: int | None = None) -> Batch:
        """Those `rows` with their targets and weights."""
        x, count = self.rows(first, length, count), min(count or length, self.own - first)
        at = slice(self.before + first, self.before + first + count)
        y, weight = (None if part is None else part[at] for part in (self.y, self.weight))
        return padded(Batch(x[:count, :0], y, weight), length).replace(x=x)

    def example(self, length: int = 8) -> Batch:
        """The shapes of a block, from which to learn those of a result."""
        like = Batch(np.empty((0, self.features), self.dtype), self.y, np.empty(0, self.dtype))
        return jax.tree.map(lambda a: jax.ShapeDtypeStruct((length, *a.shape[1:]), a.dtype), like)

    def extremes(self) -> np.ndarray:
        """Two rows: each column's least and greatest value over all the hosts. It takes a pass."""
        size = self._sample_size

        def of_run(first: int) -> np.ndarray:
            part = self._run(first, first + size)
            return np.array([np.fmin.reduce(part), np.fmax.reduce(part)], float) * [[1], [-1]]

        blank = np.full((2, self.features), np.nan)
        ends = np.fmin.reduce([blank, *cores.results(of_run, range(0, self.own, size))])
        return (np.fmin.reduce(sharding.each_host(ends, self.mesh)) * [[1], [-1]]).astype(
            self.dtype
        )

    def check_columns(self) -> None:
        """Refuse a column of nothing but NaN."""
        if self.has_nan is not False and not has_tracer(self):
            for column in np.flatnonzero(np.isnan(self.extremes()[0])):
                raise ValueError(f"Column {column} of x has no values, only NaN. Leave it out.")

    @property
    def _sample_size(self) -> int:
        rows = 1 << (max(SAMPLE_CELLS // self.features, 1).bit_length() - 1)
        return min(max(rows, SAMPLE_ROWS[0]), SAMPLE_ROWS[1])

    def _places(self, own: np.ndarray) -> np.ndarray:
        return own if self.kept is None else self.kept[own]

    def _run(self, first: int, last: int) -> Any:
        return self.held[first:last] if self.kept is None else self._gather(self.kept[first:last])

    def _gather(self, places: np.ndarray) -> Any:
        # `take` is faster, but would first copy the whole of an array that is not contiguous.
        is_plain = isinstance(self.held, np.ndarray) and self.held.flags.c_contiguous
        return self.held.take(places, 0) if is_plain else self.held[places]


def _spread(rows: int, size: int) -> np.ndarray:
    """One index at random from each of ``size`` equal runs, so sorted rows are sampled evenly."""
    if rows <= size:
        return np.arange(rows)
    edges = np.arange(size + 1) * rows // size
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])
