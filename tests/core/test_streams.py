import itertools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ujax
from contract import assert_close
from ujax import gmm, kmeans, wta
from ujax.core import cells, pieces, sampling, validation
from ujax.generative.labels import Mixed

ROWS = 1003


@pytest.fixture
def x(rng):
    return np.float32(rng.normal(size=(ROWS, 3)) + 8 * np.sort(rng.integers(3, size=(ROWS, 1)), 0))


def tally(state, batch):
    """Counts the visits to each row, whose first cell is its number, and sums steps by row."""
    rows, _, weight = ujax.unpack(batch, 2, "float32")
    index, (visits, when, step) = rows[:, 0].astype(int), state
    state = visits.at[index].add(weight), when.at[index].add(weight * step), step + 1
    return state, {"loss": weight @ rows[:, 1] / weight.sum()}


NUMBERED = np.float32(np.stack([np.arange(ROWS), np.arange(ROWS) % 7], axis=1))
BLANK = jnp.zeros(ROWS), jnp.zeros(ROWS), jnp.int32(0)


def test_statistics_may_be_one_array(x, streamed):
    update = ujax.batch_update(
        lambda _, batch: ujax.unpack(batch, 3, "float32")[0].sum(0),
        lambda _, total: (total / ROWS, {"change": 0.0}),
    )
    assert_close(ujax.converge(update, np.zeros(3, "float32"), streamed(x))[0], x.mean(0))


def test_a_batch_of_a_whole_file_must_fit_in_memory(streamed, monkeypatch):
    monkeypatch.setenv("UJAX_MEMORY_GB", "1e-6")
    with pytest.raises(ValueError, match="A batch of 1,003 rows"):
        ujax.train(tally, BLANK, streamed(NUMBERED), batch_size=None)


@pytest.mark.parametrize("form", [np.float32, np.float64, np.asfortranarray])
def test_converge_on_a_file_equals_that_in_memory(key, x, streamed, form):
    state = kmeans.init(key, x, 3)
    expected = ujax.converge(kmeans.update, state, x, max_steps=5)
    assert_close(ujax.converge(kmeans.update, state, streamed(form(x)), max_steps=5), expected)


def test_a_file_with_weights_and_holes_equals_that_in_memory(key, x, rng, streamed):
    x, weight = np.where(rng.random(x.shape) < 0.1, np.nan, x), rng.integers(3, size=ROWS)
    x[weight == 0] = np.inf
    state = gmm.init(key, x, 2, weight=weight, covariance="diag", start="random")
    runs = [
        ujax.converge(gmm.update, state, ujax.Batch(rows, weight=weight), max_steps=2)
        for rows in (streamed(x), x)
    ]
    assert_close(*runs, tol=1e-3)


def test_an_epoch_on_a_file_sees_each_row_once_in_a_mixed_order(key, streamed):
    data = streamed(NUMBERED)
    (visits, when, steps), history = ujax.train(tally, BLANK, data, key=key, batch_size=10)
    assert np.all(visits == 1) and steps == 101
    assert history.loss[0] == pytest.approx(NUMBERED[:, 1].mean())
    assert abs(np.corrcoef(when, np.arange(ROWS))[0, 1]) < 0.15
    again = ujax.train(tally, BLANK, data, key=key, batch_size=10, epochs=2)[0][1]
    assert np.mean(again - when - 101 != when) > 0.9


@pytest.mark.parametrize("block", [1, 7, 2000])
def test_shuffled_runs_are_a_permutation(key, block):
    order = np.concatenate(list(pieces.shuffled_runs(key, ROWS, block, 300)))
    assert np.array_equal(np.sort(order), np.arange(ROWS))


@pytest.mark.parametrize("sampler", [sampling.in_order, Mixed(3)])
def test_other_samplers_draw_from_a_file_as_from_memory(key, streamed, sampler):
    y = np.where(np.arange(ROWS) % 100, -1, 1)
    runs = [
        ujax.train(tally, BLANK, ujax.Batch(x, y), key=key, batch_size=10, sampler=sampler)
        for x in (streamed(NUMBERED), NUMBERED)
    ]
    assert_close(*runs)


def test_a_long_epoch_in_pieces_equals_a_whole_one(key, monkeypatch, tmp_path):
    options = {"key": key, "batch_size": 10, "epochs": 2}
    whole = ujax.train(tally, BLANK, NUMBERED, **options, checkpoint=tmp_path / "run")
    monkeypatch.setattr(pieces, "PIECE_NANOSECONDS", 1)
    for checkpoint in (None, tmp_path / "run"):
        assert_close(ujax.train(tally, BLANK, NUMBERED, **options, checkpoint=checkpoint), whole)


