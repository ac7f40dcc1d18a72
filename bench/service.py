"""Workloads of a server: requests a second, and how long its pages take."""

import contextlib
import json
import subprocess
import time
import urllib.request

from harness import TEMPLATES, kib_of_text

_PORT = 8000  # In a network namespace of our own.
_BASE = f"http://127.0.0.1:{_PORT}"
_MLFLOW = f"mlflow server --backend-store-uri sqlite:///registry.db -h 127.0.0.1 -p {_PORT} -w 2"
SERVERS = {
    "dataspace": f"dataspace serve --port {_PORT} --workers 2 --public-read",
    "mlflow": f"{_MLFLOW} --uvicorn-opts=--no-access-log",
    "mlflow-gunicorn": f"{_MLFLOW} --gunicorn-opts=--log-level=warning",
    "flask": f"gunicorn hello_app:app -b 127.0.0.1:{_PORT} -w 2",
}
_MODELS = "/api/2.0/mlflow/registered-models"
_ROUTES = {
    "dataspace": {"resolve": "/api/v1/names/b/dsNNNNN", "search": "/api/v1/search?q=NNNNN"},
    "mlflow": {
        "resolve": f"{_MODELS}/alias?name=dsNNNNN&alias=prod",
        "search": f"{_MODELS}/search?max_results=20&filter=name+LIKE+%27%25NNNNN%25%27",
    },
    "flask": {"hello": "/"},
}
_PAGES = [
    "/",
    "/names",
    "/names?prefix=b&cursor=b/ds5",
    "/search?q=4711",
    "/search?q=ds0",
    "/search?q=d",
    "/names/b/ds00000",
    "/history/b/ds00000",
    "/lineage/b/ds00000",
]
_VALUES = """
mkdir many few && (cd many && seq 100000 | split -l 1 -a 5) && (cd few && seq 100 | split -l 1 -a 5)
yes 'Query= contig_17  Length=1204  Score = 98.6 bits (244), Expect = 2e-21' | head -c @N@M > report
head -c 100000 report > small && head -c 100000000 /dev/zero | tr '\\0' A > line
for name in many few report small line; do dataspace publish v/$name $name && rm -r $name; done
"""
_CLIENT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def catalog_http(b):
    if b.tool == "flask":
        b.template("hello_app.py")
    else:
        _fill(b)
    with b.spawn(SERVERS[b.peer].split()) as server:
        for step, path in _ROUTES[b.tool].items():
            body = get_when_up(b, server, path.replace("NNNNN", "00001"))
            if b.tool != "flask" and b"ds00001" not in body:
                raise RuntimeError(f"unexpected answer to {step}: {body!r}")
            _load(b, path, seconds=2)  # Warms both workers.
            b.measure(step, lambda path=path: _load(b, path))


def catalog_pages(b):
    _fill(b)
    _time_pages(b, _PAGES)


def value_pages(b):
    b.prepare(_VALUES.replace("@N@", str(b.n)))
    names = ["small", "report", f"report?offset={b.n << 19}", "line", "line?offset=50000000"]
    _time_pages(b, [f"/values/v/{name}" for name in [*names, "few", "many", "many?cursor=xacaaa"]])


def _fill(b):
    b.write("data/ds00000.txt", kib_of_text("ds00000"))
    b.template(f"{b.tool}_load.py", "load.py")
    b.prepare("python load.py")
    if b.tool == "dataspace":
        b.emit("publish", json.loads((b.dir / "publish.json").read_text()))


def _time_pages(b, paths):
    def sample(path):
        start = time.perf_counter()
        size = len(_get(path))
        return {"wall_ms": (time.perf_counter() - start) * 1e3, "bytes": size}

    with b.spawn(SERVERS[b.peer].split()) as server:
        for path in paths:
            for _ in range(6):
                get_when_up(b, server, path)
            b.measure(path, lambda path=path: sample(path))


def _get(path):
    with _CLIENT.open(_BASE + path, timeout=30) as response:
        return response.read()


def get_when_up(b, server, path):
    deadline = time.monotonic() + b.options.cap
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return _get(path)
        time.sleep(0.2)
    raise b.failure()


def _load(b, path, seconds=5):
    wrk = [
        "wrk",
        "-t1",
        "-c8",
        f"-d{seconds}s",
        "--timeout",
        "5s",
        "-s",
        TEMPLATES / "requests.lua",
    ]
    printed = subprocess.check_output([*wrk, _BASE, "--", path, str(b.n)])
    return json.loads(printed.splitlines()[-1])
