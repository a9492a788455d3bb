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
