"""The `Catalog` protocol and its records, which the command line and Python client depend on."""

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
    """The results and checks that a server accepted from a publisher, unable to compute them."""

    version: str
    """The version that the claim is about. It is empty for an import that the caller may not
    read.
    """
    user: str = ""
    members: tuple[str, ...] = ()
    """The members whose results for the default params came from the publisher."""
    checks: tuple[str, ...] = ()

    def subject(self) -> str:
        parts = []
        if self.members:
            parts.append(f"results for the default params ({', '.join(self.members)})")
        if self.checks:
            parts.append(f"checks ({', '.join(self.checks)})")
        return " and ".join(parts)


class Version(Struct, frozen=True):
    """A published bundle under a name and a number. The bundle never changes, but the state may."""

    name: str
    major: int
    minor: int
    bundle: Digest
    summary: str = ""
    """The first paragraph of its documentation."""
    message: str = ""
    published: str = ""
    """The time of publication, in ISO 8601 and UTC."""
    state: State = ""
    reason: str = ""
    """The reason that was given for the state."""
    checks: tuple[str, ...] = ()
    """The members that had to be true to publish this version, and must be for the next."""
    content: ArtifactRef | None = None
    """The artifact of `Main`, if the version is plain data."""
    format: str = ""
    """The format of `content`, such as `csv`, if it has a refined type."""
    warnings: tuple[str, ...] = ()
    """Warnings that the version or one of its imports is deprecated. `resolve` sets them."""
    claims: tuple[Claim, ...] = ()
    """The version's own claim, if any. `resolve` adds the claims of its imports."""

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
        status = f"{self} {verb} {self.state}"
        return f"{status}: {self.reason}" if self.reason else status

    def claim_notes(self) -> Iterator[str]:
        """Yield a sentence for the version's readers about each claim."""
        meaning = "are its publisher's claim, which the server did not compute"
        for claim in self.claims:
            if claim.version == str(self):
                yield f"{self}: its {claim.subject()} {meaning}"
            else:
                yield f"{self} imports {claim.version or 'a version'}, whose results {meaning}"

    def available(self) -> "Version":
        """Return the version, or raise NotFoundError if it has been retired or withdrawn."""
        if self.is_gone:
            raise NotFoundError(self.status(), f"`dataspace history {self.name}` lists the others")
        return self


def late_claim(version: Version) -> RefusedError:
    """Return the error for a claim about a version that has already been published."""
    return RefusedError(
        f"the server cannot compute {version}, and takes a publisher's results and checks only "
        "when a version is first published",
        "ask its operator for the grant or the image, or change the module and publish that",
    )


class CatalogImport(Struct, frozen=True, order=True):
    version: str
    bundle: Digest
    asked: str
    """The reference as the module wrote it. It is empty for an indirect import."""


class Result(Struct, frozen=True):
    """A part of what a version has served, for one choice of params."""

    version: str
    bundle: Digest
    params: Digest
    part: Digest
    member: str
    value: bytes
    artifacts: tuple[ArtifactRef, ...] = field(name="tokens")
    """The files and dirs that `value` refers to."""
    inputs: tuple[ArtifactRef, ...] = ()
    """The files and dirs among the params, for `purge` to follow. Only listings are kept."""
    maker: str = ""
    """This is equal for all the parts that one exec gave, which count as one cached exec."""
    text_sources: TextSources | None = None
    """The data from which an importer may have taken the params, for `purge` to follow."""
    executions: tuple[Execution, ...] | None = None
    """The executions to record with the result, which are then stored separately. This is None for
    a result of release 0.1, which recorded none.
    """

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
        """Return a digest of the value and of the bytes that the value refers to."""
        return digest_of(msgpack.encode((self.value, [stored.digest for stored in self.artifacts])))

    def agrees_with(self, other: "Result") -> bool:
        """Return whether two results have the same value.

        Files are compared by their bytes alone, since the records of release 0.1 have no suffixes.
        """
        ours, theirs = ([stored.unnamed for stored in each.artifacts] for each in (self, other))
        return self.value == other.value and ours == theirs


class Assumption(Struct, frozen=True):
    """A part of an import that a claim rests on, and that the server could not compute either."""

    version: str
    part: Annotated[Digest, Meta(pattern=DIGEST_PATTERN)]
    fingerprint: Annotated[Digest, Meta(pattern=DIGEST_PATTERN)]


