"""Vector quantisation: a row is sent as the index of its nearest code, and rebuilt as that code.

    compress(x) = argminᵢ |x - wᵢ|²,    decompress(i) = wᵢ

A product code cuts the row into ``subspaces`` runs of columns, each with ``k`` codes of its own.
That spans k^subspaces points at subspaces x ⌈log₂ k⌉ bits a row. Linde, Buzo and Gray (1980), "An
algorithm for vector quantizer design"; Jégou, Douze and Schmid (2011), "Product quantization for
nearest neighbor search".
"""

import warnings
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.competitive import bitstream, kmeans, seeding, vq_training, wta
from ujax.competitive.vq_training import each_subspace, join, split
from ujax.core import schedules, validation
from ujax.core.batch import Batch, unpack
from ujax.core.driver import History
from ujax.core.loops import converge, loop_options, train
from ujax.core.readouts import rowwise
from ujax.core.struct import Struct, static
from ujax.numerics.nearest import nearest
from ujax.numerics.tiles import take

Rule = Literal["kmeans", "wta"]

_RULES: dict[str, Any] = {"kmeans": kmeans, "wta": wta}


class State(Struct):
    """A codebook for each subspace. ``prototypes`` shows them side by side."""

    codebooks: Any  # The rule's states, stacked along a leading axis of subspaces.
    features: int = static()
    rule: Rule = static()

    @property
    def prototypes(self) -> Array:
        """The codes, k x features. Each subspace's columns hold its own codebook."""
        return join(self.codebooks.prototypes, self.features)

    @property
    def subspaces(self) -> int:
        return self.codebooks.prototypes.shape[-3]

    @property
    def k(self) -> int:
        return self.codebooks.prototypes.shape[-2]

    @property
    def step(self) -> Array:
        return self.codebooks.step[..., 0]

    @property
    def dtype(self) -> Any:
        return self.codebooks.dtype


class Info(NamedTuple):
    loss: Array  # The mean squared error of a row, before the step.


