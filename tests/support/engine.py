"""Running execs in tests. Images are made with `docker import`, so that nothing is pulled."""

import io
import json
import os
import re
import shutil
import subprocess
import tarfile
import time
import uuid
from contextlib import contextmanager
from functools import cache

from . import write

TOOLS = (
    "awk bash cat chmod chown cp cut dd env find head id ln ls mkdir mkfifo mv rm sleep sort stat tail touch tr true wc"
).split()


def docker(*args, **options):
    done = subprocess.run(["docker", *args], check=True, capture_output=True, **options)
    return done.stdout.decode().strip()


@cache
def _files():
    programs = {f"bin/{tool}": shutil.which(tool) for tool in TOOLS}
    linked = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    return programs | {path[1:]: path for path in re.findall(r"(/\S+) \(0x", linked)}


def _as_setuid_root(info):
    info.uid, info.gid, info.mode = 0, 0, 0o4755
    return info


def import_image(name, texts, entrypoint=None):
    """`texts` are further files, by path. `root-bash -p` stands in for `sudo`."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for inside, path in _files().items():
            tar.add(path, inside)
        tar.add(shutil.which("bash"), "bin/root-bash", filter=_as_setuid_root)
        for inside, text in texts.items():
            info = tarfile.TarInfo(inside)
            info.size, info.mode = len(text), 0o755 if text.startswith("#!") else 0o644
            tar.addfile(info, io.BytesIO(text.encode()))
    changes = ["--change", "ENV PATH=/bin"]
    if entrypoint:
        changes += ["--change", f"ENTRYPOINT {json.dumps(entrypoint)}"]
    return docker("import", *changes, "-", name, input=archive.getvalue())


@contextmanager
def imported_image(texts=None, name=None, entrypoint=None):
    # Under a closed port of this machine, so that no mistake can send a pull anywhere else.
    name = name or f"127.0.0.1:1/dataspace-test:{uuid.uuid4().hex[:12]}"
    identity = import_image(name, texts or {"etc/profile": "export FROM_PROFILE=yes\n"}, entrypoint)
    try:
        yield name
    finally:
        subprocess.run(["docker", "rmi", "--force", identity], capture_output=True)


def wait_for(condition, seconds=60):
    """The condition's first true value. The limit only keeps a failing test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def one_exec(script, outputs="out file", image="host", options="", before=""):
    """A module whose `Main` is this script."""
    return f'{before}\nval Main = exec(image := "{image}", {options}) ({outputs}) {{"{script} "}}'


def run_counted(cli, *args, status=0):
    """How many execs a `run` executed, found cached and saw fail."""
    outcome = cli("run", "--report", "report.json", *args)
    assert outcome.status == status, outcome.err
    with open("report.json") as report:
        counts = json.load(report)
    return counts["executed"], counts["cached"], counts["failed"]


def module(main, options=""):
    """`sh(script)` runs a script in the project's directory."""
    start = f"cd {os.getcwd()}; {{{{script}}}}; touch {{{{out}}}}"
    function = one_exec(start, options=options).replace("val Main", "func sh(script string)")
    write({"main.rf": f"{function}\nval Main = {main}"})


def until(test):
    return f"until {test}; do ((SECONDS < 60)); sleep 0.01; done"


def as_json(cli, *args):
    return json.loads(cli.ok(*args, "--json"))


@contextmanager
def started(*args, **options):
    """A command in a process of its own, which does not outlive the test."""
    command = ["env", "--default-signal", "dataspace", *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


TWO_WAYS = """
func sh(script string, f file) = exec(image := "host") (out file) {"
    cd PROJECT; {{script}}; cat {{f}} > {{out}}
"}
func load(script string, f file) = exec(image := "host", effect := true) (out file) {"
    cd PROJECT; {{script}}; cat {{f}} >> loaded; touch {{out}}
"}
val drawn = exec(image := "host") (out file) {" DRAW "}
val Kept = exec(image := "host") (out file) {" echo kept $(< {{drawn}}) > {{out}} "}
"""


def with_drawn_collected(cli, main, draw="echo $SRANDOM > {{out}}"):
    """Write a module whose `Kept` is stored, while `drawn`, its random input, is collected."""
    source = f"{TWO_WAYS}val Main = {main}".replace("DRAW", draw)
    write({"main.rf": source.replace("PROJECT", os.getcwd())})
    cli.ok("run", "main.rf:Kept")
    cli.ok("gc", "--results-only")
