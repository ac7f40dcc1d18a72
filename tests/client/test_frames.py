"""A published data frame reads back as it was, and an equal one makes no new version."""

import datetime as dt
import itertools
import random
import uuid
from decimal import Decimal

import duckdb
import numpy
import pandas
import polars
import polars.testing
import pyarrow
import pyarrow.parquet
import pytest
from pandas import DataFrame, Series, Timestamp
from pandas.testing import assert_frame_equal

import dataspace
from dataspace_bundler.importers.tables.frames import write as frames
from dataspace_bundler.importers.tables.frames.write import write_frame
from support import write

NANOS = Timestamp("2024-01-31 14:30:00.123456789")
UTC = dt.UTC

COLUMNS = {
    "int8": (Series([1, 2], dtype="int8"), "int"),
    "huge": (Series([1, 2**64 - 1], dtype="uint64"), "decimal"),
    "half": (Series([0.5, None], dtype="float16"), "float"),
    "masked": (Series([1, 2], dtype="Int32"), "int"),
    "masked_gap": (Series([2**60 + 1, None], dtype="Int64"), "int"),
    "masked_float": (Series([0.1, None], dtype="Float64"), "float"),
    "masked_bool": (Series([True, False], dtype="boolean"), "bool"),
    "text": (Series(["007", None]), "string"),
    "masked_text": (Series(["a", None], dtype="string"), "string"),
    "seconds": (Series(["0001-01-01", "9999-12-31"], dtype="datetime64[s]"), "timestamp"),
    "nanos": (Series([NANOS, None]), "timestamp"),
    "zoned": (Series([NANOS, None]).dt.tz_localize("Europe/Paris"), "timestamp"),
    "zoned_seconds": (Series([0, 1], dtype="datetime64[s, Asia/Tokyo]"), "timestamp"),
    "waited": (Series([1, None], dtype="timedelta64[ns]"), "duration"),
    "month": (Series(pandas.period_range("2024-01", periods=2, freq="M")), "int"),
    "span": (Series(pandas.interval_range(0, 2)), "{left int?, right int?}"),
    "category": (Series(["b", "a"], dtype="category"), "string"),
    "grades": (Series(pandas.Categorical(["lo", None], ["lo", "mid", "hi"], True)), "string"),
    "years": (Series(pandas.Categorical([2020, None], [2021, 2020])), "int"),
    "days": (Series([NANOS, NANOS], dtype="category"), "timestamp"),
    "quarters": (Series(pandas.period_range("2024", periods=2, freq="Q"), dtype="category"), "int"),
    "nothing": (Series(pandas.Categorical([None, None], ["a"])), "string"),
    "cut": (pandas.cut(Series([1, 99]), [0, 4, 10]), "string"),
    "qcut": (pandas.qcut(Series([0.1, 0.7]), 2), "string"),
    "sparse": (Series([0, 3], dtype="Sparse[int64]"), "int"),
    "arrow": (
        Series([[1], None], dtype=pandas.ArrowDtype(pyarrow.list_(pyarrow.int8()))),
        "[int?]",
    ),
}
OBJECTS = {
    "words": (["a", None], "string"),
    "none": ([None, None], "string"),
    "dates": ([dt.date(1, 1, 1), None], "date"),
    "stamps": ([NANOS, None], "timestamp"),
    "far": ([dt.datetime(9999, 12, 31), None], "timestamp"),
    "zones": ([NANOS.tz_localize("UTC"), NANOS.tz_localize("Asia/Tokyo")], "timestamp"),
    "deltas": ([pandas.Timedelta(1), None], "duration"),
    "clock": ([dt.time(1, 2, 3, 4), None], "time"),
    "price": ([Decimal("1.50"), None], "decimal"),
    "vast": ([10**30, 1], "decimal"),
    "blob": ([b"\0\xff", None], "bytes"),
    "id": ([uuid.UUID(int=1), None], "bytes"),
    "lists": ([[2**60 + 1, None], []], "[int?]"),
    "times": ([[NANOS], None], "[timestamp?]"),
    "vectors": ([numpy.ones(2, "float32"), numpy.zeros(2, "float32")], "[float?]"),
    "records": ([{"b": 1, "a": ["x"]}, None], "{a [string?]?, b int?}"),
    "maps": ([{2: "x", 1: None}, {}], "[int:string?]"),
}
PLAIN = DataFrame({"k": list("aab"), "n": [1, 2, 3], "v": [0.5, 1.5, 2.5]})
SHAPES = {
    "named": (PLAIN.set_index("k"), ["k", "n", "v"]),
    "named range": (PLAIN.rename_axis("row"), ["row", "k", "n", "v"]),
    "also a column": (PLAIN.set_index("k", drop=False), ["k", "n", "v"]),
    "unnamed text": (PLAIN.set_axis(list("xyz")), ["index", "k", "n", "v"]),
    "unnamed times": (PLAIN.set_axis([NANOS] * 3), ["index", "k", "n", "v"]),
    "keys": (PLAIN.set_axis([1990, 2005, 2020]), ["k", "n", "v", "__index_level_0__"]),
    "sliced": (PLAIN[1:], ["k", "n", "v", "__index_level_0__"]),
    "two levels": (PLAIN.set_index(["k", "n"]).rename_axis(["k", None]), ["k", "level_1", "v"]),
    "bins": (
        PLAIN.groupby(pandas.cut(PLAIN.n, [0, 2, 4]), observed=False)[["v"]].sum(),
        ["n", "v"],
    ),
    "numbered": (DataFrame(numpy.eye(2)), ["0", "1"]),
    "mixed labels": (PLAIN.set_axis(["k", 1, 2.5], axis=1), ["k", "1", "2.5"]),
    "pivot": (PLAIN.pivot(index="n", columns="k", values="v"), ["n", "a", "b"]),
    "aggregates": (PLAIN.groupby("k").agg({"n": ["min", "max"]}), ["k", "n_min", "n_max"]),
    "no rows": (PLAIN[:0], ["k", "n", "v"]),
}


