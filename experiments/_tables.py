"""The public tables that the mixture experiments use, from the folder that UJAX_DATA names."""

import numpy as np

from ujax.data import folder


def read(name: str, numbers: list[int], text: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Some numeric columns of tables/NAME.csv, with NaN for "NA", and one column as text."""
    path = folder() / "tables" / f"{name}.csv"
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing. Set UJAX_DATA to its folder, or pass --quick.")
    cells = np.loadtxt(path, str, delimiter=",", skiprows=1)
    return np.char.replace(cells[:, numbers], "NA", "nan").astype(float), cells[:, text]
