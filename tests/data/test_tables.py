import datetime
import gzip
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from ujax.data import read_table

CLEAN = """\
name,length,mass,kind
Ann,1.5,1200.25,a
Bo,-2.25,980.5,b
Zoë,0.125,15000,a
Dee,3,2500.75,
"""
X = [[1.5, 1200.25], [-2.25, 980.5], [0.125, 15000], [3, 2500.75]]
HEADER, *ROWS = CLEAN.splitlines()
BODY = CLEAN.removeprefix(HEADER + "\n")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "aligned": each_line(lambda line: "".join(f"{c or chr(34) * 2:>9}" for c in line.split(","))),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"').replace("15000", '"15,000"'),
    "thousands points": GERMAN.replace("1200", "1.200").replace("15000", "15.000"),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200").replace("15000", "15 000"),
    "currency": CLEAN.replace("1200.25", '"$1,200.25"').replace("980", "$980"),
    "typographic minus": CLEAN.replace("-", "−"),
    "padding": CLEAN.replace(",", " , "),
    "quotes after spaces": each_line(lambda line: ", ".join(f'"{c}"' for c in line.split(","))),
    "blank rows": "\n" + CLEAN.replace("\nBo", "\n\n  \n,,,\nBo") + "\n,,,\n",
    "one blank row": CLEAN.replace("\nBo", "\n\nBo"),
    "trailing separators": each_line(lambda line: line + ","),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "title": "Survey of 2024, by site\n\n" + CLEAN,
    "padded title": "Survey;;;\nRows;4;;\n;;;\n" + GERMAN,
    "comments": "# Exported: 2024-01-31\n# Source: us\n" + CLEAN,
    "Excel's hint": "sep=;\n" + GERMAN,
    "groups above names": "Who,Size,,\n" + CLEAN,
    "units": f"{HEADER}\n,cm,g,\n{BODY}",
    "a lone sign as a unit": f"{HEADER}\n,-,$,\n{BODY}",
    "footnote": CLEAN + "\nSource: our survey\n",
    "totals": CLEAN + "Total,2.375,19681.5,\n",
    "totals with no heading": CLEAN + ",2.375,19681.5,\n",
    "statistics": CLEAN + "Mean,0.594,4920,\nSD,2.2,6753,\n",
}


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_clean_result(read, way):
    table = read(SAVED[way], label="kind")
    assert table.x.tolist() == X and table.columns == ("length", "mass")
    assert table.y.tolist() == [0, 1, 0, -1] and table.label_names == ("a", "b")
    assert table.row_names.tolist() == ["Ann", "Bo", "Zoë", "Dee"]


