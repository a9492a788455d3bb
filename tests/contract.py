"""What every rule promises. A rule joins with one line in its test file:

TestContract = contract(wta, k=4, sweep={"learning_rate": [0.1, 0.3]})
"""

import jax
import jax.numpy as jnp
import numpy as np

import ujax
from ujax.core.batch import summed

STEPS, ROWS, FEATURES = 3, 16, 5


def three_blobs(labelled):
    rng = np.random.default_rng(0)
    y = np.arange(STEPS * ROWS) % 3
    x = 2 * rng.normal(size=(3, FEATURES))[y] + rng.normal(size=(len(y), FEATURES))
    return x, y if labelled else None


def plain(tree):
    is_key = lambda leaf: jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)  # noqa: E731
    leaves = map(jnp.asarray, jax.tree.leaves(tree))
    return [np.array(jax.random.key_data(leaf) if is_key(leaf) else leaf) for leaf in leaves]


def assert_close(actual, expected, tol=1e-4):
    for a, b in zip(plain(actual), plain(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=tol, atol=tol)


def contract(rule, *, sweep, labelled=False, noisy=False, data=None, tol=1e-4, **options):
    """The test class for `rule`, whose `init` takes `options`.

    sweep: two values for each of some numeric arguments of `init`.
    labelled: pass `y` to `init` and in each batch.
    noisy: a step draws noise for each row, so repeating a row is not the same as weight 2.
    data: `(x, y)` with at least 48 rows, in place of three blobs.
    """
    rows, labels = three_blobs(labelled) if data is None else data

    def init(dtype=np.float32, **changes):
        given = {} if labels is None else {"y": labels}
        return rule.init(jax.random.key(0), rows.astype(dtype), **given, **options | changes)

    def batches(dtype=np.float32):
        whole = ujax.Batch(rows.astype(dtype), labels, np.ones(len(rows), dtype))
        return jax.tree.map(lambda a: a[: STEPS * ROWS].reshape(STEPS, ROWS, *a.shape[1:]), whole)

    def loop(state, stacked):
        infos = []
        for step in range(STEPS):
            state, info = rule.update(state, jax.tree.map(lambda a, i=step: a[i], stacked))
            infos.append(info)
        return state, jax.tree.map(lambda *leaves: np.stack(leaves), *infos)

    def with_extra_row(weight, fill=None):
        """Each batch's first row again at the end, with its cells set to `fill` if given."""
        extra = jax.tree.map(lambda a: np.concatenate([a, a[:, :1]], axis=1), batches())
        extra.weight[:, -1] = weight
        if fill is not None:
            extra.x[:, -1] = fill
        return extra

    def signature(state):
        return jax.tree.structure(state), [jax.typeof(leaf) for leaf in jax.tree.leaves(state)]

    class Contract:
        def test_update_is_pure_and_keeps_tree_shapes_and_dtypes(self):
            state = init()
            before = plain(state)
            (first, info), again = loop(state, batches()), loop(state, batches())
            assert_close((first, info), again, tol=0)
            assert_close(state, before, tol=0)
            assert signature(first) == signature(state)
            assert np.all(first.step == state.step + STEPS)
            assert info.loss.shape == (STEPS,) and np.isfinite(info.loss).all()
            moved = zip(plain(first), before, strict=True)
            assert any(a.dtype.kind == "f" and not np.array_equal(a, b) for a, b in moved)

        def test_scan_equals_a_loop(self):
            state = init()
            assert_close(jax.lax.scan(rule.update, state, batches()), loop(state, batches()), tol)

        def test_a_sweep_equals_separate_runs(self):
            swept = ujax.sweep(
                lambda **values: jax.lax.scan(rule.update, init(**values), batches()), **sweep
            )
            for index in np.ndindex(*map(len, sweep.values())):
                values = {name: sweep[name][i] for name, i in zip(sweep, index, strict=True)}
                member = [leaf[index] for leaf in plain(swept)]
                assert_close(member, loop(init(**values), batches()), tol)

        def test_new_hyperparameter_values_cause_no_compile(self, no_compiles):
            loop(init(**{name: values[0] for name, values in sweep.items()}), batches())
            with no_compiles():
                for cast in (lambda value: value, np.float64):
                    loop(
                        init(**{name: cast(values[1]) for name, values in sweep.items()}), batches()
                    )

        def test_a_row_of_weight_0_changes_nothing(self):
            state = init()
            padded = loop(state, with_extra_row(0, fill=np.nan))
            assert_close(padded, loop(state, with_extra_row(0) if noisy else batches()), tol)

        def test_four_devices_equal_one(self, mesh):
            state, odd = init(), with_extra_row(1)
            each = [jax.tree.map(lambda a, i=step: a[i], odd) for step in range(STEPS)]
            split, _ = ujax.train(rule.update, state, each, mesh=mesh)
            assert_close(split, loop(state, odd)[0], tol)
            if summed(rule.update):
                split, _ = ujax.converge(rule.update, state, each[0], max_steps=1, mesh=mesh)
                assert_close(split, rule.update(state, each[0])[0], tol)

        def test_float64_with_x64_on(self):
            with jax.enable_x64():
                start = init(np.float64)
                state, info = loop(start, batches(np.float64))
                assert signature(state) == signature(start)
                floats = {leaf.dtype for leaf in plain((state, info)) if leaf.dtype.kind == "f"}
                assert floats == {np.dtype(np.float64)} and np.isfinite(info.loss).all()

        def test_a_saved_state_opens_whole(self, tmp_path):
            state, _ = loop(init(), batches())
            ujax.save(tmp_path / "state", state)
            is_ours = type(state).__module__.startswith("ujax.")
            loaded = ujax.load(tmp_path / "state", like=None if is_ours else init())
            assert signature(loaded) == signature(state)
            assert_close(loaded, state, tol=0)

        if not noisy:

            def test_weight_2_equals_a_repeated_row(self):
                state, doubled = init(), batches()
                doubled.weight[:, 0] = 2
                assert_close(loop(state, doubled), loop(state, with_extra_row(1)), tol)

        if "k" in options:

            def test_active_j_equals_k_j(self):
                j = options["k"] - 1
                masked, small = loop(init(active=j), batches()), loop(init(k=j), batches())
                for whole, part in zip(plain(masked), plain(small), strict=True):
                    assert_close(whole[tuple(map(slice, part.shape))], part, tol)

    return Contract
