"""Factorise a mixture once for a pass over many blocks of rows, and not once a block."""

from functools import partial

import jax
import numpy as np

from ujax.core.model import Model
from ujax.mixture.gmm.state import State
from ujax.numerics.gaussian import passes
from ujax.numerics.gaussian.density import Gaussians
from ujax.numerics.gaussian.expansion import Expansion


class Planned(Model):
    """Stands in for a `State` in a pass."""

    gaussians: Gaussians
    expansion: Expansion | None

    @property
    def features(self) -> int:
        return self.gaussians.means.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.gaussians.means.dtype


@partial(jax.jit, static_argnums=1)
def plan(state: State, rows: int) -> Planned:
    """The state made ready for blocks of so many complete ``rows``."""
    g = state.gaussians
    return Planned(g, passes.planned(g, rows), header=state.header)


def expansion_of(state: State | Planned) -> Expansion | None:
    """The expansion, if one has been planned."""
    return state.expansion if isinstance(state, Planned) else None
