"""Turn a table's columns into the features that a rule learns from, and back."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ujax.data.columns import MOST_LEVELS, Kind, identities
from ujax.data.scaling import Scaling, blocks, rows_like, sample
from ujax.data.sheet import listed, quoted
from ujax.data.tables import Table
from ujax.numerics import scales

Style = Literal["even", "scaled", "safe", "unscaled"]
"""What a rule needs of its features:

- "even": each column has a like say in a distance, and no few cells have much.
- "scaled": columns are centred and scaled, and keep their shapes.
- "safe": the rule scales for itself, so only what float32 would blur is moved.
- "unscaled": columns keep their relative sizes.
"""

_USUAL = 3.0  # Standard deviations within which no cell is ever pulled in.
_LARGEST = 1e30  # That float32 holds with room to spare.
_BLUR = 0.5  # The least deviation at which the clouds about 0 and 1 have one peak.
_RELATED, _LEAST_WEIGHT = 0.3, 0.25  # A category with this correlation has its full weight.


@dataclass(frozen=True, eq=False)
class Preparation:
    """A number or a date is one feature. So is a category of two levels, and others have one each.

    The arrays have an entry for each feature.
    """

    kinds: dict[str, Kind]
    levels: dict[str, list[str]]  # Of each category. Any other value counts as an empty cell.
    scaling: Scaling
    knees: np.ndarray  # Of `scales.draw_in`, which comes before the scaling.
    bounds: np.ndarray  # Beyond which a scaled cell is pulled in.

    @classmethod
    def plain(cls, kinds: dict[str, Kind], levels: dict[str, list[str]]) -> Self:
        """The preparation that only makes features."""
        width = sum(_width(levels.get(name)) for name in kinds)
        scaling, none = Scaling(np.zeros(width), np.ones(width)), np.full(width, np.inf)
        return cls(kinds, levels, scaling, none, none)

    @classmethod
    def of(cls, table: Table, style: Style, weigh: bool = False) -> Self:
        """With ``weigh``, a category that is related to no other column gets less of a say."""
        levels = {name: list(c.names[:MOST_LEVELS]) for name, c in table.categories.items()}
        plain = cls.plain(table.kinds, levels)
        x = plain.features(table, sample(len(table), len(plain.owners)))
        kinds = np.array(list(table.kinds.values()))[plain.owners]
        if style == "even":
            return plain._evened(x, kinds == "number", weigh)
        centre, scale = scales.centre_and_scale(x)
        if style != "scaled":
            is_date = kinds == "date"
            moved = is_date | ((abs(centre) > 1e3 * scale) & (kinds != "category"))
            if style == "safe":
                moved |= (scale > 1e9) | (scale < 1e-9)
            centre = np.where(moved, centre, 0)
            scale = np.where(moved if style == "safe" else is_date, scale, 1)
        return dataclasses.replace(plain, scaling=Scaling(centre, scale))

    def _evened(self, x: np.ndarray, may_bend: np.ndarray, weigh: bool) -> Self:
        knees = self.knees.copy()
        knees[may_bend] = [scales.knee(column) for column in x.T[may_bend]]
        x = scales.draw_in(x, knees)
        centre, scale = scales.centre_and_scale(x)
        flags, bounds = np.zeros(len(knees), bool), np.full(len(knees), _USUAL)
        for j, values in enumerate(map(np.extract, scales.usual(x).T, x.T)):
            if len(np.unique(values)) == 2:
                # Two rows that differ are as far apart as the average pair in a column of numbers.
                flags[j], scale[j] = True, np.ptp(values) / np.sqrt(2 if self.is_alone[j] else 1)
            elif len(values):
                bounds[j] = max(_USUAL, np.quantile(abs(values - centre[j]), 0.99) / scale[j])
        if weigh:
            z = np.clip(np.nan_to_num((x - centre) / scale), -bounds, bounds)
            scale /= _weights(z, self.owners, flags)
        return dataclasses.replace(self, scaling=Scaling(centre, scale), knees=knees, bounds=bounds)

    @cached_property
    def owners(self) -> np.ndarray:
        """Each feature's index in `kinds`."""
        widths = [_width(self.levels.get(name)) for name in self.kinds]
        return np.repeat(np.arange(len(widths)), widths)

    @cached_property
    def is_alone(self) -> np.ndarray:
        """Whether each feature is its column's only one."""
        return np.bincount(self.owners)[self.owners] == 1

    @property
    def names(self) -> list[str]:
        """Of the features."""
        return [
            name if level is None else f"{name}: {level}"
            for name in self.kinds
            for level in self.levels.get(name, [None])[-_width(self.levels.get(name)) :]
        ]

    def taken(self) -> dict[str, str]:
        """How each column is taken, in words."""
        skewed = np.bincount(self.owners, np.isfinite(self.knees)) > 0
        words = {"number": "a number", "linear": "a number", "date": "a time"}
        return {
            name: f"a category: {listed(self.levels[name], 6)}"
            if kind == "category"
            else "a skewed amount, drawn in"
            if is_skewed
            else words[kind]
            for (name, kind), is_skewed in zip(self.kinds.items(), skewed, strict=True)
        }

    def features(self, table: Table, rows: np.ndarray | slice) -> np.ndarray:
        """Some rows' features in the table's units, with NaN for an empty cell."""
        values = table.values(list(self.kinds), rows)
        if not self.levels:
            return values
        x = values[:, self.owners]
        for j, name in enumerate(self.kinds):
            if levels := self.levels.get(name):
                own = np.nan_to_num(values[:, j], nan=-1).astype(int)
                codes = np.append(self._codes(table, name), -1)[own]
                # The last row serves the code -1.
                features = np.vstack([np.eye(len(levels)), np.full(len(levels), np.nan)])
                x[:, self.owners == j] = features[codes, -_width(levels) :]
        return x

    def apply(self, table: Table, keep: np.ndarray) -> np.ndarray:
        """The scaled features of the rows in the mask ``keep``, in JAX's float type."""
        z, done = rows_like(table.x, (int(keep.sum()), len(self.owners))), 0
        for rows in blocks(len(table), len(self.owners)):
            x = self.features(table, rows)[keep[rows]]
            z[done : done + len(x)] = self.scale(x)
            done += len(x)
        return z

    def scale(self, x: np.ndarray) -> np.ndarray:
        z, bent = np.array(x, float), np.isfinite(self.knees)
        z[:, bent] = scales.draw_in(z[:, bent], self.knees[bent])
        z = (z - self.scaling.center) / self.scaling.scale
        rows, columns = np.nonzero(abs(z) > self.bounds)
        far, bounds = z[rows, columns], self.bounds[columns]
        # They keep their order, but even a cell of 10²⁰ ends within 4 of its bound.
        z[rows, columns] = np.sign(far) * (bounds + np.log1p(np.log1p(abs(far) - bounds)))
        return np.clip(z, -_LARGEST, _LARGEST, out=z)

    def blurred(self, z: np.ndarray) -> np.ndarray:
        """The rows with noise on their categories, which makes each level a Gaussian cloud.

        Without it, a mixture gains more by a component for each level than by finding clusters.
        """
        if not self.levels:
            return z
        is_level = np.array([name in self.levels for name in self.kinds])[self.owners]
        noise = np.random.default_rng(0).standard_normal(z.shape, np.float32)
        return z + noise * (_BLUR * is_level / self.scaling.scale).astype(z.dtype)

    def undo(self, z: np.ndarray) -> np.ndarray:
        """Rows, prototypes or means as features in the table's units."""
        return scales.draw_out(self.scaling.undo(z), self.knees)

    def likeliest(self, x: np.ndarray, name: str) -> np.ndarray:
        """A column's values from the features ``x``: numbers, or a category's nearest level."""
        own = x[:, self.owners == list(self.kinds).index(name)]
        if name not in self.levels:
            return own[:, 0]
        levels = np.array(self.levels[name], object)
        return levels[np.where(own[:, 0] > 0.5, -1, 0) if own.shape[1] == 1 else own.argmax(1)]

    def unknown(self, table: Table) -> Iterator[str]:
        """A sentence for each category with values that training never met."""
        for name, levels in self.levels.items():
            names = np.array(table.categories[name].names, object)
            new = names[self._codes(table, name) < 0]
            # A full list of levels omits training's rare values, so only a total change shows.
            if len(new) and (len(levels) < MOST_LEVELS or len(new) == len(names)):
                yield f"{quoted(name)} has new values, taken as empty: {listed(new, 6)}."

    def _codes(self, table: Table, name: str) -> np.ndarray:
        """The level of each of the table's own values, or -1."""
        levels, names = self.levels[name], table.categories[name].names
        index = {identity: i for i, identity in enumerate(identities(levels, levels))}
        return np.array([index.get(identity, -1) for identity in identities(names, levels)], int)


def _width(levels: list[str] | None) -> int:
    return len(levels) if levels and len(levels) > 2 else 1


def _weights(z: np.ndarray, owners: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """A weight for each feature, by its category's strongest correlation with another column.

    Any category parts the rows cleanly, so one that is noise would otherwise decide the clusters.
    """
    weights, squares = np.ones(len(owners)), np.maximum((z**2).sum(0), 1e-12)
    products = z[:, flags].T @ z
    for owner in np.unique(owners[flags]):
        own = (owners == owner) & flags
        with_all = products[own[flags]]
        explained = (with_all * (np.linalg.pinv(with_all[:, own], 1e-9) @ with_all)).sum(0)
        beyond_chance = (explained / squares - own.sum() / len(z))[owners != owner]
        correlation = np.sqrt(beyond_chance.max(initial=0))
        weights[own] = np.clip(correlation / _RELATED, _LEAST_WEIGHT, 1)
    return weights
