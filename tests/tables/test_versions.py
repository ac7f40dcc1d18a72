"""Columns are part of a name's interface."""

import datetime as dt
import gzip
from pathlib import Path

import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest

import dataspace
from support import write

FIRST = "id,mass,zip,day\n1,2.5,00501,2024-01-31\n"


def update(cli, text, *options):
    write({"t.csv": text})
    return cli("publish", "t", "t.csv", *options)


@pytest.mark.parametrize(
    ("text", "last_row"),
    [
        ("id,mass,zip,day\n2,3,10001,2024-02-01\n", "2,3,10001,2024-02-01"),
        ("id,mass,zip,day\n2,,,\n", "2,,,"),
        ("id,mass,zip,day\n2.0,NA,x,2024-02-01 00:00:00\n", "2,,x,2024-02-01"),
        ("id,mass,zip,day\n", "id,mass,zip,day"),
    ],
)
def test_a_new_version_is_read_against_the_last(cli, text, last_row):
    update(cli, FIRST)
    before = dataspace.get("t").columns
    assert update(cli, text).out == "t@1.1\n"
    assert (dataspace.get("t").columns, dataspace.get("t").read_text().splitlines()[-1]) == (
        before,
        last_row,
    )
    assert "unchanged" in update(cli, text).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FIRST.replace("mass", "weight"), "Main.mass: was float?, now removed"),
        (FIRST.replace("2.5", "2.5kg"), "Main.mass: was float?, now string?"),
        (FIRST.replace("\n1,", "\n1.5,"), "`id`: no longer int, for `1.5` at line 2"),
        (FIRST.replace("\n1,", "\n01,"), "Main.id: was int?, now string?"),
        ("new,id,mass,zip,day\nx,1,2.5,00501,2024-01-31\n", "Main.id: was column 1, now column 2"),
    ],
)
def test_a_column_that_is_renamed_retyped_or_moved_is_a_break(cli, text, message):
    update(cli, FIRST)
    assert (outcome := update(cli, text)).status == 1
    assert message in outcome.err
    assert update(cli, text, "--breaking").out == "t@2.0\n"


def test_a_column_at_the_end_is_a_minor_that_diff_and_search_show(cli):
    update(cli, FIRST)
    assert update(cli, "id,mass,zip,day,Wing Span\n1,2.5,00501,2024-01-31,3\n").out == "t@1.1\n"
    assert 'Main."Wing Span": added (int?)' in cli.ok("diff", "t@1.0", "t@1.1")
    assert '  "Wing Span" int?,\n})' in cli.ok("doc", "t")
    assert [entry.name for entry in dataspace.search("wing span")] == ["t"]


def test_a_schema_states_the_type_and_is_held_to(cli):
    update(cli, FIRST, "--schema", "id float, mass float?, zip int")
    assert dataspace.get("t").columns == {"id": "float", "mass": "float?", "zip": "int"}
    assert dataspace.get("t").to_arrow().to_pylist() == [
        {"id": 1, "mass": 2.5, "zip": 501, "day": "2024-01-31"}
    ]
    assert update(cli, FIRST.replace("00501", "7")).out == "t@1.1\n"
    assert "Main.zip: was int, now int?" in update(cli, FIRST.replace("00501", "")).err
    assert (
        "line 2, column 2 (`mass`): `2.5` is not an int"
        in update(cli, FIRST, "--schema", "id int, mass int").err
    )
    assert (
        "line 3, column 1 (`id`): the cell is empty"
        in update(cli, FIRST + "NA,1,,\n", "--schema", "id int").err
    )
    assert "column 1 is `id`, and not `mass`" in update(cli, FIRST, "--schema", "mass float").err


def test_other_files_are_typed_only_when_asked(cli):
    write(
        {
            "t.csv": "a;b\n1\n",
            "r.fq.gz": gzip.compress(b"@r\nA\n+\nI\n"),
            "d/x": "",
            "t.txt": "a b\n1 2\n",
        }
    )
    cli.ok("publish", "raw", "t.csv", "--raw")
    assert (type(dataspace.get("raw")), dataspace.get("raw").read_text()) == (
        dataspace.File,
        "a;b\n1\n",
    )
    cli.ok("publish", "reads", "r.fq.gz", "--schema", "fastq")
    assert "val Main file(fastq)" in cli.ok("doc", "reads")
    assert "no BAM file" in cli.fails("publish", "bam", "t.csv", "--schema", "bam")
    cli.ok("publish", "spaced", "t.txt", "--delimiter", " ")
    assert dataspace.get("spaced").read_text() == "a,b\n1,2\n"
    assert "this is a directory" in cli.fails("publish", "d", "d", "--header", "1", status=2)
    assert "cannot go with" in cli.fails(
        "publish", "t", "t.csv", "--raw", "--header", "1", status=2
    )


