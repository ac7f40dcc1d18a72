"""One try at running an exec, told in the user's own words. No key depends on any of this."""

from typing import Literal

from msgspec import Struct, field

from ..core.digests import Digest
from .artifacts import ArtifactRef, Kind, PackedAttributes
from .execs import Image, Resources, Step, Usage
from .text_sources import TextSources

ID_LENGTH = 10

Purpose = Literal["new", "rebuild", "effect", "verify"]
State = Literal["running", "done", "retried", "failed", "stopped"]


class Named(Struct, frozen=True, array_like=True, gc=False):
    """An input, and where it came from."""

    kind: Kind
    digest: Digest
    size: int
    """Zero for a dir."""
    name: str
    """A path, or the output of an exec. Empty if the program put it together."""
    paths: tuple[bytes, ...] = ()
    """The local files and directories that held its bytes."""
    subject: str = ""
    """In a list, that of the exec that made it."""


class Hole(Struct, frozen=True, array_like=True):
    """One `{{expression}}` of a script, or one of its mounts, with its value."""

    expression: str
    text: str = ""
    inputs: tuple[Named, ...] = ()


class Feed(Struct, frozen=True, array_like=True):
    """This is one input of a call, and where the call got it."""

    kind: Kind
    digest: Digest
    name: str
    maker: str = ""
    """This is the id of the call that made it, if one of the same run did."""
    version: str = ""
    """This is the version that served it, if one did."""
    parts: "tuple[Feed, ...]" = ()
    """If the program put a dir together, these are what went into it."""


class CallRecord(Struct, frozen=True, array_like=True):
    """This is one way in which a program arrived at an exec.

    Two samples whose files are equal share one exec, and each has a call of its own.
    """

    id: Digest
    key: Digest
    label: str
    version: str
    feeds: list[Feed]
    """These are in the order of the inputs in the attempt's holes."""
    outputs: list[Digest]
    subject: str
    read: tuple[Digest, ...] = ()
    """Its subject and its feeds' names may be text from these files, which `purge` follows."""
    texts: tuple[Feed, ...] = ()
    """The program read these files to arrive at the exec, and not already for one that fed it."""

    @property
    def title(self) -> str:
        return _title(self.label, self.subject)


class Attempt(Struct, omit_defaults=True):
    key: Digest
    purpose: Purpose
    step: Step
    subject: str
    """What tells it from the other execs of its step, such as a sample's name."""
    key_inputs: bytes = field(name="ingredients")
    holes: list[Hole]
    output_names: list[str]
    image: Image | None = None
    aws: bool = False
    state: State = "running"
    started: float = 0.0
    size: Resources | None = None
    """What was set aside for it."""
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
