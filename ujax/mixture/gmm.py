"""A Gaussian mixture, p(x) = Σᵢ πᵢ N(x | μᵢ, Σᵢ), fitted by expectation-maximisation.

    E:  rᵢ = πᵢ N(x | μᵢ, Σᵢ) / p(x)
    M:  Nᵢ ← m Nᵢ + Σ rᵢ,    πᵢ ← Nᵢ / Σⱼ Nⱼ,    μᵢ ← ⟨x⟩ᵢ,    Σᵢ ← ⟨(x - μᵢ)(x - μᵢ)ᵀ⟩ᵢ

⟨·⟩ᵢ averages over rows with weights rᵢ, and m is ``memory``: 0 gives the EM of Dempster, Laird and
Rubin (1977), and more gives the stepwise EM of Neal and Hinton (1998), in which past rows still
count. A NaN cell enters by its expectation given the rest of its row. A row of known class has
rᵢ = 1 there.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ujax.competitive.seeding import check_enough_rows
from ujax.core import attempts, limits, sampling, schedules, validation
from ujax.core.batch import Batch, batch_update, remembered, unpack
from ujax.core.driver import History
from ujax.core.loops import converge, loop_options, train
from ujax.core.readouts import rowwise, total
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.mixture import averages, selection
from ujax.mixture import covariance as shapes
from ujax.mixture import start as starts
from ujax.mixture.covariance import Covariance
from ujax.mixture.holes import readout
from ujax.mixture.labels import with_classes
from ujax.numerics.gaussian import passes
from ujax.numerics.gaussian.density import Gaussians, Moments, prepare
from ujax.numerics.sums import divide

Stop = Literal["likelihood", "parameters"]

_SMALL_CELLS = 2**15


class Hyper(Struct):
    memory: Schedule
    window: Array  # A batch lighter than this keeps enough memory to average over this weight.
    least_count: Array  # With memory, old parameters fill in until a component has this weight.
    floor: Array  # The least variance along each column.
    ridge: Array
    active: Array


class State(Struct):
    """``weights``, ``means`` and ``covariances`` hold the πᵢ, μᵢ and Σᵢ."""

    weights: Array  # πᵢ
    means: Array  # μᵢ
    covariances: Array  # Σᵢ: (k, d, d) full, (d, d) tied, (k, d) diag or (k,) spherical.
    counts: Array  # Nᵢ
    residuals: tuple[Array, Array, Array]  # What rounding dropped from counts, means, covariances.
    loss: Array  # That of the last step.
    step: Array
    hyper: Hyper
    covariance: Covariance = static()
    stop: Stop = static()

    takes_missing = True

    @classmethod
    def around(
        cls, means: Array, variances: Array, hyper: Hyper, kind: Covariance, stop: Stop
    ) -> "State":
        """A state at step 0, with equal weights and these ``variances`` for every component."""
        live = jnp.arange(len(means)) < hyper.active
        weights = live / live.sum(dtype=means.dtype)
        covariances = shapes.from_variances(kind, variances, len(means))
        zeros = jax.tree.map(jnp.zeros_like, (weights, means, covariances))
        loss, step = jnp.full((), jnp.finfo(means.dtype).max, means.dtype), jnp.int32(0)
        return cls(weights, means, covariances, zeros[0], zeros, loss, step, hyper, kind, stop)

    def first(self, k: int) -> "State":
        """The state cut down to its first ``k`` components, which must be all the active ones."""
        tied = self.covariance == "tied"

        def cut(counts: Array, means: Array, covariances: Array) -> tuple[Array, Array, Array]:
            return counts[:k], means[:k], covariances if tied else covariances[:k]

        weights, means, covariances = cut(self.weights, self.means, self.covariances)
        parameters = {"weights": weights, "means": means, "covariances": covariances}
        return self.replace(**parameters, counts=self.counts[:k], residuals=cut(*self.residuals))

    @property
    def features(self) -> int:
        return self.means.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.means.dtype

    @property
    def competing(self) -> Array:
        """The mask of the active components."""
        return jnp.arange(len(self.weights)) < self.hyper.active

    @property
    def gaussians(self) -> Gaussians:
        """The components, factorised for the kernels."""
        wide = shapes.widen(self.covariance, self.covariances, self.features)
        return prepare(self.weights, self.means, wide)


class Info(NamedTuple):
    loss: Array  # The mean negative log-likelihood, before the step.
    change: Array  # What `converge` stops on: `shift`, or how far the loss is from the last one.
    shift: Array  # The largest move of a parameter, in standard deviations for μ and Σ.


class Statistics(NamedTuple):
    moments: Moments  # Σ r, Σ r (x - μ) and Σ r (x - μ)(x - μ)ᵀ
    log_likelihood: Array


def init(
    key: Array,
    x: Any,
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
    """Place ``k`` components of equal weight and spread, for rows like ``x``.

    Args:
        key: Draws the start.
        x: Rows, or a `Batch`. Cells may be NaN.
        k: The number of components.
        y: Each row's component where it is known, and -1 elsewhere.
        weight: A weight a row.
        covariance: "full", "tied", "diag" or "spherical".
        start: "k-means", "k-means++" (its seeds alone), "random" (rows), or an array of means.
        memory: m, a number or a schedule. By default it is 0 for a batch as large as ``x``, and
            for a small one just enough to average over a thousand rows or more.
        floor: The least variance, as a share of each column's squared resolution, which is the
            median gap between its distinct values.
        ridge: A variance to add to every diagonal, as scikit-learn's ``reg_covar`` does.
        stop: `converge` ends when the mean log-"likelihood" or the "parameters" move by ``tol``.
        active: Use only this many components. Unlike k, it can be swept.
    """
    key, k = validation.key(key), validation.size("k", k)
    data = validation.sample(x, y, weight, missing=True, least=4 * k)
    validation.choice("covariance", covariance, Covariance)
    validation.choice("stop", stop, Stop)
    check_enough_rows(k, len(data.x))
    validation.check_columns(data.x)
    dtype, features = data.x.dtype, data.x.shape[1]
    numbers = k * features ** (2 if covariance in ("full", "tied") else 1)
    what = f"A mixture of {k:,} with {covariance} covariance over {features:,} columns"
    limits.check(what, numbers, dtype, copies=16)
    active = validation.number("active", k if active is None else active, "int32", low=1, high=k)
    data = with_classes(data, active, "k")
    hyper = Hyper(
        memory=schedules.cast("memory", 0 if memory is None else memory, dtype, high=1),
        window=validation.number("memory", memory is None, dtype),
        least_count=validation.number("x", 2 * (features + 1), dtype),
        floor=validation.number("floor", floor, dtype),
        ridge=validation.number("ridge", ridge, dtype),
        active=active,
    )
    seen = starts.survey(key, data, k)
    means = starts.means(key, start, data, seen, k, active)
    return _begin(means, seen, hyper, len(data.x), covariance, stop)


@partial(jax.jit, static_argnames=("kind", "stop"))
def _begin(
    means: Array, seen: starts.Survey, hyper: Hyper, rows: int, kind: Covariance, stop: Stop
) -> State:
    """The first state, with ``hyper`` turned from rows and shares into the data's own units."""
    live = jnp.arange(len(means)) < hyper.active
    row = seen.mass / rows
    window = jnp.minimum(rows, jnp.maximum(1000, 10 * hyper.active * hyper.least_count))
    hyper = hyper.replace(
        window=hyper.window * window * row,
        least_count=hyper.least_count * row,
        floor=hyper.floor * seen.resolution,
    )
    variances = starts.within_variance(means, seen, live)
    variances = jnp.maximum(variances, 0.01 * seen.resolution) + hyper.ridge
    return State.around(means, variances, hyper, kind, stop)


