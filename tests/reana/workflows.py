"""Writing a `reana.yaml`, and running it."""

import json
from pathlib import Path

import yaml

from support import read_tree, write


def workflow(*commands, image="host", path="reana.yaml", steps=None, **top):
    steps = steps or [
        {"name": f"s{n}", "commands": [command]} for n, command in enumerate(commands, 1)
    ]
    body = {
        "type": "serial",
        "specification": {"steps": [{"environment": image} | step for step in steps]},
    }
    write({path: yaml.safe_dump({"workflow": body} | top, width=1000)})


def run(cli, *args, target="reana.yaml"):
    """Its files, and how many execs ran."""
    out = Path(f"../out{len(list(Path('..').glob('out*')))}")
    cli.ok("run", target, *args, "-o", out, "--report", "../report")
    return read_tree(out), json.loads(Path("../report").read_text())["executed"]
