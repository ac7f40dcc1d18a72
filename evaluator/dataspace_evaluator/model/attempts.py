"""The records of attempts to run execs, in the program's own terms. No key depends on them."""

from typing import Literal

from msgspec import Struct, field

from ..core.digests import Digest
from .artifacts import ArtifactRef, Kind, PackedAttributes
from .execs import Image, Resources, Step, Usage
from .text_sources import TextSources

ID_LENGTH = 10

Purpose = Literal["new", "rebuild", "effect", "verify"]
State = Literal["running", "done", "retried", "failed", "stopped"]


class HoleInput(Struct, frozen=True, array_like=True, gc=False):
    """An input of an exec, and where it came from."""

    kind: Kind
    digest: Digest
    size: int
    """The size of a file, or zero for a dir."""
    name: str
    """A path, or the name of an exec's output. It is empty if the program built the input."""
    paths: tuple[bytes, ...] = ()
    """The local files and directories that held the input's bytes."""
    subject: str = ""
    """For an element of a list, the subject of the exec that made it."""


class Hole(Struct, frozen=True, array_like=True):
    """One `{{expression}}` of a script, or one of its mounts, with its value."""

    expression: str
    text: str = ""
    inputs: tuple[HoleInput, ...] = ()


class CallInput(Struct, frozen=True, array_like=True):
    """One input of a call, and where the call got it."""

    kind: Kind
    digest: Digest
    name: str
    maker: str = ""
    """The id of the call that made the input, if a call in the same run did."""
    version: str = ""
    """The version that served the input, if one did."""
    parts: "tuple[CallInput, ...]" = ()
    """The inputs that went into a dir, if the program built it."""


class CallRecord(Struct, frozen=True, array_like=True):
    """One way in which a program arrived at an exec.

    Two samples whose files are equal share one exec, but each has a call of its own.
    """

    id: Digest
    key: Digest
    label: str
    version: str
    inputs: list[CallInput]
    """The call's inputs, in the order that they have in the attempt's holes."""
    outputs: list[Digest]
    subject: str
    read: tuple[Digest, ...] = ()
    """The files whose text may be in the subject or the inputs' names. `purge` follows them."""
    texts: tuple[CallInput, ...] = ()
    """The files that the program read to arrive at the exec, but not for an exec before it."""

    @property
    def title(self) -> str:
        return _title(self.label, self.subject)


class Attempt(Struct, omit_defaults=True):
    """One attempt to run an exec."""

    key: Digest
    purpose: Purpose
    step: Step
    subject: str
    """The text that tells the exec from the others of its step, such as a sample's name."""
    key_inputs: bytes = field(name="ingredients")
    holes: list[Hole]
    output_names: list[str]
    image: Image | None = None
    aws: bool = False
    state: State = "running"
    started: float = 0.0
    size: Resources | None = None
    """The resources that were reserved for the attempt."""
    usage: Usage | None = None
    outputs: tuple[ArtifactRef, ...] = ()
    problem: str = ""
    log: Digest | None = None
    spool: bytes = b""
    workspace_attributes: PackedAttributes | None = None
    text_sources: TextSources | None = None

    @property
    def id(self) -> str:
        return self.key[:ID_LENGTH]

    @property
    def title(self) -> str:
        return _title(self.step.label, self.subject)


def _title(label: str, subject: str) -> str:
    return f"{label} ({subject})" if subject else label
