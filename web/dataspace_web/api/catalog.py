"""Find, publish, tag and pin the versions of datasets."""

from types import NoneType

import msgspec
from marshmallow import Schema

from dataspace.api_requests import (
    BundleBody,
    CandidateBody,
    ExecutionsBody,
    PinBody,
    PinsBody,
    PublishBody,
    ReasonBody,
    SupplyBody,
    TagBody,
)
from dataspace.api_types import (
    Described,
    Documentation,
    Executions,
    Lineage,
    Page,
    Published,
    Supplied,
    VersionInfo,
)
from dataspace.catalog.protocol import (
    NO_PARAMS,
    Event,
    Pin,
    Result,
    Submission,
    Version,
)
from dataspace.catalog.refs import parse_prefix, parse_ref, parse_tag
from dataspace.jobs.model import Job
from dataspace.server import candidates, jobs
from dataspace.server.publish import checked_submission, publish_upload
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.language.types.model import ModuleType
from dataspace_evaluator.language.types.modules import Interface

from ..request_state import context
from .routing import Paging, Routes, page_from, page_of
from .schemas import Text, digest_field

routes = Routes("catalog", __doc__)


class NamesQuery(Paging):
    prefix = Text(load_default="")


@routes.add("GET /names", Page[VersionInfo], query=NamesQuery)
def names(prefix: str, cursor: str, limit: int) -> Page[VersionInfo]:
    """List the newest version of each name."""
    found = context().catalog.newest(parse_prefix(prefix), cursor, limit + 1)
    next_cursor = found[limit - 1].name if len(found) > limit else None
    return Page(list(map(VersionInfo.of, found[:limit])), next_cursor)


class SearchQuery(Paging):
    q = Text(1000, load_default="")


@routes.add("GET /search", Page[VersionInfo], query=SearchQuery)
def search(q: str, cursor: str, limit: int) -> Page[VersionInfo]:
    """Search for names.

    A name matches if its newest version has every word of `q` in its name, members, types or docs.
    """
    find = context().catalog.search
    return page_from(lambda *window: list(map(VersionInfo.of, find(q, *window))), cursor, limit)


@routes.add("GET /names/<path:ref>", Described)
def resolve(ref: str) -> Described:
    """Get the version that a ref means now, with its interface."""
    version, interface = context().catalog.describe(parse_ref(ref))
    documentation = Documentation.of(msgspec.convert(interface, Interface))
    info = msgspec.structs.asdict(VersionInfo.of(version))
    return Described(**info, documentation=documentation, interface=interface)


@routes.add("POST /names/<path:ref>", Published, body=PublishBody)
def publish(body: PublishBody, ref: str) -> Published:
    """Publish a bundle whose blobs have been uploaded."""
    found = publish_upload(context(), _submission(ref, body), body.through)
    return Published(VersionInfo.of(found.version), found.is_new, found.notes)


@routes.add("POST /candidates/<path:ref>", Job, body=CandidateBody)
def evaluate(body: CandidateBody, ref: str) -> Job:
    """Evaluate a bundle before publishing it.

    This starts a job that evaluates the bundle's checks and members. Publish with that job's id.
    """
    submission = checked_submission(context(), _submission(ref, body), body.through)
    return candidates.submit(
        context(), submission, body.members, cached_only=body.cached_only, is_probe=body.is_probe
    )


def _submission(ref: str, body: BundleBody) -> Submission:
    """Return what the caller claims. The server works out the interface for itself."""
    given = {
        n: getattr(body, n) for n in body.__struct_fields__ if n in Submission.__struct_fields__
    }
    return Submission(parse_ref(ref), interface=Interface(ModuleType({})), **given)


@routes.add("GET /versions/<path:name>", Page[VersionInfo], query=Paging)
def versions(name: str, cursor: str, limit: int) -> Page[VersionInfo]:
    """List a name's versions, oldest first."""
    return page_of(
        list(map(VersionInfo.of, context().catalog.versions(parse_ref(name).name))), cursor, limit
    )


@routes.add("GET /history/<path:name>", Page[Event], query=Paging)
def history(name: str, cursor: str, limit: int) -> Page[Event]:
    """List the changes to a name, oldest first."""
    return page_of(context().catalog.history(parse_ref(name).name), cursor, limit)


@routes.add("GET /tags/<path:ref>", dict[str, str])
def tags(ref: str) -> dict[str, str]:
    """Get the version that each of a name's tags points to."""
    return context().catalog.tags(parse_ref(ref).name)


class TagQuery(Schema):
    tag = Text(required=True)


