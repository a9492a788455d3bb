import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ujax.competitive import lattice

SHAPES = [
    ((3, 8), "hexagonal", False),
    ((8, 3), "hexagonal", False),
    ((4, 7), "hexagonal", True),
    ((4, 5), "rectangular", False),
    ((5, 3), "rectangular", True),
    (9, "rectangular", True),
    ((6, 1), "rectangular", False),
]


def plane_distances(sheet):
    """Between the drawn positions, to the nearest of the copies that tile the plane."""
    points = sheet.positions
    period = np.array([sheet.columns, sheet.rows * (0.75**0.5 if sheet.hexagonal else 1)])
    shifts = itertools.product([-1, 0, 1] if sheet.periodic else [0], repeat=2)
    gaps = [points[:, None] - points + period * shift for shift in shifts]
    return np.linalg.norm(gaps, axis=-1).min(0)


@pytest.mark.parametrize("shape", SHAPES)
def test_distances_and_edges_are_those_of_the_plane(shape):
    sheet = lattice.make(*shape)
    expected, unit = plane_distances(sheet), jnp.arange(sheet.units)
    squared = sheet.squared_distance(unit[:, None], unit[None])
    np.testing.assert_allclose(squared, expected**2, atol=1e-5)
    np.testing.assert_array_equal(sheet.edges, np.argwhere(np.triu(np.isclose(expected, 1))))


@pytest.mark.parametrize("shape", SHAPES[:3])
def test_interior_hexagons_have_six_neighbours(shape):
    sheet = lattice.make(*shape)
    degree = np.bincount(sheet.edges.ravel()).reshape(shape[0])
    assert ((degree if sheet.periodic else degree[1:-1, 1:-1]) == 6).all()


@pytest.mark.parametrize("kind", ["gaussian", "bubble"])
@pytest.mark.parametrize("shape", SHAPES)
def test_smoothing_equals_the_full_matrix(shape, kind, rng):
    sheet = lattice.make(*shape)
    r, values = plane_distances(sheet), rng.normal(size=(sheet.units, 3)).astype(np.float32)
    f = np.exp(-(r**2) / 8) if kind == "gaussian" else 1.0 * (r < 2.001)
    smooth = jax.jit(lattice.smooth, static_argnames="kind")
    np.testing.assert_allclose(smooth(sheet, values, 2.0, kind), f @ values, atol=1e-5)
    np.testing.assert_allclose(smooth(sheet, values, 0.0, kind), values, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((3, 4), "hexagonal", True), "even number of rows"),
        (((2, 2, 2),), "grid"),
        (((0, 3),), "grid"),
        ((2.5,), "grid"),
        (((3, 3), "round"), "lattice"),
    ],
)
def test_bad_lattices(arguments, message):
    with pytest.raises(ValueError, match=message):
        lattice.make(*arguments)
