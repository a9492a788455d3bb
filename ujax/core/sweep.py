"""Run one function over a grid of settings."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from ujax.core import limits, sharding, validation
from ujax.core.driver import DivergedError


def sweep(
    function: Callable[..., Any],
    /,
    *,
    static: Sequence[str] = (),
    chunk_size: int = 64,
    progress: bool | None = None,
    mesh: Mesh | None = None,
    **axes: Iterable[Any],
) -> Any:
    """Call ``function`` at every combination of the keywords' values.

    Numbers, and pytrees of them such as keys and schedules, are vmapped. Everything else is
    looped. A member that diverges gives NaN and spoils no other. Vmapped values are traced, so
    rules cannot check their range.

    Args:
        function: Takes one value of each axis by keyword, and returns any pytree.
        static: Axes to loop over although they hold numbers, because they set a shape.
        chunk_size: How many members run at once on a device, which bounds memory.
        progress: Show a bar. By default it shows on a terminal, after two seconds.
        mesh: Split the vmapped members over these devices. Every host gets all the results.
        **axes: The values of each setting.

    Returns:
        The function's pytree, with one leading axis a keyword, in the order given.
    """
    from tqdm.auto import tqdm

    grid = _grid(axes)
    static = [static] if isinstance(static, str) else static
    for name in static:
        validation.choice("Each name in static", name, grid)
    mapped = [name for name in grid if name not in static and _can_stack(grid[name])]
    looped = [name for name in grid if name not in mapped]

    count = math.prod(map(len, grid.values()))
    members = list(itertools.product(*(grid[name] for name in mapped)))
    mesh = None if mesh is None else sharding.flat(mesh)
    devices = mesh.size if mesh is not None and mapped else 1
    chunks = math.ceil(len(members) / devices / validation.size("chunk_size", chunk_size))
    each = math.ceil(len(members) / devices / chunks)
    size = each * devices
    settings = list(itertools.product(*(grid[name] for name in looped)))
    jobs = list(itertools.product(settings, range(0, len(members), size)))

    def run(setting: tuple[Any, ...], first: int) -> Any:
        def call(values: tuple[Any, ...]) -> Any:
            return function(**dict(zip(mapped + looped, values + setting, strict=True)))

        if not mapped:
            try:
                return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], call(()))
            except DivergedError as error:
                return error
        # A short last chunk repeats its last member, so that it needs no compile of its own.
        chunk = [members[min(first + i, len(members) - 1)] for i in range(size)]
        with limits.times(each):
            result = jax.vmap(call)(sharding.place(jax.tree.map(_stack, *chunk), mesh, 0))
        result = jax.block_until_ready(sharding.collect(result, mesh))
        numbers = count * sum(leaf.size // size for leaf in jax.tree.leaves(result))
        limits.check(f"The results of {count:,} members", numbers, np.float32, copies=2)
        return jax.tree.map(lambda leaf: leaf[: len(members) - first], result)

    hidden = None if progress is None else not progress
    bar = tqdm(jobs, unit="chunk", disable=hidden, delay=0 if progress else 2)
    results = [run(*job) for job in bar]
    results = _nan_for_errors(results)
    _check_alike(results, looped)
    order = looped + mapped

    def arrange(*parts: jax.Array) -> jax.Array:
        joined = jnp.concatenate(parts)
        joined = joined.reshape(*(len(grid[name]) for name in order), *joined.shape[1:])
        return jnp.moveaxis(joined, [order.index(name) for name in grid], range(len(grid)))

    return jax.tree.map(arrange, *results)


def tidy(results: Any, /, **axes: Iterable[Any]) -> dict[str, list[Any]]:
    """A sweep's results as columns with a row a member, ready for a DataFrame or for JSON.

    ``axes`` are those given to `sweep`. A column of results is named by its key path, or "value".
    """
    grid = _grid(axes)
    shape = tuple(map(len, grid.values()))
    columns = zip(*itertools.product(*grid.values()), strict=True)
    table = {name: list(column) for name, column in zip(grid, columns, strict=True)}
    for path, leaf in jax.tree.leaves_with_path(results):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "value"
        if name in table:
            raise ValueError(f"The result {name!r} has the name of an axis. Rename one of them.")
        if leaf.shape[: len(shape)] != shape:
            raise ValueError(
                f"The result {name!r} has shape {leaf.shape}, but the axes make {shape}. "
                "Pass the axes as they were given to sweep, in the same order."
            )
        table[name] = np.asarray(leaf).reshape(-1, *leaf.shape[len(shape) :]).tolist()
    return table


def _grid(axes: dict[str, Any]) -> dict[str, list[Any]]:
    if not axes:
        raise ValueError("There is no axis to sweep. Pass one by keyword, such as seed=range(8).")
    count = math.prod(len(v) for v in axes.values() if isinstance(v, Sized) and np.iterable(v))
    limits.check(f"A sweep of {count:,} members", count, object, copies=16 + len(axes))
    grid = {}
    for name, values in axes.items():
        is_numbers = isinstance(values, np.ndarray | jax.Array) and values.ndim == 1
        if is_numbers and not (validation.is_traced(values) or _is_key(values)):
            values = values.tolist()
        grid[name] = list(values) if np.iterable(values) and not isinstance(values, str) else []
        if not grid[name]:
            raise ValueError(f"{name} must be a list of at least one value, not {values!r}.")
    return grid


def _is_key(values: Any) -> bool:
    return isinstance(values, jax.Array) and jnp.issubdtype(values.dtype, jax.dtypes.prng_key)


def _can_stack(values: list[Any]) -> bool:
    """Whether the values are pytrees of numbers with one layout. Flags and tuples set structure."""
    leaves = jax.tree.leaves(values)
    return (
        bool(leaves)
        and not any(isinstance(value, bool | tuple) for value in values)
        and all(isinstance(leaf, numbers.Number | np.ndarray | jax.Array) for leaf in leaves)
        and len({_layout(value, 0) for value in values}) == 1
    )


def _stack(*leaves: Any) -> jax.Array:
    if any(isinstance(leaf, jax.Array) for leaf in leaves):
        return jnp.stack(leaves)
    return jnp.asarray(leaves)


def _layout(tree: Any, first_axis: int) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, *(np.shape(leaf)[first_axis:] for leaf in leaves)


def _nan_for_errors(results: list[Any]) -> list[Any]:
    """Members that were not traced raise when they diverge. Give them NaN, as the others get."""
    sound = [result for result in results if not isinstance(result, DivergedError)]
    if not sound:
        raise results[0]

    def blank(leaf: jax.Array) -> jax.Array:
        return leaf * jnp.nan if jnp.issubdtype(leaf.dtype, jnp.inexact) else jnp.zeros_like(leaf)

    return [jax.tree.map(blank, sound[0]) if isinstance(r, DivergedError) else r for r in results]


def _check_alike(results: list[Any], looped: list[str]) -> None:
    if len({_layout(result, 1) for result in results}) > 1:
        raise ValueError(
            f"The result's shape or structure changes with {' or '.join(looped)}, so it cannot be "
            "stacked. Return scores, not states, or sweep `active` under one k."
        )
