"""The stacked model M1+M2 of Kingma, Rezende, Mohamed and Welling (2014).

    y ~ p(y)      z₂ ~ N(0, I)      z₁ ~ p(z₁ | y, z₂)      x ~ p(x | z₁)

M1 (`ujax.vae`) learns z₁ with no labels. M2 (`ujax.m2`) then learns from fresh draws of M1's live
latents in place of x, and classifies at their posterior mean.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import targets
from ujax.core.batch import Batch, unpack
from ujax.core.model import Model
from ujax.core.struct import static
from ujax.generative import m2, vae
from ujax.generative.readouts import readout


class State(Model):
    m1: vae.State
    m2: m2.State
    frozen: bool = static()  # Whether `update` leaves M1 as it is.

    @property
    def step(self) -> Array:
        return self.m2.step

    @property
    def features(self) -> int:
        return self.m1.features

    @property
    def dtype(self) -> np.dtype:
        return self.m1.dtype

    @property
    def classes(self) -> int:
        return self.m2.classes

    def check_rows(self, x: Any) -> None:
        self.m1.check_rows(x)

    def check_targets(self, y: np.ndarray) -> None:
        targets.check_below(y, self.classes)


Info = m2.Info


@readout
def posteriors(m1: vae.State, x: Any) -> Array:
    """The rows that M2 learns from: the means of q(z₁ | x), then its scales."""
    q = vae.q_z(m1, m1.likelihood.values(x))
    return jnp.concatenate([q.loc, q.scale], axis=1)


@jax.jit
def update(state: State, batch: Any) -> tuple[State, Info]:
    """One step of M2 on the batch's posteriors, after one of M1 unless it is frozen."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    lower = state.m1 if state.frozen else vae.update(state.m1, batch)[0]
    upper, info = m2.update(state.m2, Batch(posteriors(lower, x), y, weight))
    return state.replace(m1=lower, m2=upper), info
