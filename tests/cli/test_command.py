import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from _tables import customers
from ujax.cli import main
from ujax.data import baseline


@pytest.fixture
def segments(tmp_path, monkeypatch):
    """Writes march.csv and april.xlsx."""
    monkeypatch.chdir(tmp_path)
    (march, first), (april, second) = customers(2000, seed=1), customers(2000, seed=2)
    march.write_csv("march.csv")
    april.select(april.columns[::-1]).write_excel("april.xlsx")
    return first, second


def test_it_finds_the_segments_this_month_and_next(segments, capsys):
    main(["cluster", "--data", "march.csv", "--save", "model"])
    said = capsys.readouterr().out
    for line in ("'acct' names", "Left out 'area'", "Left out 'remark'", "'plan' as a category"):
        assert line in said
    assert "2,000 rows fall in 4 clusters" in said and "high spend" in said

    main(["--load", "model", "--data", "april.xlsx"])
    found = [pd.read_csv(f"results/{month}_cluster.csv") for month in ("march", "april")]
    assert adjusted_rand_score(np.concatenate(segments), pd.concat(found)["cluster"]) > 0.95


def test_a_column_that_tells_the_model_nothing_is_named(tmp_path, monkeypatch, rng, capsys):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(rng.normal(size=(280, 2)), columns=["u", "v"])
    frame["town"] = [f"town {i % 70}" for i in range(280)]
    frame.to_csv("a.csv", index=False)
    frame.assign(v=np.nan, town="new " + frame["town"]).to_csv("b.csv", index=False)
    main(["reduce", "--data", "a.csv", "--save", "model"])
    for file in ("a.csv", "b.csv"):
        main(["--load", "model", "--data", file])
        said = capsys.readouterr().out
        for line in ("'v', where every cell is empty", "'town' has new values"):
            assert (line in said) == (file == "b.csv")


def test_one_flag_overrides_how_columns_are_taken(segments, tmp_path):
    kinds = ["spend=linear", "visits=category", "plan=ignore", "area=number"]
    main(["reduce", "--data", "march.csv", "--kinds", *kinds])
    found = json.loads((tmp_path / "results/march_reduce.json").read_text())
    assert found["taken_as"]["spend"] == found["taken_as"]["area"] == "a number"
    assert found["taken_as"]["visits"].startswith("a category") and "plan" in found["left_out"]


def test_outputs_go_home_through_links_and_stay_private(segments, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    names = ["model", *(f"march_reduce.{end}" for end in ("csv", "png", "json"))]
    for name in names:
        (tmp_path / name).touch(0o600)
        (home / name).symlink_to(tmp_path / name)
    main(["reduce", "--data", "march.csv", "--out", "~", "--save", "~/model"])
    for name in names:
        written = (tmp_path / name).stat()
        assert (home / name).is_symlink() and written.st_size and written.st_mode & 0o777 == 0o600


def test_a_cure_is_given_as_a_flag_that_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.tsv").write_text("a\tb\n1.200\t5\n950\t6\n1.350\t9\n")
    with pytest.raises(SystemExit, match=r'Pass --decimal "\." or --decimal ","'):
        main(["fill", "--data", "a.tsv", "--k", "1"])
    main(["fill", "--data", "a.tsv", "--k", "1", "--decimal", ","])
    assert pd.read_csv("results/a_fill.csv")["a"].tolist() == [1200, 950, 1350]


def test_the_labels_alone_are_scikit_learns_logistic_regression(rng):
    y = np.arange(900) % 3
    z, hidden = rng.normal(np.eye(3)[y]) * [1, 10, 100], []

    def learn(shown):
        hidden.append(shown < 0)
        return np.where(shown < 0, 0, y)  # It is right only by chance, unless a label leaks.

    found = baseline.compare(z, y, learn)
    (test,) = hidden
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(z[~test], y[~test])
    assert found["labels_alone"] == pytest.approx(peer.score(z[test], y[test]), abs=0.005)
    assert (found["held_out_labels"], found["held_out_accuracy"]) == (300, pytest.approx(1 / 3))


@pytest.mark.exhaustive
def test_classify_says_how_it_compares_with_the_labels_alone(tmp_path, capsys):
    frame, segment = customers(300, seed=0)
    frame = pd.DataFrame(frame.to_dict(as_series=False)).assign(kind=pd.Series(segment[:40]))
    frame.to_csv(tmp_path / "a.csv", index=False)
    main(f"classify --data {tmp_path}/a.csv --label kind --epochs 30 --out {tmp_path}".split())
    assert "Of 40 labels hidden" in capsys.readouterr().out
    assert json.loads((tmp_path / "a_classify.json").read_text())["labels_alone"] > 0.8


@pytest.mark.parametrize("library", ["polars", "matplotlib", "tyro"])
def test_without_its_extra_it_says_what_to_install(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(SystemExit, match=f"needs {library}, which comes with ujax's 'cli' extra"):
        main(["--help"])


@pytest.mark.exhaustive
def test_a_second_process_compiles_nothing_and_logs_nothing(segments, tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("JAX", "TF"))}
    command = [sys.executable, "-m", "ujax", "reduce", "--data", "march.csv"]
    kept = []
    for _ in range(2):
        run = subprocess.run(
            command, env=env | {"XDG_CACHE_HOME": str(tmp_path)}, capture_output=True, check=True
        )
        kept.append(set((tmp_path / "ujax/jax").iterdir()))
    assert kept[0] and kept[0] == kept[1] and len(run.stderr.splitlines()) == 3
