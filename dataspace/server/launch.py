"""Running gunicorn, and a worker beside it, until told to stop."""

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
"""In each of gunicorn's processes. A download holds one for as long as it takes."""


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
    with ExitStack() as stack:

        def start(command: list[str], *descriptors: int) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(
                command, pass_fds=descriptors, preexec_fn=die_with_parent, start_new_session=True
            )
            # As a context, it would not wait after Ctrl-C, and the port would still be in use.
            stack.callback(process.wait)
            stack.callback(process.terminate)
            return process

        web, worker = start(gunicorn, listener.fileno()), None
        while web.poll() is None:
            if jobs and (not worker or worker.poll() is not None):
                if worker:
                    log.warning("the worker has died, so another is starting")
                worker = start([*python, "dataspace", "worker", "--jobs", str(jobs)])
            time.sleep(1)
    raise UnavailableError(f"gunicorn ended with status {web.returncode}")
