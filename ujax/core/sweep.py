"""Run one function over a grid of settings."""

import itertools
import math
import numbers
import threading
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from ujax.core import cells, cores, limits, sharding, validation
from ujax.core.history import DivergedError
from ujax.core.interrupts import prompt_exit
from ujax.core.members import Member, survey
from ujax.core.progress import Bar
from ujax.core.tracing import has_tracer, is_traced, namespace

_FEWEST_CHUNKS = 4  # If the members allow it, so that the cores have some to share.


def sweep(
    function: Callable[..., Any],
    /,
    *,
    static: Sequence[str] = (),
    chunk_size: int | None = None,
    progress: bool | None = None,
    mesh: Mesh | None = None,
    **axes: Iterable[Any],
) -> Any:
    """Call ``function`` at every combination of the keywords' values.

    Numbers, and pytrees of them such as keys and schedules, are vmapped in chunks, which the cores
    share. Everything else is looped. A member that diverges gives NaN and spoils no other. Vmapped
    values are traced, so rules cannot check their range.

    Args:
        function: Takes one value of each axis by keyword, and returns any pytree.
        static: Axes to loop over although they hold numbers, because they set a shape.
        chunk_size: How many members are vmapped at once. By default it is what should be fastest.
        progress: Show a bar. By default it shows on a terminal, after two seconds.
        mesh: Split the vmapped members over these devices. Every host gets all the results.
        **axes: The values of each setting.

    Returns:
        The function's pytree, with one leading axis a keyword, in the order given.
    """
    grid = _grid(axes)
    static = [static] if isinstance(static, str) else static
    for name in static:
        validation.choice("Each name in static", name, grid)
    mapped = [name for name in grid if name not in static and _can_stack(grid[name])]
    looped = [name for name in grid if name not in mapped]
    members = list(itertools.product(*(grid[name] for name in mapped)))
    count = math.prod(map(len, grid.values()))
    mesh = None if mesh is None or not mapped else sharding.flat(mesh)
    if chunk_size is not None:
        validation.size("chunk_size", chunk_size)

    results: list[Any] = []
    with sharding.outside_set_mesh(), prompt_exit(), Bar(progress, count, "member") as bar:
        done = 0

        def keep(chunk: tuple[Any, int]) -> None:
            nonlocal done
            results.append(chunk[0])
            done += chunk[1]
            numbers = (
                sum(getattr(leaf, "size", 0) for leaf in jax.tree.leaves(chunk[0])) // chunk[1]
            )
            limits.check(f"The results of {count:,} members", count * numbers, np.float32, copies=2)
            bar.reach(done)

        for setting in itertools.product(*(grid[name] for name in looped)):

            def call(values: tuple[Any, ...], setting: tuple[Any, ...] = setting) -> Any:
                return function(**dict(zip(mapped + looped, values + setting, strict=True)))

            _run(call, members, chunk_size, mesh, keep)
        results = _nan_for_errors(results)
        _check_alike(results, looped)
        order = looped + mapped

        def arrange(*parts: Any) -> jax.Array:
            xp = jnp if any(isinstance(part, jax.Array) for part in parts) else np
            joined = xp.concatenate(parts)
            joined = joined.reshape(*(len(grid[name]) for name in order), *joined.shape[1:])
            joined = xp.moveaxis(joined, [order.index(name) for name in grid], range(len(grid)))
            return _named(cells.placed(joined), grid)

        return jax.tree.map(arrange, *results)