FAULTY = {
    "stray word": (CLEAN.replace("980.5", "heavy"), "line 3 has 'heavy' in 'mass'"),
    "stray word in the first row": (CLEAN.replace("1.5", "x"), "line 2 has 'x' in 'length'"),
    "stray word below blanks": ("T\n\n" + CLEAN.replace("\nBo,-2.25", "\n\nBo,?!"), "line 6 has"),
    "stray word below a break": ('a,b\n"x\ny",1\nz,2\nw,oops\nv,3\n', "line 5 has 'oops'"),
    "stray word and no header": ("1,oops,3\n4,5,7\n6,2,8\n", "line 1 .*'oops'"),
    "stray word as the first number": (",a\nx,oops\ny,4\nz,6\n", "line 2 has 'oops'"),
    "words in the first row": (CLEAN.replace("1.5,1200.25", "due,late"), "line 2 has 'due'"),
    "stray word among early gaps": ("w,a,b\nx,4,\ny,oops,\n" + "z,1,2\n" * 4, "line 3 has 'oops'"),
    "title as wide as the header": ("Survey, by site, in May, final\n" + CLEAN, "skip=1"),
    "two tables": (CLEAN + CLEAN, "line 6 has 'length'"),
    "infinity": (CLEAN.replace("980.5", "inf"), "line 3 .* infinite"),
    "per cent among fractions": (CLEAN.replace("-2.25", "5%"), "line 3 has '5%'"),
    "short row": (CLEAN.replace("-2.25,", ""), "line 3 has 3 cells"),
    "short first row": (CLEAN.replace("1.5,", ""), "line 2 has 3 cells"),
    "short last row": ("a,b,c\n1,2,4\n3,5,6\n4,7,1\n8,9\n", "line 5 has 2 cells"),
    "short row beside a quoted comma": ('a,b,c\n"x,y",2,4\n3,5\nz,7,1\nw,2,2\n', "line 3 has 2"),
    "long row": (CLEAN.replace("-2.25", "-2,25"), "line 3 has 5 cells"),
    "long row that ends empty": (CLEAN.replace("2500.75", "2500,75"), "line 5 has 5 cells"),
    "short aligned row": ("a b c\n1 2 4\n3  6\n4 7 1\n5 5 2\n", "line 3 has 2 cells"),
    "bare decimal commas": ("a,b\n1,5,2,5\n3,25,4,75\n", "line 1 has 2 cells"),
    "one column of decimal commas": ("mass\n1,5\n2,25\n7,5\n", 'separator=";"'),
    "open quote": ('a,b\n1,x\n2,y\n3,z\n4,"w\n5,v\n', "line 5 has a quotation mark"),
    "thousands or fraction": ('a,b\n"1,200",5\n"3,450",6\n', "line 2 has '1,200'.*decimal="),
    "point among semicolons": ("a;b\n1.200;5\n950;6\n", "line 2 has '1.200'.*decimal="),
    "point among tabs": ("a\tb\n1.200\t5\n950\t6\n1.350\t7\n", "line 2 has '1.200'.*decimal="),
    "point among bars": ("a|b\n1.200|5\n950|6\n", "line 2 has '1.200'.*decimal="),
    "point among spaces": ("a b\n1.200 5\n950 6\n", "line 2 has '1.200'.*decimal="),
    "both marks": ("a;b;c\n1,5;0.25;1.200\n2,5;0.75;3.400\n", "'1.200'.*decimal="),
    "header or row": ("0,1,2\n5,3,9\n7,7,2\n", "line 1 .*header=True"),
    "wavelengths": ("1.1,1.25,1.4,1.5,1.7,1.8,2.1\n" + "1.5,1,2,1,2,1,2\n" * 2, "header=True"),
    "row in a comment": ("a b\n1 5\n# 2 7\n3 4\n6 2\n", "line 3 has 3 cells"),
    "subtotals": ("g,a\nx,1\nx,2\nSubtotal,3\ny,4\nSubtotal,4\n", "line 6 is headed"),
    "false total": (CLEAN + "Total,77,5,\n", "line 6 is headed 'Total'"),
    "category last": ("g,year,a\nx,2020,1\nx,2020,2\naverage,2020,9\n", "line 4 is headed"),
    "empty": ("", "empty"),
    "header alone": (HEADER, "no rows"),
    "only names": ("a,b\nx,y\nz,w\n", "no column of numbers"),
    "UTF-16": (CLEAN.encode("utf-16"), "not utf-8 .*utf-16"),
    "Windows-1252": (CLEAN.encode("cp1252"), "not utf-8 .*cp1252"),
}


