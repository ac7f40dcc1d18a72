"""Every column of a Parquet file is in its type, and is read with every digit."""

import datetime as dt
import io
import uuid
from decimal import Decimal

import numpy
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dataspace
from dataspace import Variant
from dataspace_bundler.importers.tables import convert
from dataspace_evaluator.formats import tables
from dataspace_evaluator.formats.pages import read_page
from dataspace_evaluator.formats.summaries import summarise
from dataspace_evaluator.model.refinements import TEXT_TYPES, Refinement
from support import write

NANOS = 1_706_711_400_123_456_789
CATEGORY = pa.dictionary(pa.int32(), pa.string())
INTS_BY_NAME = pa.map_(pa.string(), pa.int8())

# An Arrow type, a value, the column's type, the value in `Rows`, and its text on a page.
CASES = {
    "f16": (pa.float16(), numpy.float16(0.5), "float", 0.5, "0.5"),
    "u64": (pa.uint64(), 2**64 - 1, "decimal", str(2**64 - 1), str(2**64 - 1)),
    "view": (pa.string_view(), "é", "string", "é", "é"),
    "category": (CATEGORY, "a", "string", "a", "a"),
    "json": (pa.json_(), "{}", "string", "{}", "{}"),
    "bool8": (pa.bool8(), 1, "bool", True, "true"),
    "d32": (pa.decimal32(3, 2), Decimal("1.50"), "decimal", "1.50", "1.50"),
    "d256": (pa.decimal256(50, 9), Decimal("1E-9"), "decimal", "0.000000001", "0.000000001"),
    "binary": (pa.large_binary(), b"ab", "bytes", "ab", "0x6162"),
    "fixed": (pa.binary(2), b"ab", "bytes", "ab", "0x6162"),
    "uuid": (pa.uuid(), b"a" * 16, "bytes", "a" * 16, str(uuid.UUID(bytes=b"a" * 16))),
    "at": (pa.timestamp("ns", "CET"), NANOS, "timestamp", *["2024-01-31T14:30:00.123456789"] * 2),
    "early": (pa.timestamp("ms"), -1, "timestamp", *["1969-12-31T23:59:59.999000"] * 2),
    "clock": (pa.time64("ns"), 1, "time", *["00:00:00.000000001"] * 2),
    "waited": (pa.duration("ms"), -90_500, "duration", "-PT90.5S", "-PT90.5S"),
    "list": (pa.large_list(pa.int8()), [1, 2], "[int]", [1, 2], "[1, 2]"),
    "vector": (pa.list_(pa.float32(), 1), [0.5], "[float]", [0.5], "[0.5]"),
    "viewed": (pa.list_view(pa.int8()), [1], "[int]", [1], "[1]"),
    "tags": (pa.list_(CATEGORY), ["a"], "[string]", ["a"], '["a"]'),
    "empty": (pa.list_(pa.null()), [], "[string]", [], "[]"),
    "hashes": (pa.list_(pa.uint64()), [2**63], "[decimal]", [str(2**63)], f"[{2**63}]"),
    "record": (
        pa.struct({"a b": pa.int8()}),
        {"a b": 1},
        '{ "a b" int }',
        {"a_b": 1},
        '{"a b": 1}',
    ),
    "map": (INTS_BY_NAME, [("k", 1)], "[string:int]", {"k": 1}, '[["k", 1]]'),
    "pairs": (
        pa.map_(pa.list_(pa.int8()), pa.date32()),
        [([1], dt.date(2024, 1, 31))],
        "[[int]:date]",
        [([1], "2024-01-31")],
        '[[[1], "2024-01-31"]]',
    ),
}
EVERYTHING = pa.table({n: pa.array([case[1], None], case[0]) for n, case in CASES.items()})
SCHEMA = ", ".join(f"{name} {case[2]}?" for name, case in CASES.items())


def publish(columns, name="t", options=None, **keywords):
    pq.write_table(pa.table(columns), "t.parquet", **options or {})
    return dataspace.publish(name, "t.parquet", **keywords)


def evaluate(expression):
    lines = 'val tables = make("$/tables")', 'val t = make("dataspace://t").Main'
    write({"m.rf": "\n".join([*lines, f"val Main = {expression}"])})
    return dataspace.run("m.rf")


def test_every_arrow_type_is_typed_checked_and_becomes_a_value():
    publish(EVERYTHING, options={"row_group_size": 1}, schema=SCHEMA)
    assert dataspace.get("t").columns == {name: f"{case[2]}?" for name, case in CASES.items()}
    assert evaluate("tables.Rows(t)") == [
        {name: Variant("Some", case[3]) for name, case in CASES.items()},
        dict.fromkeys(CASES, Variant("None")),
    ]
    assert dataspace.get("t").to_pandas().shape == (2, len(CASES))
    assert dataspace.get("t").to_arrow().drop("at").to_pylist() == EVERYTHING.drop("at").to_pylist()


