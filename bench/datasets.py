"""Workloads of publishing data, and of fetching it by name."""

import hashlib
import json
import os
import sys

from harness import DVC_INIT, INSTALLED, kib_of_text

INGEST = {
    "dataspace": ["dataspace", "publish", "b/d", "data"],
    "dvc": ["dvc", "add", "-q", "data"],
    # A local build hashes the files and writes a manifest; it stores no copy of them.
    "quilt3": ["python", "-c", "import quilt3; quilt3.Package().set_dir('/', 'data').build('b/d')"],
    "openssl": "find data -type f -exec openssl dgst -sha256 {} + > sums",
    "hashlib": [
        sys.executable,
        "-c",
        "import hashlib, os\nfor e in os.scandir('data'):\n"
        "  with open(e, 'rb', 0) as f: hashlib.file_digest(f, 'sha256')",
    ],
    "cp": ["cp", "-r", "data", "copy"],
}


def ingest(b, count, size):
    source = b.root / "source"
    source.mkdir()
    for i in range(count):
        with open(source / f"{i:05d}.bin", "wb") as out:
            for offset in range(0, size, 1 << 20):
                out.write(os.urandom(min(1 << 20, size - offset)))

    def first():
        if (b.dir / "data").exists():
            (b.dir / "data").rename(source)
        b.reset()
        source.rename(b.dir / "data")
        if b.tool == "dvc":
            b.prepare(DVC_INIT)
        os.sync()
        return b.time(INGEST[b.tool])

    if b.measure("first", first) and b.tool in INSTALLED:
        b.measure("unchanged", lambda: b.time(INGEST[b.tool]))


READERS = {
    "dataspace": "import dataspace\nread = lambda n: dataspace.get(f'b/{n}').read_bytes()",
    "dvc": "import dvc.api\nread = lambda n: dvc.api.read(f'data/{n}.txt', repo='.', mode='rb')",
    "dvc-fs": "import dvc.api\nfs = dvc.api.DVCFileSystem('.')\n"
    "read = lambda n: fs.read_bytes(f'/data/{n}.txt')",
    "quilt3": "import quilt3\nread = lambda n: quilt3.Package.browse(f'b/{n}')['f'].get_bytes()",
    "python": "read = lambda n: open(f'data/{n}.txt', 'rb').read()",
}
QUILT_LOAD = """import os, quilt3
for f in os.listdir('data'): quilt3.Package().set('f', f'data/{f}').build(f'b/{f[:-4]}')"""

DATASPACE_LOAD = """import os, dataspace
for f in os.listdir('data'): dataspace.publish(f'b/{f[:-4]}', f'data/{f}')"""


def fetch_by_name(b):
    if b.tool == "dvc":
        b.prepare(DVC_INIT)
    for name in (f"ds{i:05d}" for i in range(b.n)):
        text = kib_of_text(name)
        if b.tool == "dvc":  # what `dvc add` leaves, less the workspace copy
            md5 = hashlib.md5(text.encode()).hexdigest()
            b.write(f".dvc/cache/files/md5/{md5[:2]}/{md5[2:]}", text)
            pointer = f"outs:\n- md5: {md5}\n  size: 1024\n  hash: md5\n  path: {name}.txt\n"
            b.write(f"data/{name}.txt.dvc", pointer)
        else:
            b.write(f"data/{name}.txt", text)
    if b.tool == "quilt3":
        b.prepare(["python", "-c", QUILT_LOAD])
    if b.tool == "dataspace":
        b.prepare(["python", "-c", DATASPACE_LOAD])
    python = "python" if b.tool in INSTALLED else sys.executable
    b.template("latency.py")
    b.prepare([python, "latency.py", READERS[b.peer]])
    b.emit("warm", json.loads((b.dir / "latency.json").read_text()))
    b.measure("process", lambda: b.time([python, "-c", f"{READERS[b.peer]}\nread('ds00000')"]))
