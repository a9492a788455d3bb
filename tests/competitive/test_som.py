import jax
import numpy as np
import pytest
from minisom import MiniSom
from sklearn.datasets import load_digits

import ujax
from contract import contract
from ujax import som

TestOnline = contract(som, grid=(3, 4), sweep={"learning_rate": [0.1, 0.3], "sigma": [0.5, 2.0]})
TestBatchMap = contract(
    som, grid=(2, 3), lattice="hexagonal", learning_rate=None, sweep={"memory": [0.0, 1.0]}
)


@pytest.fixture
def square(rng):
    return rng.random((2000, 2), np.float32)


def squared_distances(x, w):
    return np.nansum((np.float64(x)[:, None] - np.float64(w)) ** 2, axis=2)


def lattice_distances(state):
    points = state.lattice.positions
    return np.linalg.norm(points[:, None] - points, axis=2)


@pytest.mark.parametrize("step", [som.update, som.update_by_row])
@pytest.mark.parametrize(
    ("lattice", "kind", "theirs", "ours"),
    [
        ("rectangular", "gaussian", 1.3, 1.3),
        ("hexagonal", "gaussian", 1.3, 1.3),
        ("rectangular", "bubble", 2, 1.5),  # MiniSom's bubble is a square: here 3 x 3.
    ],
)
def test_online_steps_equal_minisoms(step, lattice, kind, theirs, ours, key, rng):
    x = rng.normal(size=(5, 3))
    peer = MiniSom(
        6, 5, 3, theirs, 0.4, neighborhood_function=kind, topology=lattice, random_seed=0
    )

    def weights():  # MiniSom's first axis runs along a row.
        return peer.get_weights().transpose(1, 0, 2).reshape(30, 3)

    options = {"lattice": lattice, "neighborhood": kind, "sigma": ours, "learning_rate": 0.4}
    state = som.init(key, x, (5, 6), start=weights(), **options)
    for row in x:
        peer.update(row, peer.winner(row), 0, 1)
        state, _ = step(state, row[None])
        np.testing.assert_allclose(state.prototypes, weights(), atol=1e-6)


def test_by_row_equals_a_loop_of_updates(key, rng):
    x = rng.normal(size=(20, 3)).astype(np.float32)
    x[rng.random(x.shape) < 0.2] = np.nan
    weight = np.float32(np.arange(20) % 4)
    # In three columns the PCA start folds a torus flat, and rounding decides between its twins.
    options = {"lattice": "hexagonal", "periodic": True, "start": rng.normal(size=(16, 3))}
    start = state = som.init(key, x, (4, 4), steps=15, **options)
    losses = []
    for row in np.flatnonzero(weight):
        state, info = som.update(state, ujax.Batch(x[row, None], weight=weight[row, None]))
        losses.append(info.loss)
    fast, info = som.update_by_row(start, ujax.Batch(x, weight=weight))
    np.testing.assert_allclose(fast.prototypes, state.prototypes, atol=1e-5)
    np.testing.assert_allclose(info.loss, np.average(losses, weights=weight[weight > 0]), rtol=1e-4)
    assert fast.step == state.step == 15


@pytest.mark.parametrize("holes", [0, 0.3])
@pytest.mark.parametrize("rate", [None, 0.05])
def test_a_step_on_many_rows_equals_the_formula(rate, holes, key, rng):
    x = 100 + rng.normal(size=(60, 4)).astype(np.float32)
    x[rng.random(x.shape) < holes] = np.nan
    state = som.init(key, x, (4, 5), lattice="hexagonal", sigma=1.2, learning_rate=rate)
    w = np.float64(state.prototypes)
    f = np.exp(-(lattice_distances(state) ** 2) / 2.88)[:, squared_distances(x, w).argmin(1)]
    count = f @ ~np.isnan(x)
    mean = f @ np.nan_to_num(x) / count
    expected = mean if rate is None else w + np.minimum(1, rate * count) * (mean - w)
    np.testing.assert_allclose(som.update(state, x)[0].prototypes, expected, atol=1e-4)


def test_from_a_given_start_fit_is_repeated_update(key, square):
    start = square[:36]
    state = som.init(key, square, (6, 6), start=start, learning_rate=None, steps=4)
    for _ in range(4):
        state, _ = som.update(state, square)
    fitted, _ = som.fit(key, square, (6, 6), start=start, epochs=4)
    np.testing.assert_allclose(fitted.prototypes, state.prototypes, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 1, "start": "sample"}, {"batch_size": 32, "neighborhood": "bubble"}],
)
def test_a_sheet_unfolds_over_sorted_rows_as_over_shuffled(options, key, square):
    errors = []
    for x in (square, square[np.argsort(square[:, 0])]):
        state, _ = som.fit(key, x, (10, 10), **options)
        assert som.topographic_error(state, x) < 0.03
        errors.append(som.quantization_error(state, x))
    assert max(errors) < min(0.06, 1.05 * min(errors))


