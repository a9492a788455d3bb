"""What every rule shares: batches, schedules, loops, sweeps and validation."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """Load ``ujax.core.sampling`` and its like on first use."""
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from error
