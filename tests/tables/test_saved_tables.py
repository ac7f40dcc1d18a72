"""A table as people save it gives the same typed result as a clean one, or says why it cannot."""

import csv
import datetime as dt
import gzip
import io
import re
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dataspace
from dataspace_evaluator.formats.checks import check
from support import write

HEADER = ["id", "site", "mass", "day", "at", "ok", "zip", "serial"]
TYPES = ["int?", "string?", "float?", "date?", "timestamp?", "bool?", "string?", "int?"]
VALUES = [
    [
        1,
        "Zürich",
        1234.5,
        dt.date(2024, 1, 13),
        dt.datetime(2024, 1, 13, 14, 30),
        True,
        "00501",
        2**53 + 1,
    ],
    [
        2,
        'Bar; "Grill", €5',
        -0.25,
        dt.date(2024, 2, 3),
        dt.datetime(2024, 2, 3, 0, 5, 9),
        False,
        "10001",
        7,
    ],
    [3, None, None, None, None, None, None, None],
    [4000, "Oslo", 18.0, dt.date(1999, 12, 1), dt.datetime(1999, 12, 1, 12), True, "02134", -1],
]
CLEAN = """id,site,mass,day,at,ok,zip,serial
1,Zürich,1234.5,2024-01-13,2024-01-13T14:30:00,true,00501,9007199254740993
2,"Bar; ""Grill"", €5",-0.25,2024-02-03,2024-02-03T00:05:09,false,10001,7
3,,,,,,,
4000,Oslo,18.0,1999-12-01,1999-12-01T12:00:00,true,02134,-1
"""
ROWS = list(csv.reader(io.StringIO(CLEAN)))


def respelled(**spellings):
    def cell(name, value, text):
        return spellings[name](value) if name in spellings and value is not None else text

    return [
        HEADER,
        *(list(map(cell, HEADER, *pair)) for pair in zip(VALUES, ROWS[1:], strict=True)),
    ]


def dates(day, time="%H:%M:%S"):
    return respelled(day=lambda v: v.strftime(day), at=lambda v: v.strftime(f"{day} {time}"))


LAYOUTS = {
    "clean": ROWS,
    "title": [["Field survey, 2024"], [], *ROWS],
    "padded title": [["Field survey", *[""] * 7], ["Exported", "today", *[""] * 6], *ROWS],
    "comments": [["# made by hand"], *ROWS],
    "empty rows": [[], ROWS[0], [""] * 8, ROWS[1], [], *ROWS[2:], [" "] * 8, []],
    "empty columns": [["", *row, "", ""] for row in ROWS],
    "padded cells": [[f" {cell}\xa0 " for cell in row] for row in ROWS],
    "thousands": respelled(id="{:,}".format, mass="{:,}".format),
    "truth": respelled(ok=lambda v: str(v).upper()),
    "day first": dates("%d/%m/%Y"),
    "month first": dates("%-m/%-d/%Y", "%-I:%M:%S %p"),
    "dots": dates("%d.%m.%Y"),
    "year first": dates("%Y/%m/%d"),
    "month names": dates("%d-%b-%Y"),
    "long month names": dates("%B %-d, %Y"),
    **{
        f"missing {m}": [[cell or m for cell in row] for row in ROWS]
        for m in ("NA", "#N/A", "null", "NaN", "-", "?")
    },
}
ENCODINGS = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed ends": lambda text: text.replace("\n", "\r\n", 2).encode(),
    "no last end": lambda text: text.removesuffix("\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "windows": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
}


def as_text(rows, delimiter=",", **options):
    csv.writer(
        text := io.StringIO(), delimiter=delimiter, lineterminator="\n", **options
    ).writerows(rows)
    return text.getvalue()


def workbook(*sheets, path="t.xlsx"):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"S{number}")
        for row in rows:
            sheet.append([None if cell == "" else cell for cell in row])
    book.save(path)
    return book


def published(path, **options):
    dataspace.publish("t", path, breaking=True, **options)
    table = dataspace.get("t")
    check(str(Path(table)), table._refinement)
    assert dataspace.get("t:Raw").read_bytes() == Path(path).read_bytes()
    return table


def columns(text, path="t.csv", **options):
    write({path: text})
    return published(path, **options).to_arrow().to_pydict()


def assert_clean(table):
    assert table.columns == dict(zip(HEADER, TYPES, strict=True))
    assert [list(row.values()) for row in table.to_arrow().to_pylist()] == VALUES
    assert table.read_bytes().decode().replace(",18,", ",18.0,") == CLEAN


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(layout, suffix):
    if suffix == "xlsx":
        workbook(LAYOUTS[layout])
    else:
        write({f"t.{suffix}": as_text(LAYOUTS[layout], ",\t"[suffix == "tsv"])})
    assert_clean(published(f"t.{suffix}"))


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding(encoding, suffix):
    path = f"T.{suffix.upper()}" + ".gz" * (encoding == "gzip")
    write({path: ENCODINGS[encoding](as_text(ROWS, ",\t"[suffix == "tsv"]))})
    assert_clean(published(path))