@pytest.mark.parametrize("fault", FAULTY)
def test_a_faulty_or_ambiguous_file_names_the_cause(read, fault):
    content, message = FAULTY[fault]
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "x"),
    [
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, X),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}, X),
        (gzip.compress(CLEAN.encode()), {"name": "TABLE.CSV.GZ"}, X),
        (CLEAN, {"columns": ["MASS ", 1]}, np.fliplr(X)),
        (CLEAN, {"columns": "mass,length"}, np.fliplr(X)),
        (CLEAN.replace("980.5", "heavy"), {"exclude": "mass"}, np.array(X)[:, :1]),
        ("a;b\n1.200;5\n950;6\n", {"decimal": ","}, [[1200, 5], [950, 6]]),
        ("a;b\n1.200;5\n950;6\n", {"decimal": "."}, [[1.2, 5], [950, 6]]),
        ("mass\n1,5\n2,25\n", {"separator": ";"}, [[1.5], [2.25]]),
        ("0,1,2\n5,3,9\n7,7,2\n", {"header": True}, [[5, 3, 9], [7, 7, 2]]),
        ("0,1,2\n5,3,9\n", {"header": False}, [[0, 1, 2], [5, 3, 9]]),
        ("7,8\na,b\n1,5\n", {"skip": 1}, [[1, 5]]),
        ("a\n-999.0\nn.d.\ninf\n2\n", {"missing": [-999, "n.d.", "inf"]}, [[np.nan]] * 3 + [[2]]),
        ('a\n"-9,999"\n"1,200.5"\n', {"missing": "-9,999"}, [[np.nan], [1200.5]]),
        ("a\n5%\n-999\n7%\n", {"missing": -999}, [[5], [np.nan], [7]]),
        ("w,a\nx,nd\ny,nd\nz,1\nv,2\nu,3\n", {"missing": "nd"}, np.c_[[np.nan, np.nan, 1, 2, 3]]),
        ("a\nNA\nn/a\n?\n#N/A\nNULL\n nan\n1\n2\n", {}, [[np.nan]] * 6 + [[1], [2]]),
        ("a,b,c\nx,,\ny,,2\nz,3,4\nw,5,6\n", {}, [[np.nan] * 2, [np.nan, 2], [3, 4], [5, 6]]),
        ("a,b\n5%,TRUE\n12.5%,FALSE\n", {}, [[5, 1], [12.5, 0]]),
        ("Body mass\n1.5\n2\n", {}, [[1.5], [2]]),
        ("# a b\n1.5e+00 2e0\n3 5\n", {}, [[1.5, 2], [3, 5]]),
        ("site a b\nx 1,5 2,5\ny 3,25 4\nz 1,5 6,5\n", {}, [[1.5, 2.5], [3.25, 4], [1.5, 6.5]]),
        ('size,n\n5" disk,1\n3" disk,2\n', {}, [[1], [2]]),
        ('size,n\n5" disk,1\n"3"" disk",2\n8 x 4",3\n', {}, [[1], [2], [3]]),
        ("a\tb\n1.200\t0.125\n950\t6\n", {}, [[1.2, 0.125], [950, 6]]),
        ("road,n\n12 High St 4001 x,5\n14 Low St 4002 y,6\n", {}, [[5], [6]]),
        ("grade,n\naverage,1\ngood,5\naverage,3\n", {}, [[1], [5], [3]]),
        ("who,n\nAnn,1\nBo,5\nMax,3\n", {}, [[1], [5], [3]]),
        ("t\n1700000000001\n1700000010002\n", {}, [[1700000000001], [1700000010002]]),
    ],
)
def test_values(read, content, options, x):
    np.testing.assert_array_equal(read(content, **options).x, x)


@pytest.mark.parametrize(
    ("content", "columns", "rows", "names"),
    [
        (BODY, ("1", "2"), 4, ["Ann", "Bo", "Zoë", "Dee"]),
        ("a,a,a.2\n1,2,5\n3,4,6\n", ("a", "a.3", "a.2"), 2, None),
        ("0,1,2\n0.5,0.25,1.5\n2.5,0.75,3.5\n", ("0", "1", "2"), 2, None),
        (",0,1\n0,0.5,0.25\n1,2.5,0.75\n", ("0", "1"), 2, ["0", "1"]),
        ("land,2019,2020\nA,5,7\nB,6,1\nC,2,2\nD,4,1\n", ("2019", "2020"), 4, list("ABCD")),
        ("".join(f"{i / 10},{i * i + 5}\n" for i in range(200)), ("0", "1"), 200, None),
        ("Sales, by shop\n\nshop,a\nA,5\nB,7\n", ("a",), 2, ["A", "B"]),
        ("a,b\ncm,kg\n1,5\n2,7\n", ("a", "b"), 2, None),
        (",a\n0,5\n1,7\n", ("a",), 2, ["0", "1"]),
        ('"a" "b"\n"1" 5 6\n"2" 7 9\n', ("a", "b"), 2, ["1", "2"]),
        ("a,zip\n5,01234\n7,98101\n", ("a",), 2, ["01234", "98101"]),
        ("town,userId,acid\nA,17,1\nB,4,2\n", ("acid",), 2, ["17", "4"]),
        ('"a\nb",c\n1,5\n2,7\n', ("a\nb", "c"), 2, None),
    ],
)
def test_names(read, content, columns, rows, names):
    table = read(content)
    assert (table.columns, len(table)) == (columns, rows)
    assert (None if table.row_names is None else table.row_names.tolist()) == names