def test_a_ring_goes_once_round_a_circle(key, rng):
    angle = rng.uniform(0, 2 * np.pi, 500)
    state, _ = som.fit(key, np.c_[np.cos(angle), np.sin(angle)], 30, periodic=True)
    w = np.asarray(state.prototypes) @ [1, 1j]
    turns = np.angle(np.roll(w, 1) / w)
    assert abs(np.sign(turns).sum()) == 30 and np.isclose(abs(turns.sum()), 2 * np.pi)


def test_the_pca_start_spans_the_main_axes(key, rng):
    x = 7 + rng.normal(size=(400, 3)) * [1, 0.1, 5]
    w = np.asarray(som.init(key, x, (3, 5)).prototypes).reshape(3, 5, 3)
    variance, axes = np.linalg.eigh(np.cov(x.T, bias=True))
    np.testing.assert_allclose(w[1, 2], x.mean(0), atol=1e-4)
    for reach, i in ((w[1, 4] - w[1, 2], 2), (w[2, 2] - w[1, 2], 1)):
        np.testing.assert_allclose(abs(reach), abs(axes[:, i]) * variance[i] ** 0.5, atol=1e-3)


def test_schedules_resume_where_they_stopped(key, square):
    start = som.init(key, square, (4, 4), sigma=(2.0, 0.5), steps=201)
    half, _ = som.update_by_row(start, square[:100])
    assert half.sigma == pytest.approx(0.8)
    resumed, whole = (
        som.update_by_row(half, square[100:200]),
        som.update_by_row(start, square[:200]),
    )
    np.testing.assert_allclose(resumed[0].prototypes, whole[0].prototypes, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"batch_size": 1}])
def test_a_sweep_of_fits_equals_separate_fits(options, key, square):
    def run(sigma):
        state, _ = som.fit(key, square, (4, 4), sigma=(sigma, 0.5), epochs=2, **options)
        return som.quantization_error(state, square)

    np.testing.assert_allclose(ujax.sweep(run, sigma=[1.0, 3.0]), [run(1.0), run(3.0)], rtol=1e-3)


@pytest.mark.parametrize("step", [som.update, som.update_by_row])
def test_gradients_equal_finite_differences(step, key, square):
    @jax.jit
    def error(rate):
        state = som.init(key, square, (3, 3), start=square[:9], learning_rate=rate)
        return som.quantization_error(step(state, square[10:16])[0], square[:50])

    slope = (error(0.101) - error(0.099)) / 0.002
    np.testing.assert_allclose(jax.grad(error)(0.1), slope, rtol=0.02)


@pytest.mark.parametrize(
    ("grid", "lattice", "periodic"),
    [
        ((3, 8), "hexagonal", False),
        ((8, 3), "hexagonal", False),
        ((4, 7), "hexagonal", True),
        ((5, 4), "rectangular", False),
    ],
)
def test_readouts_equal_brute_force(grid, lattice, periodic, key, rng):
    x, y = rng.normal(size=(200, 3)).astype(np.float32), 3 + 2 * rng.integers(3, size=200)
    state = som.init(key, x, grid, lattice=lattice, periodic=periodic, start="sample")
    w, k = np.asarray(state.prototypes), state.lattice.units
    distances = squared_distances(x, w) ** 0.5
    first, second = distances.argsort(1)[:, :2].T
    linked = np.zeros((k, k), bool)
    linked[tuple(state.lattice.edges.T)] = True
    linked |= linked.T
    torn = ~(linked if lattice == "hexagonal" else lattice_distances(state) < 1.5)[first, second]

    np.testing.assert_array_equal(som.predict(state, x), first)
    np.testing.assert_array_equal(som.encode(state, x), np.eye(k)[first])
    assert som.quantization_error(state, x) == pytest.approx(distances.min(1).mean())
    assert som.topographic_error(state, x) == pytest.approx(torn.mean())
    expected = [
        (
            np.sum(first == i),
            distances[first == i, i].mean(),
            torn[first == i].mean(),
            np.linalg.norm(w[linked[i]] - w[i], axis=1).mean(),
            np.bincount(y[first == i]).argmax(),
            w[i, 1],
        )
        for i in range(k)
    ]
    actual = som.hits(state, x), *som.unit_errors(state, x), som.u_matrix(state)
    actual += som.unit_labels(state, x, y), som.component_planes(state)[1]
    np.testing.assert_allclose(actual, np.transpose(expected).reshape(-1, *grid), atol=1e-5)


