import jax
import numpy as np
import pytest

from ujax.competitive import coreset, seeding
from ujax.core.validation import dataset

KEYS = jax.random.split(jax.random.key(0), 4000)


@pytest.mark.parametrize("method", [seeding.sample, seeding.plus_plus])
def test_the_first_draw_goes_by_weight_and_no_row_comes_twice(method):
    data = dataset(np.float32(np.arange(4)[:, None]), weight=np.float32([1, 0, 2, 5]))
    drawn = np.int32(jax.vmap(lambda key: method(key, data, 3))(KEYS)[..., 0])
    np.testing.assert_allclose(np.bincount(drawn[:, 0]) / 4000, [1 / 8, 0, 2 / 8, 5 / 8], atol=0.02)
    np.testing.assert_array_equal(np.sort(drawn), np.tile([0, 2, 3], (4000, 1)))


def test_a_coreset_is_unbiased(rng):
    x, weight = np.float32(rng.lognormal(size=(500, 1))), np.float32(rng.uniform(size=500))
    data = dataset(x, weight=weight)
    samples = jax.vmap(lambda key: coreset.draw(key, data, x[:2], 20).whole())(KEYS)
    estimate = np.sum(samples.weight * samples.x[..., 0], axis=1).mean()
    assert estimate == pytest.approx(weight @ x[:, 0], rel=0.01)


def test_a_coreset_keeps_a_far_row_whether_or_not_it_has_a_prototype(key, rng):
    x = np.float32(rng.normal(size=(5000, 1)))
    x[77] = 1e4
    for rough in (x[:2], x[76:78]):
        few = coreset.draw(key, dataset(x), rough, 100)
        assert few.weight[few.x[:, 0] == 1e4].tolist() == [1]
