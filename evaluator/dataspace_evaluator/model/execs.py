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

Facts = tuple[tuple[str, str], ...]
"""Named values that go into an exec's key."""


class Host(Struct, frozen=True):
    """The environment of a script that uses whatever software its machine has."""

    @property
    def facts(self) -> Facts:
        """Return nothing, since only the runtime can tell what a machine has."""
        return ()


class Image(Struct, frozen=True, omit_defaults=True):
    """One exact container image, which stays the same when its tag moves."""

    name: str
    id: str
    """A digest of the image's layers and settings, or else its pinned digest and platform."""
    locator: str = ""
    """`repository@sha256:...`, if the image can be pulled. It may name an index."""
    platform: str = ""
    """The platform, such as `linux/amd64`, which selects one of an index's images."""
    engine_id: str = ""
    """The container engine's id for an image that cannot be pulled."""

    @property
    def facts(self) -> Facts:
        """Return what identifies the image in a key, whichever runtime runs it."""
        return (("image", self.id),)

    @property
    def digest(self) -> str:
        """Return the digest that the image's registry, or else its engine, shows to users."""
        return self.locator.partition("@")[2] or self.engine_id or self.id


Environment = Host | Image
"""The software that a script runs with."""


class RuntimeInfo(Struct, frozen=True, kw_only=True):
    """A runtime's name and guarantees, which can be read without importing the runtime.

    The defaults promise nothing.
    """

    name: str
    runs_images: bool = False
    """If false, scripts run with the machine's own software whatever image they name."""
    is_hermetic: bool = False
    """True if a script sees no software except that of its environment."""
    is_shareable: bool = False
    """True if any machine may run the exec, and any user may reuse its result."""
    needs_host_grant: bool = True
    """True if a script can do whatever the user who runs Dataspace can."""
    can_mount: bool = False
    """True if a script has a root directory of its own, in which dirs can be at any path."""
    can_isolate_network: bool = False
    can_limit_memory: bool = False


HOST_RUNTIME = RuntimeInfo(name=HOST)


class RuntimeChoice(Struct, frozen=True):
    """The environment that an exec's `image` resolved to, and the runtime that will provide it."""

    environment: Environment
    runtime: RuntimeInfo


ON_HOST = RuntimeChoice(Host(), HOST_RUNTIME)


class Resources(Struct, frozen=True):
    """A number of cores, and bytes of memory and of disk."""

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
    """A part of a script that stands for the paths of these artifacts, separated by spaces.

    A file's whole name may need quoting, so a file that has one is alone in its part. The part
    then stands for the file's directory and a slash, and the name follows as the script's text.
    """

    artifacts: tuple[Artifact, ...]


class Output(Struct, frozen=True):
    """A part of a script that stands for the path of the output with this number.

    As with `Inputs`, a whole name follows as the script's text.
    """

    number: int


class ExecSpec(Struct, frozen=True, eq=False, kw_only=True):
    """Everything that is needed to run one script."""

    script: tuple[bytes | Inputs | Output, ...]
    outputs: tuple[tuple[str, Kind], ...]
    """The label and kind of each output, by number. Only messages use the labels."""
    environment: Environment = Host()
    runtime: RuntimeInfo = HOST_RUNTIME
    """The runtime that provides the environment. It is not in the key."""
    env: tuple[tuple[bytes, bytes], ...] = ()
    shell_flags: tuple[str, ...] = ("-e", "-o", "pipefail")
    login: bool = True
    """True if bash reads the image's login profile. Bash never reads the host's."""
    workdir: str = ""
    """The directory in which the script starts, relative to its workspace."""
    mounts: tuple[tuple[str, Dir], ...] = ()
    """The dirs that the script finds at fixed paths."""
    workspace: Dir | None = None
    """A dir for the script to start in. What the script leaves there is its last output."""
    roots: tuple[str, ...] = ()
    """The directories of the workspace that the script also finds at `/NAME`."""
    attributes: PackedAttributes | None = None
    """The times and modes of the workspace's entries."""
    resources: Resources = Resources()
    aws: bool = False
    """True if the script gets the caller's AWS credentials."""
    deterministic: bool = True
    repeat: int = 0
    """A number that tells deliberate repetitions of one exec apart."""
    secrets: tuple[str, ...] = ()
    """The names of the caller's environment variables that the script gets."""
    timeout: float | None = None
    """The most seconds that the script may take."""
    effect: bool = False
    """True if the script changes the world. Such an exec is never cached."""
    network: bool = True
    """False if the script is denied the network, which needs `runtime.can_isolate_network`."""
    links: tuple[RemoteObject, ...] = ()
    """The objects that the script reads for itself, by their URLs."""
    is_for_this_machine: bool = False
    """True if the exec asked for the host, and false if it only runs without its image."""
    refinements: tuple[tuple[int, Refinement], ...] = ()
    """The refined types that outputs are checked against, by the outputs' numbers."""
    names: tuple[tuple[int, str], ...] = ()
    """The whole names of outputs, by the outputs' numbers."""
    suffixes: tuple[tuple[int, str], ...] = ()
    """The suffixes that outputs get from their types, by the outputs' numbers."""

    @property
    def image(self) -> Image | None:
        """Return the image to record, show or pull. For guarantees, ask `runtime` instead."""
        return self.environment if isinstance(self.environment, Image) else None

    def inputs(self) -> Iterator[Artifact]:
        """Yield the artifacts in the script, then the mounted dirs, and then the workspace."""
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
    """The number of the script's first line."""
    text: str
    """The script as it was written."""
    profile: str
    """An id shared by the execs that are expected to need about the same time, memory and disk."""


class Fingerprint(Struct, frozen=True):
    """What an exec's result depends on besides its script and inputs, as far as can be told."""

    facts: Facts
    hermetic: bool


class Usage(Struct, frozen=True, array_like=True, gc=False):
    """What one attempt used.

    Memory and disk are peaks, in bytes. Zero means that the use was too small or brief to be seen.
    """

    seconds: float = 0.0
    cpu_seconds: float = 0.0
    mem: int = 0
    disk: int = 0
    input_size: int = 0


Capability = Literal["here", "bare", "container", "steady"]
"""What an exec may need of an executor.

A `here` executor is on this machine, a `bare` one has this machine's programs, a `container` one
runs shareable execs, and a `steady` one is not a spot instance.
"""

RetryReason = Literal["memory", "disk", "temporary", "lost"]
"""A reason for a failure that need not happen again."""


class Outcome(Struct, frozen=True):
    """How one attempt ended.

    If there is no error, the outputs have been checked and stored. Any log is always stored.
    """

    outputs: tuple[ArtifactRef, ...] = ()
    error: DataspaceError | None = None
    retry_reason: RetryReason | None = None
    usage: Usage = Usage()
    log: Digest | None = None


class CacheEntry(Struct, frozen=True):
    """The outputs that an exec made. An entry stays true, and is kept, after its blobs are gone."""

    key: Digest
    key_inputs: bytes = field(name="ingredients")
    """The encoding that `key` is the digest of."""
    outputs: tuple[ArtifactRef, ...]
    label: str
    hermetic: bool
    """True if the entry may go into a shared cache."""
    text_sources: TextSources | None = None
