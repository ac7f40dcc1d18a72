"""Turns the JSON lines of run.py into a table of the speed goals, and a chart of them.

report.py RESULTS.jsonl CHART.svg
"""

import json
import math
import sys
from pathlib import Path
from typing import NamedTuple

ENGINES = "snakemake redun cwltool cwltool-serial dvc"
MLFLOW = "mlflow mlflow-gunicorn"


class Goal(NamedTuple):
    title: str
    workload: str
    step: str
    peers: str
    limits: str
    ratio: float
    """How many times as fast as the best peer it should be."""
    measure: str = "wall_s"


GOALS = [
    Goal("One cached exec, whole process", "hello", "no-op", ENGINES, "python", 4),
    Goal("1,000 execs and a merge, cold", "fanout", "cold", ENGINES, "xargs", 3),
    Goal("1,000 execs, nothing changed", "fanout", "no-op", ENGINES, "ninja", 5),
    Goal("1,000 execs, one input changed", "fanout", "one-changed", ENGINES, "ninja", 5),
    Goal("10,000 execs and a merge, cold", "fanout-10k", "cold", ENGINES, "xargs", 5),
    Goal("10,000 execs, nothing changed", "fanout-10k", "no-op", ENGINES, "ninja", 3),
    Goal("10,000 execs, one input changed", "fanout-10k", "one-changed", ENGINES, "ninja", 5),
    Goal("A chain of 200 execs, cold", "chain", "cold", ENGINES, "xargs", 2),
    Goal("Publish 1 GiB", "ingest-big", "first", "dvc", "openssl hashlib", 2),
    Goal("Publish 20,000 files of 4 KiB", "ingest-many", "first", "dvc", "cp", 3),
    Goal("Publish them again, unchanged", "ingest-many", "unchanged", "dvc", "", 3),
    Goal(
        "Start Python and read one of 1,000 names",
        "fetch-by-name",
        "process",
        "dvc dvc-fs quilt3",
        "python",
        3,
    ),
    Goal("Each further read", "fetch-by-name", "warm", "dvc dvc-fs quilt3", "python", 2, "wall_ms"),
    Goal("Resolve a name over HTTP", "catalog-http", "resolve", MLFLOW, "flask", 3, "rps"),
    Goal("Search over HTTP", "catalog-http", "search", MLFLOW, "", 5, "rps"),
    Goal("2,000 blobs of 4 KiB, up to S3", "s3-many", "up", "rclone", "obstore", 2),
    Goal("2,000 blobs of 4 KiB, down", "s3-many", "down", "rclone", "obstore", 2),
    Goal("512 MiB, up to S3", "s3-big", "up", "rclone", "obstore", 1),
    Goal("512 MiB up, processor time", "s3-big", "up", "rclone", "obstore", 2, "cpu_s"),
    Goal("512 MiB, down", "s3-big", "down", "rclone", "obstore", 1),
    Goal("512 MiB down, processor time", "s3-big", "down", "rclone", "obstore", 2, "cpu_s"),
    Goal("1,000 execs on two Dask workers", "dask", "cold", "dask", "", 0.5),
    Goal("Publish a CSV of 250 MB, typed and checked", "tables", "publish", "pandas", "", 1),
    Goal("Read it into pandas, after the first time", "tables", "read", "pandas", "", 2),
]
UNITS = {"wall_s": "{:.3g} s", "cpu_s": "{:.3g} s", "wall_ms": "{:.2g} ms", "rps": "{:,.0f}/s"}


def best(results, goal, peers):
    """The name and figure of the fastest of those peers that gave the right answer."""
    found = {
        line["peer"]: line[goal.measure]
        for line in results
        if line["workload"] == goal.workload
        and line["step"] in (goal.step, "hello")  # Bare Flask has one route.
        and line["peer"] in peers.split()
        and goal.measure in line
        and line.get("correct", True)
        and not line.get("errors")
    }
    choose = max if goal.measure == "rps" else min
    return choose(found.items(), key=lambda pair: pair[1], default=None)


def rows(results):
    for goal in GOALS:
        ours, peer, limit = (best(results, goal, n) for n in ("dataspace", goal.peers, goal.limits))
        if ours and peer:
            ratio = ours[1] / peer[1] if goal.measure == "rps" else peer[1] / ours[1]
            unit = UNITS[goal.measure].format
            others = (f"{each[0]} {unit(each[1])}" if each else "" for each in (peer, limit))
            yield goal, ratio, unit(ours[1]), *others


def table(found):
    yield "| Work | Dataspace | Fastest peer | Ratio | Goal | Floor |\n|---|---|---|---|---|---|"
    for goal, ratio, ours, peer, limit in found:
        verdict = f"{goal.ratio:g}" + ", **not met**" * (ratio < goal.ratio)
        yield f"| {goal.title} | {ours} | {peer} | {ratio:.2f} | {verdict} | {limit} |"


def chart(found):
    """A bar for each ratio, from 1 and on a scale of doublings, and a tick at its goal."""

    def x(ratio):
        return round(400 + 70 * math.log2(min(max(ratio, 0.3), 32)), 1)

    height = 20 * len(found) + 60
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="800" height="{height}" font-size="12"'
    yield ' font-family="sans-serif"><rect width="100%" height="100%" fill="white"/>'
    yield '<text x="10" y="18">Times as fast as the fastest peer. A tick is the goal.</text>'
    for ratio in (0.5, 1, 2, 4, 8, 16, 32):
        yield f'<path d="M{x(ratio)} 28V{height - 26}" stroke="#ddd"/>'
        yield f'<text x="{x(ratio)}" y="{height - 10}" text-anchor="middle">{ratio}</text>'
    for number, (goal, ratio, *_) in enumerate(found):
        y, colour = 42 + 20 * number, "#0b5cad" if ratio >= goal.ratio else "#d98a00"
        yield f'<text x="290" y="{y + 4}" text-anchor="end">{goal.title}</text>'
        yield f'<path d="M{x(1)} {y}H{x(ratio)}" stroke="{colour}" stroke-width="12"/>'
        yield f'<path d="M{x(goal.ratio)} {y - 8}v16" stroke="black" stroke-width="2"/>'
        yield f'<text x="{x(max(ratio, goal.ratio, 1)) + 6}" y="{y + 4}">{ratio:.1f}</text>'
    yield "</svg>"


if __name__ == "__main__":
    measured = list(rows(list(map(json.loads, Path(sys.argv[1]).read_text().splitlines()))))
    print(*table(measured), sep="\n")
    Path(sys.argv[2]).write_text("\n".join(chart(measured)) + "\n")
