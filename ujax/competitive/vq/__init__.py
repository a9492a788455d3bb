"""Vector quantisation: a codec that sends a row as the indices of its nearest codes.

`rule` has the equation and `update`, and `codec` sends and rebuilds rows.
"""

from ujax.competitive.vq.codec import (
    compress,
    decompress,
    distortion,
    encode,
    from_bytes,
    rate,
    to_bytes,
)
from ujax.competitive.vq.fitting import fit, revive
from ujax.competitive.vq.rule import Info, State, update
from ujax.competitive.vq.start import init

__all__ = [
    "Info",
    "State",
    "compress",
    "decompress",
    "distortion",
    "encode",
    "fit",
    "from_bytes",
    "init",
    "rate",
    "revive",
    "to_bytes",
    "update",
]
