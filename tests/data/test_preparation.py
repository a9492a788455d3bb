"""Tables as they come, and later files that differ from the first."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from _tables import customers
from ujax.data import TableModel, fit_table, read_table, write_results

N = 600


@pytest.fixture
def file(tmp_path):
    def file(text):
        (tmp_path / "table.txt").write_text(text)
        return tmp_path / "table.txt"

    return file


@pytest.fixture
def trained(key, file, tmp_path):
    """A model of that text, saved and loaded."""

    def trained(text, **options):
        model, _ = fit_table(key, read_table(file(text), **options), "reduce", k=1)
        model.save(tmp_path / "model")
        return TableModel.load(tmp_path / "model")

    return trained


def test_frames_and_files_give_the_same_and_columns_go_by_name(key, tmp_path):
    frame, segment = customers(N, seed=0)
    frame.write_csv(tmp_path / "a.csv")
    model, results = fit_table(key, pd.read_csv(tmp_path / "a.csv"), "cluster", k=4)
    assert adjusted_rand_score(segment, results["cluster"]) > 0.95
    backwards = frame.select(frame.columns[::-1])
    for table in (tmp_path / "a.csv", backwards, backwards.lazy(), read_table(backwards)):
        assert model.apply(table)["cluster"].tolist() == results["cluster"].tolist()
    for table in (frame.drop("plan"), read_table(frame.drop("plan"))):
        with pytest.raises(ValueError, match=r"(lacks|needs) 'plan'"):
            model.apply(table)

    as_flags = frame.with_columns(pl.col("autopay") == "yes")
    assert (model.apply(as_flags)["distance"] == results["distance"]).all()
    renamed = frame.with_columns(pl.col("plan").replace({"Pro": "Max", "Plus": " PLUS"}))
    blanked = frame.with_columns(pl.col("plan").replace("Pro", None))
    with pytest.warns(UserWarning, match="'plan' has new values, taken as empty: 'Max'.$"):
        assert (model.apply(renamed)["distance"] == model.apply(blanked)["distance"]).all()


def test_a_category_that_is_noise_does_not_decide_the_clusters(key, rng):
    group = np.arange(N) % 3
    noise = {"coin": rng.choice(["yes", "no"], N), "side": rng.choice(list("NSEW"), N)}
    frame = pl.DataFrame({"v": rng.normal(11 * group), **noise})
    assert adjusted_rand_score(group, fit_table(key, frame, "cluster", k=3)[1]["cluster"]) == 1


@pytest.mark.parametrize("method", ["cluster", "mixture"])
@pytest.mark.parametrize("stray", [999999, -1e30])
def test_a_stray_cell_neither_sets_the_scale_nor_takes_a_cluster(key, rng, method, stray):
    group = np.arange(N) % 3
    x = np.c_[rng.normal(12 * (group == 1)), rng.normal(12 * (group == 2))]
    x[0, 0] = stray
    results = fit_table(key, pl.DataFrame(x), method, k=3)[1]
    assert adjusted_rand_score(group[1:], results["cluster"][1:]) > 0.99


def test_fill_guesses_categories_and_dates_and_changes_nothing_else(key):
    frame, segment = customers(N, seed=0)
    holed = frame.with_columns(frame["joined"].scatter(range(30), None))
    filled = fit_table(key, holed, "fill", k=4, restarts=1)[1]
    gaps = frame["plan"].is_null().to_numpy()
    assert filled["plan"][~gaps].tolist() == frame["plan"].drop_nulls().to_list()
    usual = np.array(["Basic", "Plus", "Pro", "Family"])[segment]
    assert np.mean(filled["plan"][gaps] == usual[gaps]) > 0.8
    errors = filled["joined"].data.astype("datetime64[D]") - frame["joined"].to_numpy()
    assert not errors[30:].any() and np.median(abs(errors[:30].astype(int))) < 300
    assert filled["spend"].min() > 0 and not filled["spend"].mask.any()


def test_a_later_file_is_read_as_the_training_file_was(trained, file):
    model = trained("a\tb\n12,5\t9.100\n14\t950\n3,25\t1.200\n")
    assert model.read(file("a\tb\n12\t9.000\n")).x.tolist() == [[12, 9000]]
    assert model.read(file("a,b\n12.5,9.000\n")).x.tolist() == [[12.5, 9]]
    with pytest.raises(ValueError, match="thousands or a fraction"):
        model.read(file("a,b\n12,9.000\n"))

    model = trained("d,b\n25/01/1970,1\n02/01/1970,5\n03/01/1970,2\n")
    assert model.read(file("d,b\n01/02/1970,1\n")).dates["d"].tolist() == [31 * 86400]

    model = trained("land,2021,2022\nA,5,7\nB,6,1\nC,2,2\n", header=True)
    assert model.read(file("land,2021,2022\nA,2000,2100\n")).x.tolist() == [[2000, 2100]]

    model = trained("a,b\n5%,$1\n12%,$7\n30%,$2\n")
    assert model.read(file("a,b\n12,3\n")).x.tolist() == [[12, 3]]
    for later, sign in {"0.12,$3": "%", "12%,€3": r"\$"}.items():
        with pytest.raises(ValueError, match=f"training file had the sign {sign}"):
            model.read(file(f"a,b\n{later}\n"))


def test_names_that_polars_takes_for_patterns(key, rng, tmp_path):
    names = ["^x$", "*", "^.*$"]
    columns = rng.normal(size=N), rng.choice(["p", "q"], N), np.arange(N) % 2
    frame = pd.DataFrame(dict(zip(names, columns, strict=True)))
    frame.to_csv(tmp_path / "a.csv", index=False)
    for source in (frame, tmp_path / "a.csv"):
        table = read_table(source, label="^.*$")
        write_results(tmp_path / "out.csv", table, fit_table(key, table, "fill", k=1)[1])
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv")[names], frame)


def blobs(rng, k):
    group = np.arange(N) % k
    return pl.DataFrame(rng.normal(30 * rng.normal(size=(k, 3))[group])), group


@pytest.mark.parametrize(
    ("method", "k"),
    [
        ("cluster", 15),
        pytest.param("cluster", 30, marks=pytest.mark.exhaustive),
        pytest.param("mixture", 15, marks=pytest.mark.exhaustive),
    ],
)
def test_the_default_range_of_k_grows(key, rng, method, k):
    frame, group = blobs(rng, k)
    model, results = fit_table(key, frame, method)
    assert model.details["k"] == k and adjusted_rand_score(group, results["cluster"]) > 0.99


@pytest.mark.parametrize("method", ["cluster", "mixture"])
def test_the_end_of_the_users_own_range_is_said(key, rng, method):
    with pytest.warns(UserWarning, match="best k is 2, the largest that was tried"):
        fit_table(key, blobs(rng, 15)[0], method, most=2)


def test_a_mixture_finds_the_segments_and_not_the_regions(key):
    frame, segment = customers(N, seed=0)
    assert adjusted_rand_score(segment, fit_table(key, frame, "mixture", k=4)[1]["cluster"]) > 0.95


def test_a_stray_cell_in_training_hides_no_later_anomaly(key, rng):
    def rows():
        rare = rng.uniform(0, 3, N) * (rng.random(N) < 0.05)
        return pd.DataFrame({"rare": rare, "a": rng.normal(size=N), "b": rng.normal(size=N)})

    training = rows()
    training.loc[0, "rare"] = 999999
    results = fit_table(key, training, "anomalies")[0].apply(rows().assign(rare=200))
    assert results["anomaly"].all() and set(results["strangest_column"]) == {"rare"}


@pytest.mark.parametrize(("column", "stray"), [("x", 9999), ("y", 99999)])
def test_a_stray_cell_does_not_flatten_a_regression(key, rng, column, stray):
    x = rng.uniform(-2, 2, N)
    frame = pd.DataFrame({"x": x, "y": abs(x)})
    frame.loc[0, column] = stray
    predicted = fit_table(key, frame, "experts", label="y", k=2, restarts=1)[1]["predicted"]
    assert np.median(abs(predicted.data - abs(x))) < 0.03
