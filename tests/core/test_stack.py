import functools
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits, make_circles
from sklearn.metrics import adjusted_rand_score

import ujax
from contract import assert_close, contract
from ujax import hebb, kmeans, oja, readout, sanger, wta

HYBRID = ujax.stack(sanger, wta, readout)


def init_hybrid(key, x, y, rate=0.1, memory=1.0):
    middle = {"k": 4, "code": "soft", "learning_rate": rate}
    return HYBRID.init(key, x, [{"k": 3, "memory": memory}, middle, {"learning_rate": 0.1}], y=y)


TestContract = contract(
    SimpleNamespace(init=init_hybrid, update=HYBRID.update),
    labelled=True,
    sweep={"rate": [0.1, 0.2], "memory": [0.5, 1.0]},
)


def test_a_step_is_each_layers_step_on_the_new_code_below(key, rng):
    x = rng.normal(size=(30, 4))
    model = ujax.stack(sanger, wta)
    state = model.init(key, x, [{"k": 2}, {"k": 3}])
    lower, lower_info = sanger.update(state.layers[0], x)
    upper, upper_info = wta.update(state.layers[1], sanger.encode(lower, x))
    state, info = model.update(state, x)
    assert_close((state.layers, info.layers), ((lower, upper), (lower_info, upper_info)))
    assert_close(info.loss, upper_info.loss)
    assert_close(model.encode(state, x), wta.encode(upper, sanger.encode(lower, x)))
    assert model.predict_layers(state, x)[0] is None


