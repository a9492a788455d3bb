"""What a mixture holds."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import targets
from ujax.core.model import Model
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.mixture.gmm import covariance as shapes
from ujax.mixture.gmm.covariance import Covariance
from ujax.numerics.gaussian.density import Gaussians, prepare

Stop = Literal["likelihood", "parameters"]


class Hyper(Struct):
    memory: Schedule
    window: Array  # A batch lighter than this keeps enough memory to average over this weight.
    least_count: Array  # With memory, old parameters fill in until a component has this weight.
    floor: Array  # The least variance along each column.
    ridge: Array
    active: Array


class State(Model):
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

    @classmethod
    def around(
        cls, means: Array, variances: Array, hyper: Hyper, kind: Covariance, stop: Stop
    ) -> "State":
        """A state at step 0, with equal weights and these ``variances`` for every component."""
        live = jnp.arange(len(means)) < hyper.active
        weights = live / live.sum(dtype=means.dtype)
        covariances = shapes.from_variances(kind, variances, len(means))
        return cls.of(weights, means, covariances, hyper, kind, stop)

    @classmethod
    def of(
        cls, weights: Any, means: Any, covariances: Any, hyper: Hyper, kind: Covariance, stop: Stop
    ) -> "State":
        """A state at step 0."""
        zeros = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), (weights, means, covariances))
        loss: Any = np.finfo(means.dtype).max
        step: Any = np.int32(0)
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
    def takes_missing(self) -> bool:
        return True

    def check_targets(self, y: np.ndarray) -> None:
        targets.check_below(y, self.weights.shape[-1], "k")

    @property
    def competing(self) -> Array:
        """The mask of the active components."""
        return jnp.arange(len(self.weights)) < self.hyper.active

    @property
    def gaussians(self) -> Gaussians:
        """The components, factorised for the kernels."""
        wide = shapes.widen(self.covariance, self.covariances, self.features)
        return prepare(self.weights, self.means, wide)
