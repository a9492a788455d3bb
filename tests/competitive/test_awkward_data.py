"""What every fit of units must withstand: far rows, weights, names, new lengths and more cores."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import ujax
from ujax import lvq, som, vq, wta
from ujax.competitive.som import batch_map

KEY = jax.random.key(0)
IRISES, SPECIES = load_iris(return_X_y=True)
FITS = {
    "wta": lambda x, y, **more: wta.fit(KEY, x, 3, **more)[0],
    "batch map": lambda x, y, **more: som.fit(KEY, x, (3, 4), **more)[0],
    "online map": lambda x, y, **more: som.fit(KEY, x, (3, 4), batch_size=1, **more)[0],
    "lvq": lambda x, y, **more: lvq.fit(KEY, x, y, per_class=2, **more)[0],
    "vq": lambda x, y, **more: vq.fit(KEY, x, 3, **more)[0],
}
READOUTS = {"wta": wta.predict, "lvq": lvq.predict, "vq": vq.compress}
every_fit = pytest.mark.parametrize("name", FITS)


def read(name, state, x):
    return np.ravel(READOUTS.get(name, som.predict)(state, x))


def error(state, x):
    """The mean distance to the nearest prototype, in float64."""
    return np.linalg.norm(x[:, None] - np.float64(state.prototypes), axis=2).min(1).mean()


def with_stray(x, value=999_999, row=7):
    x = x.copy()
    x[row, 1] += value
    return x


@pytest.fixture(scope="module")
def blobs():
    rng = np.random.default_rng(0)
    y = rng.integers(8, size=20_000)
    return np.float32(10 * rng.normal(size=(8, 4))[y] + rng.normal(size=(len(y), 4))), y


@every_fit
def test_the_unit_of_weights_changes_nothing(name, rng):
    weight = rng.integers(1, 4, size=150)
    expected = FITS[name](IRISES, SPECIES, weight=weight).prototypes
    for unit in (1000, 1 / 150):
        actual = FITS[name](IRISES, SPECIES, weight=unit * weight).prototypes
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@every_fit
def test_columns_are_matched_by_name_and_their_order_changes_nothing(name):
    frame = pd.DataFrame(IRISES, columns=list("abcd"))
    turned = frame[list("dbac")]
    state = FITS[name](frame, SPECIES)
    np.testing.assert_array_equal(read(name, state, turned), read(name, state, IRISES))
    other = FITS[name](turned, SPECIES)
    assert error(other, turned.to_numpy()) == pytest.approx(error(state, IRISES), rel=0.01)


@every_fit
def test_repeated_or_reordered_rows_and_a_faint_column_change_little(name, rng):
    expected = error(FITS[name](IRISES, SPECIES), IRISES)
    for rows in (rng.permutation(150), np.tile(np.arange(150), 2)[:250]):
        assert error(FITS[name](IRISES[rows], SPECIES[rows]), IRISES) < 1.1 * expected
    wider = np.c_[IRISES, 0.01 * rng.normal(size=150)]
    assert error(FITS[name](wider, SPECIES), wider) < 1.1 * expected


@every_fit
def test_new_row_counts_compile_nothing(name, no_compiles):
    def run(rows):
        x, y = IRISES[:rows], SPECIES[:rows]
        state = FITS[name](x, y)
        read(name, state, x)
        if name == "wta":
            wta.inertia(state, x), wta.dead_units(state, x)
        elif name == "lvq":
            lvq.accuracy(state, x, y)
        elif name == "vq":
            vq.from_bytes(vq.to_bytes(state, x)), vq.decompress(state, vq.compress(state, x))
        else:
            som.unit_errors(state, x), som.hits(state, x), som.unit_labels(state, x, y)

    run(150)
    with no_compiles():
        run(131), run(144)


def test_the_batch_map_takes_a_repeated_row_as_a_weight(rng):
    times, start = rng.integers(1, 4, size=150), IRISES[:120:10]
    weighted = FITS["batch map"](IRISES, None, weight=times, start=start)
    repeated = FITS["batch map"](IRISES.repeat(times, 0), None, start=start)
    np.testing.assert_allclose(weighted.prototypes, repeated.prototypes, atol=1e-4)


def test_a_stray_cell_sets_no_scale():
    stray = with_stray(IRISES)
    assert wta.init(KEY, stray, 3).variance == pytest.approx(IRISES.var(0).sum(), rel=0.01)
    assert abs(wta.init(KEY, stray, 3, start="gaussian").prototypes).max() < 15
    clean, start = (som.init(KEY, x, (3, 4)).prototypes for x in (IRISES, stray))
    np.testing.assert_allclose(start, clean, atol=0.05)


@pytest.mark.parametrize("per_class", [1, 2])
def test_a_stray_cell_costs_a_classifier_no_prototype(per_class):
    state, _ = lvq.fit(KEY, with_stray(IRISES), SPECIES, per_class=per_class)
    assert abs(state.prototypes).max() < 10 and lvq.accuracy(state, IRISES, SPECIES) > 0.92


def test_sampled_steps_bear_a_stray_as_full_ones_do(blobs):
    x = with_stray(blobs[0])
    full, _ = som.fit(KEY, x, (10, 10), start=som.init(KEY, x, (10, 10)).prototypes)
    assert error(som.fit(KEY, x, (10, 10))[0], blobs[0]) < 1.02 * error(full, blobs[0])


@pytest.mark.parametrize("rows", [20_000, 70_000])
def test_a_far_row_gets_a_code_and_costs_no_other(rows, blobs):
    x, y = (np.resize(part, (rows, *part.shape[1:])) for part in blobs)
    best = sum(x[y == blob].var(0).sum() * np.sum(y == blob) for blob in range(8))
    x = with_stray(x, 1e4)
    for seed in range(4):
        state, _ = vq.fit(jax.random.key(seed), x, 9)
        assert np.sum(np.asarray(vq.distortion(state, x))) < 1.01 * best


def test_a_codec_of_lognormal_rows_is_near_a_full_search(rng):
    x = np.float32(rng.lognormal(sigma=2, size=(20_000, 4)))
    searched = ujax.kmeans.inertia(ujax.kmeans.fit(KEY, x, 64)[0], x)
    assert np.sum(np.asarray(vq.distortion(vq.fit(KEY, x, 64)[0], x))) < 1.3 * searched


def test_a_codec_never_ends_worse_than_its_start(rng):
    x = np.float32(rng.normal(size=(20_000, 4)))
    good, _ = ujax.kmeans.fit(KEY, x, 64)
    state, _ = vq.fit(KEY, x, 64, start=good.prototypes)
    assert np.sum(np.asarray(vq.distortion(state, x))) <= ujax.kmeans.inertia(good, x) * (1 + 1e-5)


def test_the_cores_change_no_result(blobs, monkeypatch):
    x = blobs[0]
    one_program = som.fit(KEY, x, (10, 10), epochs=6)[0].prototypes
    monkeypatch.setattr(batch_map, "_LEAST_SHARED_NANOSECONDS", 0)
    monkeypatch.setattr("ujax.core.passes.block_length", lambda *_: 768)
    found = []
    for cores in (1, 3):
        monkeypatch.setattr("ujax.core.limits.cores", lambda cores=cores: cores)
        found.append([som.fit(KEY, x, (10, 10), epochs=6)[0], vq.fit(KEY, x, 9, subspaces=2)[0]])
    for alone, shared in zip(*found, strict=True):
        np.testing.assert_array_equal(alone.prototypes, shared.prototypes)
    np.testing.assert_allclose(found[0][0].prototypes, one_program, atol=0.02)


def test_kinds_of_label():
    hidden = np.arange(150) % 3 == 0
    expected = FITS["lvq"](IRISES, np.where(hidden, -1, SPECIES))
    wrong = np.where(hidden, 0, SPECIES)
    for y in (pd.Series(wrong, dtype="Int64").mask(hidden), np.ma.array(wrong, mask=hidden)):
        np.testing.assert_array_equal(FITS["lvq"](IRISES, y).prototypes, expected.prototypes)
    with pytest.raises(ValueError, match="y > 0"):
        FITS["lvq"](IRISES, np.where(SPECIES, 1, -1))
    assert set(FITS["lvq"](IRISES, 5000 * SPECIES).labels.tolist()) == {0, 5000, 10_000}


def test_a_map_too_large_for_memory_is_refused_at_once(monkeypatch):
    monkeypatch.setenv("UJAX_MEMORY_GB", "8")
    with pytest.raises(ValueError, match="4,000,000 units"):
        som.fit(KEY, IRISES, (2000, 2000))