def published(data):
    return dataspace.get(dataspace.publish("t", data))


def bytes_of(frame):
    write_frame(frame, "frame.parquet")
    with open("frame.parquet", "rb") as stream:
        return stream.read()


def test_each_dtype_reads_back():
    frame = DataFrame({name: column for name, (column, _) in COLUMNS.items()})
    table = published(frame)
    assert table.columns == {name: f"{type}?" for name, (_, type) in COLUMNS.items()}
    assert_frame_equal(table.to_pandas(), frame, check_exact=True)
    assert_frame_equal(table.to_pandas(["cut", "masked"]), frame[["cut", "masked"]])
    assert table.to_arrow()["cut"].to_pylist() == ["(0, 4]", None]
    assert dataspace.publish("t", table.to_pandas()) == "t@1.0"
    assert "123456789" in table._repr_html_()


def test_python_objects_read_back():
    frame = DataFrame({name: Series(cells, dtype=object) for name, (cells, _) in OBJECTS.items()})
    table = published(frame)
    assert table.columns == {name: f"{type}?" for name, (_, type) in OBJECTS.items()}
    assert_frame_equal(table.to_pandas(original=True), frame, check_exact=True)
    usual = table.to_pandas()
    assert (usual.stamps[0], list(usual.times[0]), usual.far[0].year) == (NANOS, [NANOS], 9999)


@pytest.mark.parametrize("shape", SHAPES)
def test_indexes_and_labels_read_back(shape):
    frame, names = SHAPES[shape]
    table = published(frame)
    assert list(table.columns) == table.to_arrow().column_names == names
    assert_frame_equal(table.to_pandas(original=True), frame)
    for usual in (table.to_pandas(), pandas.read_parquet(table)):
        assert list(usual) == [name for name in names if name != "__index_level_0__"]


def test_odd_frames_lose_nothing():
    index = pandas.MultiIndex.from_tuples([("a", 2**60 + 1), ("b", None)], names=["k", "id"])
    found = published(DataFrame({"n": numpy.array([1, 2], ">i4")}, index)).to_arrow()
    assert found.to_pydict() == {"k": ["a", "b"], "id": [2**60 + 1, None], "n": [1, 2]}
    assert dataspace.get(dataspace.publish("empty", DataFrame())).to_pandas().shape == (0, 0)