def test_every_arrow_type_is_inferred_joined_and_written_from_a_frame():
    publish(EVERYTHING)
    inferred = dataspace.get("t").columns
    assert [type.replace("?", "") for type in inferred.values()] == [c[2] for c in CASES.values()]
    assert evaluate("tables.Rows(tables.Concat([t, t]))") == evaluate("tables.Rows(t)") * 2
    assert dataspace.get(dataspace.publish("frame", EVERYTHING)).columns == inferred


def test_every_arrow_type_is_shown_and_profiled():
    pq.write_table(EVERYTHING, stream := io.BytesIO())
    page = read_page(stream, Refinement("parquet"), 0, 10, 100)
    assert page.rows == [[case[4] for case in CASES.values()], [None] * len(CASES)]
    for profile, (*_, type, _, text) in zip(
        summarise(EVERYTHING.to_reader).columns, CASES.values(), strict=True
    ):
        has_range = type.isalpha() and type != "bytes"
        assert (profile.nulls, profile.most) == (1, text if has_range else None)


def test_decimals_times_and_durations_get_histograms():
    counts = pa.array(range(24))
    types = {"t": pa.time64("us"), "d": pa.duration("s"), "p": pa.decimal128(30, 2)}
    table = pa.table({name: counts.cast(type) for name, type in types.items()})
    profiles = summarise(table.to_reader).columns
    assert [[bar.count for bar in profile.bars] for profile in profiles] == [[2] * 12] * 3
    assert [p.bars[1].label for p in profiles] == [
        "from 00:00:00.000002",
        "from PT2S",
        "from 1.917",
    ]


FIRST = {"id": [1], "price": [Decimal("1.5")], "v": [[0.5]], "r": [{"a": 1, "b": "x"}]}
UPDATES = [
    ({"price": None}, "Main.price: was decimal?, now removed"),
    ({"price": [1.5]}, "Main.price: was decimal?, now float?"),
    ({"v": [["x"]]}, "Main.v: was [float?]?, now [string?]?"),
    ({"r": [{"a": 1}]}, "Main.r: was {a int?, b string?}?, now {a int?}?"),
    ({"price": [Decimal("1234.567")], "r": [{"b": "y", "c": True, "a": 2}]}, None),
    ({"price": [2], "v": [None], "r": [None]}, None),
    ({"v": [[]]}, None),
]


@pytest.mark.parametrize("is_served", [False, pytest.param(True, marks=pytest.mark.service)])
@pytest.mark.parametrize(
    "is_listed", [True, False], ids=["typed now", "typed by the first release"]
)
def test_dropping_or_retyping_any_column_is_a_break(is_served, is_listed, request, monkeypatch):
    if is_served:
        request.getfixturevalue("server")
    read = convert._read

    def as_the_first_release(*args):
        kind, (path, columns, rows) = read(*args)
        return kind, (path, [column for column in columns if column.type in TEXT_TYPES], rows)

    for number, (changes, broken) in enumerate(UPDATES):
        name = f"t{number}"
        with monkeypatch.context() as patch:
            if not is_listed:
                patch.setattr(convert, "_read", as_the_first_release)
            publish(FIRST, name)
        update = {column: cells for column, cells in (FIRST | changes).items() if cells}
        if not broken:
            assert publish(update, name) == f"{name}@1.1"
            continue
        with pytest.raises(dataspace.RefusedError) as refused:
            publish(update, name)
        assert broken in str(refused.value)
        assert publish(FIRST, name) == f"{name}@1.{0 if is_listed else 1}"
        assert publish(update, name, breaking=True) == f"{name}@2.0"


def test_a_schema_hides_no_column():
    publish(FIRST, schema="r {a int}")
    assert dataspace.get("t").columns == {
        "r": "{a int, b string?}",
        "id": "int?",
        "price": "decimal?",
        "v": "[float?]?",
    }


@pytest.mark.parametrize(
    ("cells", "type", "problem"),
    [
        ([[1], [2], [None], [None]], "[int]", "row 3, column `c`: something in the cell is null"),
        ([None, {"a": 1}, {"a": None}], "{a int}?", "row 3, column `c`: something"),
        (pa.array([[("k", None)]], INTS_BY_NAME), "[string:int]", "row 1, column `c`: something"),
        (pa.array([[1], [2**63]], pa.list_(pa.uint64())), "[int]", "row 2, .* does not fit in 64"),
        ([{"a": 1}], "{b int}", r"`c` is {a int\?}, not {b int}"),
        ([b"x"], "string", "`c` is bytes, not string"),
    ],
)
def test_a_check_looks_inside_cells(cells, type, problem):
    with pytest.raises(dataspace.ContentError, match=problem):
        publish({"c": cells}, schema=f"c {type}")


