"""The server's application in the test's own process, which is far quicker to start."""

import re
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from werkzeug.serving import make_server

from dataspace.backends.local import new_owner_stores
from dataspace.catalog.protocol import Submission
from dataspace.catalog.refs import parse_ref
from dataspace.evaluation.options import RunOptions
from dataspace.publishing import publish
from dataspace.publishing.data import checked_content
from dataspace.worker.runner import run_job
from dataspace_web.app import create_app


def submission(stores, ref, source, **options):
    """Of a real bundle: `source` is a module's text, a plain file's bytes, or a path."""
    with tempfile.TemporaryDirectory() as directory:
        if not isinstance(path := source, Path):
            path = Path(directory, "main.rf" if isinstance(source, str) else "data")
            path.write_bytes(source.encode() if isinstance(source, str) else source)
        bundle = publish.bundle(
            stores, publish.load_publishable(stores, str(path)), {}, RunOptions()
        )
    stores.blobs.sync()
    return Submission(
        parse_ref(ref),
        bundle,
        stores.loader().load_bundle(bundle, ref).interface,
        publish.catalog_imports(stores, bundle),
        content=checked_content(stores, stores.manifest(bundle)),
        **options,
    )


def proof_in(page):
    return re.search(r'name="proof" value="(\w+)"', page.text)[1]


class App:
    def __init__(self, home, database="", **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DATASPACE_HOME", str(home))
            patch.setenv("DATASPACE_DATABASE", database)
            self.flask = create_app(**options)
        self._service = self.flask.extensions["dataspace"]
        self.operator = new_owner_stores(self._service.databases, print, print)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.operator.close()
        self._service.close()

    def token(self, role="admin", *prefixes, lifetime=None):
        return self.operator.access.create_token(role, role, prefixes, lifetime)

    def publish(self, name, source):
        return self.operator.catalog.publish(submission(self.operator, name, source)).version

    def call(self, request, token=None, headers=(), **options):
        """`request` is a method and a path, which is in the API unless it starts with a slash."""
        method, path = request.split(" ", 1)
        return self.flask.test_client(use_cookies=False).open(
            path if path.startswith("/") else f"/api/v1/{path}",
            method=method,
            headers=dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {}),
            buffered=True,
            **options,
        )

    def compute(self, ref, token):
        """Submits a job, does it as a worker would, and returns it as its caller sees it."""
        id = self.call("POST jobs", token, json={"ref": ref}).json["id"]
        run_job(self.operator.settings, self.operator.jobs.lease(cached_only=False))
        return self.call(f"GET jobs/{id}", token).json

    @contextmanager
    def working(self):
        """Does jobs in a thread, as a worker would."""
        done = threading.Event()

        def work():
            while not done.wait(0.02):
                for cached_only in (True, False):
                    if job := self.operator.jobs.lease(cached_only=cached_only):
                        run_job(self.operator.settings, job)

        (thread := threading.Thread(target=work)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    @contextmanager
    def listening(self):
        """Yields its URL."""
        server = make_server("127.0.0.1", 0, self.flask, threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.port}"
        finally:
            server.shutdown()
