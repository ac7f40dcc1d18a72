"""What a client and a worker say to each other. Both run the same code, so none has a version."""

import io
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from ...core import platform
from ...core.digests import Digest
from ...core.errors import DataspaceError, kind_name, kind_named
from ...model.artifacts import Artifact, ArtifactRef, Dir, File
from ...model.execs import Facts, Outcome, Resources, RetryReason, Usage

OPERATION = "dataspace"
LAPSE = 60.0
"""Seconds of silence after which each side gives the other up."""


class ErrorInfo(Struct):
    kind: str
    cause: str
    remedy: str
    detail: str
    blob: str

    @classmethod
    def of(cls, error: DataspaceError) -> "ErrorInfo":
        first = error.diagnostics[0]
        return cls(kind_name(error), first.cause, first.remedy, first.detail, first.blob)

    def error(self) -> DataspaceError:
        error = kind_named(self.kind)(self.cause, self.remedy, detail=self.detail)
        return error.about_blob(self.blob)


class RegisterRequest(Struct, tag=True):
    run: str
    repository: str
    store_id: str
    path: bytes
    """The client's `PATH`."""


class RegisterReply(Struct):
    capacity: Resources
    slots: int
    view: str
    machine: str
    """Its id on EC2, if it is there."""
    is_spot: bool


class Start(Struct):
    id: int
    packed: bytes
    """An `ExecSpec` to run, or a list of references to read."""
    blobs: list[bytes]
    """Small inputs, which are quicker to send than to share."""
    size: Resources
    memory_limit: int = 0
    machine_facts: Facts = ()
    """The facts about the client's machine that are in the exec's key."""
    secrets: dict[bytes, bytes] = {}
    settings: dict[bytes, bytes] = {}
    logins: dict[str, dict[str, str]] = {}


class PollRequest(Struct, tag=True):
    run: str
    starts: list[Start]
    offsets: dict[int, int] | None = None
    """How much of each job's log the client has. With None, it wants no news."""
    wait: float = 0.0
    is_last: bool = False
    is_sending: bool = False
    """Whether the inputs of a job that is yet to come are being uploaded."""


class ActivityStatus(Struct):
    doing: str
    done: int
    total: int
    log: bytes


class Ended(Struct):
    outputs: tuple[ArtifactRef, ...] = ()
    problem: ErrorInfo | None = None
    retry_reason: RetryReason | None = None
    usage: Usage = Usage()
    log: Digest | None = None
    digests: list[Digest] = []
    """Of the references that it read."""

    @classmethod
    def of(cls, outcome: Outcome) -> "Ended":
        problem = ErrorInfo.of(outcome.error) if outcome.error else None
        return cls(outcome.outputs, problem, outcome.retry_reason, outcome.usage, outcome.log)

    def outcome(self) -> Outcome:
        error = self.problem.error() if self.problem else None
        return Outcome(self.outputs, error, self.retry_reason, self.usage, self.log)


class PollReply(Struct, omit_defaults=True):
    problem: ErrorInfo | None = None
    welcome: RegisterReply | None = None
    doing: dict[int, ActivityStatus] = {}
    ended: dict[int, Ended] = {}
    leaving: str = ""
    """Why it takes no more, if it does not."""


def view_of_machine() -> str:
    """Equal for two processes that are one user's, and see one disk."""
    with suppress(OSError):
        return f"{platform.boot_id()} {platform.mount_namespace_id()} {os.geteuid()}"
    return os.urandom(8).hex()


def pack(value: object, shorten: Callable[[Artifact], ArtifactRef]) -> bytes:
    """Its artifacts go in their short form."""

    class Packer(pickle.Pickler):
        def persistent_id(self, obj: object) -> ArtifactRef | None:
            return shorten(obj) if isinstance(obj, File | Dir) else None

    Packer(data := io.BytesIO(), 5).dump(value)
    return data.getvalue()


def unpack(data: bytes, load: Callable[[ArtifactRef], Artifact]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, pid: ArtifactRef) -> Artifact:
            return load(pid)

    return Unpacker(io.BytesIO(data)).load()