def _run(
    call: Callable[[Any], Any],
    members: list[tuple[Any, ...]],
    chunk_size: int | None,
    mesh: Mesh | None,
    keep: Callable[[tuple[Any, int]], None],
) -> None:
    """``keep`` each chunk's results and its number of members, in order."""
    stacked = jax.tree.map(_stack, *members)
    member = survey(call, jax.tree.map(lambda leaf: leaf[0], stacked)) if members[0] else None
    nested = is_traced(stacked) or (member is not None and member.closes_over_tracers)
    size = _chunk_size(member, len(members), chunk_size, mesh, nested)

    def alone(place: int) -> tuple[Any, int]:
        values = members[place]
        if member is not None:  # Arrays, as under vmap.
            values = cells.placed(jax.tree.map(lambda leaf: leaf[place], stacked))
        try:
            return jax.tree.map(lambda leaf: _on_host(leaf)[None], call(values)), 1
        except DivergedError as error:
            return error, 1

    def together(first: int) -> tuple[Any, int]:
        # A short last chunk repeats its last member, so that it needs no compile of its own.
        places, real = (
            np.minimum(first + np.arange(size), len(members) - 1),
            min(size, len(members) - first),
        )
        chunk = jax.tree.map(lambda leaf: leaf[places], stacked)
        result = sharding.collect(jax.vmap(call)(sharding.place(chunk, mesh, 0)), mesh)
        return jax.tree.map(lambda leaf: _on_host(leaf)[:real], result), real

    # Only a function that can be traced is known to be pure, and so safe on any thread.
    is_safe = member is not None and member.lapack_rank + (size > 1) <= 2
    threads = (
        None if is_safe and mesh is None and not nested and jax.default_backend() == "cpu" else 1
    )
    is_plain = size == 1 and mesh is None and (member is None or not nested)
    cores.share(alone if is_plain else together, range(0, len(members), size), keep, threads)


def _chunk_size(
    member: Member | None, count: int, asked: int | None, mesh: Mesh | None, nested: bool
) -> int:
    """The members in a chunk. It never depends on the number of cores, and so no result does."""
    if member is None:
        return 1
    devices = 1 if mesh is None else mesh.size
    each = asked or min(member.best_chunk_size, max(int(limits.memory() / 4 / member.bytes), 1))
    if asked is None and (mesh is not None or nested):
        each = max(each, 16)
    elif asked is None and jax.default_backend() == "cpu":
        each = min(each, max(math.ceil(count / _FEWEST_CHUNKS), member.least_chunk_size))
    each = math.ceil(count / devices / math.ceil(count / devices / each))
    if each > 1:
        limits.check(f"A chunk of {each} members (see chunk_size)", each * member.bytes, np.uint8)
    return each * devices


def tidy(
    results: Any, order: Sequence[str] | None = None, /, **axes: Iterable[Any]
) -> dict[str, list[Any]]:
    """A sweep's results as columns with a row a member, ready for a DataFrame or for JSON.

    ``axes`` are those given to `sweep`, in any order. An array that was computed from its results
    no longer knows its axes, so if two are equally long, ``order`` must list their names. A column
    of results is named by its key path, or "value".
    """
    grid = _grid(axes)
    shape = tuple(map(len, grid.values()))
    for leaf in jax.tree.leaves(results)[:1]:  # The same values in another order mean the same.
        for name, swept in getattr(leaf, "sweep_axes", {}).items():
            if sorted(map(repr, swept)) == sorted(map(repr, grid.get(name, ()))):
                grid[name] = swept
    columns = zip(*itertools.product(*grid.values()), strict=True)
    table = {name: list(column) for name, column in zip(grid, columns, strict=True)}
    for path, leaf in jax.tree.leaves_with_path(results):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "value"
        if name in table:
            raise ValueError(f"The result {name!r} has the name of an axis. Rename one of them.")
        own = getattr(leaf, "sweep_axes", order)
        if own is None and len({n for n in shape if n > 1}) < sum(n > 1 for n in shape):
            raise ValueError(
                f"The result {name!r} is not as sweep returned it, and has axes of equal length. "
                f"Name them in its order: ujax.tidy(results, {list(grid)}, ...)."
            )
        own = list(own or grid)
        if sorted(own) != sorted(grid) or leaf.shape[: len(own)] != tuple(
            len(grid[n]) for n in own
        ):
            raise ValueError(
                f"The result {name!r} has shape {leaf.shape} along {own}, but the axes "
                f"{list(grid)} make {shape}. Pass the axes as they were given to sweep."
            )
        values = np.moveaxis(np.asarray(leaf), [own.index(axis) for axis in grid], range(len(grid)))
        table[name] = values.reshape(-1, *leaf.shape[len(shape) :]).tolist()
    return table


