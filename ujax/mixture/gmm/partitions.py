"""Part a sample's rows into clusters that are likely as Gaussians, by splits and merges.

No one metric shows every kind of cluster to k-means: noise columns hide some, and long clusters
are cut across. So several partitions are made, and their likelihood judges them. That must be
guarded, as it grows without bound on a flag or a handful of rows. See `Blur`.
"""

from collections.abc import Iterator
from itertools import combinations, cycle
from typing import Any, NamedTuple

import numpy as np

from ujax.mixture.gmm import centres
from ujax.mixture.gmm.survey import Survey

USUAL_COUNT = 5  # Of partitions: k-means in three metrics, one by splits, and the best repaired.
_WIDEST_FULL = 96  # Columns. Wider clusters are judged as diagonal.
_BINS = 32
_DIRECTIONS = 24  # Of each kind, along which a split is looked for.


class Blur(NamedTuple):
    """What is added to a covariance before its likelihood is believed."""

    rounding: Any  # A quarter of each step². Anything narrower gives a value a probability above 1.
    prior: Any  # About one cluster's covariance, for clusters too small to show their own.
    free: Any  # The columns that are not constant or a sum of others, as a one-hot's last is.

    def for_few(self, rows: Any) -> Any:
        """The share of ``prior`` for clusters of so many ``rows``: all, if they are singular."""
        enough = 1 + (len(self.prior) if self.prior.ndim == 2 else 1)
        share = (enough / rows.clip(enough, None)) ** 2
        return share.reshape(*share.shape, *[1] * self.prior.ndim) * self.prior[None]

    def ignored(self) -> Any:
        """A variance for each column that is not free, so large that it no longer counts."""
        return 1e5 * self.rounding * ~self.free