def test_layers_of_prototypes_find_nested_clusters(key, rng):
    fine = np.arange(800) % 8
    x = np.c_[100 * (fine // 4) + 4 * (fine % 2), 20 * (fine // 2 % 2)] + rng.random((800, 2))
    model = ujax.stack(kmeans, kmeans, kmeans)
    state, histories = model.fit(key, x, [{"k": k, "code": "prototype"} for k in (8, 4, 2)])
    assert len(histories) == 3
    for level, labels in enumerate(model.predict_layers(state, x)):
        assert adjusted_rand_score(fine >> level, labels) == 1


@pytest.mark.parametrize("together", [False, True])
def test_a_hybrid_solves_what_a_linear_layer_cannot_from_a_few_labels(key, together):
    x, y = make_circles(600, noise=0.05, factor=0.4, random_state=0)
    few = np.where(np.arange(600) < 100, y, -1)
    model, options = ujax.stack(wta, readout), {"k": 16, "code": "soft"}
    if together:
        state = model.init(key, x, [options], y=few)
        state, _ = ujax.train(model.update, state, ujax.Batch(x, few), epochs=5)
    else:
        state, _ = model.fit(key, x, [options], y=few)
    assert np.mean(model.predict(state, x) == y) > 0.98
    assert np.mean(readout.predict(readout.fit(key, x, y)[0], x) == y) < 0.7


def test_fit_passes_weights_to_every_layer(key, rng):
    x, weight = rng.normal(size=(40, 3)) * [3, 2, 1], rng.integers(0, 3, 40)
    batch = ujax.Batch(np.where(weight[:, None], x, np.nan), x[:, 0] ** 2, weight)
    model = ujax.stack(sanger, readout)
    weighted, _ = model.fit(key, batch, [{"k": 2}])
    repeated, _ = model.fit(key, x.repeat(weight, 0), [{"k": 2}], y=batch.y.repeat(weight))
    assert_close(model.predict(weighted, x), model.predict(repeated, x), 1e-3)


def test_stacks_nest_and_take_a_users_rule(key, rng):
    x = rng.normal(size=(64, 4)).astype(np.float32)
    top = SimpleNamespace(
        init=lambda key, x: np.zeros(x.shape[1], np.float32),
        update=lambda total, x: (total + (x**2).sum(0), {}),
    )
    model = ujax.stack(ujax.stack(oja, sanger), top)
    state = model.init(key, x, [{"layers": [{"k": 3}, {"k": 2}]}])
    state, _ = ujax.train(model.update, state, x, batch_size=None)
    expected = np.linalg.eigvalsh(np.cov(x.T, bias=True))[:1:-1]
    np.testing.assert_allclose(state.layers[1] / 64, expected, rtol=1e-3)


def test_converge_settles_every_layer(key):
    x = load_digits().data
    model = ujax.stack(sanger, kmeans)
    state = model.init(key, x, [{"k": 4, "memory": 0.0}, {"k": 5}])
    state, history = ujax.converge(model.update, state, x, tol=1e-6)
    code, labels = np.asarray(model.inputs(state, x)[1]), np.asarray(model.predict(state, x))
    means = [code[labels == i].mean(0) for i in range(5)]
    assert history.converged
    np.testing.assert_allclose(state.layers[1].prototypes, means, atol=0.2)


def test_stacking_the_same_rules_again_causes_no_compile(key, rng, no_compiles):
    x = rng.normal(size=(32, 3))

    def run():
        model = ujax.stack(oja, wta)
        ujax.train(model.update, model.init(key, x, [{"k": 2}, {"k": 2}]), x)

    run()
    with no_compiles():
        run()


def test_a_saved_stack_opens_in_a_new_process(key, rng, tmp_path):
    ujax.save(tmp_path / "state", init_hybrid(key, rng.normal(size=(9, 4)), np.arange(9) % 2))
    script = "import sys, ujax; print(ujax.load(sys.argv[1]).layers[0].components.shape)"
    command = [sys.executable, "-c", script, tmp_path / "state"]
    assert subprocess.check_output(command, text=True).strip() == "(3, 4)"


def test_divergence_below_the_top_is_reported(key, rng):
    x = rng.normal(size=(320, 3))
    model = ujax.stack(hebb, wta)
    state = model.init(key, x, [{"learning_rate": 1e3}, {"k": 2}])
    with pytest.raises(ujax.DivergedError, match="learning_rate"):
        ujax.train(model.update, state, x)


def test_misuse_is_named(key):
    x, model = np.eye(3), ujax.stack(oja, oja)
    with pytest.raises(ValueError, match="at least one rule"):
        ujax.stack()
    with pytest.raises(ValueError, match="Layer 0 of the stack has no init"):
        ujax.stack(oja.init(key, x), oja)
    with pytest.raises(ValueError, match="a dict of options for each of the 2 rules"):
        model.init(key, x, {"k": 2})
    with pytest.raises(ValueError, match="state has 2 layers"):
        ujax.stack(oja).update(model.init(key, x), x)


def test_a_mixture_below_does_not_take_the_targets_for_its_components(key, rng):
    x = rng.normal(size=(60, 2))
    layers, y = ujax.stack(ujax.gmm, readout), np.int32(x[:, 0] > 0)
    state = layers.init(key, x, [{"k": 4}], y=y)
    expected, _ = ujax.gmm.update(state.layers[0], x)
    assert_close(layers.update(state, ujax.Batch(x, y))[0].layers[0], expected)
    assert_close(state.layers[0], layers.init(key, x, [{"k": 4}], y=1 - y).layers[0], tol=0)


@pytest.mark.parametrize("wrap", [lambda update: update, jax.jit], ids=["bare", "jitted"])
def test_a_stack_of_batch_rules_converges_on_batches_and_on_a_mesh(key, rng, mesh, wrap):
    x = np.float32(rng.normal(size=(600, 4)) * [4, 3, 1, 1])
    model = ujax.stack(ujax.stack(sanger, kmeans), kmeans)
    layers = [{"layers": [{"k": 2, "memory": 0.0}, {"k": 6, "code": "prototype"}]}, {"k": 2}]
    start = model.init(key, x, layers)
    expected = model.update(model.update(start, x)[0], x)[0]
    for data, where in ((np.split(x, [256, 512]), None), (x, mesh)):
        state, _ = ujax.converge(wrap(model.update), start, data, max_steps=2, tol=0, mesh=where)
        assert_close(state, expected, 1e-3)


def test_a_wrapper_that_changes_a_batch_rule_is_not_taken_for_it(key):
    @functools.wraps(kmeans.update)
    def shifted(state, batch):
        return kmeans.update(state, batch + 1)

    state, _ = ujax.converge(jax.jit(shifted), kmeans.init(key, [0, 2], 1), [0, 2])
    assert state.prototypes[0, 0] == 2
