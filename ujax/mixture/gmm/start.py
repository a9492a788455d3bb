"""Where a mixture starts: the likeliest of several partitions of a sample, or given means."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ujax.competitive import seeding
from ujax.core import cells, limits, schedules, targets, validation
from ujax.core.batch import Batch, usual_length
from ujax.core.schedules import Schedule
from ujax.core.selection import check_enough_rows
from ujax.core.source import Source
from ujax.core.tracing import has_tracer, namespace
from ujax.core.validation import Data
from ujax.mixture.gmm import callback, centres, partitions
from ujax.mixture.gmm import covariance as shapes
from ujax.mixture.gmm.covariance import Covariance
from ujax.mixture.gmm.partitions import Blur
from ujax.mixture.gmm.state import Hyper, State, Stop
from ujax.mixture.gmm.survey import Survey, survey
from ujax.numerics import noise

# The second name for "sample" is scikit-learn's.
_SEEDS = {"k-means++": centres.plus_plus, "sample": centres.sample, "random": centres.sample}
_SAMPLE_ROWS = 2**11, 2**14  # The fewest and the most, unless k is large.
_FEW_ROWS = 2**9  # Enough for the spread about given means.

Parameters = tuple[Any, Any, Any]  # Weights, means and covariances.


class Starts(NamedTuple):
    """Rival first states, from the likeliest down, and what is needed to judge their fits."""

    states: list[State]
    sample: Source
    blur: Blur


class _Found(NamedTuple):
    parameters: list[Parameters]
    sample: Any
    blur: Blur


def init(
    key: Array,
    x: Data,
    k: int,
    *,
    y: Any = None,
    weight: Any = None,
    covariance: Covariance = "full",
    start: Any = "k-means",
    memory: Schedule | None = None,
    floor: ArrayLike = 0.01,
    ridge: ArrayLike = 0.0,
    stop: Stop = "likelihood",
    active: ArrayLike | None = None,
) -> State:
    """Place ``k`` components for rows like ``x``.

    Args:
        key: Draws the start.
        x: Rows, or a `Batch`. Cells may be NaN.
        k: The number of components.
        y: Each row's component where it is known, and -1 elsewhere.
        weight: A weight a row.
        covariance: "full", "tied", "diag" or "spherical".
        start: "k-means" is the likeliest of several partitions, by k-means and by splits and
            merges. "k-means++" (its seeds alone), "sample" (rows) and an array of means give
            components of equal weight and spread.
        memory: m, a number or a schedule. By default it is 0 for a batch as large as ``x``, and
            for a small one just enough to average over a thousand rows or more.
        floor: The least variance, as a share of each column's squared resolution, which is the
            median gap between its distinct values.
        ridge: A variance to add to every diagonal, as scikit-learn's ``reg_covar`` does.
        stop: `converge` ends when the mean log-"likelihood" or the "parameters" move by ``tol``.
        active: Use only this many components. Unlike k, it can be swept.
    """
    data = validation.dataset(x, y, weight, missing=True)
    options = covariance, start, memory, floor, ridge, stop, active
    return cells.placed(starts(validation.key(key), data, k, 1, *options).states[0])


def starts(
    key: Array,
    data: Source,
    k: int,
    count: int,
    covariance: Covariance = "full",
    start: Any = "k-means",
    memory: Schedule | None = None,
    floor: ArrayLike = 0.01,
    ridge: ArrayLike = 0.0,
    stop: Stop = "likelihood",
    active: ArrayLike | None = None,
) -> Starts:
    """Up to ``count`` distinct results of `init`."""
    k, dtype, features, scalar = (
        validation.size("k", k),
        data.dtype,
        data.features,
        validation.scalar,
    )
    validation.choice("covariance", covariance, Covariance)
    validation.choice("stop", stop, Stop)
    check_enough_rows(k, len(data))
    if isinstance(start, str):
        validation.choice("start", start, ["k-means", *_SEEDS])
    else:
        start, count = seeding.given(start, k, data), 1
    width = features if shapes.has_matrices(covariance) else 1
    what = f"A mixture of {k:,} with {covariance} covariance over {features:,} columns"
    limits.check(what, k * features * width, dtype, copies=15 + count)
    active = scalar("active", k if active is None else active, "int32", low=1, high=k)
    floor, ridge = scalar("floor", floor, dtype), scalar("ridge", ridge, dtype)
    schedule = schedules.cast("memory", 0 if memory is None else memory, dtype, high=1)
    data = with_classes(data, k if has_tracer(active) else int(active))
    data.check_columns()
    data = data if isinstance(start, str) else data.replace(y=None)

    wanted = int(np.clip(4 * k * width, *_SAMPLE_ROWS)) if isinstance(start, str) else _FEW_ROWS
    size = usual_length(max(wanted, 32 * k))
    size = len(data) if len(data) <= 2 * size else size
    found = _find(noise.seed(key), data, start, active, k, count, covariance, size)

    xp = namespace(found, floor, ridge)
    rows = counted(data)
    row, least = data.mass / rows, 2 * (features + 1)
    window = xp.minimum(rows, xp.maximum(1000, 10.0 * active * least)) * (memory is None)
    window, least_count = xp.asarray(window * row, dtype), xp.asarray(least * row, dtype)
    hyper = Hyper(schedule, window, least_count, 4 * floor * found.blur.rounding, ridge, active)

    def state(weights: Any, means: Any, covariances: Any) -> State:
        means = means if isinstance(start, str) else start  # Which may have a gradient.
        covariances = shapes.widened_by(covariance, covariances, ridge * xp.ones(features, dtype))
        state = State.of(weights, means, covariances, hyper, covariance, stop)
        return state.replace(header=data.header)

    return Starts([state(*each) for each in found.parameters], found.sample, found.blur)


def counted(data: Source) -> Any:
    """The number of rows with weight."""
    return len(data) if data.weight is None else (data.weight > 0).sum()


def with_classes(data: Source, k: int) -> Source:
    """``data`` with any labels checked as the numbers of components."""
    return data if data.y is None else targets.classified(data, k, name="k")[0]


def _find(
    seed: Any,
    data: Source,
    start: Any,
    active: Any,
    k: int,
    count: int,
    kind: Covariance,
    size: int,
) -> _Found:
    """`_search`. A trace calls back for it, and so gets the very result of a concrete call."""
    named, given = (start, None) if isinstance(start, str) else (None, start)
    search = partial(_search, named=named, k=k, count=count, kind=kind, size=size)
    if not has_tracer(seed, data, given, active):
        return search(seed, data, given, active)
    d, length = data.features, usual_length(size)

    def of_fixed_shape(seed: Any, rows: Batch, given: Any, active: Any) -> _Found:
        source = Source(rows.x, rows.y, rows.weight, dtype=data.dtype)
        if rows.weight is not None:
            source = source.subset(np.flatnonzero(rows.weight > 0))
        found = search(seed, source, given, active)
        return _Found((found.parameters * count)[:count], found.sample.padded(length), found.blur)

    def like(*shape: int, dtype: Any = data.dtype) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype)

    results = _Found(
        [(like(k), like(k, d), like(*shapes.shape(kind, k, d)))] * count,
        Batch(like(length, d), None if data.y is None else like(length, dtype="i4"), like(length)),
        Blur(like(d), like(*[d] * (1 + shapes.has_matrices(kind))), like(d, dtype=bool)),
    )
    found = callback.call(of_fixed_shape, results, seed, data.whole(), given, active)
    return found._replace(sample=validation.dataset(found.sample, missing=True))


def _search(
    seed: Any,
    data: Source,
    given: Any,
    active: Any,
    *,
    named: str | None,
    k: int,
    count: int,
    kind: Covariance,
    size: int,
) -> _Found:
    """The parameters of the ``active`` components, padded to ``k``."""
    rng, live = np.random.default_rng(int(seed)), int(active)
    seen = survey(rng, data, live, size, is_even=named is None)
    if named is None:
        blur = partitions.rounding_alone(seen, not shapes.has_matrices(kind))
    else:
        blur = partitions.blur(rng, seen, live, not shapes.has_matrices(kind))
    middle, _, deviation, _ = seen.columns
    if named == "k-means":
        rivals = partitions.search(rng, seen, blur, live, count)
        found = [_of_partition(seen, blur, labels, live, kind) for labels in rivals]
    elif named is None:
        found = [_about(seen, np.asarray(given, float)[:live], kind)]
    else:
        z = (seen.filled - middle) / deviation
        draws = (_SEEDS[named](rng, z, seen.share, live) for _ in range(count))
        found = [_about(seen, middle + deviation * seeds, kind) for seeds in draws]
    if data.y is not None:
        found = [_about(seen, _named(seen, means), kind) for _, means, _ in found]

    def padded(weights: np.ndarray, means: np.ndarray, wide: np.ndarray) -> Parameters:
        slots = np.arange(k) % live
        stored = shapes.narrow(kind, wide[slots % len(wide)])
        arrays = np.pad(weights, (0, k - live)), means[slots], stored
        return tuple(array.astype(data.dtype) for array in arrays)  # type: ignore[return-value]

    blur = Blur(blur.rounding.astype(data.dtype), blur.prior.astype(data.dtype), blur.free)
    return _Found([padded(*each) for each in found], seen.sample, blur)


def _of_partition(
    seen: Survey, blur: Blur, labels: np.ndarray, k: int, kind: Covariance
) -> Parameters:
    """Each cluster's moments. A component with no rows lies on one, at a weight of nearly 0."""
    x, share = seen.filled, seen.share
    weights = np.bincount(labels, share, k).clip(1e-12)
    means = centres.means(x, share, labels, np.tile(x[0], (k, 1)))
    apart = (x - means[labels]) * np.sqrt(share / weights[labels])[:, None]
    parts = (apart[labels == j] for j in range(k))
    wide = np.array([p.T @ p if shapes.has_matrices(kind) else (p * p).sum(0) for p in parts])
    wide += blur.for_few(np.bincount(labels, minlength=k)) / 30
    if kind == "tied":
        wide = np.tensordot(weights, wide, 1)[None]
    # Far above the rounding of float32, so that the first step can factorise it.
    least = np.maximum(blur.rounding / 25, 1e-4 * shapes.variances(wide))
    return weights, means, wide + (least if wide.ndim == 2 else least[:, None] * np.eye(len(x.T)))


def _about(seen: Survey, means: np.ndarray, kind: Covariance) -> Parameters:
    """Equal weights, and each column's variance about the mean that is nearest to each row."""
    x, (origin, step, deviation, _) = seen.filled, seen.columns
    nearest = centres.nearest((x - origin) / deviation, (means - origin) / deviation)
    # The bound is for stray cells.
    errors = np.minimum(abs(x - means[nearest]), 10 * deviation + np.ptp(means, axis=0))
    variances = np.maximum(seen.share @ errors**2, step**2 / 100)
    wide = (np.diag(variances) if shapes.has_matrices(kind) else variances)[None]
    return np.full(len(means), 1 / len(means)), means, wide


def _named(seen: Survey, means: np.ndarray) -> np.ndarray:
    """Each labelled class takes its own mean, in place of the nearest of ``means``."""
    y, spare = seen.sample.y, list(means)
    own = centres.means(seen.filled, seen.share, y, np.full_like(means, np.nan))
    is_labelled = ~np.isnan(own[:, 0])
    for mean in own[is_labelled]:
        del spare[np.square((spare - mean) / seen.columns.deviation).sum(1).argmin()]
    own[~is_labelled] = np.reshape(spare, (-1, means.shape[1]))
    return own
