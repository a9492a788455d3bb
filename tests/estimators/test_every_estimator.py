"""What all the estimators share. One table serves every test, so each rule compiles once."""

import functools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import estimator_checks

import ujax.sklearn as estimators
from contract import assert_close
from ujax.core.source import Source

EPOCH = 1_700_000_000_000
GROUP = np.arange(96) // 32
NAMES = np.array(["early", "None", "late"])[GROUP]
_rng = np.random.default_rng(0)
# Only the time tells the groups apart, and float32 would round it to one value.
TIME = EPOCH + 10_000 * GROUP + _rng.integers(-300, 300, 96)
TABLE = pd.DataFrame({"time": TIME, "noise": _rng.normal(size=96)})

NETWORKS = "ExpertsRegressor", "ExpertsClassifier", "VAE", "M2Classifier"
SMALL = {"hidden": 16, "epochs": 300, "learning_rate": 0.01, "batch_size": 96}
MAKERS = {
    "KMeans": {"n_clusters": 3},
    "CompetitiveLearning": {"n_clusters": 3},
    "SelfOrganizingMap": {"grid": 3, "sigma": (1.0, 0.1)},
    "VectorQuantizer": {"n_codes": 3},
    "LVQ": {"per_class": 1},
    "Oja": {"n_components": 1},
    "Sanger": {"n_components": 1},
    "GaussianMixture": {"n_components": 3, "means_init": TABLE[::32]},
    "AnomalyDetector": {},
    "ExpertsClassifier": {"n_experts": 2, "n_init": 1, "epochs": 200, "batch_size": 96},
    "ExpertsRegressor": {"n_experts": 2, "n_init": 1, "epochs": 200, "batch_size": 96},
    "VAE": {**SMALL, "beta": 0.05, "hidden": 64},  # 16 units fail to learn on many seeds.
    "M2Classifier": SMALL,
    "M1M2Classifier": SMALL,
}


def each(*names, but=(), slow=()):
    """One test for each estimator. Oja and M1+M2 add little to Sanger and M2 but compiling."""
    marks = dict.fromkeys(["Oja", "M1M2Classifier", *slow], pytest.mark.exhaustive)
    chosen = [name for name in names or MAKERS if name not in but]
    return pytest.mark.parametrize(
        "name", [pytest.param(n, marks=marks.get(n, ())) for n in chosen]
    )


def make(name):
    return getattr(estimators, name)(**MAKERS[name], random_state=0)


def targets(model):
    return NAMES if is_classifier(model) else TIME if is_regressor(model) else None


@functools.cache
def fitted(name):
    model = make(name)
    return model.fit(TABLE, targets(model))


def output(model, table=TABLE):
    return model.predict(table) if hasattr(model, "predict") else model.transform(table)


def assert_tells_the_groups_apart(model):
    if is_classifier(model):
        np.testing.assert_array_equal(model.predict(TABLE), NAMES)
    elif is_regressor(model):
        assert abs(model.predict(TABLE) - TIME).max() < 2500
    elif hasattr(model, "inverse_transform"):
        assert abs(model.inverse_transform(model.transform(TABLE))[:, 0] - TIME).max() < 2500
    else:
        assert adjusted_rand_score(model.predict(TABLE), GROUP) == 1


@each(but=["AnomalyDetector"])
def test_timestamps_survive_the_cast(name):
    assert_tells_the_groups_apart(fitted(name))


@pytest.mark.parametrize(
    ("name", "attribute"),
    [
        ("KMeans", "cluster_centers_"),
        ("CompetitiveLearning", "cluster_centers_"),
        ("SelfOrganizingMap", "cluster_centers_"),
        ("VectorQuantizer", "codebook_"),
        ("LVQ", "prototypes_"),
        ("GaussianMixture", "means_"),
    ],
)
def test_attributes_are_in_the_callers_units(name, attribute):
    centres = np.sort(getattr(fitted(name), attribute)[:, 0])
    np.testing.assert_allclose(centres, TIME.reshape(3, -1).mean(1), rtol=0, atol=300)


def test_anomalies_have_scikit_learns_signs():
    model = fitted("AnomalyDetector")
    rows = pd.DataFrame({"time": EPOCH + np.array([10_000, 60_000, 10**6]), "noise": 0.0})
    assert model.predict(rows).tolist() == [1, -1, -1]
    assert (np.diff(model.score_samples(rows)) < 0).all()
    np.testing.assert_allclose(
        model.decision_function(rows), model.score_samples(rows) - model.offset_
    )

    table = TABLE.copy()
    table.loc[5, "noise"] = 30
    flags = clone(model).fit_predict(table)
    assert flags[5] == -1
    assert (flags == -1).sum() <= 0.05 * len(table)