@pytest.mark.parametrize(
    ("path", "delimiter", "first"),
    [("t.csv", ";", ""), ("t.csv", ";", "sep=;\n"), ("t.tsv", "\t", "")],
)
def test_decimal_commas(path, delimiter, first):
    rows = respelled(mass=lambda v: f"{v:,}".translate({44: ".", 46: ","}))
    write({path: first + as_text(rows, delimiter, quoting=csv.QUOTE_ALL)})
    assert_clean(published(path))


def test_a_workbook_of_real_numbers_and_dates():
    book = workbook(
        [
            ["Survey"],
            [],
            HEADER,
            *([*row[:6], row[6] and int(row[6]), row[7] and str(row[7])] for row in VALUES),
        ]
    )
    for cell in book["S0"]["G"]:
        cell.number_format = "00000"
    book.save("t.xlsx")
    write({"t.xlsx.gz": gzip.compress(Path("t.xlsx").read_bytes())})
    assert_clean(published("t.xlsx.gz"))


def test_a_workbook_says_what_it_needs(cli):
    workbook(ROWS, [["a", "b"], [1, "=A2+1"]])
    assert "sheets `S0`, `S1`" in cli.fails("publish", "t", "t.xlsx")
    assert "the formula in B2 has never been worked out" in cli.fails(
        "publish", "t", "t.xlsx", "--sheet", "S1"
    )
    assert_clean(published("t.xlsx", sheet="S0"))
    write({"t.xlsx": Path("t.xlsx").read_bytes()[:500]})
    assert "not an `.xlsx` workbook" in cli.fails("publish", "t", "t.xlsx")


D = dt.date
AMBIGUOUS = [
    (
        "a,b\n01/02/2024,x\n",
        "line 2, column 1 (`a`): `01/02/2024` can be read",
        {"dates": "dmy"},
        {"a": [D(2024, 2, 1)]},
    ),
    (
        "a,b\n01/02/2024,x\n",
        "`--dates mdy` (month first)",
        {"dates": "mdy"},
        {"a": [D(2024, 1, 2)]},
    ),
    ("a,b\n13/02/24,x\n", "a year of two digits", {"dates": "ymd"}, {"a": [D(2013, 2, 24)]}),
    ("a,b\n13/02/24,x\n", "`--dates text`", {"dates": "text"}, {"a": ["13/02/24"]}),
    ("a;b\n1.234;x\n", "`--decimal comma`", {"decimal": "comma"}, {"a": [1234]}),
    ("a\tb\n1,234\tx\n", "`--decimal point`", {"decimal": "point"}, {"a": [1234]}),
    ('a,b\n"1,2",x\n', "a number or a list", {"decimal": "point"}, {"a": ["1,2"]}),
    (
        "a,b,c\n1,2,3\n4,5\n6,7,8\n",
        "line 3: it has 2 cells",
        {"pad_rows": True},
        {"c": [3, None, 8]},
    ),
    ("a,b\n1,2\n3,4,5\n6,7\n8,9\n", "`--skip 3`", {"skip": "3"}, {"a": [1, 6, 8]}),
    (
        "a,b\n1,2\na,b\n3,4\n",
        "line 3: the header comes again",
        {"drop_repeated_headers": True},
        {"a": [1, 3]},
    ),
    ("a,a\n1,2\n", "the name `a` is repeated", {"number_repeated_names": True}, {"a_2": [2]}),
    ("a,a\n1,2\n", "`--schema`", {"schema": "x int, y int"}, {"y": [2]}),
    ("x,5\ny,6\nz,7\n", "the header looks like data", {"header": 0}, {"column2": [5, 6, 7]}),
    ("a,b\nmm,g\n1,2\n3,4\n", "if it holds units", {"skip": "2"}, {"a": [1, 3]}),
    (
        "a,b,c\n1,2,3\n4,5,6\n,,\nSource: me,,\n",
        "line 5: `Source: me` looks like a note",
        {"skip": "5-"},
        {"a": [1, 4]},
    ),
    (
        "a,b\n1,2\n".encode("utf-16-le"),
        "`--encoding utf-16-le`",
        {"encoding": "utf-16-le"},
        {"b": [2]},
    ),
    (
        "a,b\n1,\u3041\n".encode("shift-jis") + b"2,\x81\x8d\n",
        "`--encoding`",
        {"encoding": "shift-jis"},
        {"a": [1, 2]},
    ),
]