def posterior(log_joint: Array, y: Array | None = None) -> tuple[Array, Array]:
    """rᵢ and log p(x), from log πᵢ N(x | μᵢ, Σᵢ) with a component to a row of the array."""
    if y is not None:
        allowed = (y[None] < 0) | (y[None] == jnp.arange(len(log_joint))[:, None])
        log_joint = jnp.where(allowed, log_joint, -jnp.inf)
    best = jax.lax.stop_gradient(log_joint.max(0))
    joint = jnp.exp(log_joint - best[None])
    density = joint.sum(0)
    return joint * (1 / density)[None], best + jnp.log(density)


@partial(jax.jit, static_argnames="holes")
def statistics(state: State, batch: Any, holes: bool | None = None) -> Statistics:
    """The E step, summed over rows. ``holes`` says whether any cell is NaN, if you know."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    return Statistics(*passes.moments(posterior, state.gaussians, x, y, weight, holes))


@jax.jit
def apply(state: State, stats: Statistics) -> tuple[State, Info]:
    """The M step. A component with no rows keeps its mean and covariance."""
    hyper, mass = state.hyper, stats.moments.mass.sum()
    memory = remembered(schedules.at(hyper.memory, state.step), mass, hyper.window)
    new = averages.merge(state, stats.moments, memory.astype(state.dtype))

    loss = -divide(stats.log_likelihood, mass)
    shift = averages.largest_move(state, new)
    change = shift if state.stop == "parameters" else jnp.abs(state.loss - loss)
    return new.replace(loss=loss, step=state.step + 1), Info(loss, change, shift)


update = batch_update(statistics, apply)
# `fit` has seen the data, so it can compile the one kernel that it needs.
_UPDATES = {
    None: update,
    False: batch_update(partial(statistics, holes=False), apply),
    True: batch_update(partial(statistics, holes=True), apply),
}


@jax.jit
def e_step(state: State, batch: Any) -> Array:
    """The responsibilities rᵢ, rows × k. Unlike `predict_proba`, it honours a `Batch`'s labels."""
    x, y, _ = unpack(batch, state.features, state.dtype)
    return passes.read(lambda log_joint, y: posterior(log_joint, y)[0].T, state.gaussians, x, y)