def test_a_run_on_a_file_resumes_but_not_on_other_rows(key, streamed, tmp_path):
    def run(x, **options):
        return ujax.train(tally, BLANK, x, key=key, batch_size=10, epochs=3, **options)

    x, path, update = streamed(NUMBERED), tmp_path / "run", pieces.epoch

    def interrupted(*args):
        if path.exists():
            raise KeyboardInterrupt
        return update(*args)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pieces, "epoch", interrupted)
        run(x, checkpoint=path)
    assert_close(run(x, checkpoint=path), run(x), tol=0)
    with pytest.raises(ValueError, match="other data"):
        run(x[:-1], checkpoint=path)


def test_init_sees_a_bounded_sample_with_every_scarce_label(streamed):
    y = np.full(ROWS, -1)
    y[[5, 6, 900]] = 0, 1, 2
    few = validation.sample(streamed(NUMBERED), y)
    assert 300 <= len(few.x) <= 303 and {5, 6, 900} <= set(few.x[:, 0].tolist())
    assert np.array_equal(few.y, y[few.x[:, 0].astype(int)])
    y = np.where(np.isin(np.arange(ROWS), [500, 501]), np.arange(ROWS) - 499, 0)
    assert set(validation.sample(streamed(NUMBERED), y).y.tolist()) == {0, 1, 2}


def test_a_file_is_never_copied_whole(key, streamed, monkeypatch):
    monkeypatch.setattr("ujax.core.passes.BLOCK_CELLS", 2**13)
    x = streamed(np.random.default_rng(0).normal(size=(2**16, 16)))

    def run():
        state, _ = kmeans.fit(key, x, 2, max_steps=2, relocate=False)
        return kmeans.inertia(state, x, np.arange(len(x)) % 2)

    run()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes / 2


def test_a_bad_cell_deep_in_a_file_is_named(key, x, streamed):
    state = kmeans.init(key, x, 3)
    x[900, 1] = np.nan
    for loop in (ujax.converge, ujax.train):
        with pytest.raises(ValueError, match="NaN at row 900, column 1"):
            loop(kmeans.update, state, streamed(x))


def test_a_sweep_reads_a_file_too(key, x, streamed):
    def loss(data, k):
        return kmeans.fit(key, data, 3, active=k, start=x[[0, 500, -1]], max_steps=3)[1].loss[-1]

    on_disk = streamed(x)
    expected = [loss(x, k) for k in (2, 3)]
    np.testing.assert_allclose(ujax.sweep(lambda k: loss(on_disk, k), k=[2, 3]), expected, 1e-4)


def test_each_batch_of_an_iterable_is_a_step(key, x):
    state, batches = wta.init(key, x, 3), x[:1000].reshape(10, 100, 3)
    expected, infos = jax.lax.scan(wta.update, state, np.concatenate([batches, batches]))
    for data in (list(batches), lambda: iter(batches)):
        trained, history = ujax.train(wta.update, state, data, epochs=2)
        assert_close((trained, history.loss), (expected, infos.loss.reshape(2, 10).mean(1)))


def test_a_generator_may_reuse_its_buffer_and_be_cut_into_batches():
    def reusing():
        buffer = cells.aligned((17, 2), np.float32)
        for part in NUMBERED.reshape(-1, 17, 2):
            buffer[:] = part
            yield buffer

    visits, _, steps = ujax.train(tally, BLANK, reusing(), batch_size=6)[0]
    assert np.all(visits == 1) and steps == 59 * 3


def test_converge_sums_over_ragged_batches(key, x, no_compiles):
    state = kmeans.init(key, x, 3)
    expected = ujax.converge(kmeans.update, state, x, max_steps=5)
    assert_close(
        ujax.converge(kmeans.update, state, np.split(x, [400, 700]), max_steps=5), expected
    )
    with no_compiles():
        ujax.converge(kmeans.update, state, np.split(x, [400, 750]), max_steps=5)


def test_a_stream_that_diverges_names_the_step():
    batches = [np.float32([[1]]), np.float32([[2]]), np.float32([[0]])]
    with pytest.raises(ujax.DivergedError, match="at step 3"):
        ujax.train(lambda state, x: (state, {"loss": 1 / x.sum()}), 0.0, batches)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda x: iter([x]), "only once"),
        (lambda x: list, "no batches"),
        (lambda x: itertools.repeat(iter([x])).__next__, "start afresh"),
        (lambda x: [x, x * np.nan], "In batch 1 of data, x holds NaN at row 0"),
        (lambda x: [x, ujax.Batch(x)], "the first was an array"),
        (lambda x: lambda: [(x, x[:, 0])], "ujax.Batch"),
    ],
)
def test_a_bad_iterable_is_explained(key, x, data, message):
    with pytest.raises(ValueError, match=message):
        ujax.converge(kmeans.update, kmeans.init(key, x, 3), data(x), max_steps=2)
