"""Time read(name), defined by the code in argv[1], for at most 500 calls or 8 s."""

import json
import random
import statistics
import sys
import time

scope = {}
exec(sys.argv[1], scope)
read = scope["read"]
read("ds00000")

choose = random.Random(0)
walls, cpus = [], []
while len(walls) < 500 and (len(walls) < 3 or sum(walls) < 8):
    name = f"ds{choose.randrange(int('@N@')):05d}"
    wall, cpu = time.perf_counter(), time.process_time()
    data = read(name)
    walls.append(time.perf_counter() - wall)
    cpus.append(time.process_time() - cpu)
    assert len(data) == 1024
    assert data.startswith(name.encode())

with open("latency.json", "w") as out:
    wall_ms, cpu_ms = (round(statistics.median(v) * 1e3, 4) for v in (walls, cpus))
    json.dump({"wall_ms": wall_ms, "cpu_ms": cpu_ms, "runs": len(walls)}, out)
