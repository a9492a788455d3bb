"""What each column is taken for."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from ujax.data import read_table

N = 1000
CODES = {
    "a counter": lambda rng: np.arange(N),
    "a shuffled counter": lambda rng: 70_001 + rng.permutation(N),
    "a counter in tens": lambda rng: 10 * rng.permutation(N),
    "what is left of a counter": lambda rng: rng.choice(8 * N, N, replace=False),
    "two blocks": lambda rng: rng.permutation(N) + 50_000 * rng.integers(2, size=N),
    "rising with gaps": lambda rng: np.cumsum(rng.integers(1, 900, N)),
    "random account numbers": lambda rng: rng.integers(4e9, 5e9, N),
    "a counter of 19 digits": lambda rng: 9 * 10**18 + 13 * rng.permutation(N),
    "postcodes": lambda rng: rng.integers(10_000, 100_000, N),
}
AMOUNTS = {
    "ages": lambda rng: rng.integers(18, 90, N),
    "salaries": lambda rng: rng.integers(30_000, 90_000, N),
    "sorted prices": lambda rng: np.sort(rng.lognormal(13, 0.5, N)).round(),
    "populations": lambda rng: rng.lognormal(15, 1, N).round(),
    "timestamps": lambda rng: rng.integers(1.6e12, 1.7e12, N),
}


def kind_of(values, name="c", **options):
    table = read_table(pl.DataFrame({name: values, "other": np.linspace(0, 1, N)}), **options)
    return table.kinds.get(name) or table.left_out.get(name, "names the rows")


@pytest.mark.parametrize("column", [*CODES, *AMOUNTS])
def test_serial_numbers_stay_out_whatever_their_name(column, rng):
    values = (CODES | AMOUNTS)[column](rng)
    assert (kind_of(values) == "number") == (column in AMOUNTS)
    assert kind_of(values, kinds={"c": "linear"}) == "linear"


def test_a_few_postcodes_are_known_by_their_name(rng):
    values = rng.choice([10115, 20095, 80331], N)
    assert kind_of(values, "Post code") == "serial numbers or codes"
    assert kind_of(values, "Post code", kinds={"post code": "category"}) == "category"


def test_a_counter_is_kept_if_there_is_nothing_else():
    assert read_table(pl.DataFrame({"step": range(50)})).kinds == {"step": "number"}


def test_free_text_and_thousands_of_categories_are_left_out_and_named(rng):
    shops = [f"shop {i}" for i in rng.integers(3000, size=20_000)]
    table = read_table(pl.DataFrame({"shop": shops, "v": rng.random(20_000)}))
    assert f"Left out 'shop': text with {len(set(shops)):,} different values" in str(table)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["North", "north. ", "ＮＯＲＴＨ", "North", "Ely", "NA", ""],
            ["North"] * 4 + ["Ely", "", ""],
        ),
        (["yes", "Y", "yes", "no", "no", "FALSE"], ["yes"] * 3 + ["no"] * 3),
        (["NA", "EU", "APAC", "?"], ["NA", "EU", "APAC", ""]),
        (["1", "2", "3+", "3+", "1"], ["1", "2", "3+", "3+", "1"]),
        (["N", "0", "Y", "1", "X"], ["N", "0", "Y", "1", "X"]),
        (["None", "Some", "i", "I"], ["None", "Some", "i", "I"]),
    ],
)
def test_categories_merge_spellings_and_keep_what_differs(cells, expected):
    codes, names = read_table(pl.DataFrame({"c": cells * 3})).categories["c"]
    assert [[*names, ""][code] for code in codes[: len(cells)]] == expected


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d-%b-%y"),
        *("%B %d, %Y", "%d %b %Y", "%Y-%m", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f"),
        *("%Y-%m-%dT%H:%M:%S+02:00", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p"),
    ],
)
def test_dates_are_the_times_that_pandas_reads(form, rng):
    text = pd.to_datetime(rng.integers(1e9, 1.8e9, 60), unit="s").strftime(form)
    times = pd.to_datetime(text, format=form.replace("+02:00", "%z"), utc=True)
    found = read_table(pl.DataFrame({"d": [*text, "n/a"]})).dates["d"]
    np.testing.assert_array_equal(found, [*(time.timestamp() for time in times), np.nan])


def test_doubtful_dates_are_asked_about():
    frame = pl.DataFrame({"d": ["01/02/1970", "01/03/1970"], "v": [0.5, 1.5]})
    assert "Pass day_first=True" in str(read_table(frame))
    with pytest.raises(ValueError, match="Pass day_first=True"):
        read_table(frame, columns=["d"])
    assert (read_table(frame, day_first=True).dates["d"] / 86400).tolist() == [31, 59]
    assert (read_table(frame, day_first=False).dates["d"] / 86400).tolist() == [1, 2]
