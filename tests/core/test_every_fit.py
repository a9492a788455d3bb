"""What holds for every family: one vocabulary, one reading of frames and labels, few compiles."""

import inspect

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import ujax
from contract import assert_close
from ujax.core import targets

SMALL = {"hidden": 4, "epochs": 1}
FITS = {
    "kmeans": ({"k": 3}, "predict"),
    "wta": ({"k": 3}, "predict"),
    "som": ({"grid": (2, 3)}, "predict"),
    "vq": ({"k": 3}, "compress"),
    "sanger": ({"k": 2}, "encode"),
    "oja": ({"k": 2}, "encode"),
    "gmm": ({"k": 3}, "log_prob"),
    "anomaly": ({}, "score"),
    "vae": (SMALL, "encode"),
    "lvq": ({"y": ..., "epochs": 1}, "predict"),
    "readout": ({"y": ...}, "predict"),
    "experts": ({"y": ..., "k": 2, "epochs": 1, "restarts": 1}, "predict"),
    "tsvm": ({"y": ..., "epochs": 1, "landmarks": 8}, "predict"),
    "m2": ({"y": ..., **SMALL}, "predict"),
    "m1m2": ({"y": ..., **SMALL, "m1": SMALL}, "predict"),
}
SLOW = ("oja", "vae", "experts", "tsvm", "m2", "m1m2")
EVERY = [pytest.param(name, marks=[pytest.mark.exhaustive] * (name in SLOW)) for name in FITS]
SUPERVISED = [name for name in FITS if "y" in FITS[name][0]]


def table(rows):
    y = np.arange(rows) % 3
    return np.float32(np.random.default_rng(rows).normal(size=(rows, 3)) + 6 * np.eye(3)[y]), y


def fit(name, x, y=None):
    options = FITS[name][0] | ({"y": y} if name in SUPERVISED else {})
    state, _ = getattr(ujax, name).fit(jax.random.key(0), x, **options)
    return lambda rows: getattr(getattr(ujax, name), FITS[name][1])(state, rows)


@pytest.mark.parametrize("name", EVERY)
def test_new_lengths_compile_nothing_and_frames_are_matched_by_name(name, no_compiles):
    def run(rows):
        x, y = table(rows)
        frame = pd.DataFrame(x, columns=["a", "b", "c"])
        read = fit(name, frame, y)
        return x, frame, read, read(frame)

    run(450)
    with no_compiles():
        for rows in (451, 477, 499):
            x, frame, read, expected = run(rows)
    for same in (x, frame[["c", "a", "b"]], pl.from_numpy(x[:, ::-1], ["c", "b", "a"])):
        assert_close(read(same), expected, tol=0)
    assert_close(read(ujax.Batch(frame.assign(extra="text"))), expected, tol=0)
    with pytest.raises(ValueError, match=r"others: \['z'\]"):
        read(frame.rename(columns={"a": "z"}))


def test_the_loops_and_traced_read_outs_match_frames_too(key):
    frame = pd.DataFrame(table(60)[0])
    state, mixed = ujax.kmeans.init(key, frame, 3), frame[[2, 0, 1]]
    runs = [ujax.converge(ujax.kmeans.update, state, rows) for rows in (frame, mixed, [mixed])]
    assert_close(runs[1:], runs[:1] * 2)
    traced = jax.jit(lambda state: ujax.kmeans.predict(state, mixed))(state)
    assert_close(traced, ujax.kmeans.predict(state, frame), tol=0)
    renamed = frame.rename(columns={0: "other"})
    named = ujax.kmeans.init(key, frame.rename(columns={0: "first"}), 3)
    assert np.isnan(jax.jit(lambda state: ujax.kmeans.inertia(state, renamed))(named))
    plain = state.replace(header=None)
    runs = [ujax.converge(ujax.kmeans.update, plain, [frame, rows]) for rows in (frame, mixed)]
    assert_close(*runs)


@pytest.mark.parametrize("name", FITS)
def test_help_shows_every_option_and_others_are_refused(name):
    function = getattr(ujax, name).fit
    options = inspect.signature(function).parameters
    assert {"weight", "mesh"} <= options.keys()
    assert not any(option.kind is option.VAR_KEYWORD for option in options.values())
    with pytest.raises(TypeError, match="epoch"):
        function(None, None, epoch=3)


@pytest.mark.parametrize("name", ["kmeans", "wta", "som", "sanger", "gmm"])
def test_epochs_alone_bound_the_passes(key, name):
    _, history = getattr(ujax, name).fit(key, table(450)[0], **FITS[name][0], epochs=3)
    assert history.loss.shape == (3,)


@pytest.mark.parametrize("name", SUPERVISED)
def test_classes_of_minus_and_plus_1_are_refused(name):
    x, y = table(60)
    with pytest.raises(ValueError, match="-1 means unlabelled"):
        fit(name, x, 2 * (y > 0) - 1)


@pytest.mark.parametrize(
    "y",
    [
        pd.array([2, None, 0], "Int64"),
        pd.Series([2, None, 0], dtype="UInt8"),
        pd.DataFrame({"y": pd.array([2, None, 0], "Int32")}),
        pd.Series(pd.Categorical([2, None, 0])),
        pl.Series([2, None, 0]),
        np.ma.masked_array([2, 1, 0], [0, 1, 0]),
        np.array([2, -1, 0], ">i2"),
        [2, None, 0],
        pd.Series([2, pd.NA, 0]),
    ],
)
def test_integers_with_gaps_are_classes(y):
    read = targets.read(y)
    assert read.dtype == np.int32 and read.ravel().tolist() == [2, -1, 0]


def test_swapped_bytes_are_read_right(key):
    x = table(60)[0]
    state, history = ujax.kmeans.fit(key, x, 3)
    assert_close(ujax.kmeans.fit(key, x.astype(">f4"), 3), (state, history), tol=0)
    assert_close(*(ujax.kmeans.distortion(state, rows) for rows in (x.astype(">f4"), x)), tol=0)


def test_an_array_of_images_gets_advice_that_works(key):
    images = np.ones((5, 2, 2, 3))
    with pytest.raises(ValueError, match=r"x\.reshape\(-1, 12\)"):
        ujax.kmeans.predict(ujax.kmeans.init(key, images.reshape(5, 12), 1), images)
