"""Results fall straight into pandas, Polars and DuckDB."""

import multiprocessing
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import fsspec
import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest

import dataspace
from dataspace import Variant
from dataspace_evaluator.formats.delimited import DelimitedTable
from dataspace_evaluator.storage.contents import stored_table
from support import write

TEXT = "n,gappy,ok,zip,day,x\n1,9007199254740993,true,00501,2024-01-31,1\n2,,,<b>,,0.5\n"


@pytest.fixture
def table():
    write({"t.csv": TEXT})
    dataspace.publish("t", "t.csv")
    return dataspace.get("t")


def stored_size(home):
    return sum(path.stat().st_size for path in home.rglob("*") if path.is_file())


def test_each_library_gets_the_types(table):
    frame = table.to_pandas()
    assert [str(frame[name].dtype) for name in ("n", "gappy", "ok", "x")] == [
        "int64",
        "Int64",
        "boolean",
        "float64",
    ]
    assert (frame.gappy[0], frame.zip[0], frame.day.dt.month[0]) == (2**53 + 1, "00501", 1)
    assert list(table.to_pandas(["x", "n"])) == ["x", "n"]
    assert list(table.to_pandas(frame.columns[:2])) == ["n", "gappy"]
    assert polars.DataFrame(table)["gappy"].to_list() == [2**53 + 1, None]
    assert table.to_polars(["zip"]).rows() == [("00501",), ("<b>",)]
    assert duckdb.from_arrow(table).sum("x").fetchall() == [(1.5,)]
    assert pickle.loads(pickle.dumps(table)).columns["day"] == "date?"
    assert "&lt;b&gt;" in table._repr_html_()
    with pytest.raises(dataspace.UsageError, match="did you mean `gappy`"):
        table.to_arrow(["gapy"])


def test_a_table_can_be_published_or_passed_on(table):
    dataspace.publish("copy", table)
    assert (dataspace.get("copy"), dataspace.get("copy").columns) == (table, table.columns)


def test_publishing_a_result_changes_no_value():
    rows = '[{s: "NA", t: #Some("NA")}, {s: "", t: #Some(" x ")}]'
    write({"m.rf": f'val Main = make("$/tables").FromRows({rows})'})
    found = dataspace.get(dataspace.publish("kept", dataspace.run("m.rf")))
    assert found.columns == {"s": "string", "t": "string?"}
    assert found.to_arrow().to_pydict() == {"s": ["NA", ""], "t": ["NA", " x "]}


def test_ints_stay_exact_inside_lists_and_records():
    big = 2**53 + 1
    dataspace.publish("t", pyarrow.table({"l": [[big, None], []], "r": [{"n": big}, {"n": None}]}))
    frame = dataspace.get("t").to_pandas()
    assert (list(frame.l[0]), list(frame.r)) == ([big, None], [{"n": big}, {"n": None}])


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize("is_served", [False, pytest.param(True, marks=pytest.mark.service)])
def test_a_data_frame_can_be_a_param(format, is_served, request):
    if is_served:
        request.getfixturevalue("server")
    type = f"file({format}{{id string, n int?, at timestamp}})"
    write({"m.rf": f'param sheet {type}\nval Main = make("$/tables").Rows(sheet)'})
    dataspace.publish("m", "m.rf")
    times = pandas.to_datetime(["2024-01-31T02:00+02:00"] * 2)
    frame = pandas.DataFrame({"n": [1, None], "N": 0.1, "at": times, "id": ['a,"b', ""]})
    assert dataspace.get("m", sheet=frame) == [
        {"id": 'a,"b', "n": Variant("Some", 1), "at": "2024-01-31T00:00:00"},
        {"id": "", "n": Variant("None"), "at": "2024-01-31T00:00:00"},
    ]
    frame.loc[0, "id"] = "c"
    assert dataspace.get("m", sheet=polars.from_pandas(frame))[0]["id"] == "c"
    with pytest.raises(dataspace.UsageError, match="for `sheet`: the column `n` is float, not int"):
        dataspace.get("m", sheet=frame.assign(n=0.5))
    with pytest.raises(dataspace.UsageError, match="no column `id`"):
        dataspace.get("m", sheet=frame.drop(columns="id"))


def test_an_arrow_copy_gives_any_columns_in_any_order(monkeypatch):
    wide = {f"c{n}": [n, -n] for n in range(40)}
    pandas.DataFrame(wide).to_csv("t.csv", index=False)
    table = dataspace.get(dataspace.publish("t", "t.csv"))
    monkeypatch.setattr(stored_table, "ARROW_COPY_SIZES", range(1 << 30))
    assert table.to_arrow(["c3"]).to_pydict() == {"c3": [3, -3]}
    monkeypatch.delattr(DelimitedTable, "batches")
    assert table.to_arrow().to_pydict() == pyarrow.table(table).to_pydict() == wide
    assert table.to_polars(["c39", "c7", "c23", "c0"]).row(0) == (39, 7, 23, 0)


def test_large_text_is_parsed_once_and_its_arrow_copy_is_never_trusted(
    table, monkeypatch, home, cli
):
    write({"t.csv": "secret\n" + "swordfish\n" * 20_000})
    dataspace.publish("big", "t.csv")
    monkeypatch.setattr(stored_table, "ARROW_COPY_SIZES", range(1 << 30))
    parsed, batches = [], DelimitedTable.batches
    monkeypatch.setattr(DelimitedTable, "batches", lambda *args: parsed.append(1) or batches(*args))
    assert dataspace.get("big").to_arrow().to_pydict() == (
        expected := dataspace.get("big").to_arrow().to_pydict()
    )
    assert len(parsed) == 1
    twins = [p for p in home.glob("blobs/*/*") if p.read_bytes().startswith(b"ARROW")]
    twin = max(twins, key=lambda path: path.stat().st_size)
    twin.chmod(0o644)
    twin.write_bytes(twin.read_bytes().replace(b"sword", b"stone"))
    assert dataspace.get("big").to_arrow().to_pydict() == expected
    cli.ok("purge", "big@1.0", "--yes")
    assert not any(b"swordfish" in path.read_bytes() for path in home.glob("blobs/*/*"))


