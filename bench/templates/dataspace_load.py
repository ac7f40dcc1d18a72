"""Fill the catalog with N names, and time publishing more. All but the first are quick copies."""

import json
import statistics
import time
from pathlib import Path

import dataspace
from dataspace.backends.wiring import open_backend
from dataspace.catalog.protocol import Submission
from dataspace.catalog.refs import Ref
from dataspace.catalog.sql import publish
from dataspace.config.settings import read_settings

dataspace.publish("b/ds00000", "data/ds00000.txt")
catalog = open_backend(read_settings(), print, print).catalog
first = catalog.resolve(Ref("b/ds00000"))
interface = catalog.interface(first.ref)
with catalog._rows("admin") as rows:
    for i in range(1, int("@N@")):
        publish.publish(
            rows, Submission(Ref(f"b/ds{i:05d}"), first.bundle, interface, content=first.content)
        )

times = []
for i in range(100):
    Path("more.txt").write_text(str(i))
    start = time.perf_counter()
    dataspace.publish(f"more/m{i}", "more.txt")
    times.append(time.perf_counter() - start)
Path("publish.json").write_text(
    json.dumps({"wall_ms": round(statistics.median(times) * 1e3, 2), "runs": 100})
)
