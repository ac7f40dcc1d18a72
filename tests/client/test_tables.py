"""Results fall straight into pandas, Polars and DuckDB."""

import multiprocessing
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import duckdb
import fsspec
import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest

import dataspace
from dataspace_evaluator.formats.delimited import Delimited
from dataspace_evaluator.storage import arrow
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
    assert polars.DataFrame(table)["gappy"].to_list() == [2**53 + 1, None]
    assert duckdb.from_arrow(table).sum("x").fetchall() == [(1.5,)]
    assert pickle.loads(pickle.dumps(table)).columns["day"] == "date?"
    assert "&lt;b&gt;" in table._repr_html_()
    with pytest.raises(dataspace.UsageError, match="did you mean `gappy`"):
        table.to_arrow(["gapy"])


def test_a_table_can_be_published_or_passed_on(table):
    dataspace.publish("copy", table)
    assert (dataspace.get("copy"), dataspace.get("copy").columns) == (table, table.columns)


def test_large_text_is_parsed_once_and_its_twin_is_never_trusted(table, monkeypatch, home, cli):
    write({"t.csv": "secret\n" + "swordfish\n" * 20_000})
    dataspace.publish("big", "t.csv")
    monkeypatch.setattr(arrow, "TWIN_SIZES", range(1 << 30))
    parsed, batches = [], Delimited.batches
    monkeypatch.setattr(Delimited, "batches", lambda *args: parsed.append(1) or batches(*args))
    assert dataspace.get("big").to_arrow().to_pydict() == (
        expected := dataspace.get("big").to_arrow().to_pydict()
    )
    assert len(parsed) == 1
    [twin] = (p for p in home.glob("blobs/*/*") if p.read_bytes().startswith(b"ARROW"))
    twin.chmod(0o644)
    twin.write_bytes(twin.read_bytes().replace(b"sword", b"stone"))
    assert dataspace.get("big").to_arrow().to_pydict() == expected
    cli.ok("purge", "big@1.0", "--yes")
    assert not any(b"swordfish" in path.read_bytes() for path in home.glob("blobs/*/*"))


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
    from dataspace.remote.ranges import BlobReader

    sizes, read = [], BlobReader.read
    monkeypatch.setattr(BlobReader, "read", lambda s, a, b: sizes.append(b - a) or read(s, a, b))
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
