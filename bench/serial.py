"""A late edit in a long serial workflow, whose workspace is large."""

import json
import os
from itertools import count

COMMANDS = 20
SHAPES = {"4 files": 4, "1,000 files": 1000, "20,000 files": 20_000}
EDITORS = ["bash", "dataspace"]


def late_edit(b):
    """`n` is in MiB. Each command takes a second, and the edit reaches the last two."""
    edits = count()

    def commands():
        lines = [f"sleep 1; head -c 1000 data/00000 > part{n}" for n in range(COMMANDS)]
        lines[-2] += f"; echo {next(edits)} > note"
        return lines

    def run(first):
        if b.peer == "bash":
            return b.time("; ".join(commands()[first:]))
        steps = [{"environment": "host", "commands": commands()}]
        workflow = {"type": "serial", "specification": {"steps": steps}}
        ends = {"inputs": {"directories": ["data"]}, "outputs": {"files": ["note"]}}
        b.write("reana.yaml", json.dumps({"workflow": workflow} | ends))
        return b.time("dataspace run reana.yaml")

    for shape, files in SHAPES.items():
        b.reset()
        (b.dir / "data").mkdir()
        for number in range(files):
            with open(b.dir / "data" / f"{number:05}", "wb") as out:
                for left in range((b.n << 20) // files, 0, -(1 << 20)):
                    out.write(os.urandom(min(left, 1 << 20)))
        b.prepare("sync; sleep 2")
        b.emit(f"{shape}, cold", run(0))
        b.measure(f"{shape}, late edit", lambda: run(-2))