def test_a_column_that_is_no_value_fails_only_if_it_is_needed(monkeypatch):
    monkeypatch.setattr(tables, "MAX_CELLS", 10)
    twice = pa.array([[("k", 1), ("k", 2)]], INTS_BY_NAME)
    publish({"id": [7], "v": [[0.5] * 11], "m": twice, "x": [numpy.nan]}, schema="id int, x float")
    assert evaluate("[row.id | row <- tables.Rows(t)]") == [7]
    with pytest.raises(dataspace.RunError, match="10 cells, and the column `v` holds more"):
        evaluate("[row.v | row <- tables.Rows(t)]")
    with pytest.raises(dataspace.RunError, match="row 1, column `m`: the map has a key twice"):
        evaluate("[row.m | row <- tables.Rows(t)]")
    with pytest.raises(dataspace.RunError, match="row 1, column `x`: it holds NaN"):
        evaluate("[row.x | row <- tables.Rows(t)]")


def test_concat_keeps_every_digit_and_the_zone():
    def at(count, unit):
        return pa.array([count], pa.timestamp(unit, "CET"))

    publish({"p": [Decimal("1.5")], "at": at(1, "ms"), "r": [{"b": 1, "a": 2}]})
    publish({"p": [Decimal("100.125")], "at": at(NANOS, "ns"), "r": [{"a": 3}]}, "u")
    joined = evaluate('tables.Concat([t, make("dataspace://u").Main])').to_arrow()
    assert joined["p"].to_pylist() == [Decimal("1.5"), Decimal("100.125")]
    assert (joined["at"].type.tz, joined["at"].cast("int64").to_pylist()) == ("CET", [10**6, NANOS])
    assert joined["r"].to_pylist() == [{"a": 2}, {"a": 3}]


def test_int96_times_keep_their_years_and_their_nanoseconds():
    far = [dt.datetime(2024, 1, 1), dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1)]
    fine = pa.array([NANOS] * 3, pa.timestamp("ns"))
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False, "row_group_size": 1}
    publish({"far": far, "fine": fine, "nested": [[at] for at in far]}, options=options)
    for table in (dataspace.get("t"), evaluate("tables.Concat([t])")):
        found = table.to_arrow()
        assert (found["far"].to_pylist(), found["fine"].combine_chunks()) == (far, fine)
        assert found["nested"].to_pylist() == [[at] for at in far]
        assert table.to_pandas(["far"]).far.dt.year.tolist() == [2024, 9999, 1]
        assert "9999-12-31T00:00:00" in table._repr_html_()
    assert evaluate("tables.Rows(t)")[2]["far"] == Variant("Some", "0001-01-01T00:00:00")


@pytest.mark.parametrize("name", ["year", None])
def test_an_evenly_spaced_index_is_a_column_like_any_other(name):
    column = name or "__index_level_0__"
    for minor, labels in enumerate([range(2020, 2014, -2), [1, 5, 6], range(3)]):
        frame = pandas.DataFrame({"v": [0.5] * 3}, pandas.Index(labels, name=name))
        frame.to_parquet("t.parquet", row_group_size=2)
        assert dataspace.publish("t", "t.parquet") == f"t@1.{minor}"
        table = dataspace.get("t")
        assert table.columns == {"v": "float?", column: "int?"}
        assert pq.read_table(table.open())[column].to_pylist() == list(labels)
        pandas.testing.assert_frame_equal(pandas.read_parquet(table), frame)
        pandas.testing.assert_frame_equal(table.to_pandas(original=True), frame)


def test_an_evenly_spaced_index_is_read_from_a_file_that_was_not_rewritten():
    frame = pandas.DataFrame({"v": [0.5] * 3}, pandas.RangeIndex(2020, 2023, name="year"))
    frame.to_parquet("t.parquet", row_group_size=2)
    write({"m.rf": 'val Main file(parquet{v float}) = file("t.parquet")'})
    table = dataspace.run("m.rf")
    assert table.to_pandas().to_dict("list") == {"v": [0.5] * 3, "year": [2020, 2021, 2022]}
    assert table.to_arrow(["year"]).to_pydict() == {"year": [2020, 2021, 2022]}
    assert read_page(table.open(), Refinement("parquet"), 2, 9, 9).rows == [["0.5", "2022"]]
    write({"m.rf": 'val Main file(parquet{year int}) = file("t.parquet")'})
    with pytest.raises(dataspace.ContentError, match="an index that only pandas can read"):
        dataspace.run("m.rf")
