import dataclasses
import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy

import ujax
from contract import assert_close
from ujax import kmeans
from ujax.core import saved_tensors, saved_types
from ujax.core.struct import Struct, static

X = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


class Mine(Struct):
    w: jax.Array
    rule: object = static()


def rewrite(path, old="", new="", **changes):
    """Edit a saved file's layout or metadata, and give it a valid checksum."""
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load_file(path)
    layout = metadata["layout"].replace(old, new)
    metadata |= {"layout": layout, "sha256": saved_tensors.checksum(layout, tensors), **changes}
    safetensors.numpy.save_file(tensors, path, metadata)


def test_every_kind_of_leaf_comes_back_as_it_was(path):
    tree = {
        "keys": (jax.random.split(jax.random.key(3), 2), jax.random.key(1, impl="rbg")),
        "numpy": [X.T, np.arange(3, dtype=">i8"), np.float64(0.1), np.zeros((0, 2), bool)],
        "jax": {1: jnp.ones(2, jnp.bfloat16), 2: jnp.int32(7)},
        "python": (2**40, 0.1, True, "größe", None),
        "schedule": ujax.decay(8.0, 0.5, 10, shape="linear"),
    }
    ujax.save(path, tree)
    for loaded in (ujax.load(path), ujax.load(path, like=tree)):
        assert jax.tree.structure(loaded) == jax.tree.structure(tree)
        assert all(jnp.all(a == b) for a, b in zip(loaded["keys"], tree["keys"], strict=True))
        for a, b in zip(loaded["numpy"], tree["numpy"], strict=True):
            assert isinstance(a, np.ndarray) and a.itemsize == b.itemsize and np.array_equal(a, b)
        assert loaded["jax"][1].dtype == jnp.bfloat16 and loaded["jax"][2] == 7
        assert loaded["python"] == tree["python"] and loaded["python"][2] is True
        assert loaded["schedule"](5) == 4.25


def test_a_vmapped_state_loads_by_its_public_name(path, key):
    states = jax.vmap(lambda memory: kmeans.init(key, X, 3, memory=memory))(jnp.array([0.1, 0.2]))
    ujax.save(path, states)
    assert_close(ujax.load(path), states, tol=0)
    with safetensors.safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["layout"])["tree"]["type"] == "kmeans.State"
        assert file.get_tensor(".prototypes").shape == (2, 3, 3)


@pytest.mark.parametrize("name", saved_types.TYPES)
def test_each_saved_name_is_one_class(name):
    assert saved_types.type_name(saved_types.named_type(name)) == name


def test_results_load_whole_in_a_process_that_has_imported_no_rule(path, key):
    results = kmeans.fit(key, X, 3), kmeans.select_k(key, X, [3]), ujax.Batch(X)
    ujax.save(path, results)
    for loaded in (ujax.load(path), ujax.load(path, like=results)):
        assert jax.tree.structure(loaded) == jax.tree.structure(results)
        assert_close(loaded, results, tol=0)
    script = f"import sys, ujax; ujax.load({str(path)!r}); assert 'flax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_names_of_columns_come_from_the_file_and_not_from_like(path, key):
    frame = pd.DataFrame(X, columns=list("abc"))
    named, unnamed = kmeans.init(key, frame, 3), kmeans.init(key, X, 3)
    ujax.save(path, named)
    loaded = ujax.load(path, like=unnamed)
    assert np.array_equal(kmeans.predict(loaded, frame[list("cab")]), kmeans.predict(named, X))
    ujax.save(path, unnamed)
    assert ujax.load(path, like=named).header is None


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    ujax.save("~/m", X)
    assert os.listdir(tmp_path) == ["home"] and os.listdir(tmp_path / "home") == ["m"]
    assert np.array_equal(ujax.load("~/m"), X)


def test_saving_follows_a_link_and_keeps_the_mode(path):
    link = path.with_name("link")
    link.symlink_to(path.name)
    ujax.save(link, X)
    for mode in (0o600, 0o664):
        path.chmod(mode)
        ujax.save(link, X + mode)
        assert link.is_symlink() and path.stat().st_mode & 0o777 == mode
        assert np.array_equal(ujax.load(path), X + mode)
    with pytest.raises(IsADirectoryError, match=path.parent.name):
        ujax.save(path.parent, X)


