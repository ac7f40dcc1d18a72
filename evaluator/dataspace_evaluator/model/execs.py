"""An exec in its internal form, which says nothing of the syntax that it came from."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import astuple

from ..core.digests import Digest
from ..core.errors import DataspaceError
from .artifacts import Artifact, ArtifactRef, Dir, Kind, PackedAttributes, RemoteObject
from .refinements import Refinement
from .text_sources import TextSources

HOST = "host"
"""The image name that means no container."""


class Image(Struct, frozen=True, omit_defaults=True):
    """One exact image, whatever becomes of its tag."""

    name: str
    id: str
    """What keys hold: a digest of its layers and settings, or its pinned digest and platform."""
    locator: str = ""
    """`repository@sha256:...`, if the image can be pulled. It may name an index."""
    platform: str = ""
    """Such as `linux/amd64`: which of an index's images this is."""
    engine_id: str = ""
    """What its engine calls an image that cannot be pulled."""

    @property
    def digest(self) -> str:
        """As its registry, or else its engine, shows it."""
        return self.locator.partition("@")[2] or self.engine_id or self.id


class Resources(Struct, frozen=True):
    cpu: float = 1.0
    mem: int = 0
    disk: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.cpu + other.cpu, self.mem + other.mem, self.disk + other.disk)

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(self.cpu - other.cpu, self.mem - other.mem, self.disk - other.disk)

    def at_least(self, other: "Resources") -> "Resources":
        return Resources(
            max(self.cpu, other.cpu), max(self.mem, other.mem), max(self.disk, other.disk)
        )

    def at_most(self, other: "Resources") -> "Resources":
        return self if self.fits(other) else Resources(*map(min, astuple(self), astuple(other)))

    def fits(self, room: "Resources") -> bool:
        # Ten requests of 0.1 must fit one core, though their sum as floats does not.
        return self.cpu <= room.cpu + 1e-6 and self.mem <= room.mem and self.disk <= room.disk


class Inputs(Struct, frozen=True):
    """In a script: the paths of these artifacts, separated by spaces.

    A whole name may need quoting, so a file that has one comes alone. It stands for its directory
    and a slash, and the script's own text goes on with the name. So does an `Output`'s.
    """

    artifacts: tuple[Artifact, ...]


class Output(Struct, frozen=True):
    """In a script: the path of the output with this number."""

    number: int


class ExecSpec(Struct, frozen=True, eq=False):
    script: tuple[bytes | Inputs | Output, ...]
    outputs: tuple[tuple[str, Kind], ...]
    """By number. The names are for messages alone."""
    image: Image | None = None
    """None runs the script on the host."""
    env: tuple[tuple[bytes, bytes], ...] = ()
    shell_flags: tuple[str, ...] = ("-e", "-o", "pipefail")
    login: bool = True
    """Whether bash reads the image's login profile. It never reads the host's."""
    workdir: str = ""
    """Where in its workspace the script starts."""
    mounts: tuple[tuple[str, Dir], ...] = ()
    """Dirs at fixed paths in the container."""
    workspace: Dir | None = None
    """A dir in which the script starts. What it leaves there is the last of its outputs."""
    roots: tuple[str, ...] = ()
    """Directories of the workspace that the script also finds at `/NAME`."""
    attributes: PackedAttributes | None = None
    """The times and modes of what is in the workspace."""
    resources: Resources = Resources()
    aws: bool = False
    deterministic: bool = True
    repeat: int = 0
    """Tells deliberate repetitions of one exec apart."""
    secrets: tuple[str, ...] = ()
    """The names of the caller's variables that it is given."""
    timeout: float | None = None
    effect: bool = False
    """It changes the world, so it runs whenever it is needed and its result is never recorded."""
    network: bool = True
    """Only a container can be denied it."""
    links: tuple[RemoteObject, ...] = ()
    """Objects that the script reads for itself, by their URLs."""
    is_for_this_machine: bool = False
    """It asked for the host, as opposed to running without the image that it asked for."""
    refinements: tuple[tuple[int, Refinement], ...] = ()
    """What the outputs with these numbers are checked against."""
    names: tuple[tuple[int, str], ...] = ()
    """These are the whole names of the outputs with these numbers."""
    suffixes: tuple[tuple[int, str], ...] = ()
    """These are the suffixes that the outputs with these numbers get from their types."""

    def inputs(self) -> Iterator[Artifact]:
        for part in self.script:
            if isinstance(part, Inputs):
                yield from part.artifacts
        for _, mounted in self.mounts:
            yield mounted
        if self.workspace is not None:
            yield self.workspace


class Step(Struct, frozen=True, eq=False):
    """One `exec` expression. A run may make any number of execs from it."""

    label: str
    path: str
    line: int
    """That of the script's first line."""
    text: str
    """The script as it was written."""
    profile: str
    """Execs with one profile are expected to need about the same time, memory and disk."""


class Fingerprint(Struct, frozen=True):
    """What an exec depends on besides its spec, as far as an executor can tell."""

    facts: tuple[tuple[str, str], ...]
    hermetic: bool


class Usage(Struct, frozen=True, array_like=True, gc=False):
    """Memory and disk are peaks, in bytes. Zero means too little, or too brief, to be seen."""

    seconds: float = 0.0
    cpu_seconds: float = 0.0
    mem: int = 0
    disk: int = 0
    input_size: int = 0


Capability = Literal["here", "bare", "container", "steady"]
"""Of an executor: it is on this machine, has its programs, runs images, or is no spot machine."""

RetryReason = Literal["memory", "disk", "temporary", "lost"]
"""A reason for failing that need not hold next time."""


class Outcome(Struct, frozen=True):
    """With no error, the outputs are checked and in the blob store. So is the log, if any."""

    outputs: tuple[ArtifactRef, ...] = ()
    error: DataspaceError | None = None
    retry_reason: RetryReason | None = None
    usage: Usage = Usage()
    log: Digest | None = None


class CacheEntry(Struct, frozen=True):
    """What an exec made. It stays true, and is kept, after its blobs are gone."""

    key: Digest
    key_inputs: bytes = field(name="ingredients")
    """The encoding that `key` is the digest of."""
    outputs: tuple[ArtifactRef, ...]
    label: str
    hermetic: bool
    text_sources: TextSources | None = None