@routes.add("PUT /tags/<path:ref>", VersionInfo, body=TagBody)
def move_tag(body: TagBody, ref: str) -> VersionInfo:
    """Move a tag to a version, or undo its last move."""
    catalog = context().catalog
    parsed = parse_ref(ref)
    tag = parse_tag(body.tag)
    if body.back:
        return VersionInfo.of(catalog.tag_back(parsed.name, tag, breaking=body.breaking))
    return VersionInfo.of(catalog.tag(parsed, tag, breaking=body.breaking))


@routes.add("DELETE /tags/<path:ref>", NoneType, query=TagQuery)
def untag(ref: str, tag: str) -> None:
    """Delete a tag."""
    context().catalog.untag(parse_ref(ref).name, parse_tag(tag))


@routes.add("PUT /deprecations/<path:ref>", VersionInfo, body=ReasonBody)
def deprecate(body: ReasonBody, ref: str) -> VersionInfo:
    """Deprecate a version, so that its readers are warned."""
    return VersionInfo.of(context().catalog.deprecate(parse_ref(ref), body.reason))


@routes.add("DELETE /deprecations/<path:ref>", VersionInfo)
def reinstate(ref: str) -> VersionInfo:
    """Undo a version's deprecation."""
    return VersionInfo.of(context().catalog.deprecate(parse_ref(ref), None))


@routes.add("PUT /retirements/<path:ref>", VersionInfo, body=ReasonBody)
def retire(body: ReasonBody, ref: str) -> VersionInfo:
    """Retire a version that nothing uses, so that it is no longer served."""
    return VersionInfo.of(context().catalog.retire(parse_ref(ref), body.reason))


@routes.add("GET /lineage/<path:ref>", Lineage)
def lineage(ref: str) -> Lineage:
    """Get a version's lineage: what it is built from, and what is built from it."""
    version = context().catalog.resolve(parse_ref(ref))
    return Lineage(str(version), *context().catalog.lineage(version.ref))


class PinsQuery(Paging):
    name = Text(load_default="")


@routes.add("GET /pins", Page[Pin], query=PinsQuery)
def pins(name: str, cursor: str, limit: int) -> Page[Pin]:
    """List the versions that lock files pin."""
    return page_of(context().catalog.pins(name and parse_ref(name).name), cursor, limit)


@routes.add("PUT /pins", NoneType, body=PinsBody)
def set_pins(body: PinsBody) -> None:
    """Replace the pins of one lock file."""

    def version_of(pin: PinBody) -> Version:
        ref = parse_ref(pin.version)
        if ref.major is None or ref.minor is None:
            raise UsageError(f"`{ref}` is not one version", "write NAME@MAJOR.MINOR")
        return Version(ref.name, ref.major, ref.minor, pin.bundle)

    context().catalog.set_pins(
        body.holder, {str(parse_ref(pin.asked)): version_of(pin) for pin in body.pins}
    )


class ResultsQuery(Paging):
    params = digest_field(load_default=None)


@routes.add("GET /results/<path:ref>", Page[Result], query=ResultsQuery)
def results(ref: str, params: Digest | None, cursor: str, limit: int) -> Page[Result]:
    """List the results that a version has served.

    The list has the results for its default params, and for params that the caller has supplied.
    """
    catalog = context().catalog
    parsed = parse_ref(ref)
    version = catalog.resolve(parsed) if parsed.minor is None else parsed
    if context().principal.is_anonymous:  # Anonymous callers cannot be told apart.
        params = params or NO_PARAMS
    found = catalog.results_after(str(version), params, cursor, limit + 1)
    # Only a pin asks for all results, and it has no use for those made from a caller's files.
    # `text_sources` is left out, since it would reveal where an importer took its params from.
    shown = [
        msgspec.structs.replace(result, text_sources=None)
        for result in found[:limit]
        if params or not result.inputs
    ]
    return Page(shown, found[limit - 1].part if len(found) > limit else None)


@routes.add("POST /executions/<path:ref>", Executions, body=ExecutionsBody)
def executions(body: ExecutionsBody, ref: str) -> Executions:
    """Get the output digests that a version has recorded for these execs.

    This is for a client that evaluates the version itself.
    """
    catalog = context().catalog
    parsed = parse_ref(ref)
    version = catalog.resolve(parsed) if parsed.minor is None else parsed
    found = catalog.executions(str(version), body.bundle, body.ids)
    # The params that an exec first ran for may be someone else's.
    return Executions([msgspec.structs.replace(each, params="") for each in found])


@routes.add("POST /results/<path:ref>", Supplied, body=SupplyBody)
def supply(body: SupplyBody, ref: str) -> Supplied:
    """Supply params, in order to see their results.

    The caller proves that it has the params by sending the encoding that their digest is of.
    """
    version = context().catalog.resolve(parse_ref(ref))
    return Supplied(
        jobs.supply_params(context(), str(version), body.params, body.encoded, body.through)
    )