def test_it_says_what_it_left_out_and_where_rows_were(read):
    table = read("Survey\nid,a,b,c,d\n7,1,x,,2\n\n9,4,x,,5\n", exclude=["d"])
    assert table.left_out == {"b": "text with only one value", "c": "empty", "d": "excluded"}
    assert table.lines.tolist() == [3, 5]
    assert all(
        part in str(table) for part in ("'b': text with only one value", "'id' names", "'Survey'")
    )


def test_labels_come_back_as_they_were(read):
    labels = ["NA", "None", "i", "I", "007", "=cmd()", "", "a,\nb"]
    content = "x,y\n" + "".join(f'{i}.5,"{label}"\n' for i, label in enumerate(labels))
    table = read(content, label="y")
    assert [table.label_names[y] if y >= 0 else "" for y in table.y] == labels
    assert "missing=['NA']" in str(table) and table.targets is None
    assert read(content, label="y", missing="NA").y[0] == -1


def test_a_word_is_named_in_a_quantity_but_not_among_classes(read):
    assert "line 3 has 'oops'" in str(read("x,y\n1,0.5\n2,oops\n3,2.5\n4,7\n", label="y"))
    table = read("x,y\n1,1\n2,other\n3,2\n4,1\n", label="y")
    assert table.label_names == ("1", "2", "other") and table.label_fault is None


def test_numeric_labels_sort_as_numbers_and_are_targets_too(read):
    table = read("x,y\n1,10\n2,NA\n3,2\n4,-1\n5,2.0\n", label=-1)
    assert table.label_names == ("-1", "2", "10") and table.y.tolist() == [2, -1, 1, 0, 1]
    np.testing.assert_array_equal(table.targets, [10, np.nan, 2, -1, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "sort"}, "label asks for 'sort'.*'kind'"),
        ({"columns": ["name"]}, "line 2 has 'Ann'"),
        ({"columns": ["mass"], "label": "mass"}, "must not name the label"),
        ({"separator": "::"}, "one character"),
        ({"name": "book.JSON"}, "Save it as CSV"),
        ({"kinds": {"mass": "amount"}}, "kind of 'mass'"),
        *(
            ({"name": f"a.{suffix}"}, "damaged")
            for suffix in ("npy", "npz", "parquet", "gz", "xlsx")
        ),
    ],
)
def test_wrong_arguments_and_formats(read, options, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN, **options)


@pytest.mark.parametrize("seed", range(24))
def test_random_frames_as_pandas_saves_them(read, seed):
    rng = np.random.default_rng(seed)
    rows, width = rng.choice([5, 40, 400]), rng.integers(2, 6)
    x = rng.normal(size=(rows, width)) * 10.0 ** rng.integers(-8, 13, width)
    x[2:][rng.random((rows - 2, width)) < 0.2] = np.nan
    frame = pd.DataFrame(x, columns=[f"v {j}" for j in range(width)])
    words = ["a b", "c,d", "e;f", 'g"h', "i\nj", "NA"][: rng.integers(2, 7)]
    frame.insert(rng.integers(width + 1), "kind", rng.choice(words, rows))
    separator = str(rng.choice([",", ";", "\t"]))
    decimal = "." if separator == "," else str(rng.choice([".", ","]))
    style = {"index": seed % 2, "na_rep": ["", "NA"][seed % 3 == 0], "decimal": decimal}
    table = read(frame.to_csv(sep=separator, **style), label="kind")
    np.testing.assert_array_equal(table.x, x)
    assert [table.label_names[y] for y in table.y] == frame["kind"].tolist()


def test_rows_far_below_the_first_lines(read, monkeypatch):
    monkeypatch.setattr("ujax.data.numerals._CHUNK_CELLS", 1)
    lines = ["a,b", *(f"{i},{i}.5" for i in range(5000))]
    for end in ("\n", "\n \n"):
        assert read(end.join(lines)).x.tolist() == [[i, i + 0.5] for i in range(5000)]
    for cell, message in {"4000,x": "line 4002 has 'x'", "4000": "line 4002 has 1 cells"}.items():
        with pytest.raises(ValueError, match=message):
            read("\n".join([*lines[:4001], cell, *lines[4002:]]))


