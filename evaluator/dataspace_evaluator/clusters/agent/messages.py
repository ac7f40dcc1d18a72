"""The messages between a client and a worker agent.

Both sides run the very same code, so no message has a version.
"""

import io
import logging
import os
import pickle
from collections.abc import Callable
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from ...core import platform
from ...core.digests import Digest
from ...core.errors import DataspaceError, ErrorInfo
from ...model.artifacts import Artifact, ArtifactRef, Dir, File
from ...model.execs import Facts, Outcome, Resources, RetryReason, Usage

log = logging.getLogger(__name__)

SILENCE_TIMEOUT_SECONDS = 60.0
"""How long each side may be silent before the other takes it for dead."""


class AgentError(ErrorInfo, frozen=True):
    """An error on a worker, which the client's engine may repair or give a position."""

    blob: str = ""
    """The digest of the blob that is absent or damaged, if that is the cause."""

    @classmethod
    def of(cls, error: DataspaceError) -> Self:
        # Text that was rendered here would hide the position that the engine adds.
        return replace(super().of(error), text="", blob=error.diagnostics[0].blob)

    def error(self) -> DataspaceError:
        return super().error().about_blob(self.blob)


class RegisterRequest(Struct, tag=True, kw_only=True):
    """A client's first message, which opens a run on the agent."""

    run_id: str
    store_url: str
    store_id: str
    search_path: bytes
    """The client's `PATH`."""


class WorkerInfo(Struct, kw_only=True):
    """What an agent says of its machine when a run registers."""

    capacity: Resources
    slots: int
    host_identity: str
    instance_id: str
    """The cloud's id for the machine, if it is a rented one."""
    is_spot: bool


class JobRequest(Struct, kw_only=True):
    """A job for an agent: an exec to run, or remote objects to read."""

    id: int
    size: Resources
    packed: bytes = b""
    """An `ExecSpec` or a list of remote files, from `pack`."""
    blobs: list[bytes] = []
    """Small inputs, which are quicker to send here than through the shared store."""
    memory_limit: int = 0
    machine_facts: Facts = ()
    """The facts about the client's machine that are in the exec's key."""
    secrets: dict[bytes, bytes] = {}
    settings: dict[bytes, bytes] = {}
    logins: dict[str, dict[str, str]] = {}


class PollRequest(Struct, tag=True, kw_only=True):
    """Every later message of a client. It submits jobs, and may ask about earlier ones."""

    run_id: str
    jobs: list[JobRequest] = []
    log_offsets: dict[int, int] | None = None
    """How much of each job's log the client has. If this is None, the reply reports on no job."""
    wait_seconds: float = 0.0
    """How long the agent may hold the reply back while no job ends."""
    ends_run: bool = False
    is_staging: bool = False
    """Whether the client is uploading the inputs of a job that is yet to come."""


class JobProgress(Struct, kw_only=True):
    """The activity of a job that has not ended, and the next part of its log."""

    doing: str
    done: int
    total: int
    log: bytes


class JobResult(Struct, kw_only=True):
    """An `Outcome` in a form that can be sent."""

    outputs: tuple[ArtifactRef, ...] = ()
    error: AgentError | None = None
    retry_reason: RetryReason | None = None
    usage: Usage = Usage()
    log: Digest | None = None
    digests: list[Digest] = []
    """The digests of the remote files that the job read, in order."""

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        return cls(
            outputs=outcome.outputs,
            error=AgentError.of(outcome.error) if outcome.error else None,
            retry_reason=outcome.retry_reason,
            usage=outcome.usage,
            log=outcome.log,
        )

    def outcome(self) -> Outcome:
        return Outcome(
            outputs=self.outputs,
            error=self.error.error() if self.error else None,
            retry_reason=self.retry_reason,
            usage=self.usage,
            log=self.log,
        )


class Reply(Struct, omit_defaults=True, kw_only=True):
    """An agent's answer to either kind of request."""

    error: AgentError | None = None
    info: WorkerInfo | None = None
    progress: dict[int, JobProgress] = {}
    results: dict[int, JobResult] = {}
    drain_reason: str = ""
    """Why the agent wants no more jobs. It is empty while the agent still takes them."""


def host_identity() -> str:
    """Return a text that is equal for two processes that have one user and see the same files."""
    try:
        return f"{platform.boot_id()} {platform.mount_namespace_id()} {os.geteuid()}"
    except OSError:
        log.debug("cannot identify this machine, so no other process matches it", exc_info=True)
        return os.urandom(8).hex()


def pack(value: object, shorten: Callable[[Artifact], ArtifactRef]) -> bytes:
    """Pickle a value, with a reference in place of each artifact in it."""

    class Packer(pickle.Pickler):
        def persistent_id(self, obj: object) -> ArtifactRef | None:
            return shorten(obj) if isinstance(obj, File | Dir) else None

    data = io.BytesIO()
    Packer(data, protocol=5).dump(value)
    return data.getvalue()


def unpack(data: bytes, load: Callable[[ArtifactRef], Artifact]) -> Any:
    """Return the value that `pack` pickled, with its artifacts loaded."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, pid: ArtifactRef) -> Artifact:
            return load(pid)

    return Unpacker(io.BytesIO(data)).load()
