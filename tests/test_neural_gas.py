"""The worked example of docs/new-rule.md, run as it stands on the page."""

import re
from pathlib import Path
from types import ModuleType

import numpy as np

import ujax
from contract import FEATURES, contract, three_blobs

PAGE = (Path(__file__).parent.parent / "docs" / "new-rule.md").read_text("utf-8")
neural_gas = ModuleType("neural_gas")
exec(re.search(r'```python\n("""Neural gas.*?)```', PAGE, re.DOTALL)[1], vars(neural_gas))

TestContract = contract(neural_gas, k=4, sweep={"learning_rate": [0.1, 0.3], "reach": [0.5, 2]})


def test_single_rows_follow_the_equation_in_float64(key):
    x, _ = three_blobs(labelled=False)
    state = neural_gas.init(key, x, 4, learning_rate=0.3, reach=ujax.decay(2, 0.1, len(x)))
    w = np.array(state.prototypes, float)
    for step, row in enumerate(x):
        distance = np.linalg.norm(row - w, axis=1)
        nearer = np.array([np.sum(distance < own) for own in distance])
        reach = 2 * (0.1 / 2) ** (step / len(x))
        w += 0.3 * np.exp(-nearer / reach)[:, None] * (row - w)
        state, info = neural_gas.update(state, row[None])
        np.testing.assert_allclose(info.loss, distance.min() ** 2, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(state.prototypes, w, atol=1e-5)


def test_fit_finds_every_cluster_from_a_start_far_from_all(key, rng):
    centres = 10 * np.eye(4, FEATURES)
    truth = np.arange(400) % 4
    x = centres[truth] + rng.normal(size=(400, FEATURES))
    state, _ = neural_gas.fit(key, x, 4, start=rng.normal(50, 1, centres.shape))
    labels = np.asarray(neural_gas.encode(state, x)).argmax(1)
    assert ujax.metrics.adjusted_rand_index(truth, labels) == 1
    means = [x[labels == unit].mean(0) for unit in range(4)]
    np.testing.assert_allclose(state.prototypes, means, atol=0.15)