@each()
def test_a_pickle_and_a_refitted_clone_give_the_same_numpy_output(name):
    model = fitted(name)
    expected = output(model)
    assert type(expected) is np.ndarray
    np.testing.assert_array_equal(output(pickle.loads(pickle.dumps(model))), expected)
    np.testing.assert_array_equal(output(clone(model).fit(TABLE, targets(model))), expected)


@each()
def test_columns_are_known_by_name(name):
    model = pickle.loads(pickle.dumps(fitted(name)))
    with pytest.raises(ValueError, match="same order"):
        output(model, TABLE[["noise", "time"]])
    if hasattr(model, "transform"):
        frame = model.set_output(transform="pandas").transform(TABLE[3:])
        assert frame.columns[0] == f"{name.lower()}0"
        assert frame.index[0] == 3


@each()
def test_a_date_column_is_refused(name):
    model, dates = make(name), TABLE.assign(time=pd.to_datetime(TIME, unit="ms"))
    for table in (dates, dates[["time"]], dates[["time"]].to_numpy()):
        with pytest.raises(ValueError, match="dates"):
            model.fit(table, targets(model))


@each(slow=[*NETWORKS, "AnomalyDetector"])
def test_a_new_row_count_compiles_nothing(name, no_compiles):
    y = targets(make(name))

    def use(first):
        output(make(name).fit(TABLE[first:], None if y is None else y[first:]), TABLE[2 * first :])

    use(1)
    with no_compiles():
        use(4)


@each(but=["AnomalyDetector"], slow=NETWORKS)
def test_the_unit_of_the_weights_does_not_matter(name):
    weight, y = 1 + np.arange(96) % 3, targets(make(name))

    def learn(unit):
        model = make(name).fit(TABLE, y, sample_weight=unit * weight)
        moved = TABLE + np.array([1000, 1])
        return learned(model.partial_fit(moved, y, sample_weight=2 * unit * weight).state_)

    assert_close(learn(2.0**-10), learn(2.0**10), 1e-3)


@each("KMeans", "CompetitiveLearning")
def test_partial_fit_honours_the_mesh(name, mesh, monkeypatch):
    alone, split = (pickle.loads(pickle.dumps(fitted(name))) for _ in range(2))
    alone.partial_fit(TABLE + 1)
    seen, across = [], Source.across
    monkeypatch.setattr(Source, "across", lambda rows, on: seen.append(on) or across(rows, on))
    split.set_params(mesh=mesh).partial_fit(TABLE + 1)
    assert seen == [mesh]
    assert_close(learned(split.state_), learned(alone.state_))


@each("LVQ", "ExpertsClassifier", "ExpertsRegressor", "M2Classifier", slow=NETWORKS)
def test_masked_and_missing_targets_are_unlabelled(name):
    hidden, truth = np.arange(96) % 2 == 0, TIME if name == "ExpertsRegressor" else GROUP + 1
    masked = np.ma.masked_array(np.where(hidden, truth[::-1] + 7, truth), hidden)
    nullable = pd.Series(truth, dtype="Int64").mask(hidden)
    models = [make(name).fit(TABLE, y) for y in (masked, nullable)]
    np.testing.assert_array_equal(*map(output, models))
    for model, y in zip(models, (masked, nullable), strict=True):
        assert model.score(TABLE, y) > 0.95
        assert is_regressor(model) or model.classes_.dtype.kind == "i"


def test_contamination_may_be_auto():
    model = estimators.AnomalyDetector("auto", random_state=0).fit(TABLE)
    assert model.offset_ == fitted("AnomalyDetector").offset_


@each()
def test_a_failed_fit_loses_nothing(name):
    model = pickle.loads(pickle.dumps(fitted(name)))
    bad = pd.DataFrame({"a": 1e9 + GROUP, "b": np.inf})
    with pytest.raises(ValueError, match="infinity"):
        model.fit(bad, GROUP)
    np.testing.assert_array_equal(output(model), output(fitted(name)))


