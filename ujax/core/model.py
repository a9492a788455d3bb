"""What a state can tell the loops and the read-outs about the rows that it takes."""

import dataclasses
from typing import Any

import numpy as np
from jax import Array

from ujax.core.struct import Struct


class Model(Struct):
    """The base of each rule's ``State``. The loops take any pytree, but check rows for these."""

    # If `init` saw a DataFrame, a hash of each column's name. Later frames are matched by name.
    header: Array | None = dataclasses.field(default=None, kw_only=True)

    @property
    def features(self) -> int:
        """The number of columns."""
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype:
        """The float type that rows are cast to."""
        raise NotImplementedError

    @property
    def takes_missing(self) -> bool:
        """Whether cells may be NaN."""
        return False

    def check_rows(self, x: Any) -> None:
        """Refuse values that the rule cannot take."""

    def check_targets(self, y: np.ndarray) -> None:
        """Refuse targets that the rule cannot take."""
