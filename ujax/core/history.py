"""What a loop returns beside the state."""

from typing import Any

from jax import Array

from ujax.core.struct import Struct


class DivergedError(FloatingPointError, ValueError):
    """Training produced NaN or infinity."""


class History(Struct):
    """An entry a round. After an early stop the last entry repeats, so the shape is fixed.

    The fields of the rule's ``Info`` are also attributes: ``history.loss``.
    """

    info: Any
    monitor: Any  # What `monitor` returned after each round, or None.
    steps: Array  # How many rounds ran.
    converged: Array  # Whether the tolerance was met or patience ran out.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "info":
            raise AttributeError(name)
        found = field(self.info, name)
        if found is None:
            raise AttributeError(f"Neither History nor the rule's info has {name!r}.")
        return found


def field(info: Any, name: str) -> Any:
    """An entry of an info, whether that is a dict or a record, or None."""
    return info.get(name) if isinstance(info, dict) else getattr(info, name, None)
