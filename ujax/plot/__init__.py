"""Pictures in one style. This needs Matplotlib: install ujax with its ``plot`` extra."""

from ujax.core.extras import needs

with needs("plot"):
    from ujax.plot.style import COLORS, STYLE, figure, save
    from ujax.plot.sweeps import band

__all__ = ["COLORS", "STYLE", "band", "figure", "save"]
