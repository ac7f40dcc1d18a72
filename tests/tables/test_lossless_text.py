"""Reading a table of text drops, merges and rounds nothing, wherever in the file the cell is."""

import csv
import datetime as dt
import io
import random
from pathlib import Path

import pytest

import dataspace
from dataspace_bundler.importers.tables.delimited.type_inference.scan import FullScan
from support import write

D = dt.date


def save(rows, delimiter=",", **options):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n", **options)
    writer.writerows(rows)
    write({"t.csv": text.getvalue()})


def read(**options):
    dataspace.publish("t", "t.csv", **{"breaking": True} | options)
    return dataspace.get("t").to_arrow().to_pydict()


def column(cells, **options):
    save([["n", "a"], *enumerate(cells)])
    return read(**options)["a"]


TEXT = [
    ["1.1", "1.10"],
    ["2.50", "3.25", "2.500"],
    ["-1.10", "-1.1"],
    ["250.0", "250.00"],
    ["1.5", "2310009E13"],
    ["7", "12E3"],
    ["1e5", "1E5"],
    ["7", "123e45"],
    ["7", "101,205", "100,200,300"],
    ["7", "101,205"],
    ["50,100", "50,100,150", "101,202,303"],
    ["7", "10,200,300"],
    ["7", "101 205", "100 200 300"],
    ["1", "1,234 567"],
    ["+44", "+1"],
    ["INF", "Infinity"],
    ["0.5", "0.12345678901234567891"],
    ["0.5", "1700000000.123456789"],
    ["0.5", "12345678901234567.89"],
    ["0.5", "99999999999999.99"],
    ["1.5", "9,007,199,254,740,993"],
    ["0.5", "1e-400"],
    ["0.5", "9.9e308"],
    ["0.5", "999.9e307"],
    ["Europe", "NA"],
    ["Bangkok", "nan", "NaN", "null", "N/A", "None", "-"],
    ["SMITH", "NULL"],
    ["NA"],
    ["T", "F"],
    ["2024-01-01 10:30", "2024-01-01 10:30.5"],
    ["2024-01-01T00:00:00.1234567", "9999-12-31T00:00:00"],
    ["10.25.10", "11.30.12"],
]
TYPED = [
    (["1.10", "2.50", "3.00"], [1.1, 2.5, 3.0]),
    (["1.10", "2.5", "3", "3.0", "0", "0.00"], [1.1, 2.5, 3.0, 3.0, 0.0, 0.0]),
    (["1.10", "-1.1", "11.0"], [1.1, -1.1, 11.0]),
    (["5", "1e3", "1e+05"], [5.0, 1e3, 1e5]),
    (["1.5", "12E3", "1.0E7"], [1.5, 12e3, 1e7]),
    (["100,200,300", "1,234"], [100200300, 1234]),
    (["10,200,300", "12,345,678"], [10200300, 12345678]),
    (["25,500", "12,500,000"], [25500, 12500000]),
    (["100,200", "250,000"], [100200, 250000]),
    (["100,200", "100,200.5"], [100200.0, 100200.5]),
    (["+3", "-2"], [3, -2]),
    (["0.30000000000000004", "1234567890123456.0"], [0.1 + 0.2, 1234567890123456.0]),
    (["1.000000000000000056e-01", "0.50000000000000000000", "5e-324"], [0.1, 0.5, 5e-324]),
    (["8/2/17", "8/20/17"], [D(2017, 8, 2), D(2017, 8, 20)]),
    (["12/11/10", "31/12/99"], [D(2010, 11, 12), D(1999, 12, 31)]),
    (["2017-08-20 10:45", "8/20/17 10:55"], [dt.datetime(2017, 8, 20, 10, m) for m in (45, 55)]),
    (["20/8/17", "5/9/17"], [D(2017, 8, 20), D(2017, 9, 5)]),
    (["01-02-03", "99-12-31"], [D(2001, 2, 3), D(1999, 12, 31)]),
    (["8/20/17 2:30 PM"], [dt.datetime(2017, 8, 20, 14, 30)]),
    (["13/1/2024 10:00:00.25"], [dt.datetime(2024, 1, 13, 10, 0, 0, 250000)]),
    (["x", "\\N", "#N/A"], ["x", None, None]),
    (["NaN", "null"], [None, None]),
]


@pytest.mark.slow
@pytest.mark.parametrize(("cells", "expected"), [*zip(TEXT, TEXT, strict=True), *TYPED], ids=str)
def test_a_column_is_read_alike_whether_its_telling_cell_is_early_or_late(cells, expected):
    found = column(cells)
    assert (found, list(map(type, found))) == (expected, list(map(type, expected)))
    assert column([cells[0]] * 1100 + cells) == [expected[0]] * 1100 + expected


