"""Runs gunicorn, and a worker beside it, until the process is told to stop."""

import logging
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

from dataspace_evaluator.core.errors import UnavailableError
from dataspace_evaluator.core.platform import die_with_parent

log = logging.getLogger(__name__)

THREADS = 8
"""Each of gunicorn's processes has this many threads. A download holds one until it ends."""


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        why = str(error.strerror or error).partition(" (")[0]
        cause = f"cannot listen on {host}, port {port}: {why}"
        raise UnavailableError(cause, "choose another with `--port`") from None


def serve(
    listener: socket.socket,
    workers: int,
    jobs: int,
    *,
    public_read: bool,
) -> None:
    """Serve requests until gunicorn ends, restarting the worker whenever it dies."""
    python = sys.executable, "-P", "-m"
    gunicorn = [
        *(*python, "gunicorn", "--config", "python:dataspace_web.gunicorn_settings"),
        *(
            "--bind",
            f"fd://{listener.fileno()}",
            "--workers",
            str(workers),
            "--threads",
            str(THREADS),
        ),
        f"dataspace_web.app:create_app(public_read={public_read})",
    ]
    verbose = ["--verbose"] if log.isEnabledFor(logging.DEBUG) else []
    if verbose:
        gunicorn += ["--log-level", "info"]
    with ExitStack() as stack:

        def start(command: list[str], *descriptors: int) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(
                command, pass_fds=descriptors, preexec_fn=die_with_parent, start_new_session=True
            )
            # Popen's own context manager does not wait after Ctrl-C, which leaves the port in use.
            stack.callback(process.wait)
            stack.callback(process.terminate)
            return process

        web, worker = start(gunicorn, listener.fileno()), None
        while web.poll() is None:
            if jobs and (not worker or worker.poll() is not None):
                if worker:
                    log.warning("the worker has died, so another is starting")
                worker = start([*python, "dataspace", *verbose, "worker", "--jobs", str(jobs)])
            time.sleep(1)
    raise UnavailableError(f"gunicorn ended with status {web.returncode}")