def blur(rng: np.random.Generator, seen: Survey, k: int, is_diagonal: bool) -> Blur:
    """The `Blur` for ``k`` clusters, whose ``prior`` is a matrix unless ``is_diagonal``."""
    x, (middle, step, _, width) = seen.filled, seen.columns
    if k > 1:  # The more clusters there are, the narrower each is.
        labels = next(_by_k_means(rng, seen, k))
        apart = x - centres.means(x, seen.share, labels, np.zeros((k, len(step))))[labels]
        width = np.clip(1.48 * np.median(abs(apart[:: -(-len(x) // 512)]), 0), step, width)
    z = (x - middle) / width
    free, prior = np.ptp(z, axis=0) > 0, np.eye(len(width))
    if z.shape[1] <= min(_WIDEST_FULL, len(z) / 4):
        weight = 1 / np.maximum(np.square(z).max(1), 100)  # So that far rows round nothing away.
        scatter = np.atleast_2d(np.cov(z.T, aweights=weight))
        values, vectors = np.linalg.eigh(scatter)
        prior = vectors * values.clip(0, 1) @ vectors.T
        for j in range(len(free)):
            free[j] &= scatter[j, j] > 1e-8
            scatter -= np.outer(scatter[j], scatter[j]) / scatter[j, j] if free[j] else 0
    prior = np.diag(prior) * width**2 if is_diagonal else prior * np.outer(width, width)
    return Blur(step**2 / 4, prior, free)


def rounding_alone(seen: Survey, is_diagonal: bool) -> Blur:
    """A `Blur` that takes no time to find, for a start that has no rivals."""
    step = seen.columns.step
    return Blur(step**2 / 4, np.zeros((len(step),) * (1 if is_diagonal else 2)), step > 0)


def search(
    rng: np.random.Generator, seen: Survey, guard: Blur, k: int, count: int
) -> list[np.ndarray]:
    """At most ``count`` distinct partitions, each as a label a row, from the likeliest down."""
    if k == 1 or not guard.free.any():
        return [np.zeros(len(seen.share), int)]
    rows = _Rows.of(seen, guard)
    by_means = _by_k_means(rng, seen, k)
    found = [*(next(by_means) for _ in range(max(count, USUAL_COUNT) - 2)), _divided(rows, k)]
    losses = [rows.loss(labels) for labels in found]
    found.append(_repaired(rows, found[np.argmin(losses)]))
    losses.append(rows.loss(found[-1]))

    kept: list[np.ndarray] = []
    for labels in (found[place] for place in np.argsort(np.round(losses, 6), kind="stable")):
        if len(kept) < count and not any(_is_same(labels, other, k) for other in kept):
            kept.append(labels)
    return kept


class _Rows(NamedTuple):
    """Some of the sample's free columns, in units of their widths, and the blur in those units."""

    z: np.ndarray
    weight: np.ndarray
    blur: Blur

    @classmethod
    def of(cls, seen: Survey, guard: Blur) -> "_Rows":
        free, width = guard.free, seen.columns.width[guard.free]
        z = (seen.filled - seen.columns.middle)[:, free] / width
        if guard.prior.ndim == 2 and len(width) <= _WIDEST_FULL:
            prior = guard.prior[np.ix_(free, free)] / np.outer(width, width)
        else:
            prior = (np.diag(guard.prior) if guard.prior.ndim == 2 else guard.prior)[
                free
            ] / width**2
        rounding = guard.rounding[free] / width**2
        rounding = np.diag(rounding) if prior.ndim == 2 else rounding
        return cls(z, seen.share, Blur(rounding, prior, None))

    def at(self, places: np.ndarray) -> "_Rows":
        return self._replace(z=self.z[places], weight=self.weight[places])

    def gaussian(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The rows' weight, mean and blurred covariance."""
        mass = self.weight.sum()
        mean = self.weight @ self.z / mass
        apart = (self.z - mean) * np.sqrt(self.weight / mass)[:, None]
        scatter = apart.T @ apart if self.blur.prior.ndim == 2 else np.square(apart).sum(0)
        return mass, mean, scatter + self.added(np.array([len(apart)]))[0]

    def added(self, rows: np.ndarray) -> np.ndarray:
        return self.blur.rounding + self.blur.for_few(rows)

    def log_joint(self, labels: np.ndarray) -> np.ndarray:
        """log(weight × density), up to a constant, for each label in use and each row."""
        clusters = [self.at(labels == j).gaussian() for j in np.flatnonzero(np.bincount(labels))]
        masses, means, covariances = map(np.array, zip(*clusters, strict=True))
        whitenings, log_determinants = _whitenings(covariances)
        joint, columns = np.empty((len(masses), len(labels))), np.ascontiguousarray(self.z.T)
        for distances, mean, whitening in zip(joint, means, whitenings, strict=True):
            apart = columns - mean[:, None]
            white = whitening @ apart if whitening.ndim == 2 else whitening[:, None] * apart
            np.einsum("ij,ij->j", white, white, out=distances)
        return (np.log(masses) - log_determinants / 2)[:, None] - joint / 2

    def loss(self, labels: np.ndarray) -> float:
        """The negative log-likelihood of the rows, as a mixture of these clusters."""
        joint = self.log_joint(labels)
        best = joint.max(0)
        return -self.weight @ (best + np.log(np.exp((joint - best).clip(-50)).sum(0)))

    def gain(self, side: np.ndarray) -> float:
        """How much likelier the rows are as two clusters than as one."""
        return self.loss(np.zeros(len(side), int)) - self.loss(side.astype(int))

    def settled(self, labels: np.ndarray) -> np.ndarray:
        """Each row's likeliest cluster, unless that would leave one empty."""
        moved = self.log_joint(labels).argmax(0)
        return moved if len(np.unique(moved)) == len(np.unique(labels)) else labels


class _Cluster(NamedTuple):
    places: np.ndarray
    gain: float  # That of its best split.
    side: np.ndarray

    @classmethod
    def of(cls, rows: _Rows, places: np.ndarray) -> "_Cluster":
        own = rows.at(places)
        side = _cut(own)
        if side.all() or not side.any():
            return cls(places, -np.inf, side)
        return cls(places, own.gain(side), side)

    def halves(self, rows: _Rows) -> list[np.ndarray]:
        side = rows.at(self.places).settled(self.side.astype(int)) > 0
        return [self.places[side], self.places[~side]]


def _by_k_means(rng: np.random.Generator, seen: Survey, k: int) -> Iterator[np.ndarray]:
    """Endless partitions: of standardised columns, of columns of one width, and as they are."""
    x = seen.filled - seen.columns.middle
    for z in cycle([x / seen.columns.deviation, x / seen.columns.width, x]):
        seeds = centres.plus_plus(rng, z, seen.share, k)
        yield centres.nearest(z, centres.lloyd(z, seen.share, seeds))


def _divided(rows: _Rows, k: int) -> np.ndarray:
    """From one cluster to k, each time by the split that gains most."""
    clusters: list[_Cluster] = []
    fresh = [np.arange(len(rows.z))]
    while fresh and len(clusters) + len(fresh) < k:
        clusters += [_Cluster.of(rows, places) for places in fresh]
        clusters.sort(key=lambda cluster: cluster.gain)
        fresh = clusters.pop().halves(rows) if clusters[-1].gain > -np.inf else []
    return rows.settled(_labels([*(cluster.places for cluster in clusters), *fresh]))


def _repaired(rows: _Rows, labels: np.ndarray) -> np.ndarray:
    """Merge two clusters and split a third, while that gains (Ueda and others 2000)."""
    groups = [np.flatnonzero(labels == j) for j in np.unique(labels)]
    if len(groups) < 3:
        return labels
    clusters = [_Cluster.of(rows, places) for places in groups]
    for move in range(len(groups)):
        clusters.sort(key=lambda cluster: cluster.gain)
        *others, parent = clusters
        cost, pair = _cheapest_merge(rows, [cluster.places for cluster in others])
        if parent.gain <= cost + 2 / len(labels):
            if not move:
                return labels
            break
        fresh = [*parent.halves(rows), np.concatenate([others[j].places for j in pair])]
        clusters = [cluster for j, cluster in enumerate(others) if j not in pair]
        clusters += [_Cluster.of(rows, places) for places in fresh]
    return rows.settled(_labels([cluster.places for cluster in clusters]))


def _cheapest_merge(rows: _Rows, groups: list[np.ndarray]) -> tuple[float, tuple[int, int]]:
    """The pair that gains least by being apart, of those that look so by their moments alone."""
    clusters = [rows.at(places).gaussian() for places in groups]
    masses, means, covariances = map(np.array, zip(*clusters, strict=True))
    a, b = np.array(list(combinations(range(len(groups)), 2))).T
    closest = np.argsort(np.square(means[a] - means[b]).sum(1))[: 4 * len(groups)]
    a, b = a[closest], b[closest]

    def cost(masses: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        return masses * (_whitenings(covariances)[1] / 2 - np.log(masses))

    apart, both = means[a] - means[b], masses[a] + masses[b]
    between = apart[:, None] * apart[:, :, None] if covariances.ndim == 3 else apart**2
    p = (masses[a] / both).reshape(-1, *[1] * (between.ndim - 1))
    joined = p * covariances[a] + (1 - p) * covariances[b] + p * (1 - p) * between
    alone = cost(masses, covariances)
    likely = np.argsort(cost(both, joined) - alone[a] - alone[b])[:2]

    def gain(first: np.ndarray, second: np.ndarray) -> float:
        return rows.at(np.r_[first, second]).gain(np.arange(len(first) + len(second)) < len(first))

    return min((gain(groups[a[i]], groups[b[i]]), (a[i], b[i])) for i in likely)


def _cut(rows: _Rows) -> np.ndarray:
    """Each row's side of the plane across which the rows look most like two Gaussians."""
    directions = _directions(rows)
    along = directions @ rows.z.T
    low, count = along.min(1, keepdims=True), len(along)
    unit = (along.max(1, keepdims=True) - low) / (_BINS - 1) + 1e-9
    bins = ((along - low) / unit + 0.5).astype(int)
    slots = (bins + _BINS * np.arange(count)[:, None]).ravel()
    shares = np.tile(rows.weight / rows.weight.sum(), count)
    histogram = np.bincount(slots, shares, count * _BINS).reshape(count, _BINS)

    added = rows.added(np.array([len(rows.z)]))[0]
    spread = directions @ added if added.ndim == 2 else directions * added
    least = (spread * directions).sum(1, keepdims=True) / unit**2 + 1 / 4
    place = np.arange(_BINS)
    moments = np.cumsum(histogram * place ** np.arange(3)[:, None, None], axis=2)

    def density(mass: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        mass = mass.clip(1e-30)
        mean = first / mass
        variance = (second / mass - mean**2).clip(0) + least
        exponent = (place - mean[..., None]).astype("f4") ** 2 * (-0.5 / variance).astype("f4")[
            ..., None
        ]
        return np.exp(exponent.clip(-60)) * (mass / np.sqrt(variance)).astype("f4")[..., None]

    # Directions × cuts × bins. The last cut leaves the rows whole.
    densities = density(*moments) + density(*(moments[..., -1:] - moments))
    fits = np.einsum("dcb,db->dc", np.log(densities + 1e-37), histogram)
    gains = np.where(unit > 1e-8, fits[:, :-1] - fits[:, -1:], -np.inf)
    direction, cut = np.unravel_index(gains.argmax(), gains.shape)
    return bins[direction] > cut


def _directions(rows: _Rows) -> np.ndarray:
    """Columns, principal axes, and the axes of least and most kurtosis (Cardoso 1989)."""
    mass, mean, covariance = rows.gaussian()
    apart, share = rows.z - mean, rows.weight / mass
    variances = covariance if covariance.ndim == 1 else np.diag(covariance)
    widest = np.argsort(-variances)[:_DIRECTIONS]
    columns = 1.0 * (widest[:, None] == np.arange(len(mean)))
    if covariance.ndim == 1:
        leading = columns[:4]
        for _ in range(3):
            leading = np.linalg.qr(apart.T @ (share[:, None] * (apart @ leading.T)))[0].T
        return np.r_[columns, leading]
    values, axes = np.linalg.eigh(covariance)
    whitening = axes / np.sqrt(values.clip(1e-14 * values[-1]))
    white = apart @ whitening
    kurtosis = (white.T * (share * np.einsum("ij,ij->i", white, white))) @ white
    peaked = whitening @ np.linalg.eigh(kurtosis)[1]
    ends = np.unique(np.arange(-3, 3) % len(mean))
    directions = np.r_[columns, axes.T[ends], peaked.T[ends]]
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _whitenings(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse factors of some matrices or diagonals, and their log-determinants."""
    if covariances.ndim == 2:
        return covariances**-0.5, np.log(covariances).sum(1)
    # Beside a far row's square, rounding may have left a matrix indefinite.
    factors = np.linalg.cholesky(covariances * (1 + 1e-12 * np.eye(covariances.shape[1])))
    return np.linalg.inv(factors), 2 * np.log(np.einsum("kii->ki", factors)).sum(1)


def _labels(groups: list[np.ndarray]) -> np.ndarray:
    labels = np.empty(sum(map(len, groups)), int)
    for j, places in enumerate(groups):
        labels[places] = j
    return labels


def _is_same(labels: np.ndarray, others: np.ndarray, k: int) -> bool:
    """Whether each cluster of either has nearly all of its rows in one of the other's."""
    table = np.bincount(labels * k + others, minlength=k * k).reshape(k, k)
    return all((table.max(axis) >= 0.95 * table.sum(axis)).all() for axis in (0, 1))
