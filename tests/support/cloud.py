"""MinIO, moto and Dask on loopback, and a wire to them that a test can watch and spoil."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import botocore.session
import pytest
import requests

from .engine import wait_for

NOWHERE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
"""So that no mistake can reach AWS, or the developer's account."""
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing123",
    "AWS_DEFAULT_REGION": "us-east-1",
}
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet | options) as process:
        try:
            yield process
        finally:
            process.kill()


def _answers(url):
    with suppress(requests.ConnectionError):
        return requests.get(url, timeout=30).ok


@contextmanager
def serve_minio(directory):
    if not (program := shutil.which("minio", path=PATH)):
        pytest.skip("needs the `minio` program, as in conda-forge's `minio-server`")
    address = f"127.0.0.1:{free_port()}"
    env = {
        "MINIO_ROOT_USER": "testing",
        "MINIO_ROOT_PASSWORD": "testing123",
        "HOME": str(directory),
    }
    env |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    with running([program, "server", "--quiet", "--address", address, directory / "data"], env=env):
        wait_for(lambda: _answers(f"http://{address}/minio/health/cluster"))
        yield f"http://{address}"


@contextmanager
def serve_moto():
    port, env = free_port(), os.environ | NOWHERE
    with running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], env=env):
        wait_for(lambda: _answers(f"http://127.0.0.1:{port}/moto-api/"))
        yield f"http://127.0.0.1:{port}"


def client(service, url, region="us-east-1"):
    return botocore.session.get_session().create_client(
        service,
        region,
        endpoint_url=url,
        aws_access_key_id="testing",
        aws_secret_access_key="testing123",
    )


def create_table(dynamodb, name):
    """One for records."""
    dynamodb.create_table(
        TableName=name,
        AttributeDefinitions=[{"AttributeName": "key", "AttributeType": "S"}],
        KeySchema=[{"AttributeName": "key", "KeyType": "HASH"}],
        BillingMode="PAY_PER_REQUEST",
    )


class S3:
    """A new bucket, as its owner sees it."""

    def __init__(self, endpoint):
        self.client, self.name = client("s3", endpoint), f"test-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=self.name)

    def url(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)
        return self.url(key)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def names(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=prefix
        )
        return [key.removeprefix(prefix) for key in pages.search("Contents[].Key") if key]

    def keep_versions(self):
        status = {"Status": "Enabled"}
        self.client.put_bucket_versioning(Bucket=self.name, VersioningConfiguration=status)

    def everything(self):
        """The bytes of every version of every object."""
        versions = self.client.list_object_versions(Bucket=self.name).get("Versions", ())
        where = ({"Key": v["Key"], "VersionId": v["VersionId"]} for v in versions)
        return [self.client.get_object(Bucket=self.name, **each)["Body"].read() for each in where]


@dataclass
class Exchange:
    method: str
    path: str
    headers: object
    body: bytes
    answered: int = 0
    """Bytes."""


def refusal(status, code, message="injected"):
    """An error as S3 writes it, and as EC2 does."""
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return lambda exchange: (
        status,
        (
            f"<Response><Errors>{error}</Errors></Response>"
            if b"Action=" in exchange.body[:7]
            else error
        ).encode(),
    )


class Wire:
    """A proxy. `spoil(exchange)` may give `"drop"`, `"cut"`, `"garble"` or an answer.

    An answer is a status, a body and, optionally, a list of headers.
    """

    def __init__(self, upstream):
        self.exchanges = []
        self.spoil = lambda exchange: None
        wire, self._upstream = self, upstream.removeprefix("http://")

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                with suppress(OSError):
                    wire._relay(self)

            do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, *_):
                pass

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def moved(self, part=""):
        """How many bytes of objects have gone by, either way, on paths that hold `part`."""
        objects = (e for e in self.exchanges if part in e.path and "list-type" not in e.path)
        return sum(len(e.body) + e.answered * (e.method == "GET") for e in objects)

    def _relay(self, request):
        body = request.rfile.read(int(request.headers["Content-Length"] or 0))
        self.exchanges.append(
            exchange := Exchange(request.command, request.path, request.headers, body)
        )
        fault = self.spoil(exchange)
        if isinstance(fault, tuple):
            status, data, headers = (*fault, [])[:3]
        else:
            with ExitStack() as stack:
                stack.callback((upstream := http.client.HTTPConnection(self._upstream)).close)
                upstream.request(request.command, request.path, body, dict(request.headers))
                answer = upstream.getresponse()
                status, headers, data = answer.status, answer.getheaders(), answer.read()
        request.close_connection = fault in ("drop", "cut")
        if fault == "drop":  # It has been done, and the client never hears of it.
            return
        is_head = request.command == "HEAD"
        own = {"connection", "transfer-encoding", *["content-length"] * (not is_head)}
        request.send_response_only(status)
        for name, value in (header for header in headers if header[0].lower() not in own):
            request.send_header(name, value)
        if not is_head:
            request.send_header("Content-Length", str(len(data)))
        request.end_headers()
        data = {"cut": data[: len(data) // 2], "garble": data[::-1]}.get(fault, data)
        exchange.answered = len(data)
        request.wfile.write(b"" if is_head else data)


class Dask:
    """A scheduler with mutual TLS, and workers that each have a directory and a process."""

    def __init__(self, directory, stack):
        self._directory, self._stack, self.workers = directory, stack, []
        self.key, port = directory / "cluster.pem", free_port()
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        self.key.write_bytes(
            subprocess.check_output([*make.split(), "-keyout", "-"], stderr=subprocess.DEVNULL)
        )
        self.address = f"tls://127.0.0.1:{port}"
        self.scheduler = self._start("scheduler", "--port", port)

    def add_worker(self, threads=1, env=None):
        directory = self._directory / f"worker-{len(self.workers)}"
        options = "--no-nanny", "--nthreads", threads, "--local-directory", directory
        self.workers.append(
            self._start("worker", self.address, *options, env=os.environ | (env or {}))
        )
        return self.workers[-1]

    def count(self):
        from distributed import Client

        from dataspace_evaluator.clusters.dask.tls import security_of

        security = security_of(self.key.read_text(), "")
        with Client(self.address, security=security, set_as_default=False, timeout=60) as scheduler:
            return len(scheduler.nthreads())

    def _start(self, *args, **options):
        tls = (part for kind in ("ca-file", "cert", "key") for part in (f"--tls-{kind}", self.key))
        where = (
            "--host 127.0.0.1 --protocol tls --no-dashboard --dashboard-address 127.0.0.1:0".split()
        )
        command = [sys.executable, "-m", "dask", *args, *where, *tls]
        return self._stack.enter_context(running(command, cwd=self._directory, **options))
