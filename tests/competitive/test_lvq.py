import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits

import ujax
from contract import contract
from ujax import lvq

VARIANTS = ["lvq1", "olvq1", "lvq2", "lvq2.1", "lvq3", "glvq"]

TestGLVQ = contract(
    lvq, labelled=True, per_class=2, sweep={"learning_rate": [0.1, 0.3], "steepness": [2.0, 5.0]}
)


def on_a_line(variant, **options):
    """Class 0 has prototypes at -10 and 0, and class 1 at 10 and 30."""
    start = [-10.0, 0.0, 10.0, 30.0]
    options = {"variant": variant, "start": start, "learning_rate": 0.1} | options
    return lvq.init(jax.random.key(0), start, [0, 0, 1, 1], per_class=2, **options)


def row(x, y):
    return ujax.Batch(np.float32([[x]]), np.int32([y]))


@pytest.mark.parametrize("step", [lvq.update, lvq.update_by_row])
@pytest.mark.parametrize(
    ("variant", "x", "y", "expected"),
    [
        ("lvq1", 4, 0, [-10, 0.4, 10, 30]),
        ("lvq1", 4, 1, [-10, -0.4, 10, 30]),
        ("lvq1", 4, -1, [-10, 0, 10, 30]),
        # 4 / 6 is above 0.7 / 1.3 and so in the window, although its square is not.
        ("lvq2", 4, 1, [-10, -0.4, 9.4, 30]),
        ("lvq2", 4, 0, [-10, 0, 10, 30]),
        ("lvq2", 3, 1, [-10, 0, 10, 30]),
        ("lvq2.1", 4, 1, [-10, -0.4, 9.4, 30]),
        ("lvq2.1", 4, 0, [-10, 0.4, 10.6, 30]),
        ("lvq2.1", 3, 0, [-10, 0, 10, 30]),
        ("lvq2.1", -4, 0, [-10, 0, 10, 30]),
        ("lvq3", 4, 0, [-10, 0.4, 10.6, 30]),
        ("lvq3", -2, 0, [-9.92, -0.02, 10, 30]),
        ("lvq3", -4, 1, [-10, 0, 10, 30]),
        ("glvq", 5, 0, [-10, 0.5, 10.5, 30]),
    ],
)
def test_steps_worked_out_on_paper(step, variant, x, y, expected):
    state, _ = step(on_a_line(variant), row(x, y))
    np.testing.assert_allclose(state.prototypes[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("step", [lvq.update, lvq.update_by_row])
def test_olvq1_slows_when_right_and_speeds_up_to_its_cap_when_wrong(step):
    state = on_a_line("olvq1", learning_rate=0.5)
    # The rates used are 1/2, 1/3, 1/4, 1/3, 1/2 and 1/2.
    for x, y, expected in [(2, 0, 1), (4, 0, 2), (-2, 1, 3), (0, 1, 4), (6, 1, 3), (1, 0, 2)]:
        state, _ = step(state, row(x, y))
        assert state.prototypes[1, 0] == pytest.approx(expected)


def test_glvq_descends_its_cost():
    def cost(w):
        right, wrong = (-4 - w[2]) ** 2, (-4 - w[1]) ** 2
        return jax.nn.sigmoid(2 * (right - wrong) / (right + wrong))

    state = on_a_line("glvq", steepness=2.0)
    w = state.prototypes[:, 0]
    moved, info = lvq.update(state, row(-4, 1))
    scale = 0.1 * 2 * (14**2 + 4**2) / 2
    np.testing.assert_allclose(moved.prototypes[:, 0], w - scale * jax.grad(cost)(w), atol=1e-5)
    assert info.loss == 1


@pytest.mark.parametrize("variant", VARIANTS)
def test_by_row_equals_a_loop_of_updates(variant, key, rng):
    x, y = rng.normal(size=(40, 1, 3)).astype(np.float32), rng.integers(-1, 3, size=(40, 1))
    weight, rate = np.float32(np.arange(40) % 3)[:, None], ujax.decay(0.3, 0.01, 20)
    start = lvq.init(key, x[:, 0], y[:, 0], variant=variant, learning_rate=rate, start="sample")
    rows = ujax.Batch(x, y, weight)
    used = jax.tree.map(lambda part: part[(y[:, 0] >= 0) & (weight[:, 0] > 0)], rows)
    expected, infos = jax.lax.scan(lvq.update, start, used)
    actual, info = lvq.update_by_row(start, jax.tree.map(lambda part: part[:, 0], rows))
    np.testing.assert_allclose(actual.prototypes, expected.prototypes, atol=1e-4)
    assert actual.step == expected.step
    assert info.loss == pytest.approx(np.average(infos.loss, weights=used.weight[:, 0]))


@pytest.mark.parametrize("step", [lvq.update, lvq.update_by_row])
@pytest.mark.parametrize("variant", VARIANTS)
def test_prototypes_of_two_classes_on_one_point_stay_there(step, variant):
    state, info = step(on_a_line(variant, start=[3.0] * 4), row(3, 1))
    assert (state.prototypes == 3).all() and np.isfinite(info.loss)


def test_every_variant_beats_class_means_on_the_digits_and_the_default_leads(key):
    x, y = load_digits(return_X_y=True)
    x = x[:, 1::2]
    means = np.stack([x[::2][y[::2] == digit].mean(0) for digit in range(10)])
    baseline = np.mean(((x[1::2, None] - means) ** 2).sum(2).argmin(1) == y[1::2])
    scores = {
        variant: lvq.accuracy(lvq.fit(key, x[::2], y[::2], variant=variant)[0], x[1::2], y[1::2])
        for variant in VARIANTS
    }
    assert min(scores.values()) > baseline + 0.03
    assert scores["glvq"] > max(scores.values()) - 0.01


@pytest.fixture
def blobs(rng):
    y = np.repeat([1, 2, 30], [40, 40, 1])
    return (np.c_[y % 4, y % 2] * 10 + rng.normal(size=(81, 2)) + 20 * (y > 2)[:, None]), y


@pytest.mark.parametrize("batch_size", [1, 16])
@pytest.mark.parametrize("scale", [1e-5, 1, 1e5])
def test_predictions_are_in_the_callers_labels_at_any_scale(batch_size, scale, blobs, key):
    x, y = blobs
    state, _ = lvq.fit(key, scale * x, y, batch_size=batch_size)
    np.testing.assert_array_equal(lvq.predict(state, scale * x), y)


def test_unlabelled_rows_and_zero_weights_are_ignored(blobs, key):
    x, y = blobs
    expected = lvq.fit(key, x, y)[0].prototypes
    more = np.r_[x, x + 500]
    unlabelled, _ = lvq.fit(key, more, np.r_[y, np.full(81, np.nan)])
    weighted, _ = lvq.fit(key, ujax.Batch(more, np.r_[y, y], np.repeat([1, 0], 81)))
    np.testing.assert_allclose(unlabelled.prototypes, expected, atol=1e-4)
    np.testing.assert_allclose(weighted.prototypes, expected, atol=1e-4)


def test_traced_labels_need_classes(blobs, key):
    x, y = blobs[0], np.unique(blobs[1], return_inverse=True)[1]
    state = jax.jit(lambda y: lvq.fit(key, x, y, classes=3)[0])(y)
    np.testing.assert_array_equal(lvq.predict(state, x), y)
    assert jax.eval_shape(lambda key: lvq.init(key, x, y), key).labels.shape == (12,)
    with pytest.raises(ValueError, match="classes="):
        jax.jit(lambda y: lvq.init(key, x, y))(y)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": [0, np.nan, 1]}, "NaN"),
        ({"y": None}, "y is missing"),
        ({"y": [0, 1]}, "3 rows"),
        ({"y": [1, -1, 1]}, "two classes"),
        ({"y": [-1, -1, -1]}, "no labelled rows"),
        ({"y": [0, 0.5, 1]}, "row 1"),
        ({"y": ["a", "b", "a"]}, "encode them"),
        ({"y": np.eye(3)}, "one class a row"),
        ({"y": [0, 1, 2], "classes": 2}, "raise classes"),
        ({"classes": 3}, "no row of class 2"),
        ({"per_class": 0}, "per_class"),
        ({"variant": "lvq4"}, "variant"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"window": 2}, "window"),
        ({"start": [0, 1]}, "start"),
    ],
)
def test_bad_input(changes, message, key):
    with pytest.raises(ValueError, match=message):
        lvq.fit(key, **{"x": [0, 1, 2], "y": [0, 1, 1]} | changes)
