"""The catalog's contract. The command line and the Python client know it by this alone."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct, field, msgpack
from msgspec.structs import replace

from dataspace_bundler.bundle.manifest import own_blobs
from dataspace_evaluator.core.digests import DIGEST_PATTERN, Digest, digest_of
from dataspace_evaluator.core.errors import NotFoundError, RefusedError
from dataspace_evaluator.language.types.model import refinement_of
from dataspace_evaluator.language.types.modules import Interface, abbreviate
from dataspace_evaluator.model.artifacts import ArtifactRef
from dataspace_evaluator.model.executions import Execution
from dataspace_evaluator.model.text_sources import TextSources
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.protocol import BlobStore

from .refs import Ref

State = Literal["", "deprecated", "retired", "withdrawn"]
Action = Literal[
    "publish", "tag", "tag back", "untag", "deprecate", "reinstate", "retire", "withdraw",
    "purge", "grant", "revoke grant", "create token", "revoke token", "cancel", "claim",
    "drop check",
]  # fmt: skip

NO_PARAMS = digest_of(msgpack.encode(("params/1", [])))
"""The `params` of the results that a version gives for its default params."""


class Claim(Struct, frozen=True):
    """What a server accepted from a version's publisher, because it could not compute it."""

    version: str
    """Empty for an import that the caller may not read."""
    user: str = ""
    members: tuple[str, ...] = ()
    """Those whose results for the default params came from the publisher."""
    checks: tuple[str, ...] = ()

    def subject(self) -> str:
        parts = []
        if self.members:
            parts.append(f"results for the default params ({', '.join(self.members)})")
        if self.checks:
            parts.append(f"checks ({', '.join(self.checks)})")
        return " and ".join(parts)