def test_parquet(tmp_path):
    columns = {"t": [1700000000001, None], "ok": [True, False], "y": [2.0, None], "v": [[1], [2]]}
    pl.DataFrame(columns | {"who": ["a", "b"]}).write_parquet(tmp_path / "[a].PARQUET")
    table = read_table(tmp_path / "[a].PARQUET", label="y")
    np.testing.assert_array_equal(table.x, [[1700000000001, 1], [np.nan, 0]])
    assert (table.label_names, table.y.tolist()) == (("2",), [0, -1])
    assert table.row_column == "who" and list(table.left_out) == ["v"]


def test_a_code_for_an_empty_cell_is_found_in_float32(tmp_path):
    x = np.float32([[-999.9, 1], [2, 1e20]])
    np.save(tmp_path / "a.npy", x)
    pl.DataFrame(x).write_parquet(tmp_path / "a.parquet")
    for name in ("a.npy", "a.parquet"):
        table = read_table(tmp_path / name, label=1, missing=[-999.9, 1e20])
        np.testing.assert_array_equal(np.c_[table.x, table.targets], [[np.nan, 1], [2, np.nan]])


def test_an_npz_may_hold_types_that_polars_lacks(tmp_path):
    time, y = np.array([0, 1], "datetime64[s]"), np.longdouble([0.5, 2])
    np.savez(tmp_path / "a.npz", x=np.eye(2), time=time, y=y)
    table = read_table(tmp_path / "a.npz", label="y")
    assert table.row_names[1] == "1970-01-01T00:00:01" and table.targets.tolist() == [0.5, 2]


def test_npy_stays_mapped_with_a_label_at_either_end(tmp_path):
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    np.save(tmp_path / "a.npy", x)
    for label, columns in {None: np.s_[:], 0: np.s_[1:], "2": np.s_[:2]}.items():
        table = read_table(tmp_path / "a.npy", label=label)
        assert isinstance(table.x, np.memmap) and table.x.filename
        np.testing.assert_array_equal(table.x, x[:, columns])
    assert table.label_names == ("2", "5", "8", "11")


def test_npz_keeps_its_vectors_out_of_the_features(tmp_path):
    x = np.arange(6.0).reshape(3, 2)
    np.savez(tmp_path / "a.npz", X=x, y=[0, 1, 1], kind=["p", "", "q"], scale=3)
    table = read_table(tmp_path / "a.npz", label="kind")
    assert table.x.tolist() == x.tolist() and table.y.tolist() == [0, -1, 1]
    assert list(table.left_out) == ["y"] and "'scale'" in str(table)
    assert read_table(tmp_path / "a.npz", columns=["y", 0]).x.tolist() == [[0, 0], [1, 2], [1, 4]]

    np.savez(tmp_path / "b.npz", train=x, test=x)
    with pytest.raises(ValueError, match="one matrix"):
        read_table(tmp_path / "b.npz")


def test_structured_arrays_open_and_pickles_do_not(tmp_path):
    np.save(tmp_path / "a.npy", np.array([(1.5, b"p"), (2, b"q")], [("v", ">f8"), ("k", "S1")]))
    table = read_table(tmp_path / "a.npy", label="k")
    assert table.x.tolist() == [[1.5], [2]] and table.label_names == ("p", "q")
    np.save(tmp_path / "b.npy", np.array([{}, 1], object))
    with pytest.raises(ValueError, match="Python objects"):
        read_table(tmp_path / "b.npy")


def test_a_missing_reader_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)
    monkeypatch.delitem(sys.modules, "ujax.data.tables")
    with pytest.raises(ImportError, match="'tables' extra"):
        from ujax.data import read_table  # noqa: F401