def test_a_unit_with_no_votes_takes_the_nearest_label(key):
    state = som.init(key, [0.0, 9.0], 4, start=[0.0, 7.0, 2.0, 9.0])
    assert som.unit_labels(state, [0.0, 7.0, 9.0], [5, -1, 2]).tolist() == [[5, 2, 5, 2]]


@pytest.mark.parametrize("options", [{}, {"batch_size": 1, "epochs": 5}])
def test_missing_cells_are_imputed_better_than_by_the_mean(options, key, rng):
    x = load_digits().data.astype(np.float32)
    holes = rng.random(x.shape) < 0.3
    holes[0] = True
    holed = np.where(holes, np.nan, x)
    state, _ = som.fit(key, holed, (10, 10), **options)
    filled = np.asarray(som.impute(state, holed))
    np.testing.assert_array_equal(filled[~holes], x[~holes])
    assert np.mean((filled - x)[holes] ** 2) < 0.6 * np.mean((x.mean(0) - x)[holes] ** 2)
    assert som.predict(state, holed)[0] == -1 and som.hits(state, holed).sum() == len(x) - 1
    expected = np.sqrt(squared_distances(holed[1:], state.prototypes).min(1)).mean()
    assert som.quantization_error(state, holed) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("batch_size", [None, 1, 3])
def test_one_epoch_is_finite_and_changes_the_map(batch_size, key, square):
    state, _ = som.fit(key, square[:3], (2, 2), start=square[3:7], epochs=1, batch_size=batch_size)
    assert np.isfinite(state.prototypes).all() and (state.prototypes != square[3:7]).all()


@pytest.mark.parametrize("scale", [1e-5, 1])
def test_starved_units_stay_in_the_box(scale, key, rng):
    x, start = scale * (5 + rng.random((3, 2))), scale * (5 + rng.random((400, 2)))
    state, _ = som.fit(key, x, (20, 20), sigma=0.3, start=start)
    assert (state.prototypes >= 5 * scale).all() and (state.prototypes <= 6 * scale).all()
    assert som.quantization_error(state, x) < 1e-2 * scale


@pytest.mark.parametrize("x", [[[2.0, 3.0]], [[2.0, 3.0]] * 5])
def test_a_map_of_one_point_lies_on_it(x, key):
    np.testing.assert_allclose(som.fit(key, x, (3, 3))[0].prototypes, [[2, 3]] * 9)


@pytest.mark.parametrize("batch_size", [None, 1])
def test_large_close_values_do_not_cancel(batch_size, key):
    x = np.repeat(np.float32([-30001, -30000, 30000, 30001]), 25)
    start = [-30001.3, -29999.7, 29999.7, 30001.3]
    rate = None if batch_size is None else 1.0
    state, _ = som.fit(key, x, 4, sigma=0.0, start=start, learning_rate=rate, epochs=3)
    assert som.quantization_error(state, x) == 0


def test_narrow_integers_do_not_wrap(key):
    x = np.repeat(np.uint8([0, 32, 224]), 10)
    state, _ = som.fit(key, x, 2, sigma=0.0, start=np.uint8([0, 224]))
    np.testing.assert_allclose(state.prototypes[:, 0], [16, 224])


def test_a_running_mean_does_not_stall(key):
    state = som.init(key, [1.0], 1, learning_rate=None, memory=1.0)
    state, _ = som.update(state, ujax.Batch(np.ones((1, 1)), weight=np.array([2.0**24])))
    state, _ = jax.lax.scan(som.update, state, np.full((1000, 1, 1), 2.0))
    assert float(state.prototypes[0, 0]) - 1 == pytest.approx(5.96e-5, abs=2e-7)


def test_units_of_measure_a_constant_column_and_zero_weights_change_nothing(key, square):
    x = square[:300] * np.float32([2, 1])
    expected = som.predict(som.fit(key, x, (4, 4))[0], x)
    for changed in (x * 1e-5, x * 1e5, np.c_[x, np.full(300, 7, np.float32)]):
        np.testing.assert_array_equal(
            som.predict(som.fit(key, changed, (4, 4))[0], changed), expected
        )
    padded, _ = som.fit(key, np.r_[x, x + 99], (4, 4), weight=np.repeat([1, 0], 300))
    plain, _ = som.fit(key, x, (4, 4), weight=np.ones(300))
    np.testing.assert_array_equal(padded.prototypes, plain.prototypes)