def test_each_library_reads_what_the_other_published():
    groups = polars.DataFrame({"k": [1, 1], "s": ["a", "b"]}).group_by("k").agg("s")
    assert list(published(groups).to_pandas().s[0]) == ["a", "b"]
    at = Timestamp("2024-01-31T14:30+05:30")
    table = dataspace.get(dataspace.publish("zoned", DataFrame({"at": [at], "all": [[at]]})))
    assert table.to_polars().rows() == [(at, [at])]


def test_a_filter_that_keeps_every_row_is_no_break(capsys):
    assert_frame_equal(published(PLAIN[PLAIN.n != 2]).to_pandas(), PLAIN[PLAIN.n != 2])
    assert "reset_index(drop=True)" in capsys.readouterr().err
    assert dataspace.publish("t", PLAIN[PLAIN.n != 9]) == dataspace.publish("t", PLAIN) == "t@1.1"
    assert_frame_equal(dataspace.get("t").to_pandas(), PLAIN)


def test_a_filtered_frame_gives_a_param_only_its_columns():
    write({"m.rf": "param sheet file(csv{n int})\nval Main = sheet"})
    assert dataspace.run("m.rf", sheet=PLAIN[["n"]][1:]).read_text() == "n\n2\n3\n"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([dt.date(2024, 1, 31), NANOS], [Timestamp("2024-01-31"), NANOS]),
        (
            [[dt.date(2024, 1, 1), dt.datetime(2024, 1, 2, 3)]],
            [[dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 2, 3)]],
        ),
        ([dt.timedelta(1), pandas.Timedelta(1)], [pandas.Timedelta(days=1), pandas.Timedelta(1)]),
        ([{"b", "a"}, ("c",), float("nan")], [["a", "b"], ["c"], None]),
        ([pandas.Categorical(["x", None])], [["x", None]]),
    ],
)
def test_objects_of_kindred_types_lose_nothing(cells, expected):
    assert published(Series(cells, dtype=object, name="c")).to_arrow()["c"].to_pylist() == expected


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (DataFrame({"c": ["a", b"b"]}), "`c` .* mixes bytes and text"),
        (DataFrame({"c": [[1], [True]]}), "`c` .* mixes bools and numbers"),
        (DataFrame({"c": [NANOS, NANOS.tz_localize(UTC)]}), "with and without a time zone"),
        (DataFrame({"c": [dt.time(1, tzinfo=UTC)]}), "has a time zone"),
        (DataFrame({"c": Series([2**60 + 1, 0.5], dtype=object)}), "`c` cannot be written"),
        (DataFrame({"c": [1j]}), "`c` cannot be written"),
        (DataFrame([[1, 2]], columns=[1, "1"]), "2 columns or index levels called `1`"),
        (PLAIN.rename_axis("k"), "2 columns or index levels called `k`"),
        (PLAIN[[]], "rows and no columns"),
        (pyarrow.table({"a": [1]}).select([]), "rows and no columns"),
        (polars.DataFrame({"c": [object()]}), "`c` holds Python objects"),
    ],
)
def test_what_parquet_cannot_hold_is_refused(frame, cause):
    with pytest.raises(dataspace.UsageError, match=cause):
        dataspace.publish("t", frame)


def test_polars_reads_back():
    grade = polars.Enum(["lo", "mid", "hi"])
    frame = polars.DataFrame(
        {
            "c": polars.Series(["b", None], dtype=polars.Categorical),
            "e": polars.Series(["hi", "lo"], dtype=grade),
            "a": polars.Series([[1, 2], None], dtype=polars.Array(polars.Int8, 2)),
            "t": polars.Series([1, None]).cast(polars.Time),
            "d": [Decimal("1.50"), None],
            "l": polars.Series([["x", None], None], dtype=polars.List(polars.Categorical)),
            "s": polars.Series([{"g": "mid"}, None], dtype=polars.Struct({"g": grade})),
        }
    )
    table = published(frame)
    polars.testing.assert_frame_equal(table.to_polars().drop("l", "s"), frame.drop("l", "s"))
    assert table.to_polars(["l", "s"]).rows() == frame.select("l", "s").rows()
    assert table.to_pandas().t.array.__arrow_array__().cast("int64").to_pylist() == [1, None]
    assert dataspace.get(dataspace.publish("one", frame["e"])).columns == {"e": "string?"}


