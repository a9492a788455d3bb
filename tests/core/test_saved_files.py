"""Files that released versions wrote. Never regenerate them: add a migration instead.

`answers.json` holds what ujax 0.2.0 gave for each state on `ROWS`: its read-out, and the loss and
the read-out after one more `update`.
"""

import json
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from safetensors.numpy import load_file

import ujax
from contract import assert_close, plain, three_blobs

FOLDER = Path(__file__).parent / "saved/v1"
NAMES = sorted(path.stem for path in FOLDER.glob("*.safetensors"))
X, Y = three_blobs(labelled=True)
X = np.float32(X)
ROWS = X[:6]
READOUTS = {
    "anomaly": "score",
    "experts": "opinions",
    "gmm": "log_prob",
    "kmeans": "distortion",
    "lvq": "predict",
    "m1m2": "predict_proba",
    "m2": "predict_proba",
    "probe": "predict_proba",
    "som": "quantization_error",
    "tsvm": "decision_function",
    "vq": "distortion",
    "wta": "distortion",
}
LABELLED = {"experts", "lvq", "m1m2", "m2", "probe", "readout", "stack", "tsvm"}
NOISY = {"m1m2", "m2", "probe", "vae"}  # A step draws noise, whose stream a release may change.


def rule_of(name):
    if name.startswith("stack"):
        return ujax.stack(ujax.sanger, ujax.wta, ujax.readout)
    return getattr(ujax, name.split("-")[0])


def answers(name, state):
    family, rule = name.split("-")[0], rule_of(name)
    read = getattr(rule, READOUTS.get(family, "encode"))
    if family == "anomaly":
        return {"before": read(state, ROWS), "flags": rule.predict(state, 3 * ROWS)}
    later, info = rule.update(state, ujax.Batch(X, Y if family in LABELLED else None))
    return {"before": read(state, ROWS), "loss": info.loss, "after": read(later, ROWS)}


def state_in(name):
    """A file holds a state, or the state and history that a `fit` returned."""
    saved = ujax.load(FOLDER / f"{name}.safetensors")
    return saved[0] if type(saved) is tuple else saved


@pytest.mark.parametrize("name", NAMES)
def test_a_released_file_opens_whole_and_saves_again(name, tmp_path):
    path = FOLDER / f"{name}.safetensors"
    saved = ujax.load(path)
    tensors = load_file(path).items()  # `spare` has become a static field.
    stored = {tensor.tobytes() for name, tensor in tensors if not name.endswith(".hyper.spare")}
    assert stored <= {leaf.tobytes() for leaf in plain(saved)}
    ujax.save(tmp_path / "again", saved)
    for again in (ujax.load(path, like=saved), ujax.load(tmp_path / "again")):
        assert jax.tree.structure(again) == jax.tree.structure(saved)
        assert_close(again, saved, tol=0)


@pytest.mark.parametrize("name", NAMES)
def test_a_released_state_gives_its_answers_and_goes_on_training(name):
    state, family = state_in(name), name.split("-")[0]
    expected, found = json.loads((FOLDER / "answers.json").read_text())[name], answers(name, state)
    for what in ["before"] if family in NOISY else expected:
        np.testing.assert_allclose(found[what], expected[what], rtol=2e-3, atol=2e-4, err_msg=what)
    if family != "anomaly":
        data = ujax.Batch(X, Y if family in LABELLED else None)
        later, history = ujax.train(rule_of(name).update, state, data, batch_size=16)
        assert np.all(later.step == state.step + 3) and np.isfinite(history.loss).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gmm-1", {"k": 3}),
        ("kmeans-1", {"k": 4}),
        ("readout-1", {"y": Y}),
        ("sanger-1", {"k": 3, "spare": 1}),
        ("wta-1", {"k": 4}),
    ],
)
def test_a_released_state_opens_like_a_new_one(key, name, options):
    like = rule_of(name).init(key, X, **options)
    assert_close(ujax.load(FOLDER / f"{name}.safetensors", like=like), state_in(name), tol=0)


def test_a_released_state_with_the_users_own_code_opens_like_a_new_one(key):
    path = FOLDER / "schedule.state"
    like = ujax.sanger.init(key, X, 2, learning_rate=optax.constant_schedule(0.01))
    state = ujax.load(path, like=like)
    np.testing.assert_array_equal(state.mean, load_file(path)[".running.value"])
    assert ujax.sanger.update(state, X)[0].step == state.step + 1 == 2
    with pytest.raises(ValueError, match="like="):
        ujax.load(path)


def test_a_released_choice_of_k_opens_with_higher_scores_better():
    clusters, mixtures = (ujax.load(FOLDER / f"{name}.selection") for name in ("kmeans", "gmm"))
    for chosen in (clusters, mixtures):
        assert chosen.ks[chosen.scores.argmax()] == chosen.k
    assert clusters.inertia[clusters.ks == clusters.k].item() == pytest.approx(
        float(ujax.kmeans.inertia(clusters.state, X)), rel=1e-4
    )
    assert mixtures.covariance == mixtures.state.covariance
    assert -mixtures.scores.max() == pytest.approx(float(ujax.gmm.bic(mixtures.state, X)), rel=1e-3)


def test_the_state_of_a_large_released_k_means_run_is_salvaged(key, tmp_path):
    path, like = FOLDER / "bounds.checkpoint", ujax.kmeans.init(key, X, 3)
    centres = load_file(path)["['run']['state'].state.prototypes"]
    for state in (ujax.salvage(path), ujax.salvage(path, like), ujax.load(path)["run"]["state"]):
        np.testing.assert_array_equal(state.prototypes, centres)
    assert ujax.converge(ujax.kmeans.update, state, X)[1].converged
    copy = tmp_path / "run"
    copy.write_bytes(path.read_bytes())
    with pytest.raises(ValueError, match=r"cannot be verified.*ujax\.salvage"):
        ujax.kmeans.fit(key, X, 3, checkpoint=copy)
    with pytest.raises(ValueError, match="not a checkpoint"):
        ujax.salvage(FOLDER / "kmeans-1.safetensors")
