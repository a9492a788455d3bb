"""Every `fit` takes a mesh, and a file that it does not load."""

import jax
import numpy as np
import pytest

import ujax
from contract import assert_close
from ujax.metrics import adjusted_rand_index

rng = np.random.default_rng(0)
Y = np.sort(rng.integers(3, size=1003))
X = np.float32(rng.normal(size=(len(Y), 4)) + 8 * np.eye(3, 4)[Y])
FEW = np.where(np.arange(len(Y)) % 50, -1, Y)
SMALL = {"epochs": 10, "hidden": 16, "batch_size": 59}


def case(name, *, always=False, **options):
    return pytest.param(name, options, id=name, marks=() if always else pytest.mark.exhaustive)


CLASSIFIERS = [
    case("kmeans", always=True, k=3),
    case("kmeans", k=3, metric="cosine", batch_size=59),
    case("gmm", k=3, restarts=1),
    case("gmm", k=3, y=FEW, batch_size=59),
    case("som", always=True, grid=3, sigma=(1.0, 0.1)),
    case("som", grid=3, sigma=(1.0, 0.1), batch_size=1),
    case("wta", k=3),
    case("lvq", y=FEW, per_class=1),
    case("readout", y=FEW),
    case("experts", y=Y, k=2, epochs=5, restarts=1),
    case("tsvm", y=FEW, landmarks=30, epochs=20),
    case("m2", y=FEW, learning_rate=0.03, **SMALL),
    case("m1m2", y=FEW, learning_rate=0.03, **SMALL),
]
CODERS = [case("sanger", k=2), case("oja", k=2), case("vq", k=3), case("vae", **SMALL)]


def fit(name, x, **options):
    return getattr(ujax, name).fit(jax.random.key(0), x, **options)[0]


@pytest.mark.parametrize(("name", "options"), CLASSIFIERS + CODERS)
def test_a_fit_on_a_mesh_equals_one_on_a_device(name, options, mesh):
    read = getattr(getattr(ujax, name), "predict", None) or getattr(ujax, name).encode
    split, whole = fit(name, X, mesh=mesh, **options), fit(name, X, **options)
    assert_close(read(split, X), read(whole, X), tol=1e-2)


@pytest.mark.parametrize(("name", "options"), CLASSIFIERS)
def test_a_fit_on_a_sorted_file_finds_the_classes(name, options, streamed):
    x = streamed(X)
    assert adjusted_rand_index(getattr(ujax, name).predict(fit(name, x, **options), x), Y) > 0.98


@pytest.mark.parametrize(("name", "options"), CODERS)
def test_a_fit_on_a_sorted_file_codes_as_well_as_in_memory(name, options, streamed):
    rule = getattr(ujax, name)

    def error(x):
        state = fit(name, x, **options)
        code = rule.encode(state, x)
        return np.mean((X - (code if name == "vq" else rule.decode(state, code))) ** 2)

    assert error(streamed(X)) < 1.2 * error(X)


@pytest.mark.exhaustive
def test_anomalies_in_a_file_are_scored_inside_the_sample_and_outside(key, streamed):
    x = X.copy()
    x[::101] += 30 * rng.normal(size=x[::101].shape)
    scores = ujax.anomaly.fit(key, streamed(x))[1].scores
    assert set(np.argsort(scores)[-10:].tolist()) == set(range(0, len(x), 101))


@pytest.mark.exhaustive
def test_a_stack_fits_on_shared_rows(key, mesh):
    model = ujax.stack(ujax.sanger, ujax.kmeans)
    state, _ = model.fit(key, ujax.shard(X, mesh), [{"k": 2}, {"k": 3}])
    assert adjusted_rand_index(model.predict(state, X), Y) == 1
