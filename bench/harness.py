"""Times commands in a scratch directory, and prints the medians as JSON lines."""

import contextlib
import json
import os
import shutil
import signal
import statistics
import subprocess
import threading
import time
from pathlib import Path

TEMPLATES = Path(__file__).resolve().parent / "templates"
PACKAGES = {
    "snakemake": ["snakemake==9.27.2"],
    "redun": ["redun==0.44.1"],
    "dvc": ["dvc==3.68.0"],
    "cwltool": ["cwltool==3.3.20261216133330"],
    "quilt3": ["quilt3==8.0.0"],
    "mlflow": ["mlflow==3.19.0", "gunicorn"],
    "flask": ["flask==3.1.3", "gunicorn"],
}
INSTALLED = {*PACKAGES, "dataspace"}
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "QUILT_DISABLE_USAGE_METRICS": "1",
    "QUILT_MINIMIZE_STDOUT": "true",
    "LC_ALL": "C.UTF-8",
    "SHELL": "/bin/bash",
}
DVC_INIT = "dvc init -q --no-scm && dvc config core.check_update false"


class Bench:
    """One peer on one workload, in a scratch directory that is also its HOME."""

    def __init__(self, options, peer, root):
        self.options, self.peer, self.n = options, peer, options.n
        self.tool = peer.split("-")[0]  # "dvc-fs" is a variant of "dvc"
        self.root, self.dir, self.tally = root, root / "project", root / "tally"
        self.env = ENVIRONMENT | {
            "HOME": str(root / "home"),
            "TMPDIR": str(root / "tmp"),
            "DVC_SITE_CACHE_DIR": str(root / "home" / "dvc"),
            "PATH": f"{options.venvs}/venv-{self.tool}/bin:/usr/local/bin:/usr/bin:/bin",
        }
        self.reset()

    def reset(self):
        for name in ("project", "home", "tmp"):
            shutil.rmtree(self.root / name, ignore_errors=True)
            (self.root / name).mkdir()

    def write(self, name, text):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("@N@", str(self.n)).replace("@TALLY@", str(self.tally)))

    def template(self, name, target=None):
        self.write(target or name, (TEMPLATES / name).read_text())

    @contextlib.contextmanager
    def spawn(self, argv):
        """Start a process group; whatever is left of it is killed on the way out."""
        with open(self.root / "log", "w") as log:
            process = subprocess.Popen(
                argv,
                cwd=self.dir,
                env=self.env,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            yield process
        finally:
            kill_group(process.pid)
            process.wait()

    def failure(self):
        return RuntimeError((self.root / "log").read_text()[-1500:])

    def time(self, command):
        """Run an argv list or a shell line once, under the cap."""
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        rss = self.root / "rss"  # GNU time's figure: wait4's would include this process
        capped = {"over_cap_s": self.options.cap}

        def stop():
            capped["cpu_s"], capped["rss_mib"] = (round(v, 1) for v in group_usage(process.pid))
            kill_group(process.pid)

        start = time.perf_counter()
        with self.spawn(["time", "-f", "%M", "-o", rss, *argv]) as process:
            timer = threading.Timer(self.options.cap, stop)
            timer.daemon = True
            timer.start()
            _, status, usage = os.wait4(process.pid, 0)
            wall = time.perf_counter() - start
            timer.cancel()
        if wall >= self.options.cap:
            return capped
        if status:
            raise self.failure()
        cpu = usage.ru_utime + usage.ru_stime
        return {"wall_s": wall, "cpu_s": cpu, "rss_mib": int(rss.read_text()) / 1024}

    def prepare(self, command):
        if "over_cap_s" in self.time(command):
            raise RuntimeError(f"set-up ran over the cap: {command}")

    def measure(self, step, sample):
        """Repeat sample() within --runs and --budget; False if it ran over the cap."""
        samples, start = [], time.monotonic()
        while len(samples) < self.options.runs:
            samples.append(sample())
            if "over_cap_s" in samples[-1]:
                self.emit(step, samples[-1])
                return False
            elapsed = time.monotonic() - start
            if elapsed + elapsed / len(samples) > self.options.budget:
                break
        result = {"runs": len(samples)}
        for key in samples[0]:
            values = [s[key] for s in samples]
            if key == "correct":
                result[key] = all(values)
            elif key == "errors":
                result[key] = sum(values)
            else:
                result[key] = round(statistics.median(values), 4)
            if key in ("wall_s", "rps"):
                result[f"all_{key}"] = [round(v, 4) for v in values]
        self.emit(step, result)
        return True

    def emit(self, step, result):
        found = self.options.venvs.glob(
            f"venv-{self.tool}/lib/*/site-packages/{self.tool}-*.dist-info"
        )
        version = next((path.stem.split("-")[1] for path in found), None)
        head = {"workload": self.options.workload, "n": self.n, "peer": self.peer}
        tail = {"load1": round(os.getloadavg()[0], 2)}
        print(json.dumps(head | {"version": version, "step": step} | result | tail), flush=True)


def kill_group(pid):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def group_usage(pid):
    """CPU seconds and summed RSS in MiB of a live process and all its descendants."""
    stats = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            stats[int(stat.parent.name)] = stat.read_text().rpartition(")")[2].split()
    for parent in (family := [pid]):
        family += [child for child, fields in stats.items() if int(fields[1]) == parent]
    found = [stats[member] for member in family if member in stats]
    ticks, pages = sum(int(f[11]) + int(f[12]) for f in found), sum(int(f[21]) for f in found)
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def kib_of_text(label):
    return (f"{label} lorem ipsum\n" * 100)[:1023] + "\n"
