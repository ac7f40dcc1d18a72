"""A real `dataspace serve` on loopback, and a real PostgreSQL."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
import requests

from dataspace.auth.model import Grant
from dataspace.backends.wiring import open_owner_stores
from dataspace.config.settings import Settings


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, directory, *args, database="", is_verbose=False):
        directory.mkdir(exist_ok=True)
        self.home, self.log, self.database = directory / "store", directory / "log", database
        self._port, self._args = free_port(), args
        self._global_options = ["--verbose"] if is_verbose else []
        self.url = f"http://127.0.0.1:{self._port}"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DATASPACE_")}
        self.environment = inherited | {
            "DATASPACE_HOME": str(self.home),
            "DATASPACE_DATABASE": database,
        }

    def __enter__(self):
        self.start()
        with self.stores() as stores:  # The tests' images are named under a port of loopback.
            stores.access.set_grant(Grant("", "image:127.0.0.1:1"), is_given=True)
        return self

    def __exit__(self, *_):
        self.stop()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def start(self):
        command = [
            sys.executable,
            "-m",
            "dataspace",
            *self._global_options,
            "serve",
            "--port",
            str(self._port),
            "--workers",
            "1",
            *self._args,
        ]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                command, env=self.environment, cwd=self.log.parent, stdout=log, stderr=log
            )
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(requests.RequestException):
                if requests.get(f"{self.url}/healthz", timeout=30).ok:
                    return
            time.sleep(0.05)
        self.kill()
        raise AssertionError(self.log.read_text())

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def kill(self):
        """All of its processes, with no warning."""
        with suppress(psutil.NoSuchProcess):
            top = psutil.Process(self.process.pid)
            for process in [top, *top.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
        self.process.wait()

    def stores(self):
        """Open the server's own stores, as their owner."""
        return open_owner_stores(Settings(str(self.home), database=self.database), print)

    def token(self, role="admin", *prefixes, lifetime=None):
        with self.stores() as stores:
            return stores.access.create_token(role, role, prefixes, lifetime)


@contextmanager
def postgres_cluster():
    """Yields a function that makes an empty database and returns its URL."""
    if not (found := sorted(glob.glob("/usr/lib/postgresql/*/bin"))):
        pytest.skip("needs PostgreSQL's server")
    user, directory, port = None if os.getuid() else "postgres", tempfile.mkdtemp(), free_port()
    if user:
        shutil.chown(directory, user)

    def run(program, *args):
        subprocess.run(
            [f"{found[-1]}/{program}", *args],
            user=user,
            cwd=directory,
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def new_database():
        run(
            "createdb",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-U",
            "ada",
            name := f"d{os.urandom(4).hex()}",
        )
        return f"postgresql://ada@127.0.0.1:{port}/{name}"

    run("initdb", "-D", "data", "-U", "ada", "-A", "trust", "-E", "UTF8", "--no-sync")
    run(
        "pg_ctl",
        "-D",
        "data",
        "-l",
        "log",
        "-o",
        f"-h 127.0.0.1 -p {port} -k {directory}",
        "-w",
        "start",
    )
    try:
        yield new_database
    finally:
        run("pg_ctl", "-D", "data", "-m", "immediate", "stop")
        shutil.rmtree(directory)
