import os
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ujax
from contract import assert_close
from ujax import gmm, kmeans, sanger, som, wta
from ujax.core import cores, limits


@pytest.fixture
def use_cores(monkeypatch):
    return lambda count: monkeypatch.setattr(limits, "cores", lambda: count)


def test_threads_work_side_by_side_and_hand_over_in_order(use_cores):
    use_cores(3)
    together = threading.Barrier(3, timeout=60)

    def nested(i):
        together.wait()
        return cores.results(lambda j: 10 * i + j, range(2))

    assert cores.results(nested, range(3)) == [[0, 1], [10, 11], [20, 21]]


def test_the_first_error_is_raised_and_helpers_see_the_callers_options(use_cores):
    use_cores(2)
    together = threading.Barrier(2, timeout=60)

    def dtype(_):
        together.wait()
        return jnp.zeros(()).dtype

    with jax.enable_x64():
        assert cores.results(dtype, range(2)) == [np.float64] * 2
    with pytest.raises(KeyError, match="3"):
        cores.results({0: 0, 1: 1, 2: 2}.__getitem__, range(9))


def test_a_user_can_ask_for_fewer_cores_but_not_for_more(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    usable = limits.cores()
    monkeypatch.setenv("UJAX_CORES", "999")
    assert limits.cores() == usable
    monkeypatch.setenv("UJAX_CORES", "1")
    assert set(cores.results(lambda _: threading.get_ident(), range(9))) == {threading.get_ident()}
    monkeypatch.setenv("UJAX_CORES", "all")
    with pytest.raises(ValueError, match="UJAX_CORES must be"):
        limits.cores()


def runs(rows, features):
    key, x = jax.random.key(0), np.random.default_rng(0).normal(size=(rows, features))
    state, history = kmeans.fit(key, x, 40, max_steps=4, relocate=False)
    return (
        (state, history, kmeans.distortion(state, x)),
        gmm.fit(key, x, 3, start=x[:3], max_steps=2),
        sanger.fit(key, x, 2, max_steps=2),
        som.fit(key, x, (6, 6), epochs=2),
        ujax.sweep(lambda a: wta.fit(key, x[:99], 3, learning_rate=a)[0], a=[0.1, 0.2, 0.3]),
    )


def test_the_number_of_threads_changes_no_bit(use_cores):
    results = []
    for count in (1, 3):
        use_cores(count)
        results.append(runs(60_000, 6))
    assert_close(*results, tol=0)


@pytest.mark.exhaustive
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Cores cannot be pinned here.")
def test_a_process_on_one_core_gets_the_same_bits(tmp_path):
    program = f"""
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
sys.path.insert(0, {os.path.dirname(os.path.dirname(__file__))!r})
import runpy, jax, ujax
runs = runpy.run_path({__file__!r})["runs"]
ujax.save(sys.argv[2], jax.tree.leaves(runs(20_000, 100)))
"""
    for count in "19":
        subprocess.run([sys.executable, "-c", program, count, tmp_path / count], check=True)
    assert_close(ujax.load(tmp_path / "1"), ujax.load(tmp_path / "9"), tol=0)


def test_programs_that_factorise_stacks_of_matrices_take_turns(use_cores, monkeypatch):
    use_cores(2)
    monkeypatch.setattr(cores, "_Job", None)  # Side by side they could wait on each other for ever.
    stack, x = np.float32([np.eye(2)] * 3), np.ones((800, 1), np.float32)
    update = ujax.batch_update(
        lambda stack, batch: jnp.linalg.cholesky(stack).sum() * batch.weight.sum(),
        lambda stack, total: (stack, {"loss": total}),
    )
    parts = np.split(x, 8)
    assert ujax.converge(update, stack, parts, max_steps=1)[1].loss == 6 * 800
    roots = ujax.sweep(
        lambda a: jnp.linalg.cholesky(a * stack[0])[0, 0], a=[1, 4, 9, 16], chunk_size=2
    )
    assert roots.tolist() == [1, 2, 3, 4]
