"""Type-checks a caller's bundle in a separate process, with limited time and memory."""

import logging
import resource
import subprocess
import sys
import threading
from functools import lru_cache
from typing import NoReturn

from dataspace_bundler.modules.loader import Loader
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DataspaceError, ErrorInfo, RefusedError
from dataspace_evaluator.language.types.modules import Interface
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.wiring import open_storage

from .. import api_types
from ..config.settings import Settings
from ..util.error_boundary import guarded

log = logging.getLogger(__name__)

MAX_CPU_SECONDS = 30
MAX_MEMORY_BYTES = 1 << 30
MAX_INTERFACE_BYTES = 1 << 20

_SLOTS = threading.Semaphore(2)


@lru_cache(16)
def interface_within_limits(settings: Settings, bundle: Digest, name: str) -> Interface:
    """Type-check a bundle, and return its interface.

    The result is cached, since one publish may send its bundle in several requests.
    """
    limits = map(str, (MAX_CPU_SECONDS, MAX_MEMORY_BYTES))
    command = [
        sys.executable,
        "-P",
        "-m",
        __name__,
        settings.home,
        settings.repository,
        bundle,
        name,
        *limits,
    ]
    with _SLOTS:
        done = subprocess.run(command, capture_output=True)
    if done.returncode or len(done.stdout) > MAX_INTERFACE_BYTES:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        log.info("checking %s ended with status %d: %s", name, done.returncode, last_line)
        allowed = f"{MAX_CPU_SECONDS} seconds and {MAX_MEMORY_BYTES >> 20} MiB"
        remedy = (
            f"a check may take {allowed}, and give an interface of {MAX_INTERFACE_BYTES >> 20} MiB"
        )
        raise RefusedError("the bundle is too costly for this server to check", remedy)
    problem, interface = api_types.loads(done.stdout, tuple[ErrorInfo | None, Interface | None])
    if problem:
        raise problem.error()
    assert interface
    return interface


def _check(home: str, url: str, bundle: Digest, name: str, seconds: int, memory: int) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        with guarded:
            try:
                loader = Loader(open_storage(Database(home), url).blobs, _no_names)
                print(api_types.dumps((None, loader.load_bundle(bundle, name).interface)))
            except MemoryError:
                sys.exit(1)  # The parent then reports the limit.
    except DataspaceError as error:
        print(api_types.dumps((ErrorInfo.of(error), None)))


def _no_names(_: str) -> NoReturn:
    raise AssertionError("a bundle's imports are frozen")


if __name__ == "__main__":
    _check(sys.argv[1], sys.argv[2], Digest(sys.argv[3]), sys.argv[4], *map(int, sys.argv[5:]))
