"""Your own tables, and public data sets from the folder that ``UJAX_DATA`` names."""

import importlib
from typing import TYPE_CHECKING, Any

from ujax.core.extras import needs
from ujax.data.images import Images, fashion_mnist, mnist
from ujax.data.scaling import Scaling, standardize
from ujax.data.storage import folder

if TYPE_CHECKING:
    from ujax.data.models import TableModel as TableModel
    from ujax.data.models import fit_table as fit_table
    from ujax.data.reports import write_csv as write_csv
    from ujax.data.reports import write_results as write_results
    from ujax.data.summaries import profiles as profiles
    from ujax.data.tables import Table as Table
    from ujax.data.tables import read_table as read_table

__all__ = ["Images", "Scaling", "fashion_mnist", "folder", "mnist", "standardize"]

# These load on first use, so that the rest needs no Polars.
_TABLES = {
    "Table": "tables",
    "read_table": "tables",
    "TableModel": "models",
    "fit_table": "models",
    "profiles": "summaries",
    "write_csv": "reports",
    "write_results": "reports",
}


def __getattr__(name: str) -> Any:
    if name not in _TABLES:
        raise AttributeError(f"module 'ujax.data' has no attribute {name!r}")
    with needs("tables"):
        return getattr(importlib.import_module(f"ujax.data.{_TABLES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, *_TABLES])