def test_an_index_in_an_arrow_tables_metadata_is_kept():
    table = pyarrow.Table.from_pandas(PLAIN.set_axis(pandas.RangeIndex(5, 8, name="year")))
    assert published(table).to_pandas().year.tolist() == [5, 6, 7]


def test_a_dtype_that_no_longer_fits_changes_no_value():
    table = published(DataFrame({"c": COLUMNS["grades"][0], "n": COLUMNS["masked"][0]})).to_arrow()
    columns = [pyarrow.array(["new", "lo"]), pyarrow.array([2**40, 1])]
    schema = pyarrow.schema(f.with_type(c.type) for f, c in zip(table.schema, columns, strict=True))
    found = published(pyarrow.table(columns, schema)).to_pandas()
    assert found.to_dict("list") == {"c": ["new", "lo"], "n": [2**40, 1]}


@pytest.mark.parametrize("seed", range(3))
def test_equal_frames_give_equal_bytes(seed, monkeypatch):
    monkeypatch.setattr(frames, "_ROW_GROUP_BYTES", 100_000)
    chance, count = random.Random(seed), 6000
    words = [chance.choice([None, "a", "b", "long" * 50]) for _ in range(count)]
    table = pyarrow.table(
        {
            "s": words,
            "x": [chance.choice([None, float("nan"), chance.random()]) for _ in range(count)],
            "l": [[word] * chance.randrange(3) for word in words],
            "c": words,
        }
    )
    cuts = [0, *sorted(chance.sample(range(count), 5)), count]
    spans = [(start, end - start) for start, end in itertools.pairwise(cuts)]

    def encoded(part):
        return part.set_column(3, "c", part["c"].dictionary_encode())

    pieces = [encoded(table.slice(*span)) for span in spans]
    assert bytes_of(pyarrow.concat_tables(pieces)) == bytes_of(encoded(table))
    assert pyarrow.parquet.read_metadata("frame.parquet").num_row_groups > 1
    assert pyarrow.parquet.read_table("frame.parquet")["c"].to_pylist() == words

    frame = encoded(table).to_pandas()
    rejoined = pandas.concat([frame[start : start + size] for start, size in spans])
    assert bytes_of(rejoined) == bytes_of(frame[::-1].sort_index()) == bytes_of(frame)

    frame = polars.from_arrow(encoded(table))
    other = polars.concat([frame.slice(*span) for span in spans], rechunk=False)
    other = other.reverse().with_columns(-(-polars.col("x") * 1) + 0, c=polars.col("s"))
    other = other.cast({"c": polars.Categorical}).reverse()
    assert bytes_of(other) == bytes_of(frame)


def test_a_query_is_a_frame():
    query = "SELECT 1.50 AS price, MAP {'a': [1]} AS m, uuid() AS id, 'a'::ENUM('b', 'a') AS e"
    assert published(duckdb.sql(query)).columns == {
        "price": "decimal?",
        "m": "[string:[int?]?]?",
        "id": "string?",
        "e": "string?",
    }


def test_a_frame_keeps_its_attrs():
    frame, attrs = DataFrame({"mass": [1.5]}), {"units": {"mass": "kg"}, "year": 2024}
    frame.attrs = attrs
    assert dataspace.publish("t", frame) == "t@1.0"
    assert dataspace.get("t").to_pandas().attrs == attrs
    assert pandas.read_parquet(dataspace.get("t")).attrs == attrs
    frame.attrs = dict(reversed(attrs.items()))
    assert dataspace.publish("t", frame) == "t@1.0"
    frame.attrs |= {"year": 2025, "taken": NANOS}
    assert write_frame(frame, "t.parquet") == ["left out the attrs that JSON cannot hold: taken"]
    assert dataspace.publish("t", frame) == "t@1.1"
    assert dataspace.get("t").to_pandas().attrs == attrs | {"year": 2025}
