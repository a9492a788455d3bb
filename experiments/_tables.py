"""The public tables that some experiments use, from the folder that UJAX_DATA names."""

import numpy as np

from ujax import data


def read(name: str, numbers: list[int], text: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Some numeric columns of tables/NAME.csv, with NaN for "NA", and one column as text."""
    path = data.folder() / "tables" / f"{name}.csv"
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing. Set UJAX_DATA to its folder, or pass --quick.")
    table = data.read_table(path, label=text, columns=numbers)
    return table.x, np.array(table.label_names)[table.y]