def test_codes_are_found_with_decimal_commas_and_in_a_wide_table():
    save([["a", "b"], ["1,1", "2,50"], ["1,10", "3,5"]], ";")
    assert read() == {"a": ["1,1", "1,10"], "b": [2.5, 3.5]}
    names, row = [f"c{n}" for n in range(100)], ["1.1"] * 100
    save([names, *[row] * 1100, ["1.20", *row[2:], "1.10"]])
    found = read()
    assert [found[name][-1] for name in ("c0", "c1", "c99")] == [1.2, 1.1, "1.10"]


def test_a_clean_table_is_not_searched_again(monkeypatch):
    searched, values = [], FullScan._values
    monkeypatch.setattr(FullScan, "_values", lambda s, c: searched.extend(c) or values(s, c))
    numbers = random.Random(1)
    rows = [
        [n, numbers.random() * 10.0 ** (n % 18 - 9), f"{n / 7:.2f}", "2024-01-01T00:00:00.25"]
        for n in range(2000)
    ]
    save([["a", "b", "c", "d"], *rows])
    assert (read()["b"], searched) == ([row[1] for row in rows], [])
    column(["1.10", "1.2"])
    assert searched


def test_na_among_text_is_missing_where_numbers_have_it_too():
    save([["sex", "country", "n"], ["NA", "NA", "NA"], ["male", "ZA", 1]])
    assert read() == {"sex": [None, "male"], "country": ["NA", "ZA"], "n": [None, 1]}
    assert column(["NA", "male"], missing="NA") == [None, "male"]


def test_the_type_of_one_column_can_be_stated(cli):
    save([["id", "price", "total"], [1, "1.10", "100,200,300"], [2, "1.1", "5"]])
    assert (
        "`price`: kept as text, as `1.10` at line 2 is the same number as its `1.1`; `--types`"
        in cli("publish", "a", "t.csv").err
    )
    cli.ok("publish", "t", "t.csv", "--types", "total int, price float?, id string?")
    assert dataspace.get("t").columns == {"id": "string?", "price": "float?", "total": "int"}
    assert dataspace.get("t").to_arrow()["total"].to_pylist() == [100200300, 5]
    assert "`1.10` is not an int" in cli.fails("publish", "b", "t.csv", "--types", "price int")
    for types, message in [("fastq", "names no column"), ("id bytes", "cannot be bytes")]:
        assert message in cli.fails("publish", "b", "t.csv", "--types", types, status=2)
    assert "did you mean `price`" in cli.fails("publish", "b", "t.csv", "--types", "prise int")


@pytest.mark.parametrize(
    ("first", "then", "is_break"),
    [
        (["1.1", "1.2"], ["1.1", "1.10"], True),
        (["1.5"], ["9007199254740993"], True),
        (["7"], ["100,200,300"], True),
        (["1,234"], ["100,200"], False),
        (["1.5"], ["12E3"], False),
        (["1.5"], ["0.33333333333333333333"], False),
        (["-1"], ["+1"], False),
    ],
)
def test_the_version_before_settles_a_doubt_but_not_a_loss(cli, first, then, is_break):
    column(first)
    save([["n", "a"], *enumerate(then)])
    outcome = cli("publish", "t", "t.csv")
    assert (outcome.status, "`--types` overrides that" in outcome.err) == (int(is_break), is_break)


@pytest.mark.parametrize(
    "cells", [["1/2/17"], ["25/12/23"], ["10.11.12"], ["31/02/24", "13/01/24"]]
)
def test_a_short_date_that_fits_several_orders_is_refused(cli, cells):
    save([["n", "a"], *enumerate(cells)])
    assert "`--dates dmy`" in cli.fails("publish", "t", "t.csv")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["8/20/17", "8/20/65"], D(1965, 8, 20)),
        (["1 May 2001"] * 1100 + ["29-Feb-64"], D(1964, 2, 29)),
        (["65-08-20"], D(1965, 8, 20)),
        (["20.08.65 10:30"], dt.datetime(1965, 8, 20, 10, 30)),
    ],
)
def test_the_century_of_a_year_far_ahead_is_asked_for(cli, cells, expected):
    save([["n", "a"], *enumerate(cells)])
    assert f"`{cells[-1]}` has a year of two digits" in cli.fails("publish", "t", "t.csv")
    cli.ok("publish", "t", "t.csv", "--earliest-year", "1930")
    assert dataspace.get("t").to_arrow()["a"].to_pylist()[-1] == expected
    assert read(earliest_year=2000)["a"][-1] == expected.replace(year=expected.year + 100)