def _named(result: Any, axes: dict[str, list[Any]]) -> Any:
    """The array, marked for `tidy`. Whatever is computed from it loses the mark."""
    if not has_tracer(result) and not sharding.is_key(result):
        result.sweep_axes = axes
    return result


def _on_host(leaf: Any) -> Any:
    """In NumPy, which compiles nothing, if it can be."""
    if has_tracer(leaf) or sharding.is_key(leaf):
        return leaf
    if threading.current_thread() is threading.main_thread():
        jax.block_until_ready(leaf)  # Ctrl-C can end this wait, but not NumPy's own.
    return np.asarray(leaf, jnp.result_type(leaf))


def _grid(axes: dict[str, Any]) -> dict[str, list[Any]]:
    if not axes:
        raise ValueError("There is no axis to sweep. Pass one by keyword, such as seed=range(8).")
    count = math.prod(len(v) for v in axes.values() if isinstance(v, Sized) and np.iterable(v))
    limits.check(f"A sweep of {count:,} members", count, object, copies=16 + len(axes))
    grid = {}
    for name, values in axes.items():
        is_numbers = isinstance(values, np.ndarray | jax.Array) and values.ndim == 1
        if is_numbers and not (has_tracer(values) or sharding.is_key(values)):
            values = values.tolist()
        grid[name] = list(values) if np.iterable(values) and not isinstance(values, str) else []
        if not grid[name]:
            raise ValueError(f"{name} must be a list of at least one value, not {values!r}.")
    return grid


def _can_stack(values: list[Any]) -> bool:
    """Whether the values are pytrees of numbers with one layout. Flags and tuples set structure."""
    leaves = jax.tree.leaves(values)
    return (
        bool(leaves)
        and not any(isinstance(value, bool | tuple) for value in values)
        and all(isinstance(leaf, numbers.Number | np.ndarray | jax.Array) for leaf in leaves)
        and len({_layout(value, 0) for value in values}) == 1
    )


def _stack(*leaves: Any) -> Any:
    if has_tracer(leaves) or sharding.is_key(leaves[0]):
        return jnp.stack(leaves)
    stacked = np.array(leaves)
    narrowed = stacked.astype(jax.dtypes.canonicalize_dtype(stacked.dtype))
    if stacked.dtype.kind in "iu" and (narrowed != stacked).any():
        raise ValueError(f"An axis holds integers beyond {narrowed.dtype}. Name it in static=.")
    return narrowed


def _layout(tree: Any, first_axis: int) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, *(np.shape(leaf)[first_axis:] for leaf in leaves)


def _nan_for_errors(results: list[Any]) -> list[Any]:
    """Members that were not traced raise when they diverge. Give them NaN, as the others get."""
    sound = [result for result in results if not isinstance(result, DivergedError)]
    if not sound:
        raise results[0]

    def blank(leaf: Any) -> Any:
        if sharding.is_key(leaf):
            return leaf[:1]
        return namespace(leaf).full_like(
            leaf[:1], np.nan if jnp.issubdtype(leaf.dtype, jnp.inexact) else 0
        )

    return [jax.tree.map(blank, sound[0]) if isinstance(r, DivergedError) else r for r in results]


def _check_alike(results: list[Any], looped: list[str]) -> None:
    if len({_layout(result, 1) for result in results}) > 1:
        raise ValueError(
            f"The result's shape or structure changes with {' or '.join(looped)}, so it cannot be "
            "stacked. Return scores, not states, or sweep `active` under one k."
        )