def test_purging_one_version_leaves_the_arrow_copy_of_another(monkeypatch, cli):
    monkeypatch.setattr(stored_table, "ARROW_COPY_SIZES", range(1 << 30))
    for name in ("secret", "public"):
        write({"t.csv": f"n,name\n1,{name}\n"})
        dataspace.publish("t", "t.csv")
    dataspace.get("t@1.0").to_arrow()
    cli.ok("purge", "t@1.0", "--yes")
    assert dataspace.get("t").to_arrow().to_pylist() == [{"n": 1, "name": "public"}]


def total(_):
    return int(dataspace.get("t").to_arrow()["n"].to_pylist()[1])


def test_threads_and_forks(table):
    with ThreadPoolExecutor(4) as threads:
        busy = threads.map(total, range(40))
        total(0)
        with multiprocessing.get_context("fork").Pool(2) as forks:
            assert forks.map_async(total, range(4)).get(60) == [2] * 4
        assert list(busy) == [2] * 40


def test_only_what_is_read_is_fetched_from_a_server(server, another_machine, tmp_path, monkeypatch):
    noise = random.Random(0)
    wide = pyarrow.table({f"c{n}": [noise.random() for _ in range(60_000)] for n in range(40)})
    pyarrow.parquet.write_table(wide, "t.parquet", use_dictionary=False)
    write({f"d/{n}": noise.randbytes(1 << 20) for n in range(20)})
    dataspace.publish("t", "t.parquet")
    dataspace.publish("d", "d")
    another_machine()
    from dataspace.backends.http.blobs import _RangeReader

    sizes, read = [], _RangeReader.read
    monkeypatch.setattr(_RangeReader, "read", lambda s, a, b: sizes.append(b - a) or read(s, a, b))
    assert dataspace.get("t").to_arrow(["c7"]) == wide.select(["c7"])
    assert 0 < sum(sizes) < os.path.getsize("t.parquet") / 5
    with fsspec.open("dataspace://d:Main/7") as stream, open("d/7", "rb") as original:
        assert stream.read() == original.read()
    assert stored_size(tmp_path / "other") < 4 << 20


def test_fsspec(table):
    module = 'param n = 1\nval Main = ["a": make("$/tables").FromRows([{n: n}])]\nval D = dir("d")'
    write({"m.rf": module, "d/x/y.txt": "hello", "d/z.txt": ""})
    dataspace.publish("m", "m.rf")
    dataspace.publish("frame", table.to_pandas())
    assert (
        list(pandas.read_csv("dataspace://t").n)
        == list(pandas.read_parquet("dataspace://frame@1").n)
        == [1, 2]
    )
    assert list(
        pandas.read_csv("dataspace://m:Main/a", storage_options={"params": {"n": 5}}).n
    ) == [5]
    files = fsspec.filesystem("dataspace")
    assert files.ls("m", detail=False) == ["m:Main/a"]
    assert files.glob("m:D/**/*.txt") == files.find("m:D") == ["m:D/x/y.txt", "m:D/z.txt"]
    assert files.cat_file("m:D/x/y.txt", -3) == b"llo"
    assert (files.exists("m:D/no"), files.isdir("m:D/x"), files.size("t")) == (
        False,
        True,
        len(TEXT),
    )
    with pytest.raises(FileNotFoundError):
        pandas.read_csv("dataspace://nothing")
    with pytest.raises(dataspace.RefusedError, match="only for reading"):
        table.to_pandas().to_csv("dataspace://t")
    with pytest.raises(dataspace.RefusedError, match="only for reading"):
        files.rm("t")


def test_fsspec_copies_a_dir_by_its_name():
    write({"d/x/y": "1"})
    dataspace.publish("d", "d")
    fsspec.filesystem("dataspace").get("dataspace://d", "out", recursive=True)
    assert (os.listdir("out"), Path("out/x/y").read_text()) == (["x"], "1")


def test_no_cache_outlives_a_version_of_the_same_size():
    connection, files, checksums = duckdb.connect(), fsspec.filesystem("dataspace"), set()
    connection.register_filesystem(files)
    for n in (1, 2):
        write({"d/f": str(n)})
        dataspace.publish("d", "d")
        dataspace.publish("t", pyarrow.table({"n": [n]}))
        assert connection.sql("FROM read_parquet('dataspace://t')").fetchall() == [(n,)]
        assert dataspace.get("d:Main/f").read_text() == str(n)
        checksums.add(files.checksum("t"))
    assert len(checksums) == 2


def test_a_pinned_table_is_read_with_no_server(server, cli, another_machine):
    write(
        {"t.csv": TEXT, "m.rf": 'val Main = make("$/tables").Concat([make("dataspace://t").Main])'}
    )
    dataspace.publish("t", "t.csv")
    dataspace.publish("m", "m.rf")
    another_machine()
    cli.ok("pin", "t", "m")
    cli.ok("pin", "--fetch")
    server.stop()
    for name in ("t", "m"):
        assert dataspace.get(name).to_pandas().zip[0] == "00501"
