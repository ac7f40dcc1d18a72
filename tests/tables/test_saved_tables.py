"""A table as people save it gives the same typed result as a clean one, or says why it cannot."""

import csv
import datetime as dt
import gzip
import io
import os
import re
import resource
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dataspace
from dataspace_bundler.importers.tables.delimited.type_inference import fast_patterns
from dataspace_bundler.importers.tables.delimited.type_inference.parsers import (
    NULL_MARKERS,
    parsers_for,
)
from dataspace_bundler.importers.tables.options import TableOptions
from dataspace_evaluator.formats.delimited import write_lines
from dataspace_evaluator.formats.sql import connect
from dataspace_evaluator.formats.validate import check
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


@pytest.mark.slow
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
    (
        "a\tb\n1\t10,5\n2\t3,12\n",
        "a number or a list",
        {"decimal": "point"},
        {"b": ["10,5", "3,12"]},
    ),
    (
        "full name\nSmith; J\nDoe; A\n",
        "`--delimiter tab`",
        {"delimiter": "tab"},
        {"full name": ["Smith; J", "Doe; A"]},
    ),
    ("mass\n1,5\n2,5\n", "the only column", {"delimiter": ";"}, {"mass": [1.5, 2.5]}),
    (
        "id,x,,,,\n1,x,2,3,4,5\n2,y,4,5,6,7\n",
        "`--header 1` if that is it",
        {"header": 1},
        {"id": [1, 2]},
    ),
    ("x,2019,2020\ny,2001,2005\n", "looks like data", {"header": 0}, {"column2": [2019, 2001]}),
    (
        "Model,X1\nUser,me\n\nt,v\n0,1.5\n1,2.5\n",
        "`--header 4` for the table under it",
        {"header": 4},
        {"v": [1.5, 2.5]},
    ),
    (
        "Model,X1\n" * 1200 + "t;v;w\n0;1;2\n",
        "the header comes again",
        {"header": 1201},
        {"w": [2]},
    ),
    ("a,b\n1,2\n\nc,d\n5,6\n", "`--skip 4-` for the one above", {"skip": "4-"}, {"a": [1]}),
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


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"), AMBIGUOUS, ids=lambda value: str(value)[:30]
)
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
        (["NA", "male"], ["NA", "male"]),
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
        (["10.100.200.123", "192.168.100.101"], ["10.100.200.123", "192.168.100.101"]),
        (["2E13", "1E999"], ["2E13", "1E999"]),
        (["5 Sept 2024", "6 Oct 2024"], [D(2024, 9, 5), D(2024, 10, 6)]),
        (["9999-12-31T23:00:00-05:00"], ["9999-12-31T23:00:00-05:00"]),
        (["<LOD", "1", "2", "3"], ["<LOD", "1", "2", "3"]),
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
        ("1.500", '"1.234,05"', "float?", 1234.05),
        ("x", "NULL", "string?", None),
        ("x", '"y\n1,x\nz"', "string?", "y\n1,x\nz"),
        ("x", '"p\rq"', "string?", "p\rq"),
        ("True", "false", "bool?", False),
        ("2024-02-29", "2023-02-29", "string?", "2023-02-29"),
        ("01/02/2024", "02/13/2024", "date?", D(2024, 2, 13)),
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


@pytest.mark.parametrize(
    "header",
    ["sample,400,410,420", ",1,2,3", "country,2021,2020,2019", "state,1/22/20,1/23/20,1/24/20"],
)
def test_a_header_may_be_of_numbers_or_dates(cli, header):
    write({"t.csv": f"{header}\nA,0.1,0.2,0.3\nB,0.4,0.5,0.6\n"})
    assert "took line 1 for the header" in cli("publish", "t", "t.csv").err
    assert dataspace.get("t").to_arrow()[header.split(",")[-1]].to_pylist() == [0.3, 0.6]


def test_tabs_as_programs_write_them():
    assert columns('"a"\t"b"\n"r1"\t1\tx\n"r2"\t2\ty\n', "t.tsv") == {
        "column1": ["r1", "r2"],
        "a": [1, 2],
        "b": ["x", "y"],
    }
    assert columns('a\tb\nx\t1\n"\t2\n"\t3\n', "t.tsv") == {"a": ["x", '"', '"'], "b": [1, 2, 3]}
    assert columns('a\tb\n"x\ny"\t1\n', "t.tsv") == {"a": ["x\ny"], "b": [1]}


