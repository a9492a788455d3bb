import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ujax
from contract import assert_close
from ujax import kmeans, wta
from ujax.core import passes

HOST = Path(__file__).with_name("host.py")


@pytest.fixture
def x(rng):
    return np.float32(rng.normal(size=(1003, 3)))


def test_train_on_a_mesh_equals_one_device_and_gives_ordinary_arrays(key, x, mesh):
    state = wta.init(key, x, 4)
    options = {"key": key, "epochs": 2, "batch_size": 50, "monitor": lambda s: s.prototypes.sum()}
    split = ujax.train(wta.update, state, x, mesh=mesh, **options)
    assert_close(split, ujax.train(wta.update, state, x, **options))
    assert split[0].prototypes.devices() == state.prototypes.devices()


def test_each_device_sums_its_own_quarter(mesh):
    def statistics(state, batch):
        x, _, weight = ujax.unpack(batch, 1, "float32")
        return weight @ x[:, 0], jnp.float32(1)

    update = ujax.batch_update(statistics, lambda state, sums: (sums, {"loss": sums[0]}))
    start, x = (jnp.zeros(()),) * 2, np.arange(1000.0)
    blocks = passes.Blocks(ujax.shard(x, mesh), start)
    assert len({blocks[i].x.device for i in range(len(blocks))}) == 4
    assert ujax.converge(update, start, x, max_steps=1, mesh=mesh)[0] == (499_500, 4)
    assert ujax.train(update, start, x, batch_size=None, mesh=mesh)[0] == (499_500, 4)


def test_any_update_converges_on_a_mesh_with_bare_rows(x, mesh):
    def toward_mean(centre, rows):
        return (centre + rows.mean(0)) / 2, {"loss": jnp.sum((centre - rows.mean(0)) ** 2) + 1}

    runs = [ujax.converge(toward_mean, jnp.ones(3), x, mesh=where) for where in (mesh, None)]
    assert_close(*runs)


def test_a_file_streams_onto_a_mesh(key, x, mesh, streamed):
    x, state = np.tile(x, (3, 1)), kmeans.init(key, x, 3)
    split = ujax.converge(kmeans.update, state, streamed(x), max_steps=3, mesh=mesh)
    assert_close(split, ujax.converge(kmeans.update, state, x, max_steps=3))


def test_a_sweep_splits_its_members(x, mesh):
    shardings = []

    def run(rate, key):
        if isinstance(getattr(rate, "val", None), jax.Array):
            shardings.append(len(rate.val.devices()))
        return wta.fit(key, x[:96], 3, learning_rate=rate, start="sample", epochs=2)[0].prototypes

    axes = {"rate": [0.01, 0.1, 0.3], "key": jax.random.split(jax.random.key(0), 2)}
    assert_close(ujax.sweep(run, mesh=mesh, **axes), ujax.sweep(run, **axes))
    assert max(shardings) == 4


def test_sharded_rows_and_a_mesh_that_is_set_change_nothing(key, x, mesh):
    def runs(x, **options):
        key = jax.random.key(0)
        state, _ = kmeans.fit(key, x, 3, relocate=False, max_steps=3, **options)
        online, _ = ujax.train(wta.update, wta.init(key, x, 3), x, key=key, **options)
        swept = ujax.sweep(lambda a: a * state.prototypes, a=[1.0, 2.0], **options)
        return state, online, kmeans.predict(state, x), kmeans.inertia(state, x), swept

    expected = runs(x[:1000])
    split = jax.device_put(x[:1000], jax.NamedSharding(mesh, jax.P("a")))
    assert_close(runs(split), expected)
    with jax.set_mesh(mesh):
        results = runs(split), runs(split, mesh=mesh)
    assert_close(results, (expected, expected))


def test_a_bad_mesh_is_explained(key, x, mesh):
    with pytest.raises(ValueError, match=r"jax\.sharding\.Mesh"):
        kmeans.fit(key, x, 3, mesh=jax.devices())
    with pytest.raises(ValueError, match="under jit"):
        jax.jit(lambda x: kmeans.fit(key, x, 3, mesh=mesh))(x)


def test_two_processes_that_are_killed_and_resumed_equal_one(tmp_path):
    def launch(*flags):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        env = os.environ | {"JAX_PLATFORMS": "cpu"}
        commands = ([sys.executable, HOST, str(port), rank, tmp_path, *flags] for rank in "01")
        hosts = [subprocess.Popen(command, env=env) for command in commands]
        try:
            return [host.wait(600) for host in hosts[: 1 if flags else 2]]
        finally:
            for host in hosts:
                host.kill()
                host.wait()

    assert launch("die") == [9] and (tmp_path / "checkpoint").exists()
    assert launch() == [0, 0]
    one = runpy.run_path(str(HOST))
    expected = one["runs"](one["X"], one["WEIGHT"])
    for rank in "01":
        results, sent, error = ujax.load(tmp_path / f"result{rank}")
        assert_close(results, expected)
        assert sent[0] == sent[1] and "different states" in error