def test_an_importer_is_checked_against_the_columns(cli):
    update(cli, FIRST)
    write({"m.rf": 'val Main = [r.mas | r <- make("$/tables").Rows(make("dataspace://t").Main)]'})
    assert "did you mean `mass`?" in cli.fails("check", "m.rf")


def test_purge_and_gc_cover_both_forms(cli, home):
    update(cli, "id;secret\n1;swordfish\n")
    cli.ok("gc", "--keep", "0")
    assert dataspace.get("t:Raw").read_text() == "id;secret\n1;swordfish\n"
    cli.ok("fsck")
    cli.ok("purge", "t@1.0", "--yes")
    assert not any(b"swordfish" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_a_parquet_file_is_kept_as_it_is(cli):
    pyarrow.parquet.write_table(
        pyarrow.table({"tags": [[1]], "n": pyarrow.array([1], "int8")}), "t.parquet"
    )
    cli.ok("publish", "t", "t.parquet")
    table = dataspace.get("t")
    assert table.columns == {"tags": "[int?]?", "n": "int?"}
    assert table.read_bytes() == Path("t.parquet").read_bytes()
    assert table.to_arrow().to_pylist() == [{"tags": [1], "n": 1}]


def test_an_unsigned_column_is_an_int_only_if_it_fits(cli):
    values = {"hash": [2**64 - 1], "n": [2**63 - 1]}
    unsigned = pyarrow.schema(dict.fromkeys(values, pyarrow.uint64()))
    pyarrow.parquet.write_table(pyarrow.table(values, unsigned), "t.parquet")
    assert "does not fit" in cli.fails("publish", "t", "t.parquet", "--schema", "hash int")
    cli.ok("publish", "t", "t.parquet")
    table = dataspace.get("t")
    assert table.columns == {"hash": "decimal?", "n": "int?"}
    assert table.to_arrow().to_pydict() == values


def test_a_data_frame_goes_round_and_a_gap_is_no_break():
    frame = pandas.DataFrame(
        {"n": [1, 2**60 + 1], "x": [0.5, 1], "s": ["007", None], "day": [dt.date(2024, 1, 31)] * 2}
    )
    assert dataspace.publish("t", frame) == dataspace.publish("t", frame.copy()) == "t@1.0"
    types = {"n": "int?", "x": "float?", "s": "string?", "day": "date?"}
    assert dataspace.get("t").columns == types
    again = dataspace.get("t").to_pandas().assign(n=[3, float("nan")], x=[1, 2], s=None)
    assert dataspace.publish("t", again) == "t@1.1"
    assert dataspace.get("t").columns == types
    assert dataspace.get("t").to_arrow().to_pylist()[1] == {
        "n": None,
        "x": 2.0,
        "s": None,
        "day": dt.date(2024, 1, 31),
    }
    with pytest.raises(dataspace.RefusedError, match=r"Main.n: was int\?, now float"):
        dataspace.publish("t", again.assign(n=[1.5, 2]))


def test_frames_of_other_kinds():
    frame = pandas.DataFrame({"k": list("aab"), "v": [1, 2, 3]})
    for name, (given, expected) in {
        "grouped": (frame.groupby("k").v.sum(), {"k": ["a", "b"], "v": [3, 3]}),
        "filtered": (
            frame[frame.v != 2],
            {"k": ["a", "b"], "v": [1, 3], "__index_level_0__": [0, 2]},
        ),
        "polars": (
            polars.DataFrame({"k": ["a", None]}, {"k": polars.Categorical}),
            {"k": ["a", None]},
        ),
        "arrow": (pyarrow.table({"k": [True]}), {"k": [True]}),
    }.items():
        dataspace.publish(name, given)
        assert dataspace.get(name).to_arrow().to_pydict() == expected
    with pytest.raises(dataspace.UsageError, match="column `k`"):
        dataspace.publish("mixed", pandas.DataFrame({"k": [1, "a"]}))
