"""Workloads of S3, on MinIO, and of Dask."""

import contextlib
import os
import subprocess
import time
import urllib.request
from itertools import count

from harness import kib_of_text, kill_group

S3, SCHEDULER = "http://127.0.0.1:9000", "tls://127.0.0.1:8786"
SETTINGS = {
    "AWS_ACCESS_KEY_ID": "bench",
    "AWS_SECRET_ACCESS_KEY": "benchmark",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": S3,
    "MINIO_ROOT_USER": "bench",
    "MINIO_ROOT_PASSWORD": "benchmark",
    **dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off"),
    "RCLONE_CONFIG_S3_TYPE": "s3",
    "RCLONE_CONFIG_S3_PROVIDER": "Minio",
    "RCLONE_CONFIG_S3_ENV_AUTH": "true",
    "RCLONE_CONFIG_S3_ENDPOINT": S3,
}
RCLONE = "rclone copy -q --transfers 16 --checkers 16 --no-check-dest --s3-no-check-bucket"
MOVERS = {  # up, down
    "dataspace": ("dataspace publish b/d data", "dataspace get b/d -o copy"),
    "rclone": (f"{RCLONE} data s3:bench/$PREFIX", f"{RCLONE} s3:bench/$PREFIX copy"),
    "obstore": ("python bare_s3.py up", "python bare_s3.py down"),
}
RUNNERS = {"dataspace": "dataspace run main.rf -o out", "dask": "python bare_dask.py"}


@contextlib.contextmanager
def background(b, command):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(
        command, shell=True, cwd=b.root, env=b.env, start_new_session=True, **quiet
    )
    try:
        yield
    finally:
        kill_group(process.pid)
        process.wait()


@contextlib.contextmanager
def minio(b):
    """The peers here are programs on PATH, or libraries of Dataspace's own."""
    b.env |= SETTINGS | {"PATH": f"{b.options.venvs}/venv-dataspace/bin:{os.environ['PATH']}"}
    with background(b, "minio server --quiet --address 127.0.0.1:9000 minio"):
        for _ in range(300):
            with contextlib.suppress(OSError), urllib.request.urlopen(f"{S3}/minio/health/cluster"):
                break
            time.sleep(0.1)
        b.prepare("rclone mkdir s3:bench")
        yield


def start_afresh(b, number):
    b.env |= {"PREFIX": str(number), "DATASPACE_REPOSITORY": f"s3://bench/{number}"}
    b.prepare("rm -rf ~/.dataspace copy out; sync")


def move(b, files, size):
    up, down = MOVERS[b.tool]
    b.template("bare_s3.py")
    (b.dir / "data").mkdir()
    for i in range(files):
        with open(b.dir / "data" / f"{i:05d}.bin", "wb") as out:
            for offset in range(0, size, 1 << 20):
                out.write(os.urandom(min(1 << 20, size - offset)))
    numbers = count()

    def upload():
        start_afresh(b, next(numbers))
        return b.time(up)

    def download():
        b.prepare("rm -rf copy ~/.dataspace/store.db* ~/.dataspace/blobs; sync")
        measured = b.time(down)
        return measured | {
            "correct": not subprocess.call(["diff", "-rq", "data", "copy"], cwd=b.dir)
        }

    with minio(b):
        b.measure("up", upload)
        b.measure("down", download)


def on_dask(b):
    tls = "--protocol tls --tls-ca-file key.pem --tls-cert key.pem --tls-key key.pem"
    options = f"--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 {tls}"
    worker = f"dask worker {SCHEDULER} {options} --no-nanny --nthreads 1 --death-timeout 60"
    b.template("fanout.rf", "main.rf")
    b.template("bare_dask.py")
    texts = {f"in/{i:06d}.txt": kib_of_text(i) for i in range(b.n)}
    for name, text in texts.items():
        b.write(name, text)
    numbers = count()

    def cold():
        start_afresh(b, next(numbers))
        b.tally.write_text("")
        measured = b.time(RUNNERS[b.tool])
        is_right = (b.dir / "out").read_text() == "".join(texts.values()).upper()
        return measured | {"correct": is_right, "tasks": len(b.tally.read_text().splitlines())}

    with minio(b):
        make = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
        )
        b.prepare(f"{make} -keyout - > {b.root}/key.pem")
        b.env |= {"DATASPACE_CLUSTER": SCHEDULER, "DATASPACE_CLUSTER_KEY": f"{b.root}/key.pem"}
        with background(b, f"dask scheduler {options} & {worker} & {worker}"):
            b.prepare("python bare_dask.py wait")
            b.measure("cold", cold)