@pytest.mark.parametrize(("text", "message", "options", "expected"), AMBIGUOUS)
def test_what_is_ambiguous_names_the_option_that_settles_it(cli, text, message, options, expected):
    write({"t.csv": text})
    assert message in cli.fails("publish", "t", "t.csv")
    flags = [
        f"--{name.replace('_', '-')}" + f"={value}" * (value is not True)
        for name, value in options.items()
    ]
    cli.ok("publish", "t", "t.csv", *flags)
    assert dataspace.get("t").to_arrow(list(expected)).to_pydict() == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "12"], ["007", "12"]),
        (["9223372036854775808", "1"], ["9223372036854775808", "1"]),
        (["9007199254740993", "1.5"], ["9007199254740993", "1.5"]),
        (["+441234567890", "+15551234567"], ["+441234567890", "+15551234567"]),
        (["612 345 678", "699 000 111"], ["612 345 678", "699 000 111"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["\u22121", "+2", "1e3", "Inf"], [-1.0, 2.0, 1000.0, float("inf")]),
        (["NA", "ZA", "DE"], ["NA", "ZA", "DE"]),
        (["NA", "EMEA", "APAC"], ["NA", "EMEA", "APAC"]),
        (["NA", "male"], [None, "male"]),
        (["None", "Mild"], ["None", "Mild"]),
        (["+", "-"], ["+", "-"]),
        (["yes", "no"], ["yes", "no"]),
        (["2023-02-28", "2023-02-29"], ["2023-02-28", "2023-02-29"]),
        (
            ["2024-01-01T01:00+02:00", "2024-01-01 00:00:00.5Z"],
            [dt.datetime(2023, 12, 31, 23), dt.datetime(2024, 1, 1, 0, 0, 0, 500000)],
        ),
        (
            ["2024-01-01", "2024-01-01 10:00"],
            [dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, 10)],
        ),
        (["", ""], [None, None]),
    ],
)
def test_nothing_is_retyped_that_would_lose_by_it(cells, expected):
    assert columns(as_text([["n", "a"], *enumerate(cells)]))["a"] == expected


@pytest.mark.parametrize(
    ("usual", "last", "type", "value"),
    [
        ("1", "1.5", "float?", 1.5),
        ("1", "012", "string?", "012"),
        ("1", "NA", "int?", None),
        ("", "5", "int?", 5),
        ("x", " y ", "string?", "y"),
        ("01/02/2024", "13/02/2024", "date?", D(2024, 2, 13)),
        ("1.500", "2.25", "float?", 2.25),
    ],
)
def test_the_last_row_counts_as_much_as_the_first(usual, last, type, value):
    assert columns("n,a\n" + f"1,{usual}\n" * 5000 + f"2,{last}\n")["a"][-1] == value
    assert dataspace.get("t").columns["a"] == type


@pytest.mark.parametrize("last", ["n,a", "1", "1,2,3"])
def test_so_does_a_late_row_that_does_not_belong(cli, last):
    write({"t.csv": "n,a\n" + "1,2\n" * 5000 + f"{last}\n"})
    assert "line 5,002" in cli.fails("publish", "t", "t.csv")


def test_odd_shapes():
    assert columns('a\n1\n""\n\n2\n') == {"a": [1, None, 2]}
    assert columns(",a\n0,x\n") == {"column1": [0], "a": ["x"]}
    assert columns("country,2019,2020\nx,1,2\n") == {"country": ["x"], "2019": [1], "2020": [2]}
    assert columns('a\tb\n"5 in\t1\nx\t2\n', "t.tsv") == {"a": ['"5 in', "x"], "b": [1, 2]}
    assert columns("a,A\n") == {"a": [], "A": []}
    assert columns('"x\ny",a\'); --\n1,2\n') == {"x y": [1], "a'); --": [2]}


def test_publish_says_what_it_found_and_did(cli):
    write(
        {
            "t.csv": "Survey\nid;mass;day\n1;2,5;31.01.2024\n;;\n2;NA;1.2.2024\n3 ;4;soon\n".encode(
                "utf-16"
            )
        }
    )
    assert cli("publish", "t", "t.csv").err.splitlines() == [
        "note: read as UTF-16; `--encoding` overrides that",
        "note: its cells are separated by `;`",
        "note: the header is line 2; left out `Survey` above it",
        "note: left out 1 empty row",
        "note: `mass`: read `NA` as missing",
        "note: `mass`: wrote `2,5` as `2.5`, and so on",
        "note: `day`: kept as text, for `soon` at line 6",
        "3 rows, 3 columns:",
        "  id    int?",
        "  mass  float?",
        "  day   string?",
    ]


CELLS = st.sampled_from(
    [
        "",
        "1",
        "-0",
        "07",
        "2.50",
        "1,234",
        "NA",
        "TRUE",
        "2024-01-05",
        "5 Jan 2024",
        " 3",
        "1e999",
        "2024-01-05 1:02",
    ]
)


@settings(max_examples=60)
@given(
    st.lists(
        st.lists(CELLS | st.text('a",\n\r #é', max_size=4), min_size=2, max_size=2), max_size=4
    )
)
def test_what_is_published_has_its_type_and_is_a_fixed_point(rows):
    write(
        {
            "t.csv": as_text(
                [["n", "a", "b"], *([n, *row] for n, row in enumerate(rows))], quoting=csv.QUOTE_ALL
            )
        }
    )
    table = published("t.csv", header=1)
    found = table.to_arrow().to_pydict()
    assert len(found["n"]) == len(rows)
    for row, cell in zip(rows, found["a"], strict=True):
        assert not isinstance(cell, str) or cell == re.sub("\r+\n", "\n", row[0].strip(" "))
    table.save("again.csv")
    assert published("again.csv", header=1, missing=[]).digest == table.digest
