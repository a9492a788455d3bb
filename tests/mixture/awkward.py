"""Tables whose clusters are easy to see and hard to start from. Each gives rows and labels."""

import numpy as np


def _in_a_line(rng, rows, k, apart, noise_columns):
    y = rng.integers(k, size=rows)
    x = rng.normal(size=(rows, 1 + noise_columns))
    x[:, 0] += apart * y
    return x, y


def _blobs(rng, y, columns, spread):
    """Tilted clusters, whose centres are at least 8 apart."""
    k = y.max() + 1
    centres = spread * rng.normal(size=(k, columns))
    while np.sort(np.linalg.norm(centres[:, None] - centres, axis=2), None)[k] < 8:
        centres = 1.05 * centres + rng.normal(size=(k, columns))
    roots = np.eye(columns) + 0.3 * rng.normal(size=(k, columns, columns)) / columns**0.5
    return centres[y] + np.einsum("nij,nj->ni", roots[y], rng.normal(size=(len(y), columns)))


def _turned(rng, x):
    return x @ np.linalg.qr(rng.normal(size=(x.shape[1],) * 2))[0]


def noise_columns(rng, rows):
    return _in_a_line(rng, rows, 3, 10, 10)


def noise_columns_in_large_units(rng, rows):
    x, y = _in_a_line(rng, rows, 4, 9, 6)
    return x * np.r_[0.01, 10.0 ** rng.integers(4, size=6)], y


def noise_columns_turned(rng, rows):
    x, y = _in_a_line(rng, rows, 3, 10, 10)
    return _turned(rng, x), y


def long_and_slanted(rng, rows):
    x, y = _in_a_line(rng, rows, 3, 10, 1)
    return x * [0.3, 30] @ np.array([[1, 1], [-1, 1]]) / 2**0.5, y


def flat_and_slanted(rng, rows):
    x, y = _in_a_line(rng, rows, 4, 10, 4)
    return _turned(rng, x * [0.3, 30, 10, 1, 1]), y


def beside_a_one_hot(rng, rows):
    x, y = _in_a_line(rng, rows, 3, 11, 1)
    return np.c_[x, np.eye(3)[rng.integers(3, size=rows)]], y


def beside_flags_and_ratings(rng, rows):
    x, y = _in_a_line(rng, rows, 4, 9, 0)
    flags = rng.random((rows, 4)) < [0.5, 0.3, 0.1, 0.03]
    categories = np.eye(5)[rng.integers(5, size=rows)]
    return np.c_[x, 100 * flags, rng.integers(1, 6, rows), categories], y


def parted_by_a_flag(rng, rows):
    y = rng.integers(2, size=rows)
    return np.c_[20 * y, rng.normal(size=(rows, 3))], y


def rounded(rng, rows):
    y = rng.integers(4, size=rows)
    return np.round(_blobs(rng, y, 3, 5)), y


def many(rng, rows):
    y = rng.integers(15, size=rows)
    return _blobs(rng, y, 2, 15), y


def crowded(rng, rows):
    """So many that each has few rows."""
    y = np.arange(rows) % 30
    return _blobs(rng, y, 2, 40), y


def unequal(rng, rows):
    y = rng.choice(5, rows, p=[0.7, 0.2, 0.05, 0.03, 0.02])
    return _blobs(rng, y, 4, 4), y


def with_a_stray_cell(rng, rows):
    """The stray is a cluster of its own."""
    x, y = _in_a_line(rng, rows, 3, 10, 3)
    x[rows // 3, 0], y[rows // 3] = 999999, 3
    return x, y


def with_constant_and_repeated_columns(rng, rows):
    x, y = _in_a_line(rng, rows, 3, 10, 2)
    return np.c_[x, np.full((rows, 4), 7), x[:, 1], 3 * x[:, 1] - x[:, 2]], y


def overlapping(rng, rows):
    return _in_a_line(rng, rows, 2, 3.5, 3)


def wide(rng, rows):
    y = rng.integers(3, size=rows)
    return _blobs(rng, y, 40, 1.5), y


TABLES = {name: make for name, make in globals().items() if callable(make) and name[0] != "_"}