@jax.jit
def m_step(state: State, batch: Any, responsibilities: Array) -> State:
    """The likeliest parameters given any ``responsibilities``, rows × k, with no memory."""
    x, _, weight = unpack(batch, state.features, state.dtype)
    given = jnp.asarray(responsibilities, state.dtype)
    if given.shape != (len(x), len(state.means)):
        raise ValueError(
            f"responsibilities has shape {given.shape}, "
            f"but must be (rows, k) = {len(x), len(state.means)}."
        )
    given = jnp.where(weight[:, None] > 0, given, 0)
    moments, _ = passes.moments(lambda _, r: (r.T, r[:, 0]), state.gaussians, x, given, weight)
    return averages.merge(state, moments, jnp.zeros((), state.dtype)).replace(step=state.step + 1)


@readout
def log_prob(state: State, x: Any, holes: bool | None = None) -> Array:
    """log p(x) of each row. NaN cells are integrated out."""
    values = passes.read(lambda joint, _: posterior(joint)[1], state.gaussians, x, None, holes)
    return jnp.where(jnp.isnan(values), -jnp.inf, values)  # So far out that a distance overflowed.


@readout
def predict_proba(state: State, x: Any, holes: bool | None = None) -> Array:
    """Each component's probability given each row, rows × k."""
    shares = passes.read(lambda joint, _: posterior(joint)[0].T, state.gaussians, x, None, holes)
    return jnp.where(jnp.isnan(shares), state.weights[None], shares)


encode = predict_proba


@readout
def predict(state: State, x: Any, holes: bool | None = None) -> Array:
    """The index of each row's likeliest component."""
    return passes.read(lambda joint, _: joint.argmax(0), state.gaussians, x, None, holes)


@rowwise(missing=True)
def impute(state: State, x: Any) -> Array:
    """``x`` with each NaN cell replaced by its expectation given the rest of its row."""
    return passes.fill(lambda log_joint: posterior(log_joint)[0], state.gaussians, x)


def sample(state: State, key: Array, n: int) -> Array:
    """``n`` new rows."""
    n = validation.size("n", n)
    limits.check(f"A sample of {n:,} rows", n * state.features, state.dtype, copies=3)
    return _sample(state, validation.key(key), n)


@partial(jax.jit, static_argnames="n")
def _sample(state: State, key: Array, n: int) -> Array:
    return passes.draw(key, state.gaussians, n)


def parameter_count(state: State) -> Array:
    """The number of free parameters."""
    k, d = state.hyper.active, state.features
    return k - 1 + k * d + shapes.parameter_count(state.covariance, k, d)


def aic(state: State, x: Any, weight: Any = None) -> Array:
    """Akaike's information criterion. Lower is better."""
    return 2 * parameter_count(state) - 2 * total(log_prob(state, x), weight)


