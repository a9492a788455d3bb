"""An iterable of batches as a series of sources."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jax.sharding import Mesh

from ujax.core import identity, limits, passes, sharding
from ujax.core.batch import Batch, Statistics
from ujax.core.source import Form, Source


def is_iterable(data: Any) -> bool:
    """Whether ``data`` is an iterable of batches, or a function that returns one, and not rows."""
    if isinstance(data, list | tuple):
        return bool(data) and (isinstance(data[0], Batch) or getattr(data[0], "ndim", 0) == 2)
    is_rows = hasattr(data, "shape") or isinstance(data, range | str | bytes | dict)
    return not is_rows and (callable(data) or hasattr(data, "__iter__"))


def _is_padding(item: Any) -> bool:
    return isinstance(item, Batch) and bool(np.all(np.equal(item.weight, 0)))


class Stream:
    """The batches of ``data``, each made into a source by ``check``.

    The iterable is read on the caller's thread alone, since a database's cursor may insist on that.
    """

    def __init__(
        self,
        data: Any,
        rounds: int,
        check: Callable[[Any], Source],
        mesh: Mesh | None,
        hashed: bool,
    ):
        self.mesh = None if mesh is None else sharding.flat(mesh)
        self._data, self._check, self._hashed = data, check, hashed
        self._digest: str | None = None
        begun = iter(data() if callable(data) else data)
        if begun is data and rounds > 1:
            raise ValueError(
                "data is an iterator, which gives its batches only once, but the loop makes "
                "several passes. Pass a list, or a function that returns a new iterator."
            )
        first = next(itertools.filterfalse(_is_padding, begun), None)
        if first is None:
            raise ValueError("data holds no batches. Pass at least one.")
        self._begun: Iterator[Any] | None = itertools.chain([first], begun)
        self.form: Form = "batch" if isinstance(first, Batch) else "bare"
        self._header = None
        self.first = self._source(0, first)
        self._header = self.first.header
        self.example = self.first.example

    def __iter__(self) -> Iterator[Source]:
        items, self._begun, seen, digest = self._begun, None, 0, ""
        if items is None:
            items = iter(self._data() if callable(self._data) else self._data)
        for seen, item in enumerate(items, 1):
            if not _is_padding(item):
                source = self._source(seen - 1, item)
                if self._hashed and self._digest is None:
                    digest = identity.digest(digest, source)
                yield source
        if not seen:
            raise ValueError(
                "data gave no batches on a later pass. It must start afresh each time."
            )
        self._digest = self._digest or digest

    def digest(self) -> str:
        """A hash of every batch of the first pass, which is made now if it has not been."""
        if self._digest is None:
            for _ in self:
                pass
        return str(self._digest)

    def padded(self, source: Source) -> Batch:
        """A copy of the first batch's length times a power of two, so that few shapes compile."""
        usual = len(self.first)
        return source.padded(int(np.ceil(usual * 2 ** np.ceil(np.log2(len(source) / usual)))))

    def total(self, statistics: Statistics, state: Any) -> Any:
        """``statistics(state, batch)`` of all the batches, on all the hosts."""
        blocks, size = (
            map(self.padded, self),
            max(2 * limits.cores(), self.mesh.size if self.mesh else 1),
        )
        waves = iter(lambda: list(itertools.islice(blocks, size)), [])
        threads = passes.threads_for(statistics, state, self.example(len(self.first)))
        return passes.add_up(statistics, state, waves, self.mesh, self.example, threads)

    def _source(self, index: int, item: Any) -> Source:
        try:
            x = item.x if isinstance(item, Batch) else item
            if isinstance(item, tuple) or np.ndim(x) != 2:
                raise ValueError("it must be a 2-D array of rows, or a ujax.Batch(x, y, weight).")
            if isinstance(item, Batch) and self.form == "bare":
                raise ValueError("it is a Batch, but the first was an array. Pass only Batches.")
            return self._check(item).matched(self._header)
        except ValueError as error:
            raise ValueError(f"In batch {index} of data, {error}") from None
