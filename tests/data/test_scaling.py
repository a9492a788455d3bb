import numpy as np
import pytest

from ujax.data import Scaling, scaling, standardize


def test_it_equals_float64_over_many_chunks_with_holes(rng, monkeypatch):
    monkeypatch.setattr(scaling, "_CHUNK_CELLS", 30)
    x = rng.normal(size=(200, 3)) * [1e-9, 1, 1e4] + [0, 5, 1.7e12]
    x[rng.random(x.shape) < 0.2] = x[:25, 1:] = np.nan
    z, found = standardize(x)
    np.testing.assert_allclose(found.center, np.nanmean(x, 0), rtol=1e-12)
    np.testing.assert_allclose(found.scale, np.nanstd(x, 0), rtol=1e-9)
    np.testing.assert_allclose(z, (x - np.nanmean(x, 0)) / np.nanstd(x, 0), atol=1e-6)


def test_timestamps_come_back_to_the_millisecond(rng):
    x = 1_700_000_000_000 + rng.integers(10_000, size=(50, 1))
    z, found = standardize(x)
    assert z.dtype == np.float32 and (found.undo(z).round() == x).all()


def test_a_constant_column_becomes_zero_and_infinity_is_named():
    z, found = standardize(np.full((7, 2), [0.1, 1.7e12]))
    assert not z.any() and found.scale.tolist() == [1, 1]
    with pytest.raises(ValueError, match="row 1, column 0"):
        Scaling.of([[1.0], [np.inf]])


def test_a_large_mapped_array_gives_a_mapped_one(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("ujax.data.scaling._LARGEST_LOADED", 10)
    np.save(tmp_path / "x.npy", x := rng.normal(size=(20, 2)))
    z, _ = standardize(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert isinstance(z, np.memmap)
    np.testing.assert_array_equal(z, standardize(x)[0])
