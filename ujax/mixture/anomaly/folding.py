"""Which rows to hold out together, so that a held-out row is as new as a fresh one will be.

Copies of a row, exact or nearly so, would vouch for each other across folds. But in a table of
flags or ratings fresh rows do repeat old ones, and to hold out every copy would make them strange.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ujax.numerics import noise

FOLDS = 4
TRAINED = 1 - 1 / FOLDS
_COMMON = 0.05  # A row with this share of the weight will come again.
_NEAR = 0.05  # In standard deviations, over all the directions.
_DIRECTIONS = 6  # A tree is slow in more.
_MOST_NEAR = 16  # More rows than this in one spot are a cluster.


class Folds(NamedTuple):
    """The distinct rows, in a random order that depends neither on their own nor on their units."""

    first: np.ndarray  # Where each is among all the rows.
    mass: np.ndarray  # The weight of all its copies.
    fold: np.ndarray
    repeats: np.ndarray  # How often it came by chance if it will come again, and otherwise 0.
    is_unique: np.ndarray  # Whether no fresh row will equal it.
    draws: float  # How many rows were drawn independently.

    def training_mass(self, fold: int) -> np.ndarray:
        """A recurring row trains every fold, with the usual share of all but its scored copy."""
        is_scored = self.fold == fold
        of_recurring = TRAINED * (1 - is_scored / np.maximum(self.repeats, 1))
        return self.mass * np.where(self.repeats > 0, of_recurring, ~is_scored)


def folds(z: np.ndarray, weight: Any, hashes: np.ndarray, rng: np.random.Generator) -> Folds:
    """Deal out standardised rows, of which the equal ones have equal ``hashes``."""
    _, first, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
    order = rng.permutation(np.lexsort(z[first].T[::-1]))
    count, mass = (np.bincount(copy_of, each)[order].astype(float) for each in (None, weight))
    z = z[first := first[order]]
    (repeats, is_unique), group = _repeats(z, mass, count, rng), _groups(z, rng)
    fold = (group if group.max() >= FOLDS - 1 else np.arange(len(z))) % FOLDS
    draws = len(np.unique(group[repeats == 0])) + repeats.sum()
    return Folds(first, mass, fold, repeats, is_unique, draws)


def _repeats(z: np.ndarray, mass: np.ndarray, count: np.ndarray, rng: np.random.Generator) -> Any:
    """`Folds.repeats` and `is_unique`, for distinct rows whose ``count`` copies weigh ``mass``.

    Where chance fills one cell of a table twice, it also fills those beside it: the rows that
    differ from this one in a single column.
    """
    copies = mass / mass.min()
    is_common = (mass > _COMMON * mass.sum()) & (np.maximum(copies, count) > 1.5)
    sides = np.zeros(len(z), int)
    if (copies > 1.5).any():
        terms = np.nan_to_num(z + 0, nan=np.inf).astype(np.float32).view(np.uint32).T
        terms = noise.mix(terms) * rng.integers(2**64, size=(len(terms), 1), dtype=np.uint64)
        for others in terms.sum(0)[None] - terms:
            _, line, rows = np.unique(others, return_inverse=True, return_counts=True)
            sides += rows[line] > 1
    is_chance = (copies > 1.5) & (sides >= 2)
    return np.where(is_common | is_chance, np.maximum(copies, count), 0), ~is_common & (sides < 2)


def _groups(z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A number from 0 for each distinct row, which its near copies share."""
    z, features = np.nan_to_num(z), z.shape[1]
    if features > _DIRECTIONS:
        z = np.einsum("ij,jk->ik", z, rng.normal(0, features**-0.5, (features, _DIRECTIONS)))
    tree = KDTree(z, balanced_tree=False, compact_nodes=False)
    first = tree.query(z, _MOST_NEAR, distance_upper_bound=_NEAR)[1].min(1)
    while (first[first] < first).any():
        first = first[first]
    return np.unique(first, return_inverse=True)[1]
