"""Join rules into layers, so that one rule's code is the next rule's input.

    model = ujax.stack(sanger, som)
    state = model.init(key, x, [{"k": 8}, {"grid": (10, 10)}])
    state, history = ujax.train(model.update, state, x, key=key, epochs=10)

A layer is anything with ``init(key, x, **options)``, ``update(state, batch)`` and, unless it is
the top one, ``encode(state, x)``: a rule's module, your own rule or another stack.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ujax.core import cells, validation
from ujax.core.batch import Batch, Statistics, Summed, Total, Update, jitted, summed
from ujax.core.history import History, field
from ujax.core.model import Model
from ujax.core.source import Source
from ujax.core.struct import Struct, static
from ujax.core.tracing import as_pytree, has_tracer
from ujax.core.validation import Data

Options = Sequence[Mapping[str, Any]]


class State(Model):
    layers: tuple[Any, ...]  # Each rule's own state, from the input up.
    step: Array

    @property
    def features(self) -> int:
        return self.layers[0].features

    @property
    def dtype(self) -> np.dtype:
        return getattr(self.layers[0], "dtype", jax.dtypes.canonicalize_dtype(float))

    @property
    def takes_missing(self) -> bool:
        return isinstance(self.layers[0], Model) and self.layers[0].takes_missing

    def check_targets(self, y: np.ndarray) -> None:
        if isinstance(self.layers[-1], Model):
            self.layers[-1].check_targets(y)


class Info(NamedTuple):
    loss: Array | None  # The top layer's, or NaN if any layer has diverged.
    change: Array | None  # The largest of the layers', if they all report one.
    layers: tuple[Any, ...]


class Stack:
    """Rules in layers, which together act as one rule. Make it with `stack`."""

    def __init__(self, rules: tuple[Any, ...]):
        self.rules = rules
        self._supervised = (*map(_needs_targets, rules[:-1]), True)
        updates = tuple(rule.update for rule in rules)
        encoders = tuple(rule.encode for rule in rules[:-1])
        self.update = _joined_update(updates, encoders, self._supervised)

    def init(self, key: Array, x: Data, layers: Options = (), *, y: Any = None) -> State:
        """Start each layer on the code of the untrained layers below it.

        ``layers`` holds a dict for each layer's ``init``. ``y`` goes to the top layer, and to
        those below that cannot do without it.
        """
        return self._build("init", key, x, layers, y)[0]

    def fit(
        self, key: Array, x: Data, layers: Options = (), *, y: Any = None, mesh: Mesh | None = None
    ) -> tuple[State, tuple[History, ...]]:
        """Train one layer after another with its own ``fit``, and return a history for each."""
        return self._build("fit", key, x, layers, y, mesh)

    def encode(self, state: State, x: Any) -> Array:
        """The top layer's code."""
        return self.rules[-1].encode(state.layers[-1], self.inputs(state, x)[-1])

    def predict(self, state: State, x: Any) -> Array:
        """The top layer's prediction."""
        return self.rules[-1].predict(state.layers[-1], self.inputs(state, x)[-1])

    def predict_layers(self, state: State, x: Any) -> tuple[Array | None, ...]:
        """Each layer's prediction, or None if it makes none: a hierarchy's labels, finest first."""
        return tuple(
            rule.predict(layer, rows) if hasattr(rule, "predict") else None
            for rule, layer, rows in zip(
                self.rules, state.layers, self.inputs(state, x), strict=True
            )
        )

    def inputs(self, state: State, x: Any) -> tuple[Any, ...]:
        """What each layer sees, for use with that layer's own read-outs."""
        _check_depth(state, len(self.rules))
        seen = [x]
        for rule, layer in zip(self.rules[:-1], state.layers, strict=False):
            seen.append(rule.encode(layer, seen[-1]))
        return tuple(seen)

    def _build(
        self, method: str, key: Array, x: Any, options: Options, y: Any, mesh: Any = None
    ) -> tuple[State, tuple[Any, ...]]:
        depth = len(self.rules)
        is_list = isinstance(options, Sequence) and len(options) <= depth
        if not (is_list and all(isinstance(given, Mapping) for given in options)):
            raise ValueError(
                f"layers must be a list with a dict of options for each of the {depth} rules: "
                f'{method}(key, x, [{{"k": 8}}, {{"grid": (10, 10)}}]).'
            )
        is_bare = not isinstance(x, Batch | Source) and mesh is None
        data = validation.dataset(x, y, missing=True, mesh=mesh)
        if has_tracer(data.weight):
            data = data.replace(held=_without_padding(data.whole()), kept=None)
        header, layers, histories = data.header, [], []  # type: ignore[var-annotated]
        for i, (rule, given) in enumerate(zip(self.rules, [*options, *[{}] * depth], strict=False)):
            if layers:
                x = self.rules[i - 1].encode(layers[-1], x if is_bare else data)
                data = data.with_rows(x)
            start = getattr(rule, method)
            takes_y = self._supervised[i] and "y" in inspect.signature(start).parameters
            # Each host passes its own targets.
            own = None if data.y is None else data.y[data.before : data.before + data.own]
            targets = {"y": own} if takes_y else {}
            rows = x if is_bare else data.replace(y=None)
            made = start(jax.random.fold_in(validation.key(key), i), rows, **targets | dict(given))
            layer, history = made if method == "fit" else (made, None)
            layers.append(layer)
            histories.append(history)
        state = State(tuple(layers), cells.placed(np.int32(0)), header=cells.placed(header))
        return state, tuple(histories)


