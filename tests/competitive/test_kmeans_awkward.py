"""The default fit on awkward data: against scikit-learn's, and under harmless changes."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from ujax import kmeans
from ujax.metrics import adjusted_rand_index


def blobs(rng, rows=20_000):
    y = rng.integers(8, size=rows)
    return np.float32(10 * rng.normal(size=(8, 4))[y] + rng.normal(size=(rows, 4)))


def with_far_cells(rng, count, size):
    x = blobs(rng)
    x[rng.choice(len(x), count, replace=False), rng.integers(4, size=count)] += size
    return x


AWKWARD = {
    "one far row": lambda rng: with_far_cells(rng, 1, 1e4),
    "far rows of many sizes": lambda rng: with_far_cells(rng, 4, 10.0 ** np.arange(3, 11, 2)),
    "lognormal": lambda rng: rng.lognormal(0, 2, (20_000, 4)),
    "Cauchy": lambda rng: rng.standard_cauchy((20_000, 4)),
    "mostly one row": lambda rng: blobs(rng) * (rng.random((20_000, 1)) < 0.005),
    "a tiny far cluster": lambda rng: blobs(rng) + 300 * (np.arange(20_000) < 5)[:, None],
    "ratings": lambda rng: rng.binomial(4, 0.2, (20_000, 4)),
    "far from 0": lambda rng: blobs(rng) + 1e5,
}


def inertia(x, centres):
    return cdist(x, np.float64(centres), "sqeuclidean").min(1).sum()


@pytest.mark.parametrize("kind", AWKWARD)
def test_it_is_never_clearly_worse_than_scikit_learn(kind):
    for seed in range(4):
        x = np.float32(AWKWARD[kind](np.random.default_rng(seed)))
        ours = kmeans.fit(jax.random.key(seed), x, 9)[0].prototypes
        theirs = KMeans(9, random_state=seed).fit(np.float64(x)).cluster_centers_
        assert inertia(x, ours) < 1.03 * inertia(x, theirs)


def test_a_far_row_in_a_file_gets_a_centre(key, rng, streamed):
    x = with_far_cells(rng, 1, 1e4)
    assert kmeans.distortion(kmeans.fit(key, streamed(x), 9)[0], x).max() < 100


@pytest.mark.parametrize("seed", range(3))
def test_what_should_not_matter_does_not(seed):
    rng = np.random.default_rng(seed)
    y = np.arange(200) % 5
    x = np.c_[12 * np.eye(5, 4)[y] + rng.normal(size=(200, 4))]

    def labels(rows, k=5, **options):
        return np.asarray(
            kmeans.predict(kmeans.fit(jax.random.key(seed), rows, k, **options)[0], rows)
        )

    order = rng.permutation(200)
    for found in (
        labels(np.r_[x, [[1e6, 0, 0, 0]]], k=6)[:200],
        labels(np.tile(x, (5, 1)))[:200],
        labels(x, weight=np.full(200, 1e-9)),
        labels(x, weight=np.full(200, 1e9)),
        labels(x[order])[np.argsort(order)],
        labels(x[:, ::-1]),
        labels(np.c_[x, rng.normal(size=200)]),
    ):
        assert adjusted_rand_index(found, y) == 1