def test_the_users_own_code_needs_like(path):
    ujax.save(path, Mine(jnp.arange(3.0), lambda: 1))
    with pytest.raises(ValueError, match=r"Mine.*like="):
        ujax.load(path)
    loaded = ujax.load(path, like=Mine(jnp.zeros(3), abs))
    assert loaded.rule is abs and loaded.w.tolist() == [0, 1, 2]
    for like, message in [
        (Mine(jnp.zeros(2), abs), r"shape \(3,\), not \(2,\)"),
        (Mine(None, abs), "only the file has .w"),
        (jnp.zeros(3), "only the file has your Mine"),
    ]:
        with pytest.raises(ValueError, match=message):
            ujax.load(path, like=like)


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ({"w": X[:2], "rate": ujax.decay(1, 0, 5)}, r"shape \(64, 3\), not \(2, 3\)"),
        ({"w": X}, "only the file has"),
        ({"w": X, "rate": ujax.decay(1, 0, 5, shape="linear")}, "shape is 'exponential'"),
    ],
)
def test_like_must_match(path, like, message):
    ujax.save(path, {"w": X, "rate": ujax.decay(1, 0, 5)})
    with pytest.raises(ValueError, match=message):
        ujax.load(path, like=like)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-5],
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content.replace(b"leaf", b"loaf"),
        lambda content: content.replace(b"F32", b"I32"),
        lambda content: b"",
        lambda content: b"name,value\n" * 9,
    ],
)
def test_a_damaged_file_is_refused(path, damage):
    ujax.save(path, {"w": X})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        ujax.load(path)


def test_foreign_newer_and_missing_files_are_told_apart(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        ujax.load(path)
    safetensors.numpy.save_file({"w": X}, path)
    with pytest.raises(ValueError, match="did not write"):
        ujax.load(path)
    ujax.save(path, X)
    rewrite(path, version="3")
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        ujax.load(path)


@pytest.mark.parametrize("name", ["this.Decay", "schedules.decay", "schedules.Gone"])
def test_a_file_can_name_only_ujaxs_own_records(path, name):
    ujax.save(path, ujax.decay(1, 0, 5))
    rewrite(path, "schedules.Decay", name)
    with pytest.raises(ValueError, match=f"has no {name}"):
        ujax.load(path)
    assert "this" not in sys.modules


def test_float64_is_never_silently_narrowed(path):
    with jax.enable_x64():
        ujax.save(path, jnp.array([0.1]))
    with pytest.raises(ValueError, match="jax_enable_x64"):
        ujax.load(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    ujax.save(path, X)
    with pytest.raises(ValueError, match="Only numbers"):
        ujax.save(path, dataclasses.make_dataclass("Plain", ["w"])(X))

    def disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        ujax.save(path, X + 1)
    assert list(path.parent.iterdir()) == [path] and np.array_equal(ujax.load(path), X)


RUN = """
import os, signal, jax, numpy as np, ujax

def run(checkpoint=None, die_at=-1):
    def monitor(state):
        die = lambda step: os.kill(os.getpid(), signal.SIGKILL) if step == die_at else None
        jax.debug.callback(die, state.step)
        return state.step

    x = np.random.default_rng(0).random((64, 6), np.float32)
    options = dict(hidden=4, latent=2, likelihood="bernoulli", epochs=9, batch_size=16)
    return ujax.vae.fit(jax.random.key(1), x, monitor=monitor, checkpoint=checkpoint, **options)
"""


def test_a_killed_run_resumes_and_ends_bit_for_bit_as_an_unbroken_one(path):
    killed = subprocess.run([sys.executable, "-c", f"{RUN}\nrun({str(path)!r}, die_at=24)"])
    assert killed.returncode != 0
    assert 0 < ujax.load(path)["run"]["state"].step < 24
    script = {}
    exec(RUN, script)
    # A run that began again would not have this mark in its history.
    saved = ujax.load(path)
    (watched,) = [leaf for leaf in saved["run"]["rest"] if leaf.ndim and leaf.dtype.kind == "i"]
    watched[0] = -5
    ujax.save(path, saved)

    (state, history), (unbroken, whole) = script["run"](path), script["run"]()
    assert history.monitor[0] == -5 and state.step == 36
    assert_close((state, history.loss), (unbroken, whole.loss), tol=0)


def test_divergence_names_the_step_and_keeps_the_last_good_checkpoint(path, key):
    def rate(step):
        return jnp.where(step < 10, 1e-3, 1e30)

    options = {"hidden": 4, "latent": 2, "likelihood": "gaussian", "learning_rate": rate}
    with pytest.raises(ujax.DivergedError, match=r"step 12.*learning_rate"):
        ujax.vae.fit(key, X, epochs=9, batch_size=16, checkpoint=path, **options)
    saved = safetensors.numpy.load_file(path)
    assert 0 < saved["['run']['state'].step"] <= 10
    assert all(np.isfinite(saved[name]).all() for name in saved if "['state']" in name)
