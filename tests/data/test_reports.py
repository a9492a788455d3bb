import csv

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from _tables import customers
from ujax.data import profiles, read_table, write_csv, write_results
from ujax.data.summaries import contrasts


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def table(tmp_path):
    text = "id,t,rows,cluster\n007,1700000000001,1,a\n\n008,1700000000003,,a\n009,5,4,b\n010,7,6,\n"
    (tmp_path / "in.csv").write_text(text)
    return read_table(tmp_path / "in.csv", label="cluster")


def test_profiles_are_in_the_users_units(table):
    found = profiles(table, np.ma.array([3, 3, 3, 0], mask=[0, 0, 1, 0]))
    assert {name: values.tolist()[1:] for name, values in found.items()} == {
        "group": [3],
        "rows": [2],
        "t": [1700000000002],
        "rows.2": [1],
        "commonest cluster": ["a"],
        "its share": [1],
        "set apart by": ["high t; low rows"],
    }
    assert profiles(table, [0, 0, 0, -1])["its share"] == pytest.approx([2 / 3])


def test_profiles_are_pandas_medians_and_shares():
    frame, segment = customers(400, seed=0)
    found = profiles(frame, segment)
    groups = pd.DataFrame(frame.to_dict(as_series=False)).groupby(segment)
    np.testing.assert_allclose(found["spend"], groups["spend"].median())
    shares = groups["plan"].value_counts(normalize=True).unstack(fill_value=0)
    np.testing.assert_allclose(found["plan: Pro"], shares["Pro"])
    medians = groups["joined"].agg(lambda days: pd.to_datetime(days).median())
    assert found["joined"].tolist() == medians.dt.strftime("%Y-%m-%d").tolist()
    assert "high spend" in found["set apart by"][2] and "high age" in found["set apart by"][3]
    assert not any("region" in traits for traits in found["set apart by"])


def test_contrasts_are_mann_and_whitneys_and_so_ignore_an_outliers_size():
    frame, segment = customers(400, seed=0)
    spend = frame["spend"].to_numpy()
    own, others = (spend[~np.isnan(spend) & rows] for rows in (segment == 1, segment != 1))
    expected = 2 * stats.mannwhitneyu(own, others).statistic / len(own) / len(others) - 1
    found = contrasts(read_table(frame), segment)
    assert found.values[1, found.names.index("spend")] == pytest.approx(expected)


def test_a_label_that_is_a_quantity_has_its_median(tmp_path):
    (tmp_path / "in.csv").write_text("a,cost\n1,0.5\n2,\n3,2\n5,900\n4,\n")
    found = profiles(read_table(tmp_path / "in.csv", label="cost"), [0, 0, 0, 0, 1])
    np.testing.assert_array_equal(found["median cost"], [2, np.nan])


def test_results_follow_the_input_with_blanks(table, tmp_path):
    write_results(tmp_path / "out.csv", table, {"cluster": np.ma.masked_equal([1, 9, 0, 1], 9)})
    assert rows_of(tmp_path / "out.csv") == [
        ["line", "id", "cluster.2", "cluster"],
        ["2", "007", "a", "1"],
        ["4", "008", "a", ""],
        ["5", "009", "b", "0"],
        ["6", "010", "", "1"],
    ]


def test_results_never_replace_the_input(table, tmp_path):
    (tmp_path / "link.csv").symlink_to(table.path)
    before = table.path.read_bytes()
    for path in (table.path, tmp_path / "link.csv"):
        with pytest.raises(ValueError, match="would replace the input"):
            write_results(path, table, {})
    assert table.path.read_bytes() == before


def test_text_stays_text(tmp_path):
    formulas, plain = ["=cmd()", "+a", "-1+2", "@x", "\t=1"], ["-1.5", "-", "$a_b$", 'é,"\n', "NA"]
    write_csv(tmp_path / "out.csv", {"=name": formulas + plain})
    cells = [row[0] for row in rows_of(tmp_path / "out.csv")]
    assert cells == ["'=name", *(f"'{cell}" for cell in formulas), *plain]


def test_a_tilde_is_the_home_folder_for_the_input_too(table, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    write_results("~/out.csv", table, {})
    assert (tmp_path / "out.csv").exists() and not (tmp_path / "~").exists()
    with pytest.raises(ValueError, match="would replace the input"):
        write_results("~/in.csv", table, {})
