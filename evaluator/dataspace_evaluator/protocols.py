"""The roles that back ends play. The flow evaluator knows them by these contracts alone."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Protocol

from .activity import Activity
from .attempts import Attempt, CallRecord
from .digests import Digest
from .errors import DataspaceError
from .grants import Grantee
from .inspections import Finding, Inspection
from .tasks import Environment, ExecSpec, Image, Outcome, Record, Resources, Trait, Usage
from .tokens import Dir, File, Kind, Stored, Token

if TYPE_CHECKING:
    from concurrent.futures import Future


class Blobs(Protocol):
    """Bytes by digest. Safe to use from several threads and processes.

    A blob that has been put, held or asked about is not collected while this is in use.
    """

    def put(self, data: BinaryIO) -> File:
        """Store atomically; repeating a put is harmless. Durable only after `sync`."""

    def open(self, digest: Digest) -> BinaryIO:
        """A seekable stream. Raises NotFoundError if the blob is absent."""

    def missing(self, digests: Collection[Digest]) -> set[Digest]:
        """Those that are not stored here."""

    def hold(self, digests: Collection[Digest]) -> None:
        """Keep these from collection, without asking whether they are here."""

    def delete(self, digest: Digest) -> None:
        """Deleting an absent blob succeeds."""

    def sync(self) -> None:
        """Make every earlier put survive a power cut."""


class Repository(Blobs, Protocol):
    """A machine's blobs, and its way to those that are elsewhere."""

    def prefetch(self, files: Collection[File]) -> None:
        """All these are about to be read, so bring them here together."""

    def at_hand(self, files: Iterable[File]) -> AbstractContextManager[None]:
        """Keeps the small ones in memory meanwhile, since one query is quicker than many."""

    def pass_through(self, file: File) -> BinaryIO | None:
        """For a large blob that is elsewhere, and is wanted only to be written out: a stream to be
        read once, in pieces of its own size, which is neither checked nor kept."""

    def peek(self, file: File) -> BinaryIO:
        """Return a seekable stream that raises rather than give a damaged byte.

        Of a large file that is elsewhere, it fetches only what is read.
        """

    def is_sound(self, file: File) -> bool:
        """Read the whole blob, and return whether it is intact."""

    def checksums(self, file: File) -> bytes | None:
        """Return the checksums of a large file's blocks, or None if nobody has computed them."""

    def keep_checksums(self, file: File, checksums: bytes) -> None:
        """Remember checksums that were computed from bytes that have the file's digest."""

    def quarantine(self, digest: Digest) -> None:
        """Set this machine's damaged copy of a blob aside, after which it counts as absent."""

    def recall(self, files: Iterable[File]) -> None:
        """Fill in the digests of references that have been read before, by anyone."""

    def fetch(self, file: File) -> None:
        """Bring a reference's bytes here, as they were when it was made, and fill in its digest."""

    def share(self, digests: Collection[Digest]) -> None:
        """Make these durable where other machines can read them, if there is such a place."""


class Assoc(Protocol):
    """Records by key."""

    def get(self, keys: Collection[Digest]) -> dict[Digest, Record]:
        """The records that exist."""

    def put(self, records: Sequence[Record], *, replace: bool = False) -> list[Record]:
        """The first record under a key stays, unless `replace` is set. Returns those that stand."""

    def delete(self, keys: Collection[Digest]) -> None:
        """Deleting an absent record succeeds."""

    def scan(self) -> Iterator[tuple[Digest, Record | None]]:
        """Every key, with None for a record that is damaged."""


class Claims(Protocol):
    """One run's locks on keys. They end with it, however it ends."""

    def claim(self, key: Digest) -> bool:
        """False if another run has it."""

    def release(self, key: Digest) -> None:
        """Releasing what was never claimed does nothing."""