class Submission(Struct, frozen=True):
    """A bundle that is offered as the next version of a name."""

    ref: Ref
    """The name. If this has a major, the version joins that major instead of the newest."""
    bundle: Digest
    interface: Interface
    imports: tuple[CatalogImport, ...] = ()
    message: str = ""
    breaking: bool = False
    dry_run: bool = False
    checks: tuple[str, ...] = ()
    content: ArtifactRef | None = None
    based_on: Digest | None = None
    """If set, the submission is refused unless the version that it would follow has this bundle."""
    results: tuple[Result, ...] = ()
    """The results that the publisher computed, for the version to serve."""
    claim: Claim | None = None
    """A server sets this if it takes the results or the checks on the publisher's word."""
    assumptions: tuple[Assumption, ...] = ()
    job: str = ""
    """The job in which a server has evaluated the bundle, or has failed to."""
    dropped_checks: tuple[str, ...] = ()
    """The name's checks that no longer apply. All its other checks must be in `checks`."""

    @property
    def format(self) -> str:
        main = self.interface.exports.fields.get("Main")
        refinement = refinement_of(main) if self.content and main else None
        return refinement.format if refinement else ""

    def blobs(self, store: BlobStore) -> Iterator[Digest]:
        """Yield the blobs of the bundle and its results, without those of imported versions."""
        yield from own_blobs(store, self.bundle, str(self.ref))
        for stored in (stored for result in self.results for stored in result.artifacts):
            yield from transfer.blobs_in(store, stored)


class Publication(Struct, frozen=True):
    version: Version
    is_new: bool
    notes: tuple[str, ...] = ()


class Event(Struct, frozen=True):
    """An entry in the catalog's log of changes."""

    name: str
    time: str
    user: str
    action: Action
    version: str
    """The version's number. It is empty for an operator's action, whose `name` is a prefix."""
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
        return f"{what}: {abbreviate(self.text, 100)}" if self.text else what


class LineageEdge(Struct, frozen=True, order=True):
    """One version's import of another."""

    importer: str
    imported: str
    asked: str


class Pin(Struct, frozen=True, order=True):
    holder: str
    """The lock file that holds the pin, as `USER@MACHINE:PATH`."""
    asked: str
    version: str


class Changes(Struct, frozen=True):
    """The changes to a catalog since some revision, for a cache to catch up with."""

    identity: str | None
    revision: str
    names: set[str] | None
    """The names that may now resolve differently, or None if any name may."""
    released: set[str] | None
    """The versions whose results may have been dropped, or None if any version's may."""


class Catalog(Protocol):
    """A map from names to versions.

    Every change is atomic. A change that would break a promise to readers raises RefusedError.
    """

    def resolve(self, ref: Ref) -> Version:
        """Return the version that a reference means, or raise NotFoundError.

        A version that is gone is returned so that the caller can say so. The newest version is
        never a retired one, but it may be a withdrawn one.
        """

    def interface(self, ref: Ref) -> Interface: ...

    def newest(self, prefix: str = "") -> list[Version]:
        """Return the newest version of each name under the prefix, sorted by name."""

    def search(self, text: str) -> list[Version]:
        """Return the newest versions whose name, members or docs have every word, best first."""

    def versions(self, name: str) -> list[Version]:
        """Return a name's versions, oldest first."""

    def history(self, name: str) -> list[Event]:
        """Return a name's events, oldest first, or raise NotFoundError."""

    def publish(self, submission: Submission) -> Publication:
        """Make a submission a version. The bundle's blobs must already be durable."""

    def tags(self, name: str) -> dict[str, str]:
        """Return a name's tags, each with the number of its version."""

    def tag(self, ref: Ref, tag: str, *, breaking: bool) -> Version: ...

    def tag_back(self, name: str, tag: str, *, breaking: bool) -> Version:
        """Undo the tag's last move or deletion that has not been undone."""

    def untag(self, name: str, tag: str) -> None: ...

    def deprecate(self, ref: Ref, reason: str | None) -> Version:
        """Mark a version as deprecated, or remove the mark if `reason` is None."""

    def retire(self, ref: Ref, reason: str) -> Version: ...

    def lineage(self, ref: Ref) -> tuple[list[LineageEdge], list[LineageEdge]]:
        """Return the imports that lead from the version, and the imports that lead to it."""

    def pins(self, name: str = "") -> list[Pin]: ...

    def set_pins(self, holder: str, pins: Mapping[str, Version]) -> None:
        """Replace all of a holder's pins. The keys are the references as they were written."""

    def results(
        self, version: str, bundle: Digest, params: Digest | None = None, encoded: bytes = b""
    ) -> list[Result]:
        """Return the version's results that the caller may see.

        `params` is the digest of `encoded`, with which a caller proves to a server that it has the
        params.
        """

    def executions(
        self, version: str, bundle: Digest, ids: Collection[Digest] | None = None
    ) -> list[Execution]:
        """Return the version's executions with these ids, or else those for its default params."""