def bic(state: State, x: Any, weight: Any = None) -> Array:
    """The Bayesian information criterion, with weights as counts of rows. Lower is better."""
    values = log_prob(state, x)
    rows = total(np.ones(len(values), state.dtype), weight)
    return parameter_count(state) * jnp.log(rows) - 2 * total(values, weight)


def fit(
    key: Array,
    x: Any,
    k: int,
    *,
    y: Any = None,
    weight: Any = None,
    restarts: int | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Fit a mixture of ``k`` Gaussians to ``x``.

    Args:
        key, x, k, y, weight: As for `init`.
        restarts: Fit this many times, all but the first from k-means++ seeds, and keep the
            likeliest. By default 5 for a small table, where it costs milliseconds, or else 1.
        batch_size: Run stepwise EM on batches of this size, with memory rising from 0.5 to 1.
        **options: Those of `init`, and of `ujax.converge` or, given ``batch_size``, `ujax.train`.
            Here ``tol`` is 1e-4 by default, and ``epochs`` is enough for 300 steps.
    """
    key, k = validation.key(key), validation.size("k", k)
    data = validation.dataset(x, y, weight, missing=True, mesh=options.pop("mesh", None))
    data = with_classes(data, k, "k")
    step = _UPDATES[validation.has_nan(data.x)]
    loop: Any
    if batch_size is None:
        options.setdefault("tol", 1e-4)
        loop = partial(converge, **loop_options(options, converge))
    else:
        epochs, steps = sampling.length(len(data.x), batch_size, options.pop("epochs", None), 300)
        options.setdefault("memory", schedules.decay(0.5, 1.0, steps, shape="linear"))
        given = loop_options(options, train)
        loop = partial(train, key=key, epochs=epochs, batch_size=batch_size, **given)
    is_free = isinstance(options.get("start", ""), str) and k > 1
    usual = 5 if is_free and batch_size is None and data.x.size <= _SMALL_CELLS else 1

    fits = []
    for start_key in attempts.keys(key, restarts, usual, loop.keywords.get("checkpoint")):
        fits.append(loop(step, init(start_key, data, k, **options), data))
        options["start"] = "k-means++"
    # A history's last loss is a step behind its state, so each takes one more look at the data.
    return attempts.best(fits, lambda fit: converge(step, fit[0], data, max_steps=1)[1].loss)


def select_k(
    key: Array,
    x: Any,
    ks: Iterable[int],
    *,
    covariance: Covariance | Sequence[Covariance] = "full",
    method: selection.Method = "bic",
    weight: Any = None,
    **options: Any,
) -> selection.Selection:
    """Choose k among ``ks``, and the ``covariance`` among several if you pass a list.

    ``method`` is "bic", "aic" or "held_out", which is five-fold cross-validation. The other options
    go to `fit`. The result has ``k``, ``covariance``, the fitted ``state`` and all the ``scores``.
    """
    validation.choice("method", method, selection.Method)
    data = validation.dataset(x, weight=weight, missing=True, mesh=options.pop("mesh", None))
    key, data = validation.key(key), validation.in_memory(data)
    ks = sorted({validation.size("ks", k) for k in ks})
    kinds = [covariance] if isinstance(covariance, str) else list(covariance)
    if not ks or not kinds:
        raise ValueError("ks and covariance must each hold at least one choice.")
    models = [(kind, k) for kind in kinds for k in ks]

    def fitted(kind: str, k: int, rows: Batch) -> State:
        # Masking the largest mixture compiles once for every k.
        return fit(key, rows, ks[-1], active=k, covariance=kind, **options)[0]

    states = [fitted(*model, data) for model in models]
    if method == "held_out":
        losses = [selection.held_out(key, data, partial(fitted, *m), log_prob) for m in models]
        sizes = [int(parameter_count(state)) for state in states]
        best, scores = selection.simplest(np.array(losses), data.weight, sizes)
    else:
        criterion = bic if method == "bic" else aic
        scores = np.array([criterion(state, data.x, data.weight) for state in states])
        best = int(scores.argmin())
    (kind, k), table = models[best], dict(zip(kinds, scores.reshape(len(kinds), -1), strict=True))
    return selection.Selection(k, kind, states[best].first(k), np.array(ks), table)