def init(
    key: Array,
    x: Any,
    k: int,
    *,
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
        subspaces: How many runs of columns are coded apart. They need not divide the columns.
        rule: "kmeans" or "wta", which learns the codes and takes the other options.
        start: An array, k x features, such as another state's prototypes. By default, rows drawn
            with chances by their squared distance to the codes so far.
    """
    key, k = validation.key(key), validation.size("k", k)
    data = validation.sample(x, least=4 * k)
    subspaces, features = validation.size("subspaces", subspaces), data.x.shape[1]
    validation.choice("rule", rule, Rule)
    if subspaces > features:
        raise ValueError(f"subspaces is {subspaces}, but x has only {features} columns. Lower it.")
    for name in {"metric", "active", "reserve"} & set(options):
        raise ValueError(f"A codec uses all its codes, by Euclidean distance. Leave {name} out.")
    seeding.check_room(k, data.x)
    if start is None:
        seeding.check_enough_rows(k, len(data.x))
        codes = vq_training.seed(key, data, k, subspaces)
    else:
        codes = split(seeding.given(start, k, data.x), subspaces)

    def init_one(rows: Array, codes: Array) -> Any:
        return _RULES[rule].init(key, Batch(rows, None, data.weight), k, start=codes, **options)

    return State(jax.vmap(init_one)(split(data.x, subspaces), codes), features, rule)


@jax.jit
def update(state: State, batch: Any) -> tuple[State, Info]:
    """One step of the rule in each subspace."""
    x, _, weight = unpack(batch, state.features, state.dtype)
    step = _RULES[state.rule].update
    codebooks, infos = each_subspace(
        lambda columns, codebook: step(codebook, Batch(columns, None, weight)), x, state.codebooks
    )
    return state.replace(codebooks=codebooks), Info(infos.loss.sum())


@rowwise()
def compress(state: State, x: Any) -> Array:
    """Each row's code in each subspace, rows x subspaces, in the smallest unsigned integer type."""
    indices = each_subspace(lambda *pair: nearest(*pair).index, x, state.codebooks.prototypes)
    return indices.T.astype(np.min_scalar_type(state.k - 1))


def decompress(state: State, indices: Any) -> Array:
    """The rows that ``indices`` stand for."""
    return _decompress(state, _checked(state, indices))


@rowwise()
def encode(state: State, x: Any) -> Array:
    """Each row as it comes out of the codec."""
    return _look_up(state, compress(state, x))


@rowwise()
def distortion(state: State, x: Any) -> Array:
    """Each row's squared error."""
    return jnp.sum((x - encode(state, x)) ** 2, axis=1)


def rate(state: State, rows: int | None = None) -> float:
    """Bits a row: its indices, and with ``rows`` its share of the codebook as well."""
    codebook = state.k * state.features * 8 * state.dtype.itemsize
    shared = 0 if rows is None else codebook / validation.size("rows", rows)
    return state.subspaces * bitstream.bits(state.k) + shared


def to_bytes(state: State, x: Any) -> bytes:
    """The codebook and the rows' packed indices: `rate` bits a row, and a header of 25 bytes."""
    return bitstream.write(np.asarray(state.prototypes), np.asarray(compress(state, x)))


def from_bytes(message: bytes) -> Array:
    """The rows of a message from `to_bytes`."""
    prototypes, indices = bitstream.read(message)
    return _rebuild(split(prototypes, indices.shape[1]), indices, prototypes.shape[1])


def revive(state: State, x: Any) -> State:
    """Move the codes that no row uses onto the worst-coded rows, until all are in use.

    Codes stay unused only in a subspace with fewer than k distinct rows.
    """
    rows = validation.in_memory(validation.dataset(x, dtype=state.dtype)).x
    return _revive(state, rows, np.ones(state.subspaces, bool))[0]


def fit(
    key: Array, x: Any, k: int, *, weight: Any = None, rule: Rule = "kmeans", **options: Any
) -> tuple[State, History]:
    """Train a codec on at most 256 rows a code, and `revive` its dead codes.

    The other options are those of `init`, and of `ujax.converge` for "kmeans" or `ujax.train` for
    "wta". All but the last of the k-means steps read a sample, for about five passes in all.
    """
    key, k = validation.key(key), validation.size("k", k)
    data = validation.dataset(x, weight=weight, mesh=options.pop("mesh", None))
    data = vq_training.thinned(key, data, k)
    loop: dict[str, Any]
    if rule == "wta":
        loop = {"epochs": 10, "batch_size": max(k, 32)} | loop_options(options, train)
        size = validation.size("batch_size", loop["batch_size"] or len(data.x))
        steps = validation.size("epochs", loop["epochs"]) * -(-len(data.x) // size)
        options.setdefault("learning_rate", schedules.decay(0.3, 0.01, steps))
        state = init(key, data, k, rule=rule, **options)
        state, history = train(update, revive(state, data), data, key=key, **loop)
        suspect = np.ones(state.subspaces, bool)
    else:
        steps = max(17, 4 * vq_training.parts(len(data.x), k) - 3)
        loop = {"max_steps": steps, "tol": 0.0} | loop_options(options, converge)
        memory = options.pop("memory", None)
        state = init(key, data, k, rule=rule, memory=0.0 if memory is None else memory, **options)
        step = vq_training.Lloyd(validation.number("max_steps", loop["max_steps"], "int32", low=1))
        state, history = converge(step, state, data, **loop)
        if memory is None:  # Or a small batch would later overwrite all the codes.
            books = state.codebooks
            hyper = books.hyper.replace(window=books.counts.sum(-1))
            state = state.replace(codebooks=books.replace(hyper=hyper))
        # A mean loses all its rows only if they are few, so spare large data another pass.
        suspect = (np.asarray(history.empty)[-1] > 0) | (len(data.x) < 32 * k)
    state, spare = _revive(state, data.x, suspect)
    if spare:
        warnings.warn(
            f"x has fewer than k = {k} distinct rows. Lower k to save bits.", stacklevel=2
        )
    return state, history


def _revive(state: State, x: Array, suspect: np.ndarray) -> tuple[State, bool]:
    """The ``suspect`` subspaces revived, and whether every subspace has codes to spare."""
    codes, spare = np.array(state.codebooks.prototypes), np.zeros(state.subspaces, bool)
    columns = np.array_split(np.asarray(x), state.subspaces, axis=1)
    for i in np.flatnonzero(suspect):
        rows = np.pad(columns[i], ((0, 0), (0, codes.shape[2] - columns[i].shape[1])))
        codes[i], spare[i] = vq_training.revived(codes[i], rows)
    codebooks = state.codebooks.replace(prototypes=jax.device_put(codes))
    return state.replace(codebooks=codebooks), bool(spare.all())


def _checked(state: State, indices: Any) -> Any:
    indices = validation.table(indices, "indices")
    if indices.shape[1] != state.subspaces or not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ValueError(
            f"indices is {indices.dtype} of shape {indices.shape}, but must be integers of shape "
            f"(rows, {state.subspaces}). Pass what compress returned."
        )
    if isinstance(indices, np.ndarray) and not 0 <= indices.min() <= int(indices.max()) < state.k:
        raise ValueError(f"indices must lie from 0 to {state.k - 1}. Use the state that made them.")
    return indices


@rowwise(width="subspaces")
def _decompress(state: State, indices: Array) -> Array:
    return _look_up(state, indices.astype(jnp.int32))


def _look_up(state: State, indices: Array) -> Array:
    return _rebuild(state.codebooks.prototypes, indices, state.features)


@jax.jit(static_argnames="features")
def _rebuild(codebooks: Array, indices: Array, features: int) -> Array:
    subspaces, k, width = codebooks.shape
    parts = take(codebooks.reshape(-1, width), indices + k * jnp.arange(subspaces)[None])
    return join(parts.swapaxes(0, 1), features)