@pytest.mark.parametrize(
    ("names", "low", "high", "digits"),
    [
        ("2022", 500_000, 40_000_000, 0),
        ("2022", 1000, 3000, 0),
        ("2022", 2, 9, 1),
        ("2010,2022", 1000, 3000, 0),
        ("2022,2019,2020", 10, 90, 0),
        ("65", 500_000, 40_000_000, 0),
        ("5", 2, 9, 2),
    ],
)
def test_a_header_of_a_word_and_numbers_is_never_taken_for_a_row(
    read, rng, names, low, high, digits
):
    x = rng.uniform(low, high, (51, names.count(",") + 1))
    rows = [",".join([f"State {i}", *(f"{v:.{digits}f}" for v in row)]) for i, row in enumerate(x)]
    content = "\n".join([f"state,{names}", *rows])
    with pytest.raises(ValueError, match="line 1 could be the header"):
        read(content)
    np.testing.assert_allclose(read(content, header=True).x, x, atol=0.5)
    assert len(read("\n".join(rows), separator=",")) == 51


@pytest.mark.parametrize("line", [1, 150])
def test_a_huge_cell_is_read_and_is_never_quoted_whole(read, line):
    def content(cell, column):
        rows = [[f"{i}.5", "ok"] for i in range(200)]
        rows[line][column] = cell
        return "a,note\n" + "".join(",".join(row) + "\n" for row in rows)

    huge = '"' + "word, " * 900_000 + '"'
    table = read(content(huge, 1))
    assert len(table) == 200 and len(str(table)) < 500
    with pytest.raises(ValueError, match=f"line {line + 2} has 'word") as caught:
        read(content(huge, 0))
    assert len(str(caught.value)) < 500


def test_a_workbook_keeps_its_digits_dates_and_lines(tmp_path):
    rows = [[1.234567890123e-12, "007", True], [1 / 3, "008", False], [], [5e12 + 1, "009", True]]
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Notes").write(0, 0, "See the next sheet")
        sheet = book.add_worksheet("Data")
        sheet.write(1, 1, "A title")
        sheet.write_row(3, 1, ["v", "code", "ok", "day"])
        for i, row in enumerate(rows):
            sheet.write_row(4 + i, 1, row and [*row, datetime.date(1970, 1, 2 + i)])
    table = read_table(tmp_path / "a.xlsx", sheet="Data")
    assert table.x.tolist() == [[1.234567890123e-12, 1], [1 / 3, 0], [5e12 + 1, 1]]
    assert (table.dates["day"] / 86400).tolist() == [1, 2, 4]
    assert table.lines.tolist() == [5, 6, 8] and table.row_names.tolist() == ["007", "008", "009"]
    with pytest.raises(ValueError, match="no sheet 'data', only 'Notes', 'Data'"):
        read_table(tmp_path / "a.xlsx", sheet="data")


def test_pandas_types_and_index():
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None, 3, 3], "Int64"),
            "ok": pd.array([True, None, False, True], "boolean"),
            7: np.array([1.234, 2.345, None, 4.567], object),
            "grade": pd.Categorical([1, 2, 1, 2]),
            "town": ["Ayr", "Ayr", "Ely", "Ely"],
            "at": pd.to_datetime(["1970-01-01 01:00", None, "1970-01-02 01:00", None]),
        },
        index=pd.Index(["p", "q", "r", "s"], name="who"),
    )
    frame["at"] = frame["at"].dt.tz_localize("Etc/GMT-1")
    table = read_table(frame)
    np.testing.assert_array_equal(
        table.x, [[1, 1, 1.234], [np.nan, np.nan, 2.345], [3, 0, np.nan], [3, 1, 4.567]]
    )
    np.testing.assert_array_equal(table.dates["at"], [0, np.nan, 86400, np.nan])
    assert table.columns == ("n", "ok", "7") and list(table.categories) == ["grade", "town"]
    assert table.row_names.tolist() == list("pqrs")
    with pytest.raises(ValueError, match="a pandas or Polars DataFrame, not a dict"):
        read_table({"a": [1]})


def test_dates_that_may_begin_with_the_year_are_not_guessed(tmp_path):
    path = tmp_path / "short.csv"
    path.write_text("when,size\n23-03-12,1.5\n23-04-25,2.5\n24-01-02,4\n")
    assert "when" in read_table(path).left_out
    assert "when" in read_table(path, day_first=True).dates