class Version(Struct, frozen=True):
    """What it stands for never changes. Only its state does."""

    name: str
    major: int
    minor: int
    bundle: Digest
    summary: str = ""
    """The first paragraph of its documentation."""
    message: str = ""
    published: str = ""
    """In ISO 8601, UTC."""
    state: State = ""
    reason: str = ""
    """For its state."""
    checks: tuple[str, ...] = ()
    """The members that had to be true for it to be published, and so must for the next."""
    content: ArtifactRef | None = None
    """`Main`, if it is plain data."""
    format: str = ""
    """That of `content`, such as `csv`, if it has a refined type."""
    warnings: tuple[str, ...] = ()
    """For its readers: it, or something that it imports, is deprecated. Set by `resolve`."""
    claims: tuple[Claim, ...] = ()
    """Its own, if it has one. `resolve` adds those of the versions that it imports."""

    @property
    def number(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def ref(self) -> Ref:
        return Ref(self.name, self.major, self.minor)

    @property
    def is_gone(self) -> bool:
        return self.state in ("retired", "withdrawn")

    def __str__(self) -> str:
        return f"{self.name}@{self.number}"

    def status(self) -> str:
        verb = "was" if self.is_gone else "is"
        return f"{self} {verb} {self.state}" + f": {self.reason}" * bool(self.reason)

    def claim_notes(self) -> Iterator[str]:
        """Yield a sentence for the version's readers about each claim."""
        meaning = "are its publisher's claim, which the server did not compute"
        for claim in self.claims:
            if claim.version == str(self):
                yield f"{self}: its {claim.subject()} {meaning}"
            else:
                yield f"{self} imports {claim.version or 'a version'}, whose results {meaning}"

    def available(self) -> "Version":
        if self.is_gone:
            raise NotFoundError(self.status(), f"`dataspace history {self.name}` lists the others")
        return self


def late_claim(version: Version) -> RefusedError:
    return RefusedError(
        f"the server cannot compute {version}, and takes a publisher's results and checks only "
        "when a version is first published",
        "ask its operator for the grant or the image, or change the module and publish that",
    )


class CatalogImport(Struct, frozen=True, order=True):
    version: str
    bundle: Digest
    asked: str
    """The reference as the module wrote it. Empty if only another import does."""


class Result(Struct, frozen=True):
    """A part of what a version has served, for one choice of params."""

    version: str
    bundle: Digest
    params: Digest
    part: Digest
    member: str
    value: bytes
    artifacts: tuple[ArtifactRef, ...] = field(name="tokens")
    """Those that `value` cites."""
    inputs: tuple[ArtifactRef, ...] = ()
    """The files and dirs among the params, for `purge` to follow. Only listings are kept."""
    maker: str = ""
    """Equal for the parts that one exec gave, which count as one exec that was cached."""
    text_sources: TextSources | None = None
    """The data from which an importer may have taken the params, for `purge` to follow."""
    executions: tuple[Execution, ...] | None = None
    """These are to be recorded with it, and are kept apart once they are. It is None for a result
    of release 0.1, which recorded none."""

    @property
    def key(self) -> tuple[str, Digest]:
        return self.version, self.part

    def without_executions(self) -> "Result":
        return replace(self, executions=()) if self.executions else self

    def for_version(self, version: str) -> "Result":
        """Give a result that was computed before its version was published the actual number."""
        executions = self.executions and tuple(
            replace(each, version=version) if each.version == self.version else each
            for each in self.executions
        )
        return replace(self, version=version, executions=executions)

    @property
    def fingerprint(self) -> Digest:
        """A digest of its value and of the bytes that the value cites."""
        return digest_of(msgpack.encode((self.value, [stored.digest for stored in self.artifacts])))

    def agrees_with(self, other: "Result") -> bool:
        """Files are compared by their bytes, since the records of release 0.1 have no suffixes."""
        ours, theirs = ([stored.unnamed for stored in each.artifacts] for each in (self, other))
        return self.value == other.value and ours == theirs


class Assumption(Struct, frozen=True):
    """A part of an import that a claim rests on, and that the server could not compute either."""

    version: str
    part: Annotated[Digest, Meta(pattern=DIGEST_PATTERN)]
    fingerprint: Annotated[Digest, Meta(pattern=DIGEST_PATTERN)]


class Submission(Struct, frozen=True):
    ref: Ref
    """With a major, the version joins that major rather than the newest."""
    bundle: Digest
    interface: Interface
    imports: tuple[CatalogImport, ...] = ()
    message: str = ""
    breaking: bool = False
    dry_run: bool = False
    checks: tuple[str, ...] = ()
    content: ArtifactRef | None = None
    based_on: Digest | None = None
    """If set, it is refused unless that is the bundle of the version that it would follow."""
    results: tuple[Result, ...] = ()
    """What the publisher computed, for the version to serve."""
    claim: Claim | None = None
    """A server sets this if it takes the results or the checks on the publisher's word."""
    assumptions: tuple[Assumption, ...] = ()
    job: str = ""
    """The job in which a server has evaluated the bundle, or has failed to."""
    dropped_checks: tuple[str, ...] = ()
    """The name's checks that are to apply no longer. All its others must be among `checks`."""

    @property
    def format(self) -> str:
        main = self.interface.exports.fields.get("Main")
        return found.format if self.content and main and (found := refinement_of(main)) else ""

    def blobs(self, store: BlobStore) -> Iterator[Digest]:
        """All that it brings, which leaves out the versions that it imports."""
        yield from own_blobs(store, self.bundle, str(self.ref))
        for stored in (stored for result in self.results for stored in result.artifacts):
            yield from transfer.blobs_in(store, stored)


class Publication(Struct, frozen=True):
    version: Version
    is_new: bool
    notes: tuple[str, ...] = ()


class Event(Struct, frozen=True):
    name: str
    time: str
    user: str
    action: Action
    version: str
    """Its number. Empty for an operator's act, whose `name` is a prefix."""
    tag: str = ""
    text: str = ""

    @property
    def minute(self) -> str:
        return self.time[:16].replace("T", " ")

    def what(self) -> str:
        what = {
            "publish": "published",
            "tag": f"tagged `{self.tag}`",
            "tag back": f"tagged `{self.tag}` again",
            "untag": f"lost the tag `{self.tag}`",
            "deprecate": "deprecated",
            "reinstate": "no longer deprecated",
            "retire": "retired",
            "withdraw": "withdrawn",
            "drop check": "dropped a check",
            "claim": "accepted as the publisher's claim",
            "cancel": "cancelled",
        }.get(self.action, self.action)
        return what + f": {abbreviate(self.text, 100)}" * bool(self.text)


class LineageEdge(Struct, frozen=True, order=True):
    """One version's import of another."""

    importer: str
    imported: str
    asked: str


class Pin(Struct, frozen=True, order=True):
    holder: str
    """`USER@MACHINE:PATH` of a lock file."""
    asked: str
    version: str


class Changes(Struct, frozen=True):
    identity: str | None
    revision: str
    names: set[str] | None
    """Those that may resolve differently; None if any may."""
    released: set[str] | None
    """The versions whose results may have been dropped; None if any may."""


class Catalog(Protocol):
    """Every change is all or nothing, and one that would break a promise raises RefusedError."""

    def resolve(self, ref: Ref) -> Version:
        """Raises NotFoundError. A version that is gone is returned only to say so: the newest is
        never a retired one, but it may be a withdrawn one."""

    def interface(self, ref: Ref) -> Interface: ...

    def newest(self, prefix: str = "") -> list[Version]:
        """The newest version of each name that starts with these whole segments, by name."""

    def search(self, text: str) -> list[Version]:
        """The newest versions whose name, members or docs have each of its words; best first."""

    def versions(self, name: str) -> list[Version]:
        """Oldest first."""

    def history(self, name: str) -> list[Event]:
        """Oldest first. Raises NotFoundError."""

    def publish(self, submission: Submission) -> Publication:
        """The bundle's blobs must already be durable."""

    def tags(self, name: str) -> dict[str, str]:
        """The number of the version that each stands for."""

    def tag(self, ref: Ref, tag: str, *, breaking: bool) -> Version: ...

    def tag_back(self, name: str, tag: str, *, breaking: bool) -> Version:
        """Undo the tag's last move or deletion that has not been undone."""

    def untag(self, name: str, tag: str) -> None: ...

    def deprecate(self, ref: Ref, reason: str | None) -> Version:
        """None takes the mark off."""

    def retire(self, ref: Ref, reason: str) -> Version: ...

    def lineage(self, ref: Ref) -> tuple[list[LineageEdge], list[LineageEdge]]:
        """The imports that lead from the version, and those that lead to it."""

    def pins(self, name: str = "") -> list[Pin]: ...

    def set_pins(self, holder: str, pins: Mapping[str, Version]) -> None:
        """By reference as it was asked for. They replace all that the holder had."""

    def results(
        self, version: str, bundle: Digest, params: Digest | None = None, encoded: bytes = b""
    ) -> list[Result]:
        """Return those that the caller may see. `encoded` is what `params` is the digest of, by
        which the caller shows a server that it has those params."""

    def executions(
        self, version: str, bundle: Digest, ids: Collection[Digest] | None = None
    ) -> list[Execution]:
        """Return the version's executions with these ids, or else those for its default params."""
