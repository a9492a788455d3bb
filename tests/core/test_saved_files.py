"""States that released versions wrote. Never regenerate them: add a migration instead."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import ujax
from contract import STEPS, plain

FILES = sorted(Path(__file__).parent.glob("saved/*/*.safetensors"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_state_opens_whole(path):
    state = ujax.load(path)
    assert np.all(state.step >= STEPS)
    stored = {tensor.tobytes() for tensor in load_file(path).values()}
    assert stored <= {leaf.tobytes() for leaf in plain(state)}
