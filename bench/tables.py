"""Workloads of publishing a large CSV file, and of reading it into pandas."""

import json
import os
import shutil
import time

from harness import group_usage
from service import SERVERS, get_when_up

MAKE = """import duckdb, sys
rows = duckdb.sql(f'''SELECT i AS id, 'name' || hash(i) % 100000 AS name,
    round(hash(i, 1) % 1000000 / 1000, 3) AS score, DATE '2020-01-01' + (i % 1500)::INT AS day,
    i % 3 = 0 AS flag, CASE WHEN i % 10 > 0 THEN hash(i, 2) % 5000 END AS mass,
    ['Adelie', 'Gentoo', 'Chinstrap'][i % 3 + 1] AS species, hash(i, 3) / 2 ** 64 AS p
    FROM range({int(sys.argv[1]) * 13_550}) t(i)''')
rows.to_csv(sys.argv[2])"""
PUBLISHERS = {
    "dataspace": "dataspace publish b/t t.csv",
    "pandas": ["python", "-c", "import pandas; pandas.read_csv('t.csv').to_parquet('t.parquet')"],
}
READERS = {
    "dataspace": "import dataspace; read = lambda: dataspace.get('b/t').to_pandas()",
    "pandas": "read = lambda: pandas.read_csv('t.csv')",
}
TIMED = """import json, time, pandas, pyarrow
{}
start = time.perf_counter(); rows = len(read())
json.dump({{"wall_s": time.perf_counter() - start, "rows": rows}}, open("read.json", "w"))"""


def tables(b):
    """`n` is in MB. The untidy file has CRLF and Python's `True`, so it has to be written anew."""
    b.env["PATH"] = f"{b.options.venvs}/venv-dataspace/bin:{b.env['PATH']}"
    b.prepare(["python", "-c", MAKE, str(b.n), "t.csv"])

    def publish():
        shutil.rmtree(b.root / "home" / ".dataspace", ignore_errors=True)
        os.sync()
        return b.time(PUBLISHERS[b.peer])

    def read():
        b.prepare(["python", "-c", TIMED.format(READERS[b.peer])])
        return json.loads((b.dir / "read.json").read_text())

    b.measure("publish", publish)
    b.emit("first read", read())
    b.measure("read", read)
    b.prepare("sed -i 's/true/True/; s/false/False/; s/$/\\r/' t.csv")
    b.measure("publish untidy", publish)


def large_table(b):
    """Published, and then shown with its summary. A server's memory is that of all of it."""
    b.prepare(["python", "-c", MAKE, str(b.n), "t.csv"])
    b.emit("publish", b.time(PUBLISHERS[b.peer]))
    b.write(
        "m.rf", 'val Main file(csv{id int, name string, score float, day date}) = file("t.csv")'
    )
    b.emit("check", b.time("dataspace run m.rf"))
    with b.spawn(SERVERS[b.peer].split()) as server:
        get_when_up(b, server, "/healthz")
        start, peak = time.perf_counter(), 0
        get_when_up(b, server, "/names/b/t")
        b.emit("first page", {"wall_s": time.perf_counter() - start})
        while json.loads(page := get_when_up(b, server, "/api/v1/values/b/t"))["table"][
            "is_summarising"
        ]:
            peak = max(peak, group_usage(server.pid)[1])
            time.sleep(0.2)
        rows = json.loads(page)["table"]["row_count"]
        b.emit("summary", {"wall_s": time.perf_counter() - start, "rss_mib": peak, "rows": rows})