def test_a_time_with_a_zone_keeps_every_digit():
    write({"t.csv": "n,at\n1,2024-01-01 10:00:00.123456789+02:00\n"})
    assert published("t.csv").read_text() == "n,at\n1,2024-01-01T08:00:00.123456789Z\n"


def test_a_late_marker_does_not_pass_for_a_number():
    assert columns("n,a\n" + "1,2\n" * 5000 + "2,-999\n", missing=["-999"])["a"][-1] is None


@pytest.mark.parametrize(
    "last", ["1,x\n\n", '"1",x\n', "1,x\r\n", "1,x", '1,"x"\n', "1,x,\n", ",\n1,x\n"]
)
def test_a_file_that_is_canonical_but_for_its_end(last):
    write({"t.csv": "n,a\n" + "1,x\n" * 5000 + last})
    assert published("t.csv").read_bytes() == b"n,a\n" + b"1,x\n" * 5001


def test_a_total_is_noted_however_far_down(cli):
    write({"t.csv": "n,a\n" + "x,1\n" * 5000 + "Total,5000\n"})
    assert "`--skip 5002` leaves it out" in cli("publish", "t", "t.csv").err


def test_a_web_page_that_is_called_a_workbook_is_no_table(cli):
    write({"t.xls": "<html><table><tr><td>1</td></tr></table></html>"})
    assert "save it from Excel" in cli.fails("publish", "t", "t.xls")


@pytest.mark.slow
def test_a_wide_table_with_a_late_surprise():
    names, row = [f"g{n}" for n in range(2100)], ["1"] * 2100
    found = columns(as_text([names, *[row] * 120, ["NA", *row[2:], "2.5"]]))
    assert [found[name][-1] for name in ("g0", "g1", "g2099")] == [None, 1, 2.5]


@pytest.mark.slow
@pytest.mark.parametrize(
    "row",
    ["x" + '"' * (5 << 20) + "\t", "\t".join(['"' + ("x" * 999 + "\n") * 5000 + 'x"'] * 2)],
    ids=["grows", "many lines"],
)
def test_a_row_that_could_not_be_read_back_is_refused(cli, row):
    write({"t.tsv": f"a\tb\nx\ty\n{row}\n"})
    assert "line 3: it is longer than the 8 MiB" in cli.fails("publish", "t", "t.tsv")


def test_a_duration_is_written_as_a_workbook_shows_it():
    workbook([["n", "took"], [1, dt.timedelta(hours=30, minutes=5)]])
    assert published("t.xlsx").read_text() == "n,took\n1,30:05:00\n"


def test_running_out_of_room_is_called_that():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"), connect(os.devnull) as connection:
            write_lines(connection, "'x'", "range(9999)", "t.csv")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_the_store_may_be_anywhere(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DATASPACE_HOME", str(tmp_path / 'it\'s "a" [b]*?'))
    write({"t.csv": "a;b\n1; x\n"})
    cli.ok("publish", "t", "t.csv")
    assert dataspace.get("t").read_text() == "a,b\n1,x\n"


@pytest.mark.slow
@settings(max_examples=15)
@given(st.data())
def test_a_fast_pattern_converts_a_cell_as_its_parser_does(data):
    options = TableOptions()
    for parser in (*parsers_for(options), *parsers_for(options, "int")):
        for pattern in parser.fast_patterns:
            cell = data.draw(st.from_regex(pattern.full_pattern, fullmatch=True))
            query = (
                f"SELECT {parser.to_canonical('c')}, {pattern.convert('c')} FROM (SELECT ? AS c)"
            )
            with connect(os.devnull) as connection:
                [(slow, quick)] = connection.execute(query, [cell]).fetchall()
            assert slow == quick is not None
            assert quick == cell or not pattern.is_canonical


@given(st.text('NAn/aul#-.," x\t', max_size=5) | st.sampled_from(NULL_MARKERS))
def test_usual_text_needs_no_tidying(cell):
    is_tidy = cell and cell == cell.strip() and cell not in NULL_MARKERS and '"' not in cell
    has = fast_patterns.text(NULL_MARKERS, ",").matches(cell)
    assert is_tidy or not has
    assert has or not (is_tidy and cell.isalpha())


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


@pytest.mark.slow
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
