"""Every test uses one shape, and each method is fitted once, since compiling is the cost."""

import csv
import dataclasses
import importlib
import json

import jax
import numpy as np
import pytest

import ujax
from _common import run
from ujax.cli import main
from ujax.data import TableModel, fit_table, read_table

N, HOLE = 48, 5
GROUP = np.arange(N) % 2
NAMES = np.array(["$a_b_c$", "=cmd()"])
_noise = np.random.default_rng(0).normal(size=(N, 2))
# Only the timestamps tell the groups apart, and float32 would round them to one value.
X = np.c_[1.7e12 + 10_000 * GROUP + (300 * _noise[:, 0]).round(), 5 + GROUP + 0.1 * _noise[:, 1]]
WHOLE = np.arange(N) != HOLE
QUICK = {
    "cluster": {"k": 2, "start": np.array([[-1.0, 0], [1, 0]])},
    "mixture": {"k": 2, "covariance": "diag", "start": np.array([[-1.0, -1], [1, 1]])},
    "map": {"grid": (2, 2), "start": np.array([[-1.0, -1], [-1, 0], [1, 0], [1, 1]])},
    "anomalies": {},
    "reduce": {"k": 1, "learning_rate": 0.1, "epochs": 30},
    "lvq": {"per_class": 1},
    "experts": {"k": 2, "restarts": 1, "epochs": 300},
    "classify": {"hidden": 16, "epochs": 300},
}
QUICK["fill"] = QUICK["mixture"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """This month's file, and next month's, which has the columns in another order and style."""
    folder = tmp_path_factory.mktemp("tables")
    now, later = ["id,time,$x_y_z$,kind,cost"], ["extra;$X_y_z$;id;time"]
    for i, (time, size) in enumerate(X):
        size, kind = "" if i == HOLE else size, NAMES[GROUP[i]] if i < 12 else ""
        now.append(f"{i:03},{time},{size},{kind},{1e12 + 100 * X[i, 1]}")
        later.append(f"x;{size};{i:03};{time:.0f}".replace(".", ","))
    (folder / "now.csv").write_text("\n".join(now))
    (folder / "later.csv").write_text("\n".join(later))
    return folder


@pytest.fixture(scope="module")
def fitted(folder):
    done = {}

    def fitted(method):
        if method not in done:
            label = "cost" if method == "experts" else "kind"
            table = read_table(folder / "now.csv", label=label, columns=[1, 2])
            done[method] = fit_table(jax.random.key(0), table, method, **QUICK[method])
            done[method][0].save(folder / f"{method}.model")
        return done[method]

    return fitted


def written(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.mark.parametrize("method", ["cluster", "mixture"])
def test_every_row_is_placed_even_one_with_a_hole(fitted, method):
    assert fitted(method)[1]["cluster"].tolist() == GROUP.tolist()


def test_fill_changes_only_the_hole(fitted):
    filled = np.column_stack(list(fitted("fill")[1].values()))
    assert (filled[WHOLE] == X[WHOLE]).all() and filled[HOLE, 0] == X[HOLE, 0]
    assert filled[HOLE, 1] == pytest.approx(6, abs=0.1)


def test_no_map_unit_mixes_the_groups(fitted):
    results = fitted("map")[1]
    assert not set(results["unit"][GROUP == 0]) & set(results["unit"][GROUP == 1])
    assert (results["unit"] == 2 * results["map_row"] + results["map_column"]).all()


def test_the_first_component_follows_the_groups(fitted):
    assert abs(np.corrcoef(fitted("reduce")[1]["component_1"], GROUP)[0, 1]) > 0.98


@pytest.mark.parametrize("method", ["lvq", pytest.param("classify", marks=pytest.mark.exhaustive)])
def test_predictions_are_in_the_users_labels(fitted, method):
    assert fitted(method)[1]["predicted"].tolist() == NAMES[GROUP].tolist()


def test_a_quantity_is_predicted_in_its_own_units(fitted):
    predicted = fitted("experts")[1]["predicted"][WHOLE]
    np.testing.assert_allclose(predicted - 1e12, 100 * X[WHOLE, 1], atol=5)


def test_an_anomaly_comes_with_its_strangest_column(fitted, tmp_path):
    model, _ = fitted("anomalies")
    lines = [
        f"{time},{50 if i == 7 else '' if i == HOLE else size}" for i, (time, size) in enumerate(X)
    ]
    (tmp_path / "new.csv").write_text("\n".join(["time,$x_y_z$", *lines]))
    results = model.apply(model.read(tmp_path / "new.csv"))
    assert results["score"].argmax() == 7 and results["anomaly"][7]
    assert results["strangest_column"][7] == "$x_y_z$"


@pytest.mark.parametrize(
    ("script", "method"),
    [
        ("choosing_k", "cluster"),
        ("mixture_k", "mixture"),
        ("missing_values", "fill"),
        ("digit_map", "map"),
        ("anomaly_roc", "anomalies"),
        ("ordered_axes", "reduce"),
        ("lvq_borders", "lvq"),
        ("experts_piecewise", "experts"),
        pytest.param(None, "classify", marks=pytest.mark.exhaustive),
    ],
)
def test_an_experiment_scores_next_months_file(fitted, folder, tmp_path, script, method):
    model, expected = fitted(method)
    if method == "anomalies":  # Its training rows had held-out scores.
        expected = model.apply(model.read(folder / "now.csv"))
    flags = {
        "--load": folder / f"{method}.model",
        "--data": folder / "later.csv",
        "--out": tmp_path,
    }
    args = [str(part) for flag in flags.items() for part in flag]
    run(importlib.import_module(script).main, args) if script else main(args)

    found = written(tmp_path / f"later_{method}.csv")
    assert found["id"] == [f"{i:03}" for i in range(N)]
    for name, values in expected.items():
        if values.dtype == object:
            assert [cell.lstrip("'") for cell in found[name]] == values.filled("").tolist()
        else:
            numbers = [float(cell or "nan") for cell in found[name]]
            np.testing.assert_allclose(numbers, values.astype(float).filled(np.nan), rtol=1e-6)
    # The names are not valid as maths, so the picture exists only if they were drawn as text.
    assert (tmp_path / f"later_{method}.png").stat().st_size > 5000
    assert json.loads((tmp_path / f"later_{method}.json").read_text())["rows_left_blank"] == 0
    if method == "cluster":
        times = written(tmp_path / "later_cluster_profiles.csv")["time"]
        assert float(times[0]) == pytest.approx(np.median(X[GROUP == 0, 0]), abs=0.01)


def test_an_experiment_trains_on_a_table_and_saves(folder, tmp_path, capsys):
    flags = ["--data", folder / "now.csv", "--label", "kind", "--exclude", "cost", "--per-class", 1]
    flags += ["--save", tmp_path / "model", "--out", tmp_path]
    run(importlib.import_module("lvq_borders").main, list(map(str, flags)))
    assert "100.0% are right" in capsys.readouterr().out
    predicted = written(tmp_path / "now_lvq.csv")["predicted"]
    assert predicted[3:6] == ["'=cmd()", "$a_b_c$", "'=cmd()"]
    assert TableModel.load(tmp_path / "model").label_names == tuple(NAMES)


def test_a_file_of_unusable_rows_is_all_blank(fitted, folder, tmp_path):
    fitted("cluster")
    (tmp_path / "new.csv").write_text("time,$x_y_z$\nNA,\n")
    flags = ["--load", folder / "cluster.model", "--data", tmp_path / "new.csv", "--out", tmp_path]
    main([*map(str, flags), "--separator", ","])
    assert written(tmp_path / "new_cluster.csv")["cluster"] == [""]


def test_columns_with_no_names_are_matched_only_when_that_is_certain(key, tmp_path):
    def saved(array):
        np.savetxt(tmp_path / "x.txt", array)
        return tmp_path / "x.txt"

    table = read_table(saved(np.c_[GROUP, X][WHOLE]), label=0, columns=[2, 1])
    model, _ = fit_table(key, table, "cluster", **QUICK["cluster"])
    for array in (np.c_[GROUP, X], X):
        np.testing.assert_array_equal(model.read(saved(array)).x, X[:, ::-1])
    with pytest.raises(ValueError, match="4 columns with no header"):
        model.read(saved(np.c_[X, X]))
    with pytest.raises(ValueError, match="2 columns with no header"):  # One is an .npz's vector.
        other = dataclasses.replace(model.preparation, kinds={"0": "number", "w": "number"})
        dataclasses.replace(model, preparation=other).read(saved(X))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data now.csv --save now.csv", "would replace the input"),
        ("--data now.csv --save results/now_cluster.csv", "also where results go"),
        ("--label kind", "with --data FILE"),
        ("map --data now.csv --k 3", "--k is for training"),
        ("lvq --data now.csv", "with --label"),
        ("lvq --data now.csv --label cost", "is a quantity"),
        ("experts --data slip.csv --label y", "line 3 has 'oops'"),
        ("map --data now.csv --load cluster.model", "is a 'cluster' model"),
        ("--data now.csv --load cluster.model --columns time", "its own columns"),
        ("--data other.csv --load cluster.model", "lacks 'time'"),
    ],
)
def test_mistakes_are_named_and_write_nothing(fitted, folder, monkeypatch, flags, message):
    fitted("cluster")
    monkeypatch.chdir(folder)
    (folder / "other.csv").write_text("when,$x_y_z$\n1,5\n")
    (folder / "slip.csv").write_text("x,y\n1,0.5\n2,oops\n3,2.5\n4,7\n")
    with pytest.raises(SystemExit, match=message):
        main(flags.split())
    assert not (folder / "results").exists()


def test_a_bare_state_is_not_a_table_model(fitted, tmp_path):
    ujax.save(tmp_path / "state", fitted("cluster")[0].state)
    with pytest.raises(ValueError, match="no column names"):
        TableModel.load(tmp_path / "state")
