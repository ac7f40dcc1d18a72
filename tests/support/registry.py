"""Real image registries on loopback. A test module imports the fixtures from here."""

import base64
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import threading
import time
import uuid
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from dataspace_evaluator.runtimes.oci.references import this_platform

from .engine import docker, imported_image, wait_for

USER, PASSWORD, IDENTITY_TOKEN = "ada", "open:sesame", "refresh-me"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
HTPASSWD = f"{USER}:$2b$04$abcdefghijklmnopqrstuu2GbQLdjwBFdH8CcOE866nGziodmvO8K"
OCI = "application/vnd.oci.image"


@pytest.fixture(scope="session")
def registry_files(tmp_path_factory):
    """What the registries share: their images, and `tls.crt` and `tls.key` for 127.0.0.1."""
    directory = tmp_path_factory.mktemp("registry")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    (directory / "htpasswd").write_text(HTPASSWD)
    return directory


@pytest.fixture(scope="session")
def registry(registry_files):
    """The `host:port` of one that is open to all."""
    with serve_registry(registry_files) as address:
        yield address


@contextmanager
def serve_registry(directory, auth=None, tls=None):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    if not (program := shutil.which("docker-registry", path=path)):
        pytest.skip("needs the `docker-registry` program, from the Debian package of that name")
    config, log = (directory / f"{uuid.uuid4().hex}.{ending}" for ending in ("yml", "log"))
    storage = {"filesystem": {"rootdirectory": str(directory / "data")}}
    http = {"addr": "127.0.0.1:0", "tls": tls or {}}
    settings = {"version": 0.1, "storage": storage, "http": http} | ({"auth": auth} if auth else {})
    config.write_text(json.dumps(settings, default=str))
    with (
        log.open("w") as out,
        subprocess.Popen([program, "serve", config], stdout=out, stderr=out) as server,
    ):
        try:
            yield wait_for(lambda: re.search(r"listening on (127[\d.]+:\d+)", log.read_text()))[1]
        finally:
            server.kill()


@contextmanager
def serve_http(answer):
    """`answer(request)` gives a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            if self.rfile.peek(1)[:1] == b"\x16":  # TLS, which would wait for the end of a line.
                self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
            else:
                super().handle()

        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_PUT = do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def serve_with_tokens(directory):
    """A registry and its token server, which lets anyone pull what is under `public/`."""

    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    def answer(request):
        form = request.rfile.read(int(request.headers["Content-Length"] or 0)).decode()
        asked = {k: v[0] for k, v in parse_qs(form or urlsplit(request.path).query).items()}
        proof = asked.get("refresh_token") or request.headers["Authorization"]
        if proof not in (None, IDENTITY_TOKEN, f"Basic {BASIC}"):
            return 401, {}, f"bad login: {proof}".encode()
        name = asked["scope"].split(":")[1]
        access = {"type": "repository", "name": name, "actions": ["pull"]}
        claims = {"iss": "test", "aud": asked["service"], "exp": int(time.time()) + 600}
        claims["access"] = [access] if proof or name.startswith("public/") else []
        chain = ["".join((directory / "tls.crt").read_text().splitlines()[1:-1])]
        parts = [{"typ": "JWT", "alg": "RS256", "x5c": chain}, claims]
        text = b".".join(encode(json.dumps(part).encode()) for part in parts)
        sign = ["openssl", "dgst", "-sha256", "-sign", directory / "tls.key"]
        token = text + b"." + encode(subprocess.check_output(sign, input=text))
        return 200, {}, json.dumps({"access_token" if form else "token": token.decode()}).encode()

    with serve_http(answer) as issuer:
        token = {"realm": f"http://{issuer}/token", "service": "images", "issuer": "test"}
        token["rootcertbundle"] = directory / "tls.crt"
        with serve_registry(directory, {"token": token}) as address:
            yield address


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@cache
def tools_layer():
    """The files of a test image, as a tar archive."""
    with imported_image() as name:
        container = docker("create", name, "true")
        try:
            return subprocess.check_output(["docker", "export", container])
        finally:
            docker("rm", container)


class Repository:
    """Filled with no engine, so that it can hold what this machine cannot build."""

    def __init__(self, registry, parent="tools", base=None):
        self.path = f"{parent}/{uuid.uuid4().hex}"
        self.name = f"{registry}/{self.path}"
        self.engine_ids = []
        self._url = f"http://{registry}/v2/{self.path}"
        self._base = [base] if base else []

    def image(self, version, platform=None, tag=None, **settings):
        """Returns its entry for an index. `/version` holds the version."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, text in {"version": version, "repository": self.path}.items():
                info = tarfile.TarInfo(name)
                info.size = len(text)
                tar.addfile(info, io.BytesIO(text.encode()))
        layers = [*self._base, archive.getvalue()]
        parts = (platform or this_platform()).split("/")
        fields = dict(zip(("os", "architecture", "variant"), parts, strict=False))
        rootfs = {"type": "layers", "diff_ids": [digest_of(layer) for layer in layers]}
        config = fields | {"rootfs": rootfs, "config": {"Env": ["PATH=/bin"], **settings}}
        described = self._blob(json.dumps(config).encode(), "config.v1+json")
        self.engine_ids.append(described["digest"])
        packed = [self._blob(gzip.compress(it, 1, mtime=0), "layer.v1.tar+gzip") for it in layers]
        entry = self._manifest("manifest", tag, config=described, layers=packed)
        return entry | {"platform": fields}

    def index(self, *entries, tag="latest"):
        return self._manifest("index", tag, manifests=entries)

    def _blob(self, data, kind):
        upload = requests.post(f"{self._url}/blobs/uploads/").headers["Location"]
        requests.put(upload, data, params={"digest": digest_of(data)}).raise_for_status()
        return {"mediaType": f"{OCI}.{kind}", "digest": digest_of(data), "size": len(data)}

    def _manifest(self, kind, tag, **fields):
        media_type = f"{OCI}.{kind}.v1+json"
        data = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
        url = f"{self._url}/manifests/{tag or digest_of(data)}"
        requests.put(url, data, headers={"Content-Type": media_type}).raise_for_status()
        return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}