def test_a_million_rows_need_no_rows_by_units_matrix(key, rng):
    def run(x):
        state, _ = som.fit(key, x, (50, 50))
        return som.topographic_error(state, x)

    compiled = jax.jit(run).lower(jax.ShapeDtypeStruct((10**6, 3), np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 200e6


def test_new_data_of_one_shape_compiles_nothing(key, square, no_compiles):
    def run(x, sigma):
        for options in ({}, {"batch_size": 1}):
            som.quantization_error(som.fit(key, x, (10, 10), sigma=sigma, **options)[0], x)

    run(square, (3, 1))
    with no_compiles():
        run(square + 1, (2.5, 0.7))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[1.0, np.inf]], {}, "infinity"),
        ([[1.0, np.nan], [2.0, np.nan]], {}, "Column 1"),
        (np.zeros((0, 2)), {}, "no rows"),
        (np.zeros((2, 2, 2)), {}, "rows, features"),
        ([1.0], {"sigma": -1}, "sigma"),
        ([1.0], {"sigma": (2, -1)}, "sigma"),
        ([1.0], {"sigma": [1, 2, 3]}, "sigma"),
        ([1.0], {"learning_rate": -0.1}, "learning_rate"),
        ([1.0], {"learning_rate": 0.1, "memory": 0.5}, "memory"),
        ([1.0], {"neighborhood": "hat"}, "neighborhood"),
        ([1.0], {"start": "zeros"}, "start"),
        ([1.0], {"start": np.zeros((3, 1))}, "start"),
        ([1.0], {"epochs": 0}, "epochs"),
        ([1.0], {"batch_size": 0}, "batch_size"),
        ([1.0], {"weight": [-1]}, "weight"),
    ],
)
def test_bad_input(x, options, message, key):
    with pytest.raises(ValueError, match=message):
        som.fit(key, x, (2, 2), **options)


def test_a_readout_refuses_the_wrong_width(key, square):
    with pytest.raises(ValueError, match="3 columns"):
        som.predict(som.init(key, square, (4, 4)), np.zeros((2, 3)))


def test_gradients_pass_through_a_fit_of_the_batch_map(key, rng):
    x = np.float32(rng.normal(size=(600, 2)) + 20 * (np.arange(600) % 2)[:, None])

    @jax.jit
    def spread(sigma):
        return som.fit(key, x, 2, sigma=(2.0, sigma), epochs=3)[0].prototypes.std()

    slope = (spread(0.61) - spread(0.59)) / 0.02
    np.testing.assert_allclose(jax.grad(spread)(0.6), slope, rtol=0.01)


@pytest.mark.parametrize("batch_size", [None, 1, 16])
def test_a_cosine_map_sees_only_directions(batch_size, key, rng):
    angle = rng.uniform(0, 2, 200)
    x = np.float32(np.c_[np.cos(angle), np.sin(angle)])
    stretched = np.r_[x * np.float32(2.0 ** rng.integers(-9, 9, (200, 1))), [[0, 0]]]
    state, _ = som.fit(key, stretched, 10, sigma=(2, 0.3), metric="cosine", batch_size=batch_size)
    w = np.asarray(state.prototypes)
    np.testing.assert_allclose(np.linalg.norm(w, axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(abs(np.diff(np.arctan2(*w.T[::-1]))), 0.2, atol=0.08)
    np.testing.assert_array_equal(som.predict(state, stretched), [*(x @ w.T).argmax(1), -1])
    assert som.hits(state, stretched).sum() == 200


def test_a_cosine_map_imputes_at_the_rows_own_length(key):
    state = som.init(key, np.eye(4), 2, metric="cosine", start=[[1, 1, 1, 1], [1, -1, 1, -1]])
    np.testing.assert_allclose(som.impute(state, [[30, -30, 30, np.nan]]), [[30, -30, 30, -30]])


def test_readouts_weigh_the_rows_of_a_batch(key):
    state = som.init(key, [0.0, 9.0], 2, start=[0.0, 9.0])
    rows = ujax.Batch(np.float32([1, 2, 2, 9, np.inf]), [0, 1, 1, 1, 1], [5, 1, 1, 3, 0])
    assert som.hits(state, rows).tolist() == [[7, 3]]
    assert som.quantization_error(state, rows) == pytest.approx(0.9)
    assert som.unit_labels(state, rows).tolist() == [[0, 1]]
