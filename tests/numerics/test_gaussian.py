"""The Gaussian kernels against float64, on each of their three methods."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from ujax.mixture.gmm import posterior
from ujax.numerics.gaussian import expansion, missing, passes
from ujax.numerics.gaussian.density import factorize, prepare

K, D = 5, 6
LARGE = 20_011  # Enough rows for the expansion, in tiles that don't divide them.

moments = jax.jit(passes.moments, static_argnums=(0, 5))


def mixture(rng, form, rows, far=0.0):
    """Kernel arguments, the same in float64 with every covariance a full matrix, and rows."""
    weights = np.float32(rng.dirichlet(np.full(K, 5.0)))
    means = np.float32(rng.normal(size=(K, D)) + 100)
    means[0] += far
    roots = rng.normal(size=(1 if form == "tied" else K, D, D)) / 2
    stored = np.float32(roots @ roots.mT + 0.2 * np.eye(D))
    matrices = np.broadcast_to(stored, (K, D, D)) * (np.eye(D) if form == "diag" else np.ones(1))
    if form == "diag":
        stored = np.diagonal(stored, axis1=1, axis2=2)
    which, noise = rng.integers(K, size=rows), rng.normal(size=(rows, D, 1))
    x = np.float32(means[which] + (np.linalg.cholesky(matrices)[which] @ noise)[:, :, 0])
    return jax.jit(prepare)(weights, means, stored), (weights, np.float64(means), matrices), x


def reference(model, x, weight, form):
    """The textbook E step, one pattern of missing cells at a time."""
    first, second, mass, total = np.zeros((K, D)), np.zeros((K, D, D)), np.zeros(K), 0
    for hole in np.unique(np.isnan(x), axis=0):
        at, seen = (np.isnan(x) == hole).all(1), ~hole
        joint, filled, unknown = [], [], np.zeros((K, D, D))
        for j, (share, mean, cov) in enumerate(zip(*model, strict=True)):
            residual, inner = x[at][:, seen] - mean[seen], cov[np.ix_(seen, seen)]
            density = multivariate_normal.logpdf(residual, cov=inner) if seen.any() else 0
            joint.append(np.log(share) + density + np.zeros(at.sum()))
            gain = cov[:, seen] @ np.linalg.inv(inner)
            filled.append(residual @ gain.T)
            unknown[j] = cov - gain @ cov[seen]
        r = softmax(joint, axis=0) * weight[at]
        mass, first = mass + r.sum(1), first + np.einsum("kn,knd->kd", r, filled)
        second += np.einsum("kn,kni,knj->kij", r, filled, filled)
        second += r.sum(1)[:, None, None] * unknown
        total += logsumexp(joint, axis=0) @ weight[at]
    shaped = {"full": second, "tied": second.sum(0)[None], "diag": np.einsum("kii->ki", second)}
    return (mass, first, shaped[form]), total


@pytest.mark.parametrize("form", ["full", "tied", "diag"])
@pytest.mark.parametrize(("rows", "holes"), [(300, 0.0), (LARGE, 0.0), (5000, 0.4)])
def test_moments_and_likelihood_equal_float64(rng, form, rows, holes):
    for far in (0.0, 300.0, 30_000.0):
        g, model, x = mixture(rng, form, rows, far)
        x[rng.random(x.shape) < holes] = np.nan
        weight = np.float32(rng.random(rows))
        found, total = moments(posterior, g, x, None, weight, holes > 0)
        expected, expected_total = reference(model, x, weight, form)
        assert total / weight.sum() == pytest.approx(expected_total / weight.sum(), abs=5e-5)
        for part, exact in zip(found, expected, strict=True):
            np.testing.assert_allclose(part, exact, atol=1e-4 * rows / K)


def test_filled_cells_equal_float64_on_many_rows(rng):
    """The shape is one that jaxlib 0.10.2 miscompiles, if it may fuse a product with its sum."""
    means, x = np.float32(rng.normal(size=(7, 12))), np.float32(rng.normal(size=(8192, 12)))
    g = prepare(jnp.full(7, 1 / 7), jnp.asarray(means), jnp.ones((7, 12)))
    x[:, -1] = np.nan
    shares = softmax(-((x[:, None, :-1] - means[:, :-1]) ** 2).sum(2) / 2, axis=1)
    filled = jax.jit(passes.fill, static_argnums=0)(lambda joint: posterior(joint)[0], g, x)
    np.testing.assert_allclose(filled[:, -1], shares @ means[:, -1], atol=1e-4)


def test_a_shared_basis_is_projected_out_of_many_rows(rng):
    """Tiles of 1 × 6 × 2512 beside 5 × 6 × 2512 are another shape that jaxlib 0.10.2 gets wrong."""
    g, model, x = mixture(rng, "tied", 2512)
    x[:, 2] = np.nan
    found = jax.jit(lambda g, x: posterior(missing.complete(g, x).log_joint)[1])(g, x)
    expected = reference(model, x, np.ones(2512), "tied")[1]
    assert np.mean(np.float64(found)) == pytest.approx(expected / 2512, abs=5e-5)


@pytest.mark.parametrize("width", [1, 7, 24, 25, 130])
def test_factors_and_their_inverses_equal_float64(rng, width):
    roots = rng.normal(size=(3, width, 2 * width + 2)) * 10.0 ** rng.integers(-4, 5, (width, 1))
    exact = np.linalg.cholesky(roots @ roots.mT)
    factor, inverse = jax.jit(factorize)(np.float32(roots @ roots.mT))
    scale = np.linalg.norm(exact, axis=2, keepdims=True)
    np.testing.assert_allclose(factor / scale, exact / scale, atol=1e-5)
    np.testing.assert_allclose(np.float64(inverse) @ exact - np.eye(width), 0, atol=1e-4)


def test_every_core_can_factorise_a_wide_mixture_at_once():
    """On a whole stack LAPACK would wait for XLA's threads, all of which would be waiting too."""
    text = jax.jit(factorize).lower(jax.ShapeDtypeStruct((16, 200, 200), "float32")).as_text()
    calls = [line for line in text.splitlines() if "@lapack" in line]
    assert calls and not any("16x200x200" in line for line in calls)


