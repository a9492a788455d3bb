"""Models that ujax 0.2.0 fitted to saved/0.2/train.csv, with its answers for new.csv."""

import json
from pathlib import Path

import numpy as np
import pytest

from ujax.data import TableModel

SAVED = Path(__file__).parent / "saved" / "0.2"
ANSWERS = json.loads((SAVED / "answers.json").read_text())


@pytest.mark.parametrize("name", ANSWERS)
def test_a_released_model_gives_the_answers_that_it_gave(name, tmp_path):
    TableModel.load(SAVED / f"{name}.model").save(tmp_path / "again")
    for path in (SAVED / f"{name}.model", tmp_path / "again"):
        model = TableModel.load(path)
        results = model.apply(model.read(SAVED / "new.csv"))
        assert list(results) == list(ANSWERS[name])
        for column, expected in ANSWERS[name].items():
            if results[column].dtype.kind == "f":
                found = results[column].filled(np.nan)
                np.testing.assert_allclose(found, np.array(expected, float), rtol=2e-4, atol=1e-4)
            else:
                assert results[column].tolist() == expected