def test_another_column_settles_the_order_of_short_dates():
    save([["start", "end"], ["8/20/17", "10/11/17"]])
    assert read() == {"start": [D(2017, 8, 20)], "end": [D(2017, 10, 11)]}


FILLER = b"x,1\n" * 30_000


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("Zürich,1\n".encode() + b"Caf\xe9,2\n", "3"),
        ("Zürich ".encode() + b"Caf\xe9,2\n", "2"),
        ("Москва,1\n".encode() + b"\xa0,2\n", "3"),
        ("Zürich,1\n".encode() + FILLER + b"Caf\xe9,2\n", "30,003"),
        (b"Caf\xe9,2\n" * 9 + FILLER + "Zürich,1\n".encode(), "2"),
        ("Москва,1\n".encode("cp1251"), "2"),
    ],
    ids=["early", "same line", "cyrillic", "late", "late UTF-8", "another code page"],
)
def test_text_is_never_garbled_for_a_stray_byte(cli, rows, line):
    write({"t.csv": b"city,n\n" + rows})
    message = cli.fails("publish", "t", "t.csv")
    assert f"line {line}: " in message
    assert "UTF-8" in message


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("Wrocław", "windows-1250"),
        ("Dąbrowa", "windows-1250"),
        ("Jiří", "windows-1250"),
        ("Kovačić", "windows-1250"),
        ("Gümüşhane", "windows-1254"),
        ("José", "mac-roman"),
        ("München", "mac-roman"),
        ("Málaga", "mac-roman"),
        ("Jäger", "cp850"),
        ("Orléans", "cp850"),
    ],
)
def test_another_latin_code_page_is_not_read_as_windows_1252(cli, word, encoding):
    write({"t.csv": f"a,n\nplain,1\n{word},2\n".encode(encoding)})
    message = cli.fails("publish", "t", "t.csv")
    assert "line 3: " in message
    assert f"`{encoding}`" in message
    assert read(encoding=encoding)["a"] == ["plain", word]


def test_western_words_and_units_are_read_as_windows_1252():
    cells = """
        Þórshöfn Sørvágur Ísafjörður Conceição Forlì Amèrica Škoda cœur ŒUVRE élève Curaçao ¿Qué?
        µg/m³ Nm³day m²kg Total¹ O’Brien l´eau US£5 1ºano col·legi Foo®bar a–b Mýrdalsjökull
    """.split()
    rows = "".join(f"{cell},{n}\n" for n, cell in enumerate(cells))
    write({"t.csv": f"a,n\n{rows}".encode("cp1252")})
    assert read()["a"] == cells


def test_windows_text_that_is_utf_8_here_and_there_by_chance():
    cells = ["„Gruß“", "«\xa0café\xa0»", "crème brûlée"]
    write(
        {
            "t.csv": "".join(f"{cell},x\n" for cell in ["a", *cells])
            .replace("x", "b", 1)
            .encode("cp1252")
        }
    )
    assert read()["a"] == cells


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("tag\nred\nblue,green\n", "--delimiter tab"),
        ("tag\nred\nblue;green\ncyan;pink\n", "--delimiter tab"),
        ("tag\nred\n\nblue;green\ncyan;pink\n", "--delimiter tab"),
        ("full name\nSmith, J\nDoe, A\nRoe, B\n", "--delimiter tab"),
        ("name,,,\nann,a,b,c\nbob,d,e,f\ncy,g,h,i\n", "--header 1"),
        ("name,,,\nann,x,NA,NA\nbob,y,1,2\ncy,z,3,4\n", "--header 1"),
        ("a,b\n1,2\n3,4\n\nw,x,y,z\n" + "1,2,3,4\n" * 5, "--header 1 --skip 5-"),
        ("full name\nSmith,J\nDoe,A\nRoe,B\n", "--header 1"),
        ("Id,Name,,,,\nann,a,b,c,d,e\nbob,f,g,h,i,j\ncy,k,l,m,n,o\n", "--header 1"),
        ("ann,cook\nbob,host\ncy,cook\ndi,host\n", "--header 0"),
        ("ann,10:30\nbob,9:15\ncy,11:00\n", "--header 0"),
        ("S1,$5\nS2,$12\nS10,$7\n", "--header 0"),
        ("ann,a@example.org\nbob,b@example.org\ncy,c@example.org\n", "--header 0"),
        ("ann,NA\nbob,1\ncy,2\n", "--header 0"),
        ("S001,ann\nS002,bob\nS003,cy\n", "--header 0"),
    ],
)
def test_rows_are_not_taken_for_titles_or_a_header(cli, text, option):
    write({"t.csv": text})
    assert f"`{option}`" in cli.fails("publish", "t", "t.csv")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tag\nred\nblue;green\n", {"tag": ["red", "blue;green"]}),
        ("tag\nred|blue\ngreen\n", {"tag": ["red|blue", "green"]}),
        ("Staff list\nname,role\nann,cook\nbob,host\n", {"name": ["ann", "bob"]}),
        ("Staff\n\nname;role\nann;cook\n", {"name": ["ann"]}),
        ("name,type\nid,int\nname,text\nage,int\n", {"name": ["id", "name", "age"]}),
        ("col1,col2\nval1,val2\nval3,val4\n", {"col1": ["val1", "val3"]}),
        ("# staff\nname,role\nann,cook\n", {"name": ["ann"]}),
        ("Run\nRows,2\nBy,me\nw,x,y,z\n" + "1,2,3,4\n" * 5, {"w": [1] * 5}),
        ("#,name\n1,a\n2,b\n3,c\n4,d,\n", {"#": [1, 2, 3, 4]}),
    ],
)
def test_titles_that_are_plain_need_no_option(text, expected):
    write({"t.csv": text})
    assert read().items() >= expected.items()