def test_only_narrow_components_far_from_each_other_leave_the_fast_path():
    means = jnp.array([[0.0, 0.0], [3.0, 0.0], [3.0, 3.0]])

    @jax.jit
    def sharp(variances):
        g = prepare(jnp.ones(3) / 3, means, variances[:, None, None] * jnp.eye(2)[None])
        return expansion.expand(g).sharp

    assert sharp(jnp.array([1, 1e-6, 1])).tolist() == [False, False, False]
    assert sharp(jnp.array([1, 1e-6, 1e-6])).tolist() == [False, True, True]


@pytest.mark.parametrize(("rows", "holes"), [(LARGE, 0.0), (50, 0.3)])
def test_the_gradient_by_the_means_is_the_whitened_first_moment(rng, rows, holes):
    g, model, x = mixture(rng, "full", rows)
    x[rng.random(x.shape) < holes] = np.nan
    weight = np.ones(rows, np.float32) / rows

    def likelihood(means):
        return passes.moments(posterior, g._replace(means=means), x, None, weight)[1]

    first = reference(model, x, weight, "full")[0][1]
    expected = np.linalg.solve(model[2], first[:, :, None])[:, :, 0]
    np.testing.assert_allclose(jax.jit(jax.grad(likelihood))(g.means), expected, atol=1e-4)


def test_scratch_memory_does_not_grow_with_the_rows():
    k, d = 256, 8
    g = jax.eval_shape(prepare, jnp.ones(k), jnp.ones((k, d)), jnp.ones((k, d, d)))

    def scratch(rows):
        x, weight = (jax.ShapeDtypeStruct(shape, "float32") for shape in ((rows, d), (rows,)))
        compiled = moments.lower(posterior, g, x, None, weight, None).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(10**7) < scratch(10**5) + 2**20 < 2**26
