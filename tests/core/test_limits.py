import signal
import subprocess
import sys

import numpy as np
import pytest

import ujax
from ujax import experts, gmm, kmeans, lvq, som, vae, wta
from ujax.core import limits

X = np.float32(np.random.default_rng(0).normal(size=(20, 3)))
WIDE, Y = np.zeros((20, 200_000), np.float32), np.arange(20) % 2

TOO_LARGE = {
    "grid": lambda key: som.fit(key, X, (10**6, 10**6)),
    "per_class": lambda key: lvq.fit(key, X, Y, per_class=10**12),
    "covariance": lambda key: gmm.fit(key, WIDE, 10),
    "experts": lambda key: experts.fit(key, X, Y, 10**9, hidden=1000),
    "hidden": lambda key: vae.fit(key, X, hidden=(10**6, 10**6)),
    "sample": lambda key: vae.sample(vae.init(key, X, hidden=4), key, 10**12),
    "history": lambda key: ujax.converge(lambda s, x: (s, {"loss": s}), 0.0, X, max_steps=10**12),
    "sweep": lambda key: ujax.sweep(lambda a, b: a, a=range(10**6), b=range(10**6)),
}


@pytest.mark.parametrize("request_", TOO_LARGE.values(), ids=TOO_LARGE)
def test_a_request_that_cannot_fit_is_refused_with_its_size(key, request_):
    with pytest.raises(
        ValueError, match=r"needs about [\d,]+ GB, above the limit .* UJAX_MEMORY_GB"
    ):
        request_(key)


def test_the_limit_can_be_set_and_counts_a_sweeps_members(key, monkeypatch):
    def start(rate):
        return wta.init(key, X, 10, learning_rate=rate).step

    monkeypatch.setenv("UJAX_MEMORY_GB", "1e-6")
    with pytest.raises(ValueError, match="Training 10 prototypes"):
        start(0.1)
    monkeypatch.setenv("UJAX_MEMORY_GB", "1e-5")

    def outer(rate):
        return np.ones((10, 10)) * rate

    with pytest.raises(ValueError, match="chunk of 8 members"):
        ujax.sweep(lambda rate: outer(rate).sum(), rate=[0.1] * 8, chunk_size=8)
    assert ujax.sweep(lambda rate: outer(rate).sum(), rate=[0.1] * 8).shape == (8,)


@pytest.mark.parametrize("version", [1, 2])
def test_a_containers_memory_and_cores_are_the_limits(key, tmp_path, monkeypatch, version):
    files = {
        1: {"memory/job/memory.limit_in_bytes": "200000000", "cpu/cpu.cfs_quota_us": "50000"},
        2: {"job/step/memory.max": "max", "job/memory.max": "200000000", "cpu.max": "100 100"},
    }[version]
    files["member"] = {1: "4:memory:/job\n1:cpu:/", 2: "0::/job/step"}[version]
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "member")
    assert limits._core_quota.__wrapped__() == 1
    with pytest.raises(ValueError, match=r"above the limit of 0\.2 GB"):
        som.fit(key, X, (2000, 2000))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces it.")
def test_ulimit_is_a_limit():
    program = """
import resource, jax, numpy, psutil
from ujax import som
key = jax.random.key(0)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9,) * 2)
som.fit(key, numpy.eye(3), (2000, 2000))
"""
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "ValueError: A grid of 4,000,000 units needs" in error


@pytest.mark.parametrize("rule", [kmeans, gmm])
def test_endless_requests_are_refused_at_once(key, rule):
    with pytest.raises(ValueError, match="restarts must be at most"):
        rule.fit(key, X, 2, restarts=10**9)
    with pytest.raises(ValueError, match="only 20 rows"):
        rule.select_k(key, X, range(1, 10**9))
    with pytest.raises(ValueError, match="at most 1,000 numbers"):
        rule.select_k(key, np.arange(5000), range(1, 10**9))


def test_a_read_out_too_large_to_hold_is_refused(key, monkeypatch):
    state = kmeans.init(key, X, 20, start=X)
    monkeypatch.setenv("UJAX_MEMORY_GB", "1e-6")
    assert len(kmeans.predict(state, X)) == 20
    with pytest.raises(ValueError, match="encode on 20 rows"):
        kmeans.encode(state, X)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process.")
def test_ctrl_c_ends_a_sweep_that_would_run_for_hours():
    program = """
import atexit, itertools, signal, sys, jax, jax.numpy as jnp, ujax
signal.signal(signal.SIGINT, signal.default_int_handler)
atexit.register(print, "handlers ran")
calls = itertools.count()
def run(a):
    result = jax.lax.fori_loop(0, 2**31 - 1, lambda i, x: jnp.sin(a * x @ x), jnp.eye(64))
    if not isinstance(jnp.zeros(()), jax.core.Tracer) and next(calls) == 0:
        print("running", flush=True)
    return result
ujax.sweep(run, a=[1.0, 2.0, 3.0])
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:
        try:
            assert child.stdout.readline() == "running\n"
            child.send_signal(signal.SIGINT)
            out, error = child.communicate(timeout=30)
        finally:
            child.kill()
    assert out.endswith("handlers ran\n") and error.endswith("KeyboardInterrupt\n")
