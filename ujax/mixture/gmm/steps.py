"""EM as `fit` runs it: the same step as `update`, with less to compile and less to repeat."""

from typing import Any

import numpy as np
from jax.tree_util import Partial

from ujax.core.batch import Batch, BatchRule, Total, Update, unpack
from ujax.core.passes import Blocks
from ujax.core.struct import Struct, static
from ujax.mixture.gmm.planning import Planned, expansion_of, plan
from ujax.mixture.gmm.rule import Statistics, apply, apply_afresh, posterior
from ujax.mixture.gmm.state import State
from ujax.numerics.gaussian import passes


def lean_update(has_nan: bool | None, has_memory: bool = True) -> Update:
    """`update` with only the kernels that it needs, for a caller who has seen the data."""
    return _EM(_EStep(has_nan), Partial(apply if has_memory else apply_afresh))


class _EStep(Struct):
    has_nan: bool | None = static()

    def __call__(self, state: State | Planned, batch: Batch) -> Statistics:
        rows, frame = unpack(batch, state.features, state.dtype), expansion_of(state)
        return Statistics(*passes.moments(posterior, state.gaussians, *rows, self.has_nan, frame))


class _EM(BatchRule):
    def shortcut(self, blocks: Blocks, state: State) -> tuple[Total, list[np.ndarray]]:
        def total(statistics: Any, state: State) -> Statistics:
            return blocks.total(
                statistics, plan(state, 0 if blocks.data.has_nan else blocks.length)
            )

        return total, []
