"""The first state of a codec."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.competitive import coreset, kmeans, seeding, wta
from ujax.competitive.vq.rule import RULES, Rule, State
from ujax.competitive.vq.subspaces import split
from ujax.core import cells, cores, fitting, validation
from ujax.core.batch import Batch, unpack, usual_length
from ujax.core.selection import check_enough_rows
from ujax.core.tracing import is_traced, namespace
from ujax.core.validation import Data
from ujax.numerics import noise
from ujax.numerics.nearest import nearest

_ROWS_A_CODE = 16
_MOST_GREEDY = 32  # Codes. A round for each of more would outlast the training.
_ROUNDS = 8


@fitting.entry(kmeans.init, wta.init, without=["metric", "active", "reserve", "vigilance"])
def init(
    key: Array,
    x: Data,
    k: int,
    *,
    weight: Any = None,
    subspaces: int = 1,
    rule: Rule = "kmeans",
    start: Any = None,
    **options: Any,
) -> State:
    """Make ``k`` codes in each subspace, for rows like ``x``.

    Args:
        key: Draws the start.
        x: Rows, or a `Batch`.
        k: The number of codes a subspace.
        weight: A weight a row.
        subspaces: How many runs of columns are coded apart. They need not divide the columns.
        rule: "kmeans" or "wta", which learns the codes and takes the other options.
        start: An array, k x features, such as another state's prototypes. By default, rows drawn
            with chances by their squared distance to the codes so far.
    """
    key, k = validation.key(key), validation.size("k", k)
    data = validation.dataset(x, weight=weight).replace(y=None)
    validation.choice("rule", rule, Rule)
    if validation.size("subspaces", subspaces) > data.features:
        raise ValueError(
            f"subspaces is {subspaces}, but x has only {data.features} columns. Lower it."
        )
    seeding.check_room(k, data)
    size = usual_length(max(_ROWS_A_CODE * k, 1024))
    few = data if len(data) <= 2 * size else coreset.draw(key, data, coreset.middle(data), size)
    rows = few.padded()
    columns = [Batch(run, None, rows.weight) for run in split(rows.x, subspaces)]
    if start is not None:
        codes = split(seeding.given(start, k, data), subspaces)
    else:
        check_enough_rows(k, len(data))
        seed = noise.seed(key)
        if is_traced(key, rows):
            codes = lax.map(lambda rows: _seeds(seed, rows, k), _stacked(columns))
        else:
            codes = cores.results(lambda rows: np.asarray(_seeds_alone(seed, rows, k)), columns)

    def codebook(subspace: int) -> Any:
        return RULES[rule].init(key, columns[subspace], k, start=codes[subspace], **options)

    # Only winner-take-all measures its columns.
    books = [codebook(i) for i in range(subspaces)] if rule == "wta" else [codebook(0)] * subspaces
    codebooks = _stacked(books).replace(prototypes=_stacked(list(codes)))
    return cells.placed(State(codebooks, data.features, rule, header=data.header))  # type: ignore[arg-type]


def _stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *trees)


def _seeds(seed: Array, rows: Batch, k: int) -> Array:
    """k-means++, and for many codes in a few rounds of several each."""
    if k <= _MOST_GREEDY:
        return seeding.greedy(seed, rows, k)
    x, _, weight = unpack(rows, rows.x.shape[1], rows.x.dtype)

    def add_codes(closest: Array, turn: Array) -> tuple[Array, Array]:
        # Once every row has a code on it, any row will do.
        chance = jnp.where(turn > 0, weight * closest, weight) + 1e-30 * (weight > 0)
        race = chance / -jnp.log(noise.uniform((len(x),), seed, turn))
        codes = x[lax.top_k(race, -(-k // _ROUNDS))[1]]
        return jnp.minimum(closest, nearest(x, codes).distance), codes

    codes = lax.scan(add_codes, jnp.full_like(weight, jnp.inf), jnp.arange(_ROUNDS))[1]
    return codes.reshape(-1, x.shape[1])[:k]


_seeds_alone = cores.program(_seeds, static_argnames="k")