@each(but=["AnomalyDetector"], slow=NETWORKS)
def test_a_ragged_stream_learns_and_compiles_once(name, no_compiles):
    model, rng = make(name), np.random.default_rng(0)
    y, classes = targets(model), {"classes": NAMES} if is_classifier(model) else {}

    def learn(size):
        rows = rng.permutation(96)[:size]
        model.partial_fit(TABLE.iloc[rows], None if y is None else y[rows], **classes)

    learn(96)
    learn(40)
    with no_compiles():
        for size in rng.integers(30, 64, 150 if hasattr(model, "hidden") else 5):
            learn(size)
    assert_tells_the_groups_apart(model)


@each(but=["AnomalyDetector"], slow=NETWORKS[1:])
def test_partial_fit_goes_on_from_fit(name):
    """A fit ends with its learning rate at 0, or with no memory."""
    model = pickle.loads(pickle.dumps(fitted(name)))
    y, moved = targets(model), TABLE + np.array([1000, 3])
    before = [np.array(leaf) for leaf in learned(model.state_)]
    model.partial_fit(moved[:40], None if y is None else y[:40])
    after = learned(model.state_)
    assert max(abs(a - b).max() for a, b in zip(after, before, strict=True)) > 1e-4
    if not hasattr(model, "hidden"):
        assert_tells_the_groups_apart(model)


def learned(state):
    state = getattr(state, "m2", state)
    names = ("params", "prototypes", "means", "mean")
    return jax.tree.leaves(next(getattr(state, name) for name in names if hasattr(state, name)))


@each()
def test_the_checks_that_need_no_fit(name):
    for check in (
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_valid_tag_types",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_estimators_unfitted",
        "check_complex_data",
        "check_estimators_empty_data_messages",
        "check_estimator_sparse_tag",
        "check_fit1d",
    ):
        getattr(estimator_checks, check)(name, make(name))
    with pytest.raises(NotFittedError):
        output(make(name))


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("LVQ", (-1, 1, 1)),
        ("LVQ", (True, False, False)),
        ("LVQ", (1, 2, 3)),
        ("ExpertsClassifier", (-1, 0, 1)),
    ],
)
def test_a_supervised_classifier_answers_in_the_callers_labels(name, labels):
    y = np.array(labels)[GROUP]
    predicted = make(name).fit(TABLE, y).predict(TABLE)
    assert predicted.dtype == y.dtype
    np.testing.assert_array_equal(predicted, y)


def test_a_class_with_one_row_is_predicted():
    y = np.where(GROUP == 2, "None", NAMES).astype(object)
    y[95] = "lone"
    assert make("LVQ").fit(TABLE, y).predict(TABLE[95:])[0] == "lone"


@pytest.mark.parametrize(
    ("labels", "gap", "container"),
    [
        (GROUP + 1, -1, np.array),
        (GROUP + 1, np.nan, np.array),
        (NAMES, -1, np.array),
        (NAMES, -1, lambda y: np.array(y, object)),
        (NAMES, np.nan, list),
        (NAMES, None, pd.Categorical),
        (NAMES, pd.NA, lambda y: pd.Series(y, dtype="string")),
    ],
)
def test_unlabelled_rows_are_no_class_and_are_not_scored(labels, gap, container):
    y = container([label if row % 8 == 0 else gap for row, label in enumerate(labels.tolist())])
    model = make("M2Classifier").fit(TABLE, y)
    assert model.classes_.tolist() == sorted(set(labels.tolist()))
    right = model.predict(TABLE) == labels
    assert right.mean() > 0.8
    assert model.score(TABLE, y) == right[::8].mean()


@each("LVQ", "ExpertsClassifier", "M2Classifier", "M1M2Classifier", slow=["ExpertsClassifier"])
def test_a_stream_may_begin_with_one_class(name):
    model = make(name)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(TABLE, NAMES)
    # The networks take their scale from the first batch, so they are shown every row.
    weight = GROUP == 0 if name == "LVQ" else None
    model.partial_fit(TABLE, np.full(96, "early"), classes=NAMES, sample_weight=weight)
    with pytest.raises(ValueError, match="other, which is not among"):
        model.partial_fit(TABLE, np.full(96, "other"))
    for _ in range(150):
        model.partial_fit(TABLE, NAMES)
    assert_tells_the_groups_apart(model)


@pytest.mark.exhaustive
def test_a_held_out_row_may_leave_the_range_of_a_two_valued_column():
    model = make("VAE").fit(np.c_[GROUP > 0, TABLE.noise])
    np.testing.assert_array_equal(model.transform([[7, 0.5]]), model.transform([[1, 0.5]]))
    with pytest.raises(ValueError, match="infinity"):
        model.transform([[np.inf, 0.5]])
