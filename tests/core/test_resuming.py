import shutil
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ujax
from contract import assert_close
from ujax import kmeans, wta
from ujax.core import checkpoint, sampling

START = {"w": 1.0, "factor": 2.0}
X = np.float32(np.random.default_rng(0).normal(size=(700, 3)) + np.array([5e4, 0.2, 1]))


def scale(state, batch):
    return state | {"w": state["w"] * state["factor"]}, {"loss": state["w"]}


def scaled_by(factor):
    return lambda state, batch: (state | {"w": state["w"] * factor}, {"loss": state["w"]})


def changed(x, row=333):
    x = x.copy()
    x[row, -1] = np.nextafter(x[row, -1], np.float32(9))
    return x


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


def test_any_other_input_is_refused_by_name(path):
    def run(update=scale, state=START, data=X, seed=0, **options):
        options = {"epochs": 3, "batch_size": 700, "key": jax.random.key(seed)} | options
        return ujax.train(update, state, data, checkpoint=path, **options)[0]["w"]

    assert run() == run() == run(data=np.asfortranarray(X)) == 8
    others = {
        "data": [X * [1, 1, 2], changed(X), X[::-1], ujax.Batch(X, np.arange(700))],
        "state": [START | {"factor": 3.0}],
        "seed": [1],
        "batch_size": [2],
        "sampler": [sampling.in_order],
        "update": [scaled_by(2.0)],
    }
    for name, values in others.items():
        for value in values:
            with pytest.raises(ValueError, match=rf"other data.*\({name.replace('seed', 'key')}"):
                run(**{name: value})


def test_a_number_counts_wherever_a_function_finds_it(path):
    settings = SimpleNamespace(factor=2.0, first=0)

    def update(state, batch):
        return scaled_by(settings.factor)(state, batch)

    def sampler(key, data, size):
        return jnp.arange(settings.first, settings.first + size)[None], None

    def run(**options):
        return ujax.train(update, START, X, sampler=sampler, checkpoint=path, **options)[0]["w"]

    assert run() == run() == 2
    with pytest.raises(ValueError, match=r"\(monitor\)"):
        run(monitor=lambda state: state)
    settings.factor, settings.first = 3.0, 5
    with pytest.raises(ValueError, match=r"\(sampler, update\)"):
        run()


@pytest.mark.parametrize("form", ["list", "generator", "file", "mesh"])
def test_one_late_cell_of_any_source_counts(path, streamed, mesh, form):
    def run(x):
        parts = np.split(x, 7)
        data = {"list": parts, "generator": iter(parts), "file": streamed(x), "mesh": x}[form]
        options = {"mesh": mesh if form == "mesh" else None, "batch_size": 100}
        return ujax.train(scale, START, data, checkpoint=path, **options)[0]["w"]

    assert run(X) == run(X) == 128
    with pytest.raises(ValueError, match=r"\(data\)"):
        run(changed(X, 698))


def test_a_fit_is_known_by_its_arguments_and_not_by_the_start_that_it_computes(
    key, path, monkeypatch
):
    def run(x=X, **options):
        return kmeans.fit(key, x, 3, relocate=False, checkpoint=path, **options)

    first = run()
    greedy = ujax.competitive.seeding.greedy
    monkeypatch.setattr("ujax.competitive.seeding.greedy", lambda *a: greedy(*a) * (1 + 1e-7))
    assert_close(run(), first, tol=0)
    for options in ({"x": X * [1, 1, 2]}, {"empty": "keep"}, {"weight": np.arange(1, 701)}):
        with pytest.raises(ValueError, match=rf"\b{next(iter(options))}\)"):
            run(**options)


def test_more_epochs_go_on_unless_a_schedule_spans_them(key, path, tmp_path):
    def run(epochs, path, **options):
        return wta.fit(key, X, 3, epochs=epochs, checkpoint=path, **options)

    run(2, path, learning_rate=0.1)
    assert_close(run(5, path, learning_rate=0.1), run(5, None, learning_rate=0.1), tol=0)
    with pytest.raises(ValueError, match="has reached epoch 5"):
        run(3, path, learning_rate=0.1)
    short, _ = run(2, tmp_path / "decaying")
    with pytest.raises(ValueError, match=r"schedules span another number.*salvage"):
        run(5, tmp_path / "decaying")
    assert_close(ujax.salvage(tmp_path / "decaying"), short, tol=0)


def test_steps_with_bounds_resume_bit_for_bit(key, rng, path, mesh, monkeypatch):
    monkeypatch.setattr("ujax.core.passes.BLOCK_NANOSECONDS", 1)
    x = rng.normal(size=(5000, 2))

    def run(steps, path, mesh=None):
        return kmeans.fit(key, x, 9, start=x[:9], max_steps=steps, checkpoint=path, mesh=mesh)

    run(4, path)
    assert len(checkpoint.load(path, part=["run", "rest"])) > 12
    assert_close(run(9, path), run(9, None), tol=0)
    assert_close(run(11, path, mesh)[0].prototypes, run(11, None)[0].prototypes)


def test_a_checkpoint_that_cannot_be_verified_is_refused_but_gives_its_state(path):
    shutil.copy(Path(__file__).parent / "saved/v1/run.checkpoint", path)
    with pytest.raises(ValueError, match=r"cannot be verified.*salvage"):
        ujax.train(scale, START, np.arange(10), epochs=3, checkpoint=path)
    assert ujax.salvage(path) == {"w": 8, "factor": 2}
