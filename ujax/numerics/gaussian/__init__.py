"""Gaussian densities and moments. ``passes`` is the way in; the rest work on one tile of rows."""
