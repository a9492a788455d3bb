import numpy as np
import pytest
from scipy.spatial.distance import cdist

from ujax import kmeans

CENTRES = np.array([[0, 0], [9, 1], [2, 10], [12, 11], [20, 3]])


@pytest.fixture
def blobs(rng):
    return np.repeat(CENTRES, 80, axis=0) + rng.normal(size=(400, 2))


@pytest.mark.parametrize("method", ["elbow", "silhouette", "cv"])
@pytest.mark.parametrize("scale", [1, 1e-5])
def test_finds_k_and_gives_its_state_and_curves(key, blobs, method, scale):
    x = blobs * scale
    chosen = kmeans.select_k(key, x, range(1, 11), method=method)
    assert chosen.k == 5 and chosen.state.prototypes.shape == (5, 2)
    distances = cdist(x, chosen.state.prototypes).min(1)
    assert chosen.mean_distance[4] == pytest.approx(distances.mean(), rel=1e-4)
    assert chosen.inertia[4] == pytest.approx(np.sum(distances**2), rel=1e-4)


def test_the_elbow_may_lie_at_the_end_of_a_list_with_gaps(key, blobs):
    assert kmeans.select_k(key, blobs, [10, 5, 7]).k == 5


def test_cross_validation_finds_a_single_cluster(key, rng):
    assert kmeans.select_k(key, rng.normal(size=(400, 2)), range(1, 11), method="cv").k == 1


@pytest.mark.parametrize("method", ["elbow", "silhouette", "cv"])
def test_as_many_clusters_as_distinct_rows(key, method):
    x = np.repeat(CENTRES, 80, axis=0)
    assert kmeans.select_k(key, x, range(1, 11), method=method).k == 5


@pytest.mark.parametrize(
    ("ks", "method", "message"),
    [
        ([], "elbow", "ks must list"),
        (5, "elbow", "ks must list"),
        ([0, 1], "elbow", "Each of ks"),
        ([2, 401], "elbow", "only 400 rows"),
        ([2], "gap", "method must be"),
    ],
)
def test_bad_requests(key, blobs, ks, method, message):
    with pytest.raises(ValueError, match=message):
        kmeans.select_k(key, blobs, ks, method=method)


def test_cross_validation_is_not_fooled_by_constant_or_repeated_columns(key, blobs):
    x = np.concatenate([blobs, blobs, np.ones((400, 2))], axis=1)
    assert kmeans.select_k(key, x, [4, 5, 6, 20], method="cv").k == 5


def test_copies_of_rows_do_not_change_what_cross_validation_finds(key, rng):
    x = np.tile(rng.normal(size=(80, 2)), (5, 1))
    assert kmeans.select_k(key, x, [1, 2, 10, 40], method="cv").k == 1


def test_a_best_k_at_the_end_of_the_range_is_reported(key, blobs):
    with pytest.warns(UserWarning, match="largest of ks"):
        assert kmeans.select_k(key, blobs, range(1, 5), method="cv").k == 4
