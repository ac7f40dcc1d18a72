"""A table's page: its columns, what is in them, and its rows."""

import datetime as dt
import time
from decimal import Decimal

import pandas
import pyarrow
import pytest
import requests

import dataspace
from dataspace_evaluator.formats.summaries import summarise
from support import write


def get(server, path, **query):
    answer = requests.get(
        server.url + path, query, headers={"Authorization": f"Bearer {server.token()}"}, timeout=60
    )
    assert answer.ok, answer.text
    return answer


@pytest.mark.parametrize("as_frame", [False, True])
def test_pages_hold_every_row_once(server, as_frame):
    write({"t.csv": "n,<i>\n" + "".join(f'{n},"<b>\n{n}"\n' for n in range(250)) + ",x\n"})
    dataspace.publish("t", "t.csv")
    if as_frame:
        dataspace.publish("t", dataspace.get("t").to_arrow(), breaking=True)
    rows, offset = [], 0
    while offset is not None:
        view = get(server, "/api/v1/values/t", offset=offset).json()
        rows, offset = rows + view["table"]["rows"], view["next_offset"]
    assert rows == [*([str(n), f"<b>\n{n}"] for n in range(250)), [None, "x"]]
    column = view["table"]["columns"][0]
    profile = column["profile"]
    assert (column["type"], profile["nulls"], profile["least"], profile["most"]) == (
        "int?",
        1,
        "0",
        "249",
    )
    assert [bar["count"] for bar in profile["bars"]] == [21] * 11 + [19]
    for path in ("/names/t", "/values/t"):
        page = get(server, path).text
        assert "251 rows" in page
        assert "<i>" not in page
        assert "<b>\n" not in page
    assert get(server, "/api/v1/files/t:Raw").content == dataspace.get("t:Raw").read_bytes()


def test_a_large_table_is_summarised_once_and_not_waited_for(server):
    write({"t.csv": "n,text\n" + f"1,{'x' * 40}\n" * 200_000})
    dataspace.publish("t", "t.csv")
    for _ in range(600):
        table = get(server, "/api/v1/values/t").json()["table"]
        assert len(table["rows"]) == 100
        if not table["is_summarising"]:
            break
        time.sleep(0.1)
    assert table["row_count"] == 200_000
    from dataspace.maintenance.gc import GarbageCollector

    with server.stores() as stores:
        GarbageCollector(stores).collect(0, results_only=True, dry_run=False)
    assert get(server, "/api/v1/values/t").json()["table"] == table


def test_summaries_of_odd_columns():
    days = [dt.date(2024, 1, 1) + dt.timedelta(n) for n in range(24)]
    table = pyarrow.table(
        {
            "float": [float("nan"), float("inf"), -1e308, 1e308, *map(float, range(20))],
            "day": days,
            "at": pyarrow.array(
                [dt.datetime(2024, 1, 1, n) for n in range(24)], pyarrow.timestamp("ns", "UTC")
            ),
            "word": pyarrow.array(["b", "a", "b"] * 8).dictionary_encode(),
            "none": pyarrow.nulls(24, "int64"),
            "list": [[1]] * 24,
        }
    )
    floats, day, at, word, none, other = summarise(lambda: table.to_reader(5)).columns
    assert (floats.nulls, floats.least, sum(bar.count for bar in floats.bars)) == (1, "-1e+308", 22)
    assert [(bar.label, bar.count) for bar in day.bars[:2]] == [
        ("from 2024-01-01", 2),
        ("from 2024-01-03", 2),
    ]
    assert (at.most, sum(bar.count for bar in at.bars)) == ("2024-01-01T23:00:00", 24)
    assert [(bar.label, bar.count) for bar in word.bars] == [("b", 16), ("a", 8)]
    assert (none.nulls, none.bars, other.least) == (24, [], None)


def test_long_values_that_start_alike_are_counted_apart():
    table = pyarrow.table({"url": ["x" * 100 + end for end in "abb"]})
    [profile] = summarise(table.to_reader).columns
    assert (profile.distinct, [bar.count for bar in profile.bars]) == (2, [2, 1])


def test_columns_of_one_name_are_summarised_apart(server):
    write({"t": "a,b,b\n1,x,y\n", "m.rf": 'val Main file(csv{a int}) = file("t")'})
    dataspace.publish("m", "m.rf")
    columns = get(server, "/api/v1/values/m").json()["table"]["columns"]
    assert [column["profile"]["least"] for column in columns] == ["1", "x", "y"]


def test_nested_columns_and_an_index_are_shown(server):
    cells = {"price": [Decimal("1.50"), Decimal("2")], "tags": [["<b>"], None], "id": [b"a", b"b"]}
    pandas.DataFrame(cells, pandas.RangeIndex(2020, 2022, name="year")).to_parquet("t.parquet")
    write({"m.rf": 'val Main file(parquet{tags [string]?, price decimal}) = file("t.parquet")'})
    dataspace.publish("m", "m.rf")
    table = get(server, "/api/v1/values/m").json()["table"]
    assert table["rows"] == [["1.50", '["<b>"]', "0x61", "2020"], ["2.00", None, "0x62", "2021"]]
    assert [(column["type"], column["profile"]["most"]) for column in table["columns"]] == [
        ("decimal", "2.00"),
        ("[string]?", None),
        (None, None),
        (None, "2021"),
    ]
    page = get(server, "/values/m").text
    assert "[string]?" in page
    assert "&lt;b&gt;" in page