def random_column(numbers, rows):
    """Give the cells of a column of some kind, and the values that they stand for."""

    def each(make):
        return [make() for _ in range(rows)]

    def moment():
        return dt.datetime(2001, 1, 1) + dt.timedelta(microseconds=numbers.randrange(10**15))

    match numbers.randrange(6):
        case 0:
            values = each(lambda: numbers.randrange(-(2**63), 2**63))
            return list(map(str, values)), values
        case 1:
            values = each(lambda: numbers.uniform(-1, 1) * 10.0 ** numbers.randrange(-30, 30))
            return list(
                map(numbers.choice([repr, "{:.16e}".format, "{:.18e}".format]), values)
            ), values
        case 2:
            cells = each(lambda: f"{numbers.randrange(10**7) / 100:.2f}")
            return cells, list(map(float, cells))
        case 3:
            values = each(moment)
            return [value.isoformat(numbers.choice("T ")) for value in values], values
        case 4:
            cells = [
                *each(lambda: f"{numbers.randrange(3)}.{numbers.randrange(30)}")[2:],
                "1.1",
                "1.10",
            ]
        case _:
            codes = numbers.choice(TEXT)
            cells = (codes * rows)[:rows]
    numbers.shuffle(cells)
    return cells, cells


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_random_tables_go_round(seed):
    numbers = random.Random(seed)
    rows = numbers.choice([8, 1200])
    made = {name: random_column(numbers, rows) for name in "abcde"}
    table = [["n", *made], *zip(range(rows), *(cells for cells, _ in made.values()), strict=True)]
    save(table, quoting=numbers.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    expected = {"n": list(range(rows))} | {name: values for name, (_, values) in made.items()}
    assert read() == expected
    assert read(skip=f"{rows + 2}-") == expected  # This reads it line by line.
    Path("t.csv").write_bytes(dataspace.get("t").read_bytes())
    assert read(breaking=False) == expected


def test_every_reader_gives_the_cells_as_they_were_typed(cli):
    save([["region", "code"], ["NA", "1.10"], ["Asia", "1.1"]])
    read()
    expected = {"region": ["NA", "Asia"], "code": ["1.10", "1.1"]}
    assert dataspace.get("t").to_pandas().to_dict("list") == expected
    write({"m.rf": 'val Main = make("$/tables").Rows(make("dataspace://t").Main)'})
    assert '{region: #Some("NA"), code: #Some("1.10")}' in cli.ok("run", "m.rf")


def test_every_reader_gives_a_time_its_nanoseconds(cli):
    times = ["1960-01-01T10:00:00.123456789", "2024-01-01T10:00:00.0000001", "2024-01-01 10:00", ""]
    others = ["2024-01-01T00:00:00.25", "9999-12-31", "", ""]
    save([["n", "a", "b"], *zip(range(4), times, others, strict=True)])
    dataspace.publish("t", "t.csv")
    table = dataspace.get("t")
    assert list(map(str, table.to_arrow(["b", "a"]).schema.types)) == [
        "timestamp[us]",
        "timestamp[ns]",
    ]
    expected = [times[0], "2024-01-01T10:00:00.000000100", "2024-01-01T10:00:00"]
    assert [time.isoformat() for time in table.to_pandas()["a"]] == [*expected, "NaT"]
    write({"m.rf": 'val Main = make("$/tables").Rows(make("dataspace://t").Main)'})
    rows = cli.ok("run", "m.rf")
    for time in [*expected, "2024-01-01T00:00:00.250000", "9999-12-31T00:00:00"]:
        assert f'#Some("{time}")' in rows
    assert (
        column(["2024-01-01 10:00:00.123456789+02:00"])[0].isoformat()
        == "2024-01-01T08:00:00.123456789"
    )
