import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ujax
from ujax import plot


@pytest.mark.parametrize("chunk_size", [1, 4, 64])
def test_axes_come_back_in_the_order_given(chunk_size):
    def run(a, word, b, size):
        return {"sum": a + len(word) * b + jnp.ones(size).sum(), "pair": jnp.stack([a, a])}

    axes = {"a": [1.0, 2.5, 4], "word": ["x", "yyy"], "b": range(10, 40, 10), "size": [100, 200]}
    results = ujax.sweep(run, static=["size"], chunk_size=chunk_size, **axes)
    assert results["sum"].shape == (3, 2, 3, 2) and results["pair"].shape == (3, 2, 3, 2, 2)
    table = pd.DataFrame(ujax.tidy(results, **axes))
    assert len(table) == 36
    assert (table["sum"] == table.a + table.word.str.len() * table.b + table["size"]).all()


def test_keys_and_schedules_are_vmapped_and_flags_are_looped(key):
    calls = []

    def run(key, rate, negate):
        calls.append(negate)
        return jax.random.normal(key) * rate(5) * (-1 if negate else 1)

    keys, rates = jax.random.split(key), [ujax.decay(8, 2, 10), ujax.decay(9, 1, 10)]
    results = ujax.sweep(run, key=keys, rate=rates, negate=[False, True])
    assert calls == [False, False, True, True]  # One call to size the chunks, and one for all.
    np.testing.assert_allclose(
        results[1], jax.random.normal(keys[1]) * np.array([[4, -4], [3, -3]]), 1e-5
    )


def test_a_diverged_member_spoils_no_other_and_is_counted_in_the_plot():
    def grow(state, batch):
        return (state[0] * state[1], state[1]), {"loss": state[0]}

    def run(factor, start):
        return ujax.train(grow, (start, factor), np.ones((1, 1)), epochs=6)[0][0]

    axes = {"factor": [1.0, 1e20, 2.0], "start": [1.0, 3.0]}
    results = ujax.sweep(run, **axes)
    assert results.tolist() == [[1, 3], [np.inf, np.inf], [64, 192]]
    ax = plot.band(ujax.tidy(results, **axes), "factor")
    assert ax.lines[0].get_ydata().tolist() == [2, 128, None]
    assert ax.get_legend().get_texts()[0].get_text() == "(2 diverged)"


def test_bad_sweeps(key):
    with pytest.raises(ValueError, match=r"static=\['k'\]"):
        ujax.sweep(lambda k: ujax.kmeans.init(key, np.eye(3), k), k=[1, 2])
    with pytest.raises(ValueError, match="changes with k"):
        ujax.sweep(lambda k: jnp.ones(k), k=[1, 2], static=["k"])
    with pytest.raises(ValueError, match="rate must be a list"):
        ujax.sweep(lambda rate: rate, rate=0.1)


def test_a_looped_member_that_diverges_gives_nan():
    def run(factor):
        update = lambda w, batch: (w * factor, {"loss": w})  # noqa: E731
        return ujax.train(update, 1.0, np.ones((1, 1)), epochs=4)[0]

    np.testing.assert_array_equal(ujax.sweep(run, factor=[1e20, 2], static="factor"), [np.nan, 16])


def test_tidy_matches_axes_by_name_or_asks_for_their_order():
    a, b = [1.0, 2.0], [10.0, 20.0]
    results = ujax.sweep(lambda a, b: a - b, a=a, b=b)
    for table in (ujax.tidy(results, b=b, a=a[::-1]), ujax.tidy(1 * results, ["a", "b"], b=b, a=a)):
        assert np.array_equal(table["value"], np.subtract(table["a"], table["b"]))
    with pytest.raises(ValueError, match="axes of equal length"):
        ujax.tidy(1 * results, b=b, a=a)
    with pytest.raises(ValueError, match="as they were given"):
        ujax.tidy(results, a=a, c=b)


def test_a_function_that_cannot_be_traced_is_looped(key):
    x = np.repeat([0.0, 5, 10], 20) + np.linspace(0, 0.1, 60)

    def run(seed):
        return ujax.kmeans.select_k(jax.random.key(seed), x, range(1, 6)).k

    assert ujax.sweep(run, seed=range(2)).tolist() == [3, 3]
    assert ujax.sweep(lambda a: a if a > 1 else 0, a=[1, 2]).tolist() == [0, 2]


@pytest.mark.parametrize("chunk_size", [None, 1, 2])
def test_a_sweep_runs_under_jit_and_grad(chunk_size):
    def total(scale):
        return ujax.sweep(lambda a: a * scale, a=[1.0, 2.0, 4.0], chunk_size=chunk_size).sum()

    assert jax.jit(total)(2.0) == 14 and jax.grad(total)(2.0) == 7


@pytest.mark.parametrize("rows", [64, 70])
def test_an_update_may_close_over_a_swept_or_differentiated_value(rows):
    def run(rate):
        update = lambda w, x: (w + rate * len(x), {"loss": w})  # noqa: E731
        return ujax.train(update, 0.0, np.ones((rows, 1)))[0]

    assert ujax.sweep(run, rate=[1.0, 2.0], chunk_size=2).tolist() == [rows, 2 * rows]
    assert jax.grad(run)(1.0) == rows


def test_members_get_arrays_whatever_the_chunk_and_no_integer_wraps():
    inverse = ujax.sweep(lambda a: 1 / a.astype("float32"), a=[0, 2], chunk_size=1)
    assert inverse.tolist() == [np.inf, 0.5]
    with pytest.raises(ValueError, match="beyond int32"):
        ujax.sweep(lambda n: n * 1.0, n=[1, 3 * 10**9])
