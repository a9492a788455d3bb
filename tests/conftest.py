import contextlib
import os

import jax
import matplotlib
import numpy as np
import pytest

matplotlib.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 4)

# Compiling is most of the suite's time. FULL_COMPILES=1 tests the machine code that users get.
if not os.environ.get("FULL_COMPILES"):
    jax.config.update("jax_disable_most_optimizations", True)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Child processes must round alike.
    if jax.__version_info__ < (0, 11):
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

_compiles = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **details: (
        event.endswith("backend_compile_duration") and _compiles.append(details.get("fun_name"))
    )
)


@pytest.fixture
def no_compiles():
    """`with no_compiles():` fails if XLA compiles anything inside."""

    @contextlib.contextmanager
    def guard():
        before = len(_compiles)
        yield
        assert _compiles[before:] == []

    return guard


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def mesh():
    return jax.make_mesh((2, 2), ("a", "b"), devices=jax.devices("cpu"))


@pytest.fixture
def streamed(tmp_path, monkeypatch):
    """`streamed(x)` is x in a file, which counts as large: it is read 256 rows at a time."""
    monkeypatch.setattr("ujax.core.source.LARGEST_LOADED", 0)
    monkeypatch.setattr("ujax.core.source.SAMPLE_ROWS", (300, 300))
    monkeypatch.setattr("ujax.core.pieces.PIECE_CELLS", 1)
    monkeypatch.setattr("ujax.core.passes.BLOCK_CELLS", 1)

    def mapped(x):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, x)
        return np.load(path, mmap_mode="r")

    return mapped


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_code():
    """Each compiled kernel holds memory maps, of which a process has only so many."""
    yield
    jax.clear_caches()
