"""A server's catalog and tokens, behind the same protocols as the local ones."""

from collections.abc import Collection, Mapping
from types import NoneType

import msgspec
from msgspec.structs import asdict, replace

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.language.types.modules import Interface
from dataspace_evaluator.model.executions import Execution

from ...api_requests import (
    BundleBody,
    CandidateBody,
    ExecutionsBody,
    PinBody,
    PinsBody,
    PublishBody,
    ReasonBody,
    RequestBody,
    SupplyBody,
    TagBody,
    TokenBody,
)
from ...api_types import Described, Executions, Lineage, NewToken, Published, Supplied, VersionInfo
from ...auth.model import Grant, Token
from ...catalog.protocol import (
    NO_PARAMS,
    Event,
    LineageEdge,
    Pin,
    Publication,
    Result,
    Submission,
    Version,
)
from ...catalog.refs import Ref
from ...jobs.model import Job
from ...principal import Role
from .blobs import ServerBlobs
from .connection import Connection


class HttpCatalog:
    """The `Catalog` of a server."""

    def __init__(self, server: Connection, blobs: ServerBlobs) -> None:
        self._server = server
        self._blobs = blobs
        self._last: Described | None = None

    def resolve(self, ref: Ref) -> Version:
        self._last = described = self._server.call("GET", f"names/{ref}", Described)
        version = described.to_version()
        self._blobs.offer_version(version)
        return version

    def interface(self, ref: Ref) -> Interface:
        """Return a version's interface, reusing the last reply if that version was just
        resolved.
        """
        last = self._last
        if not last or last.to_version().ref != ref:
            last = self._server.call("GET", f"names/{ref}", Described)
        return msgspec.convert(last.interface, Interface)

    def newest(self, prefix: str = "") -> list[Version]:
        return self._versions("names", prefix=prefix)

    def search(self, text: str) -> list[Version]:
        return self._versions("search", q=text)

    def versions(self, name: str) -> list[Version]:
        return self._versions(f"versions/{name}")

    def history(self, name: str) -> list[Event]:
        return self._server.pages(f"history/{name}", Event)

    def publish(self, submission: Submission) -> Publication:
        """Upload and publish a bundle. The server derives the interface and imports itself."""
        body = PublishBody(
            **asdict(self._upload(submission)),
            message=submission.message,
            dry_run=submission.dry_run,
            job=submission.job,
            results=submission.results,
            assumptions=submission.assumptions,
        )
        found = self._server.call("POST", f"names/{submission.ref}", Published, body)
        return Publication(found.version.to_version(), found.is_new, found.notes)

    def evaluate(
        self,
        submission: Submission,
        members: tuple[str, ...],
        *,
        cached_only: bool,
        is_probe: bool = False,
    ) -> Job:
        """Start a job that evaluates the submission's checks and these members."""
        body = CandidateBody(
            **asdict(self._upload(submission)),
            members=members,
            cached_only=cached_only,
            is_probe=is_probe,
        )
        return self._server.call("POST", f"candidates/{submission.ref}", Job, body)

    def tags(self, name: str) -> dict[str, str]:
        return self._server.call("GET", f"tags/{name}", dict[str, str])

    def tag(self, ref: Ref, tag: str, *, breaking: bool) -> Version:
        return self._change("PUT", f"tags/{ref}", TagBody(tag, breaking=breaking))

    def tag_back(self, name: str, tag: str, *, breaking: bool) -> Version:
        return self._change("PUT", f"tags/{name}", TagBody(tag, breaking=breaking, back=True))

    def untag(self, name: str, tag: str) -> None:
        self._server.call("DELETE", f"tags/{name}", NoneType, tag=tag)

    def deprecate(self, ref: Ref, reason: str | None) -> Version:
        if reason is None:
            return self._change("DELETE", f"deprecations/{ref}", None)
        return self._change("PUT", f"deprecations/{ref}", ReasonBody(reason))

    def retire(self, ref: Ref, reason: str) -> Version:
        return self._change("PUT", f"retirements/{ref}", ReasonBody(reason))

    def lineage(self, ref: Ref) -> tuple[list[LineageEdge], list[LineageEdge]]:
        found = self._server.call("GET", f"lineage/{ref}", Lineage)
        return found.upstream, found.downstream

    def pins(self, name: str = "") -> list[Pin]:
        return self._server.pages("pins", Pin, name=name)

    def set_pins(self, holder: str, pins: Mapping[str, Version]) -> None:
        listed = tuple(PinBody(asked, str(pin), pin.bundle) for asked, pin in pins.items())
        self._server.call("PUT", "pins", NoneType, PinsBody(holder, listed))

    def results(
        self, version: str, bundle: Digest, params: Digest | None = None, encoded: bytes = b""
    ) -> list[Result]:
        path = f"results/{version}"
        found = self._server.pages(path, Result, params=params)
        if not found and encoded and params and params != NO_PARAMS:
            # Another caller may have computed these results. The params are sent only if the server
            # already has them.
            body = SupplyBody(params, through=tuple(self._blobs.versions_on_offer()))
            if self._server.call("POST", path, Supplied, body).has_results:
                self._server.call("POST", path, Supplied, replace(body, encoded=encoded))
                found = self._server.pages(path, Result, params=params)
        found = [result for result in found if result.bundle == bundle]
        for result in found:
            self._blobs.offer(result.artifacts, version)
        return found

    def executions(
        self, version: str, bundle: Digest, ids: Collection[Digest] | None = None
    ) -> list[Execution]:
        body = ExecutionsBody(bundle, None if ids is None else tuple(ids))
        return self._server.call("POST", f"executions/{version}", Executions, body).executions

    def _upload(self, submission: Submission) -> BundleBody:
        """Upload a submission's blobs, and return the fields that say which version it would be."""
        return BundleBody(
            bundle=submission.bundle,
            breaking=submission.breaking,
            checks=submission.checks,
            dropped_checks=submission.dropped_checks,
            based_on=submission.based_on,
            through=tuple(self._blobs.upload_submission(submission)),
        )

    def _versions(self, path: str, **query: str) -> list[Version]:
        return [info.to_version() for info in self._server.pages(path, VersionInfo, None, **query)]

    def _change(self, method: str, path: str, body: RequestBody | None) -> Version:
        return self._server.call(method, path, VersionInfo, body).to_version()


class HttpAccess:
    """The `Access` of a server."""

    def __init__(self, server: Connection) -> None:
        self._server = server

    def create_token(
        self, label: str, role: Role, prefixes: tuple[str, ...], lifetime: float | None
    ) -> str:
        body = TokenBody(label=label, role=role, prefixes=prefixes, lifetime=lifetime)
        return self._server.call("POST", "tokens", NewToken, body).token

    def tokens(self) -> list[Token]:
        return self._server.pages("tokens", Token)

    def revoke_token(self, id: str) -> None:
        self._server.call("DELETE", f"tokens/{id}", NoneType)

    def grants(self) -> list[Grant]:
        return self._server.pages("grants", Grant)

    def set_grant(self, grant: Grant, *, is_given: bool) -> None:
        method = "PUT" if is_given else "DELETE"
        self._server.call(method, "grants", NoneType, prefix=grant.prefix, grant=grant.grant)

    def audit(self, prefix: str = "") -> list[Event]:
        return self._server.pages("audit", Event, prefix=prefix)
