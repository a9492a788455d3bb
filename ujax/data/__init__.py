"""Public data sets, read from the folder that ``UJAX_DATA`` names or downloaded into it."""

from ujax.data.images import Images, fashion_mnist, mnist
from ujax.data.storage import folder

__all__ = ["Images", "fashion_mnist", "folder", "mnist"]
