"""What every estimator does: check its input, call its rule, and hand back NumPy arrays."""

import dataclasses
import numbers
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, assert_all_finite, check_array, check_random_state, get_tags
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from ujax.core import cells, frames, limits, validation
from ujax.core.batch import Batch, Update
from ujax.core.loops import train
from ujax.sklearn import shifts


@dataclass(eq=False, repr=False, kw_only=True)
class Adapter(BaseEstimator):
    """An estimator whose fields are its rule's options. One that is None keeps its default."""

    random_state: Any = None

    _rule: ClassVar[Any]
    _takes_missing: ClassVar[bool] = False
    _takes_sparse: ClassVar[bool] = False
    _renamed: ClassVar[dict[str, str]] = {}  # From the fields' names to the rule's.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._takes_missing
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "state_")

    def _learn(self, X: Any, y: Any, sample_weight: Any) -> Self:
        with self._undone_on_error():
            data = self._training_data(X, y, sample_weight, first=True)
            self.state_, self.history_ = self._fit(data)
            self._describe(data)
        return self

    def _fit(self, data: Batch) -> tuple[Any, Any]:
        return self._rule.fit(self._key(), data, **self._options())

    def _describe(self, data: Batch) -> None:
        """Set the attributes that tell of the rows just learned."""

    def _options(self, *names: str) -> dict[str, Any]:
        """These fields, or all, as the rule's keywords."""
        names = names or tuple(field.name for field in dataclasses.fields(self))
        values = {self._renamed.get(name, name): getattr(self, name) for name in names}
        values.pop("random_state", None)
        return {name: value for name, value in values.items() if value is not None}

    def _key(self) -> Array:
        if isinstance(self.random_state, numbers.Integral):
            return jax.random.key(int(self.random_state))
        return jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))

    @contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        """Keep a failed fit from leaving the old state with the new shift, names or classes."""
        attributes: Any = vars(self)
        before = dict(attributes)
        try:
            yield
        except BaseException:
            attributes.clear()
            attributes.update(before)
            raise

    def _training_data(self, X: Any, y: Any, sample_weight: Any, first: bool) -> Batch:
        if y is None and get_tags(self).target_tags.required:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        x, weight = self._table(X, reset=first), None
        if sample_weight is not None:
            weight = _check_sample_weight(sample_weight, x, dtype=float, ensure_non_negative=True)
            weight = validation.weights(weight, len(x))
        if first:
            self.shift_, self._weights_seen = self._shift(x, weight), np.zeros(2)
        seen = (len(x), len(x)) if weight is None else (weight.sum(), np.count_nonzero(weight))
        self._weights_seen = self._weights_seen + seen
        if first:  # The unit of the running sums, in a rule whose `fit` rescales the weights.
            self._first_weight = self._mean_weight
        y = self._targets(y, len(x), weight, first)
        return Batch(shifts.subtract(x, self.shift_), y, weight)

    @property
    def _mean_weight(self) -> float:
        """That of all the rows so far, but those of weight 0."""
        return float(self._weights_seen[0] / self._weights_seen[1])

    def _shift(self, x: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        return shifts.choose(x, weight)

    def _targets(
        self, y: Any, rows: int, weight: np.ndarray | None, first: bool
    ) -> np.ndarray | None:
        return None

    def _table(self, X: Any, reset: bool) -> np.ndarray:
        """``X`` as an array, with no pass over it: the rule checks the cells as it casts them."""
        is_dates = getattr(getattr(X, "dtype", None), "kind", "") in ("M", "m")
        if frames.header(X) is not None or np.ma.isMaskedArray(X) or is_dates:
            x = cells.numbers("X", X)  # scikit-learn would take dates and masked cells for numbers.
        elif self._takes_sparse and hasattr(X, "toarray"):
            limits.check("A dense copy of X", X.shape[0] * X.shape[-1], X.dtype, copies=2)
            x = X.toarray()
        else:
            x = X
        x = check_array(x, ensure_all_finite=False, estimator=self, input_name="X")
        validate_data(
            self, X if frames.header(X) is not None else x, reset=reset, skip_check_array=True
        )
        return x

    def _rows(self, X: Any) -> np.ndarray:
        """New rows, as the state sees them."""
        check_is_fitted(self)
        return shifts.subtract(self._table(X, reset=False), self.shift_)

    def _read(self, readout: Callable[..., Any], x: np.ndarray) -> Any:
        return jax.tree.map(self._numpy, readout(self.state_, x))

    def _numpy(self, values: Any) -> np.ndarray:
        """A copy on the host, with floats as wide as those of the training data."""
        return np.array(values, self.shift_.dtype if values.dtype.kind == "f" else None)

    def _probabilities(self, x: np.ndarray) -> np.ndarray:
        shares = self._read(self._rule.predict_proba, x)
        shares /= shares.sum(1, keepdims=True)  # Metrics expect float64 to sum to 1 in float64.
        return shares

    def _count(self, name: str, data: Batch) -> int:
        """The field ``name``, a number of units that each need a row."""
        count = validation.size(name, getattr(self, name))
        rows = len(data.x) if data.weight is None else np.count_nonzero(data.weight)
        if rows < count:
            raise ValueError(f"n_samples={rows} should be >= {name}={count}. Lower {name}.")
        return count

    def _given(self, name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        """The user's array of starting values."""
        array = np.asarray(value, float)
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, but must have {shape}.")
        assert_all_finite(array, input_name=name)
        return array


@dataclass(eq=False, repr=False, kw_only=True)
class Iterative(Adapter):
    """An estimator whose rule has an ``update``, and so can go on learning."""

    verbose: int = 0
    mesh: Any = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from ``X``, afresh."""
        return self._learn(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one pass over ``X``, from where the last call or `fit` left off."""
        with self._undone_on_error():
            first = not self.__sklearn_is_fitted__()
            data = self._training_data(X, y, sample_weight, first)
            self.state_ = self._begin(data) if first else self._resume(self.state_, data)
            self._describe(data)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"mesh": None}  # Devices belong to one process.

    def _begin(self, data: Batch) -> Any:
        """The state after a stream's first batch. A full fit to it is the best start."""
        state, self.history_ = self._fit(data)
        return state

    def _resume(self, state: Any, data: Batch) -> Any:
        """The state after a later batch. By default every row so far counts equally."""
        return self._pass(self._rule.update, with_hyper(state, memory=1), data)

    def _options(self, *names: str) -> dict[str, Any]:
        options = super()._options(*names)
        options.pop("verbose", None)
        return options | self._loop_options()

    def _loop_options(self) -> dict[str, Any]:
        if getattr(self.mesh, "is_multi_process", False):  # Each host would choose its own shift.
            raise ValueError("mesh spans several processes. Use the rule's own fit for that.")
        return {"mesh": self.mesh, "progress": bool(self.verbose)}

    def _pass(
        self, update: Update, state: Any, data: Batch, size: int | None = None, unit: float = 1.0
    ) -> Any:
        """One epoch, in batches of ``size`` or as one step, with the weights over ``unit``."""
        weight = np.ones(len(data.x)) if data.weight is None else data.weight
        rows = validation.dataset(data.x, data.y, weight / unit, like=state)
        key = jax.random.key(int(state.step))
        return train(update, state, rows, key=key, batch_size=size, **self._loop_options())[0]


@dataclass(eq=False, repr=False, kw_only=True)
class Online(Iterative):
    """An estimator whose rule takes small steps at a learning rate."""

    learning_rate: Any = None
    epochs: int | None = None

    _steady_rate: ClassVar[float] = 0.01

    def _steadied(self, state: Any) -> Any:
        """The state at a constant rate, since `fit` lets it fall to 0. A schedule is kept."""
        if callable(self.learning_rate):
            return state
        rate = self._steady_rate if self.learning_rate is None else self.learning_rate
        return with_hyper(state, learning_rate=rate)

    def _online(self, update: Update, state: Any, data: Batch, size: int | None) -> Any:
        """A `_pass` whose steps do not depend on the weights' unit."""
        return self._pass(update, state, data, size, self._mean_weight)

    def _init(self, data: Batch, **overrides: Any) -> Any:
        """An untrained state."""
        options = self._options() | overrides
        for name in ("epochs", "batch_size", "progress", "mesh", "restarts"):
            options.pop(name, None)
        return self._rule.init(self._key(), data, **options)


def with_hyper(state: Any, **values: Any) -> Any:
    """The state with these numbers as hyperparameters."""
    cast = {name: validation.number(name, value, state.dtype) for name, value in values.items()}
    return state.replace(hyper=state.hyper.replace(**cast))
