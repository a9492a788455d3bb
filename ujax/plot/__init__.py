"""Pictures in one style. This needs Matplotlib: install ujax with its ``plot`` extra."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError('ujax.plot needs Matplotlib. Run: pip install ".[plot]"') from error

from ujax.plot.style import COLORS, STYLE, figure, save
from ujax.plot.sweeps import band

__all__ = ["COLORS", "STYLE", "band", "figure", "save"]