def stack(*rules: Any) -> Stack:
    """The rules as layers, from the input up."""
    if not rules:
        raise ValueError("stack needs at least one rule, as in ujax.stack(sanger, som).")
    for i, rule in enumerate(rules):
        for name in ("init", "update", "encode")[: 2 if i == len(rules) - 1 else 3]:
            if not callable(getattr(rule, name, None)):
                raise ValueError(
                    f"Layer {i} of the stack has no {name} function. "
                    "Pass rules' modules, not their states: ujax.stack(sanger, som)."
                )
    return Stack(rules)


def _needs_targets(rule: Any) -> bool:
    """A mixture can take labels too, but would read those of a layer above as its components."""
    if isinstance(rule, Stack):
        return any(map(_needs_targets, rule.rules))
    y = inspect.signature(rule.init).parameters.get("y")
    return y is not None and y.default is y.empty


@functools.lru_cache  # Stacking the same rules again must not compile again.
def _joined_update(
    updates: tuple[Update, ...],
    encoders: tuple[Callable[..., Any], ...],
    supervised: tuple[bool, ...],
) -> Update:
    if all(map(summed, updates)):
        return jitted(_SummedLayers(updates, encoders, supervised))

    @jax.jit
    def update(state: State, batch: Any) -> tuple[State, Info]:
        """Each layer takes its step, then hands its new code of the batch to the next."""
        _check_depth(state, len(updates))
        layers, infos = list(state.layers), []
        for i, step in enumerate(updates):
            batch = _coded(encoders[i - 1], layers[i - 1], batch) if i else batch
            layers[i], info = step(layers[i], _shown(batch, supervised[i]))
            infos.append(info)
        return _finish(state, tuple(layers), tuple(infos))

    return update


class _SummedLayers(Summed):
    """The same step for layers that are all batch rules. Each takes its own pass over the rows."""

    updates: tuple[Update, ...] = static()
    encoders: tuple[Callable[..., Any], ...] = static()
    supervised: tuple[bool, ...] = static()

    def over(self, state: State, total: Total) -> tuple[State, Info]:
        _check_depth(state, len(self.updates))
        layers, infos = list(state.layers), []
        for i, update in enumerate(self.updates):

            def of_layer(statistics: Statistics, layer: Any, i: int = i) -> Any:
                above = _Above(as_pytree(statistics), self.encoders[:i], self.supervised[i])
                return total(above, (tuple(layers[:i]), layer))

            layers[i], info = cast(Summed, summed(update)).over(layers[i], of_layer)
            infos.append(info)
        return _finish(state, tuple(layers), tuple(infos))


class _Above(Struct):
    """A layer's statistics of the code from the layers below."""

    statistics: Statistics
    encoders: tuple[Callable[..., Any], ...] = static()
    supervised: bool = static()

    def __call__(self, states: tuple[tuple[Any, ...], Any], batch: Any) -> Any:
        for encode, layer in zip(self.encoders, states[0], strict=True):
            batch = _coded(encode, layer, batch)
        return self.statistics(states[1], _shown(batch, self.supervised))


def _coded(encode: Callable[..., Any], layer: Any, batch: Any) -> Any:
    if isinstance(batch, Batch):
        return batch.replace(x=encode(layer, _without_padding(batch)))
    return encode(layer, batch)


def _shown(batch: Any, supervised: bool) -> Any:
    return batch.replace(y=None) if isinstance(batch, Batch) and not supervised else batch


@jax.jit
def _finish(state: State, layers: tuple[Any, ...], infos: tuple[Any, ...]) -> tuple[State, Info]:
    return state.replace(layers=layers, step=state.step + 1), _summary(infos)


def _summary(infos: tuple[Any, ...]) -> Info:
    losses = [value for info in infos if (value := field(info, "loss")) is not None]
    changes = [field(info, "change") for info in infos]
    loss: Any = losses[-1] if losses else None
    for lower in losses[:-1]:  # A one-hot code would hide the NaN below it.
        loss = jnp.where(jnp.isfinite(lower).all(), loss, jnp.nan)
    reported = all(change is not None for change in changes)
    return Info(loss, functools.reduce(jnp.maximum, changes) if reported else None, infos)


def _without_padding(batch: Batch) -> Array:
    """The rows with padding zeroed, since a read-out refuses NaN and its gradient spreads it."""
    if batch.weight is None:
        return batch.x
    return jnp.where(jnp.asarray(batch.weight)[:, None] > 0, batch.x, 0)


def _check_depth(state: State, depth: int) -> None:
    if len(state.layers) != depth:
        raise ValueError(
            f"state has {len(state.layers)} layers, but the stack has {depth} rules. "
            "Use the stack that made the state."
        )
