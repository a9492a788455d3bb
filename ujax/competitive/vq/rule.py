"""Vector quantisation: a row is sent as the index of its nearest code, and rebuilt as that code.

    compress(x) = argminᵢ |x - wᵢ|²,    decompress(i) = wᵢ

A product code cuts the row into ``subspaces`` runs of columns, each with ``k`` codes of its own.
That spans k^subspaces points at subspaces x ⌈log₂ k⌉ bits a row. Linde, Buzo and Gray (1980), "An
algorithm for vector quantizer design"; Jégou, Douze and Schmid (2011), "Product quantization for
nearest neighbor search".
"""

from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import Array

from ujax.competitive import kmeans, wta
from ujax.competitive.vq.subspaces import each_subspace, join
from ujax.core.batch import Batch, unpack
from ujax.core.model import Model
from ujax.core.struct import static

Rule = Literal["kmeans", "wta"]

RULES: dict[str, Any] = {"kmeans": kmeans, "wta": wta}


class State(Model):
    """A codebook for each subspace. ``prototypes`` shows them side by side."""

    codebooks: (
        kmeans.State | wta.State
    )  # The rule's states, stacked along a leading axis of subspaces.
    features: int = static(default=1)
    rule: Rule = static(default="kmeans")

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
    def dtype(self) -> np.dtype:
        return self.codebooks.dtype


class Info(NamedTuple):
    loss: Array  # The mean squared error of a row, before the step.


@jax.jit
def update(state: State, batch: Any) -> tuple[State, Info]:
    """One step of the rule in each subspace."""
    x, _, weight = unpack(batch, state.features, state.dtype)
    step = RULES[state.rule].update
    codebooks, infos = each_subspace(
        lambda columns, codebook: step(codebook, Batch(columns, None, weight)), x, state.codebooks
    )
    return state.replace(codebooks=codebooks), Info(infos.loss.sum())
