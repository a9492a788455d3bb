import matplotlib.pyplot as plt
import numpy as np
import pytest

from ujax import som
from ujax.plot import maps


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def x(rng):
    return rng.normal(size=(30, 3)).astype(np.float32)


@pytest.fixture
def state(key, x):
    return som.init(key, x, (3, 4), lattice="hexagonal", start=x[:12])


@pytest.mark.parametrize(("lattice", "sides"), [("rectangular", 4), ("hexagonal", 6)])
def test_cells_tile_the_plane(lattice, sides, key, x):
    state = som.init(key, x, (3, 4), lattice=lattice, start=x[:12])
    paths = maps.cells(state, np.arange(12)).collections[0].get_paths()
    corners = [{tuple(point) for point in path.vertices.round(6)} for path in paths]
    assert {len(cell) for cell in corners} == {sides}
    shared = [[i, j] for i in range(12) for j in range(i, 12) if len(corners[i] & corners[j]) == 2]
    assert shared == state.lattice.edges.tolist()


def test_each_plot_shows_its_readout(state, x):
    planes = maps.component_planes(state, ["a", "$b", "c"])
    planes.canvas.draw()
    for ax, expected in [
        (maps.u_matrix(state), som.u_matrix(state)),
        (maps.hits(state, x), som.hits(state, x)),
        (maps.quantization_error(state, x), som.unit_errors(state, x)[0]),
        (maps.topographic_error(state, x), som.unit_errors(state, x)[1]),
        (planes.axes[1], state.prototypes[:, 1]),
    ]:
        np.testing.assert_array_equal(ax.collections[0].get_array(), np.ravel(expected))


def test_labels_and_the_net(state, x):
    ax = maps.unit_labels(state, x[:12], np.arange(12) % 2, names=["no", "yes"])
    assert [text.get_text() for text in ax.texts] == ["no", "yes"] * 6
    segments = maps.net(state).collections[0].get_segments()
    np.testing.assert_array_equal(segments, x[state.lattice.edges, :2])


def test_the_wrong_count_of_values_or_names(state):
    with pytest.raises(ValueError, match="12 units"):
        maps.cells(state, np.zeros(5))
    with pytest.raises(ValueError, match="3 features"):
        maps.component_planes(state, ["a"])


@pytest.mark.parametrize("lattice", ["rectangular", "hexagonal"])
def test_the_borders_of_a_lone_unit_are_its_sides(lattice, key, x):
    state = som.init(key, x, (4, 4), lattice=lattice, periodic=True, start=x[:16])
    tiles, lines = maps.borders(state, np.arange(16) == 5).collections
    corners = tiles.get_paths()[5].vertices.round(6).tolist()
    sides = sorted(sorted(corners[i : i + 2]) for i in range(len(corners) - 1))
    assert sorted(sorted(side.round(6).tolist()) for side in lines.get_segments()) == sides
    # Of a corner's neighbours, only two are beside it on the page.
    assert len(maps.borders(state, np.arange(16) == 0).collections[1].get_segments()) == 2


def test_metaclusters_are_tinted_and_numbered(state, x):
    ax = maps.metaclusters(state, x, 3)
    groups = np.ravel(som.metaclusters(state, x, 3))
    np.testing.assert_array_equal(ax.collections[0].get_array(), groups)
    for cluster, text in enumerate(ax.texts):
        unit = abs(state.lattice.positions - text.get_position()).sum(1).argmin()
        assert text.get_text() == str(cluster) and groups[unit] == cluster
    assert len(ax.texts) == 3


def test_a_profiles_wedges_grow_with_the_weights(state, x):
    ax = maps.profiles(state, ["a", "$b", "c"])
    ax.figure.canvas.draw()
    for wedges, w in zip(ax.collections[1:], x[:12].T, strict=True):
        reach = [np.linalg.norm(p.vertices[1] - p.vertices[0]) for p in wedges.get_paths()]
        np.testing.assert_allclose(reach / np.max(reach), (w - w.min()) / np.ptp(w), atol=1e-6)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "$b", "c"]
