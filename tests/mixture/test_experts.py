import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import ujax
from contract import assert_close, contract
from ujax import experts

TestContract = contract(experts, k=3, labelled=True, sweep={"learning_rate": [0.01, 0.03]})


@pytest.fixture
def pieces(rng):
    """Two lines with a jump between them, in awkward units, and which line each row is on."""
    x = rng.uniform(-1, 1, 256)
    y = np.where(x < 0, 2 * x + 1, -x - 1) + 0.05 * rng.normal(size=256)
    return 1e4 + 1e3 * x, 1e-3 * y, x < 0


@pytest.mark.parametrize("objective", ["competitive", "cooperative"])
def test_the_loss_is_the_papers(key, pieces, objective):
    x, y, _ = pieces
    state = experts.init(key, x, y, 3, objective=objective)
    p, outputs = np.asarray(experts.gating(state, x)), np.asarray(experts.opinions(state, x))
    errors, width = (y[:, None] - outputs) / y.std(), 1 + 0.01
    if objective == "competitive":
        expected = -np.log(np.sum(p * norm.pdf(errors, scale=width), axis=1))
    else:
        expected = -norm.logpdf(np.sum(p * errors, axis=1), scale=width)
    loss = experts.update(state, ujax.Batch(x[:, None], y))[1].loss
    assert loss == pytest.approx(expected.mean(), rel=1e-4)


def test_competing_experts_take_a_piece_each_and_skip_unknown_targets(key, pieces):
    x, y, left = pieces
    state, history = experts.fit(key, x, np.where(np.arange(256) % 4, y, np.nan), 2)
    assert np.median(np.abs(experts.predict(state, x) - y)) < 0.05e-3
    assert abs(np.mean(np.asarray(experts.gating(state, x)).argmax(1) == left) - 0.5) > 0.48
    assert history.used[-1] == pytest.approx(2, abs=0.1)
    with pytest.raises(ValueError, match="float targets"):
        experts.predict_proba(state, x)


@pytest.mark.parametrize(("part", "stray"), [(0, 9999), (0, -1e15), (1, 99999), (1, 1e15)])
def test_a_stray_cell_in_x_or_y_spoils_no_other_row(key, rng, part, stray):
    x = rng.uniform(-1, 1, 256)
    y = np.where(x < 0, 2 * x + 1, -x - 1)
    dirty = [x.copy(), y.copy()]
    dirty[part][0] = stray
    state, _ = experts.fit(key, *dirty, 2)
    assert np.median(np.abs(experts.predict(state, x) - y)) < 0.01


def test_missing_classes_are_unlabelled_however_they_are_marked(key, rng):
    x, y, hidden = rng.normal(size=(20, 2)), np.arange(20) % 2, np.arange(20) < 5
    expected = experts.init(key, x, np.where(hidden, -1, y), 2)
    for marked in (pd.Series(y, dtype="Int64").mask(hidden), np.ma.array(y, mask=hidden)):
        state = experts.init(key, x, marked, 2)
        assert state.classes == 2
        assert_close(state, expected, tol=0)
    with pytest.raises(ValueError, match="only classes 0 to 1"):
        ujax.train(experts.update, expected, ujax.Batch(x, y + 1))


@pytest.mark.parametrize("objective", ["competitive", "cooperative"])
def test_linear_experts_solve_xor_in_the_callers_labels(key, rng, objective):
    x = rng.normal(size=(1024, 2))
    y = 1 + (x[:, 0] * x[:, 1] > 0)
    some = np.where(np.arange(512) % 4, y[:512], -1)
    state, _ = experts.fit(key, x[:512], some, 2, objective=objective)
    assert np.mean(experts.predict(state, x[512:]) == y[512:]) > 0.95
    np.testing.assert_allclose(experts.predict_proba(state, x[512:]).sum(1), 1, rtol=1e-5)


def test_your_own_expert_learns_several_outputs(key, rng):
    x = rng.uniform(-2, 2, 256)
    y = np.column_stack([np.sin(2 * x), x**2])
    network = nn.Sequential([nn.Dense(8), nn.tanh, nn.Dense(2)])
    state, _ = experts.fit(key, x, y, 2, expert=network)
    assert np.abs(experts.predict(state, x) - y).mean() < 0.05


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": None}, "y must hold"),
        ({"y": [0.0, 1.0, np.inf]}, "y holds infinity"),
        ({"y": [np.nan] * 3}, "NaN in every row"),
        ({"y": [-1] * 3}, "no labelled rows"),
        ({"y": [250_000, 310_000, 90_000]}, "astype"),
        ({"y": [0, 1, 2], "classes": 2}, "only classes 0 to 1"),
        ({"y": [-1, 1, 1]}, "only -1 and 1"),
        ({"y": 1.7e12 + 1e4 * np.arange(3)}, "cannot resolve"),
        ({"objective": "friendly"}, "objective must be"),
        ({"gate": nn.Dense(2)}, "gate must return"),
    ],
)
def test_bad_input_is_named(key, changes, message):
    with pytest.raises(ValueError, match=message):
        experts.fit(key, **{"x": np.eye(3), "y": [0, 1, 0], "k": 2} | changes)
