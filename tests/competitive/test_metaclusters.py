import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score

import ujax
from cell_populations import cells
from ujax import som


@pytest.mark.parametrize("k", [1, 4, 12])
def test_merging_is_scipys_average_linkage_of_a_point_for_each_hit(k, key, rng):
    points, times = rng.normal(size=(12, 3)), rng.integers(1, 9, size=12)
    x = points.repeat(times, 0)
    state = som.init(key, x, (3, 4), start=points + 0.02 * rng.normal(size=(12, 3)))
    groups = som.metaclusters(state, x, k)
    found = np.ravel(groups).repeat(times)
    assert adjusted_rand_score(found, fcluster(linkage(x, "average"), k, "maxclust")) == 1
    assert found.max() == k - 1 and (np.diff(np.bincount(found)) <= 0).all()
    weighted = som.metaclusters(state, ujax.Batch(points, weight=times), k)
    np.testing.assert_array_equal(weighted, groups)


def test_an_empty_unit_joins_the_nearest_and_is_no_cluster(key):
    x = [0.0, 0.0, 1.0, 10.0, np.nan]
    state = som.init(key, x, 5, start=[0.0, 10.0, 1.0, 500.0, 3.0])
    assert som.metaclusters(state, x, 2).tolist() == [[0, 1, 0, 1, 0]]
    with pytest.raises(ValueError, match="only 3 units"):
        som.metaclusters(state, x, 4)


def test_a_population_of_one_in_two_hundred_is_kept(key):
    x, truth = cells(0, 30_000)
    state, _ = som.fit(key, x, (10, 10), sigma=(2.5, 0.3))
    found = np.ravel(som.metaclusters(state, x, 8))[np.asarray(som.predict(state, x))]
    assert adjusted_rand_score(found, truth) > 0.98
    assert np.sum((found == 7) != (truth == 7)) < 0.1 * np.sum(truth == 7)
