import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ujax
from ujax.core import sampling

ROWS = np.float32(np.arange(10)[:, None])


def count_visits(visits, batch):
    if isinstance(batch, ujax.Batch):
        x, weight = batch.x[:, 0], batch.weight
    else:
        x, weight = batch[:, 0], jnp.ones(len(batch))
    return visits.at[x.astype(int)].add(weight), {"loss": jnp.average(x, weights=weight)}


def scale(state, batch):
    """Multiply `w` by `factor`, whatever the batch."""
    w = state["w"] * state["factor"]
    return state | {"w": w}, {"loss": state["w"], "change": abs(w - state["w"])}


def distance_from_8(state):
    return abs(state["w"] - 8)


@pytest.mark.parametrize("batch_size", [1, 3, 5, 50, None])
@pytest.mark.parametrize("data", [ROWS, ujax.Batch(ROWS, weight=np.ones(10))])
def test_an_epoch_sees_each_row_once(key, data, batch_size):
    options = {"key": key, "epochs": 2, "batch_size": batch_size}
    visits, history = ujax.train(count_visits, jnp.zeros(10), data, **options)
    np.testing.assert_array_equal(visits, 2)
    np.testing.assert_allclose(history.loss, [4.5, 4.5], rtol=1e-6)


def test_the_order_is_new_each_epoch_unless_asked_for_in_order(key):
    def remember(seen, batch):
        return jnp.roll(seen, -1).at[-1].set(batch[0, 0]), {}

    def orders(**options):
        options |= {"epochs": 2, "batch_size": 1, "monitor": lambda seen: seen}
        return ujax.train(remember, jnp.zeros(10), ROWS, key=key, **options)[1].monitor.tolist()

    first, second = orders()
    assert first != second and sorted(first) == sorted(second) == list(range(10))
    assert orders(sampler=sampling.in_order) == [list(range(10))] * 2


def test_permutations_are_uniform(key):
    drawn = jax.vmap(lambda key: sampling.permutation(key, 4))(jax.random.split(key, 24_000))
    orders, counts = np.unique(drawn, axis=0, return_counts=True)
    assert len(orders) == 24 and abs(counts - 1000).max() < 130


@pytest.mark.parametrize("wrap", [lambda run: run, jax.jit])
def test_converge_stops_at_the_tolerance_and_repeats_the_last_entry(wrap):
    run = wrap(lambda state: ujax.converge(scale, state, ROWS, tol=1, max_steps=5))
    state, history = run({"w": 8.0, "factor": 0.5})
    assert state["w"] == 1 and history.steps == 3 and history.converged
    assert history.loss.tolist() == [8, 4, 2, 2, 2]
    assert not run({"w": 800.0, "factor": 0.5})[1].converged


def test_converge_falls_back_on_the_loss_across_chunks():
    def descend(w, batch):
        return jnp.maximum(w - 1, 5), {"loss": w}

    _, history = ujax.converge(descend, 200.0, ROWS)
    assert history.steps == 197
    np.testing.assert_array_equal(history.loss, np.maximum(200 - np.arange(300), 5))


@pytest.mark.parametrize("wrap", [lambda run: run, jax.jit])
@pytest.mark.parametrize(
    ("loop", "options"), [(ujax.train, {"epochs": 7}), (ujax.converge, {"max_steps": 7})]
)
def test_patience_keeps_the_best_state(wrap, loop, options):
    run = wrap(
        lambda state: loop(scale, state, ROWS, monitor=distance_from_8, patience=2, **options)
    )
    state, history = run({"w": 1.0, "factor": 2.0})
    assert state["w"] == 8 and history.steps == 5 and history.converged
    assert history.monitor.tolist() == [6, 4, 0, 8, 24, 24, 24]


def test_divergence_names_the_step():
    state = {"w": 1.0, "factor": 1e10}
    with pytest.raises(ujax.DivergedError, match=r"step 5, in epoch 3.*learning_rate"):
        ujax.train(scale, state, ROWS, epochs=9, batch_size=5)
    with pytest.raises(ujax.DivergedError, match="state overflowed"):
        ujax.converge(scale, state, ROWS, max_steps=4)


def test_progress_shows_on_request_only(capsys):
    state = {"w": 1.0, "factor": 1.0}
    ujax.train(scale, state, ROWS, epochs=3)
    assert capsys.readouterr().err == ""
    ujax.train(scale, state, ROWS, epochs=3, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_patience_needs_a_scalar_monitor():
    state = {"w": 1.0, "factor": 1.0}
    with pytest.raises(ValueError, match="patience needs monitor"):
        ujax.train(scale, state, ROWS, patience=2)
    with pytest.raises(ValueError, match="one number"):
        ujax.train(scale, state, ROWS, patience=2, monitor=lambda state: state)
