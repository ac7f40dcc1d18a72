"""Measure Dataspace beside the tools a user might pick instead, on fixed workloads.

    run.py install --venvs DIR [PEER ...]
    run.py run WORKLOAD --venvs DIR --work DIR [-n SIZE] [--peers PEER ...]

`run` prints one JSON line per measurement: medians of wall seconds, CPU seconds
(user + system, waited-for children included) and peak RSS (of the largest single
process), with a warm page cache. For workflows, `tasks` is how many commands really
ran and `correct` says whether the final output had the expected bytes.

Dataspace itself is the peer `dataspace`, installed from this checkout.

Runs happen in a new network namespace with only loopback up and telemetry off.
Needs Linux and, from Debian: util-linux iproute2 time ninja-build openssl wrk.
The workloads of S3 and Dask need `minio` and `rclone` on PATH, as from conda-forge.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from cloud import MOVERS, RUNNERS, move, on_dask
from datasets import INGEST, READERS, fetch_by_name, ingest
from harness import PACKAGES, Bench
from serial import EDITORS, late_edit
from service import SERVERS, catalog_http, catalog_pages, value_pages
from tables import PUBLISHERS, large_table, tables
from workflows import chain, fanout, hello

ROOT = Path(__file__).resolve().parent.parent
ENGINES = ["xargs", "ninja", "dataspace", "snakemake", "redun", "cwltool", "dvc"]
WORKLOADS = {  # name: (function, default size, peers)
    "fanout": (fanout, 1000, [*ENGINES, "cwltool-serial"]),
    "fanout-10k": (fanout, 10_000, ["xargs", "ninja", "dataspace", "snakemake", "redun"]),
    "chain": (chain, 200, ENGINES),
    "hello": (hello, 1, ["python", *ENGINES[1:]]),
    "ingest-big": (lambda b: ingest(b, 1, b.n << 20), 1024, list(INGEST)),  # size in MiB
    "ingest-many": (lambda b: ingest(b, b.n, 4096), 20_000, list(INGEST)),
    "fetch-by-name": (fetch_by_name, 1000, list(READERS)),
    "catalog-http": (catalog_http, 10_000, list(SERVERS)),
    "catalog-pages": (catalog_pages, 100_000, ["dataspace"]),
    "value-pages": (value_pages, 5000, ["dataspace"]),  # size in MiB
    "s3-many": (lambda b: move(b, b.n, 4096), 2000, list(MOVERS)),
    "s3-big": (lambda b: move(b, 1, b.n << 20), 512, list(MOVERS)),  # size in MiB
    "dask": (on_dask, 1000, list(RUNNERS)),
    "tables": (tables, 250, list(PUBLISHERS)),  # size in MB
    "table-large": (large_table, 5000, ["dataspace"]),
    "late-edit": (late_edit, 1024, EDITORS),  # size in MiB
    "fanout-large": (fanout, 100_000, ["dataspace"]),
}


def install(options):
    wanted = PACKAGES | {"dataspace": [f"-c{ROOT / 'constraints.txt'}", f"{ROOT}[pandas]"]}
    for peer in options.peers or wanted:
        if peer not in wanted:
            sys.exit(f"unknown peer {peer}; choose from {', '.join(wanted)}")
        venv = options.venvs / f"venv-{peer}"
        packages = [p.split("==")[0] if options.latest else p for p in wanted[peer]]
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin" / "pip", "install", "-q", "-U", *packages], check=True)


def isolate():
    """Restart this program in a new network namespace with only loopback up."""
    if os.environ.get("PEERS_NETNS") != os.readlink("/proc/self/ns/net"):
        script = 'ip link set lo up && PEERS_NETNS=$(readlink /proc/self/ns/net) exec "$@"'
        unshare = ["unshare", "-n" if os.geteuid() == 0 else "-rn", "sh", "-c", script, "sh"]
        os.execvp("unshare", [*unshare, sys.executable, *sys.argv])


def run(options):
    workload, default_size, known = WORKLOADS[options.workload]
    if unknown := set(options.peers or []) - set(known):
        sys.exit(f"{options.workload} has no peer {min(unknown)}; choose from {', '.join(known)}")
    isolate()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, so children are ended
    options.n = options.n or default_size
    options.work.mkdir(parents=True, exist_ok=True)
    failed = False
    for peer in options.peers or known:
        with tempfile.TemporaryDirectory(prefix=f"{peer}-", dir=options.work) as root:
            bench = Bench(options, peer, Path(root))
            try:
                workload(bench)
            except (RuntimeError, OSError) as error:
                bench.emit("failed", {"error": str(error)})
                failed = True
    return int(failed)


def main():
    def directory(text):
        return Path(text).resolve()

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    installer = commands.add_parser("install", help="make one virtual environment per peer")
    installer.add_argument("peers", nargs="*", help="default: all")
    installer.add_argument("--latest", action="store_true", help="ignore the pinned versions")
    runner = commands.add_parser("run", help="measure one workload")
    runner.add_argument("workload", choices=WORKLOADS)
    runner.add_argument("--work", type=directory, required=True, help="scratch directory")
    runner.add_argument("--peers", nargs="+", help="default: all that fit the workload")
    runner.add_argument("-n", type=int, help="tasks, files, names, or MiB for ingest-big")
    runner.add_argument("--runs", type=int, default=5, help="most runs per measurement")
    runner.add_argument("--budget", type=float, default=60, help="seconds to spend on repeats")
    runner.add_argument("--cap", type=float, default=150, help="seconds allowed for one run")
    for command, action in ((installer, install), (runner, run)):
        command.add_argument("--venvs", type=directory, required=True, help="holds venv-PEER")
        command.set_defaults(action=action)
    options = parser.parse_args()
    return options.action(options)


if __name__ == "__main__":
    sys.exit(main())
