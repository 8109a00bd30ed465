import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probe.errors import ProbeError
from probe.store import table_reader
from probe.store.spreadsheet import csv_text, write_csv
from probe.store.table_numbers import parse
from probe.store.table_reader import read_table

CLEAN = "algo,effective_rank,score\nppo,12.5,-0.25\ndqn é,1500,\nppo,3,1e-3\n"
EXPECTED = pd.DataFrame(
    {"algo": ["ppo", "dqn é", "ppo"], "effective_rank": [12.5, 1500, 3], "score": [-0.25, np.nan, 0.001]}
).astype({"algo": object})
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "results.csv"


def read(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path)


SAVED_AS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "semicolons and a thousands point": EUROPEAN.replace("1500", "1.500"),
    "quoted decimal commas": CLEAN.replace("12.5", '"12,5"').replace("-0.25", '"-0,25"'),
    "thousands comma": CLEAN.replace("1500", '"1,500"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "case and spaces in headers": CLEAN.replace("algo,effective_rank,score", " Algo ,Effective  Rank,SCORE"),
    "padded cells": CLEAN.replace(",", " , "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title row": "My results,,\n\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "word for missing": CLEAN.replace("1500,", "1500,#N/A"),
    "percentage and minus sign": CLEAN.replace("-0.25", "−25%"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_spreadsheets_file_reads_like_a_clean_one(path, form):
    pd.testing.assert_frame_equal(read(path, SAVED_AS[form]).rows.reset_index(drop=True), EXPECTED)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("score\n1\n2\n", "single column"),
        ("1,2\n3,4\n", "line 1: numbers stand where the header should"),
        ("a,A\n1,2\n", "two columns named 'a'"),
        ('a,b\n"1,500",2\n', "'1,500' in column 'a' could mark decimals or thousands"),
        ("a;b\n1;900\n2;1,000\n", "line 3: '1,000' in column 'b' could mark decimals or thousands"),
        ("a;b\n1;900\n2;1.000\n", "line 3: '1.000' in column 'b' could mark decimals or thousands"),
        ("a,b\n1,900\n2,1.000\n", "line 3: '1.000' in column 'b' could mark decimals or thousands"),
        ("a;b\n0.5;900\n2;1.000\n", "line 3: '1.000' in column 'b' could mark decimals or thousands"),
        ("a;b\n0,5;0.25\n", "mixes decimal marks"),
        ("a,b\n1,2\n0,5,3\n", "line 3: column 3 has a value but no header"),
        ('a,b\n1,2\n"3,4\n', "Check its separators and quotes"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"PK\x03\x04\x14\x00\x06\x00\xa4\xd2", "not UTF-8"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_by_its_cause(path, content, cause):
    with pytest.raises(ProbeError, match=cause):
        read(path, content)


def test_a_file_past_the_limit_is_refused_unread(path, monkeypatch):
    monkeypatch.setattr(table_reader, "MOST_BYTES", 10)
    with pytest.raises(ProbeError, match="over the limit"):
        read(path, CLEAN.encode("utf-16"))


def test_a_stray_word_among_numbers_is_located(path):
    table = read(path, "a,b\n1,2\n\n3,oops\n4,5\n")
    assert "line 4: 'oops' in column 'b'" in table.unreadable["b"] and list(table.unreadable) == ["b"]


@given(st.floats(-1e40, 1e40).filter(lambda value: abs(value) > 1e-40))
def test_either_decimal_mark_gives_the_same_number(value):
    assert parse(repr(value), ".") == parse(repr(value).replace(".", ","), ",") == value


@given(st.text("ab1=+-@'\",;|\n<\\é ", min_size=1).filter(lambda name: name == name.strip()))
def test_names_that_probe_writes_come_back_unchanged(path, name):
    write_csv(path, pd.DataFrame({"name": [name, name], "auc": [0.5, 1.5]}))
    assert read_table(path, text={"name"}).rows.to_numpy().tolist() == [[name, 0.5], [name, 1.5]]


MARKS = [
    (decimal, thousands) for decimal in ".," for thousands in ["", *".,' \u00a0"] if decimal != thousands
]
# Thousandths, so that three decimals, the ambiguous case, are common.
COLUMNS = st.tuples(
    st.lists(
        st.integers(-999, 999_999) | st.integers(1, 3000).map(lambda n: 1000 * n), min_size=3, max_size=3
    ),
    st.sampled_from([1, 1000]),
    st.sampled_from([0, 1, 3, 3, None]),
)


def typed(number, digits, decimal, thousands):
    """With `digits` of None, as few decimals as it takes."""
    text = f"{number:,.3f}".rstrip("0").rstrip(".") if digits is None else f"{number:,.{digits}f}"
    return text.translate(str.maketrans({".": decimal, ",": thousands}))


@pytest.mark.parametrize("separator", ",;\t|")
@settings(max_examples=25)
@given(st.lists(COLUMNS, min_size=1, max_size=2))
def test_every_mix_of_marks_is_read_exactly_or_refused_by_its_ambiguous_cell(path, separator, columns):
    known = [
        [round(n * scale / 1000, 3 if digits is None else digits) for n in numbers]
        for numbers, scale, digits in columns
    ]
    for decimal, thousands in MARKS:
        cells = [
            [typed(number, digits, decimal, thousands) for number in numbers]
            for numbers, (_, _, digits) in zip(known, columns, strict=True)
        ]
        text = io.StringIO()
        header = ["algo", *"xy"[: len(cells)]]
        csv.writer(text, delimiter=separator).writerows([header, *zip("abc", *cells, strict=True)])
        try:
            table = read(path, text.getvalue())
        except ProbeError as refusal:
            line, cell, column = re.search(r"line (\d): '(.*)' in column '(.)' could", str(refusal)).groups()
            assert cells["xy".index(column)][int(line) - 2] == cell
            assert re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell)
            continue
        found = table.rows[header[1:]].to_numpy().T.tolist()
        if found != known:
            # The same bytes are a clean CSV of other numbers. They are read as that, with a note.
            assert (separator, thousands) == (",", ".") and "decimal point" in table.notes[0]
            assert found == [[float(cell) for cell in column] for column in cells]


@given(st.lists(st.integers(-9999, 999_999), min_size=1, max_size=4), st.sampled_from([1, 1e3, 1e8]))
def test_probes_own_tables_are_never_refused(path, numbers, scale):
    written = pd.DataFrame({"steps": numbers, "auc": np.array(numbers) / scale})
    write_csv(path, written)
    assert read_table(path).rows.to_numpy().tolist() == written.to_numpy().tolist()


def test_too_many_rows_are_refused_before_any_cell_is_parsed(path, monkeypatch):
    path.write_text("a,b\n" + "1,2\n,\n" * 3)
    assert len(read_table(path, most_rows=3).rows) == 3
    monkeypatch.setattr(pd, "read_csv", None)
    with pytest.raises(ProbeError, match="over 2 rows"):
        read_table(path, most_rows=2)


CELLS = st.text('ab ,"\né', min_size=1), st.floats(), st.integers(-9, 9), st.booleans()


@given(st.lists(st.tuples(*(one | st.none() for one in CELLS)), max_size=4), st.booleans())
def test_a_table_is_written_as_pandas_writes_it(rows, nullable):
    table = pd.DataFrame(rows, columns=["a,b", "x", "n", "flag"])
    table["x"] = table["x"].astype(float) + 0.0  # −0.0 and 0.0 are one value
    table = table.astype({"n": "Int64", "flag": "boolean"}) if nullable else table
    assert csv_text(table) == table.to_csv(index=False, lineterminator="\n")


def test_a_column_may_hold_any_objects():
    table = pd.DataFrame(
        {"a": [1, True, -1.0, None, {"b": 2}], "path": ["caf\udce9", "caf\udce8", None, "x", "x"]},
        dtype=object,
    )
    assert csv_text(table) == "a,path\n1,caf\\xe9\nTrue,caf\\xe8\n-1.0,\n,x\n{'b': 2},x\n"