class Journal(Protocol):
    """Where one run says what it does, and learns what earlier ones needed."""

    def reused(self, keys: Collection[Digest]) -> None:
        """These were found in the cache."""

    def note(self, attempt: Attempt) -> None:
        """Called when it starts, and again when it has ended or has been given a subject."""

    def note_call(self, call: CallRecord) -> None:
        """Record which calls' outputs went into this one."""

    def usage(self, profile: str) -> list[Usage]:
        """That of the latest successes of earlier runs."""

    def commit(self) -> None:
        """Let other processes see what has been said."""


class Alloc(Protocol):
    """Capacity on one machine, and the means to run execs in it."""

    @property
    def capacity(self) -> Resources: ...

    def submit(
        self, spec: ExecSpec, size: Resources, memory_limit: int, activity: Activity
    ) -> Future[Outcome]:
        """Start it, with `size` set aside. Only a container can be held to the limit."""

    def read(self, files: Sequence[File], activity: Activity) -> Future[Outcome]:
        """Bring these references to its machine, and fill in their digests."""


class Want(NamedTuple):
    """Execs of about one size, for which no alloc has room."""

    need: Trait
    size: Resources
    number: int
    seconds: float | None
    """What each is expected to take."""


class Watcher(Protocol):
    """Hears of a cluster's allocs, from any thread."""

    def joined(self, alloc: Alloc, traits: frozenset[Trait], slots: int) -> None:
        """`slots` is how many execs it can run at once."""

    def left(self, alloc: Alloc) -> None:
        """It takes no more. What it is running still ends, perhaps as lost."""

    def failed(self, error: DataspaceError) -> None:
        """No more allocs will come."""


class Cluster(Protocol):
    """Where one run's allocs come from. It touches nothing until it is opened."""

    def resolve(self, image: str) -> Image:
        """What an image's name means now. Safe to call from any thread."""

    def resolve_for(self, name: str, frozen: Image | None, grantees: Sequence[Grantee]) -> Image:
        """Return the frozen image, or else resolve the name, if all the grantees may use it."""

    def environment(self, spec: ExecSpec) -> Environment:
        """What else the result of running `spec` would depend on."""

    def open(self, watcher: Watcher) -> None:
        """Called when the first exec has to run."""

    def admit(self, spec: ExecSpec, losses: int) -> Trait:
        """What its alloc must have, after being lost so often. Raises if none ever could run it."""

    def fit(self, need: Trait, size: Resources, input_size: int) -> Resources:
        """What to set aside. A request is a hint: one that is too large gets a whole alloc."""

    def ceiling(self, need: Trait, had: Resources) -> Resources:
        """The most that a retry can have, after a try on an alloc of this capacity."""

    def want(self, wants: Sequence[Want]) -> None:
        """All that is waiting now. Called now and then, and returns at once."""

    def close(self) -> None:
        """End whatever is still running, and clean up. It may be called again."""


class Sources(Protocol):
    """Data outside the repository."""

    def look_up(self, kind: Kind, url: bytes, readers: tuple[Grantee, ...] = ()) -> Token:
        """A token for what is there now. Safe to call from any thread.

        It reads no content, unless there is no other way to tell whether that has changed.
        It follows a redirect only if the grants of all the `readers` cover it.
        """

    def recall(self, files: Sequence[File]) -> None:
        """Fill in the digests that are quick to learn."""

    def identify(self, file: File) -> None:
        """Read the file to fill in its digest. Safe to call from any thread."""

    def load(self, stored: Stored) -> Token:
        """The token that `stored` is short for."""

    def store(self, token: Token, *, copy_sources: bool = False) -> Stored:
        """Put the token's bytes in the repository. By default a reference stays one."""

    def store_listing(self, listed: Dir) -> None:
        """Put its listing in the repository, without its files."""

    def export(self, token: Token, url: bytes) -> None:
        """Write the token's bytes to `url`. Safe to call from any thread."""


class Contents(Protocol):
    """Looks inside files, which have their digests."""

    def recall(self, inspections: Sequence[Inspection]) -> list[Finding | None]:
        """What is on record for each. No file is read."""

    def inspect(self, inspection: Inspection) -> Finding:
        """Raises ContentError for a file that lacks its type. Safe to call from any thread."""
