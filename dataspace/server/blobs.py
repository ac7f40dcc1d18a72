"""Receives blobs from callers and serves blobs to them. A digest alone never gives access."""

import io
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import BinaryIO

from dataspace_evaluator.core.diagnostics import first_few
from dataspace_evaluator.core.digests import Digest, with_algorithm
from dataspace_evaluator.core.errors import DamagedError, DeniedError, NotFoundError, RefusedError
from dataspace_evaluator.language.eval.permissions import Permissions
from dataspace_evaluator.model.artifacts import ArtifactRef, File, files_of
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.disk import PACKED_SIZE

from ..api_types import SIGNED_URL_SECONDS
from ..auth.model import GRANT_REMEDY
from ..catalog.protocol import Version
from ..catalog.refs import parse_ref
from .context import RequestContext

MAX_LISTING_BYTES = 256 << 20


def open_blob(context: RequestContext, through: str, digest: Digest) -> BinaryIO:
    _require_held(context, through, [digest])
    return context.stores.blobs.open_blob_ranged(digest)


def signed_url(context: RequestContext, through: str, digest: Digest) -> str | None:
    _require_held(context, through, [digest])
    shared = context.stores.blobs.shared
    return (
        shared.signed_url(digest, SIGNED_URL_SECONDS) if shared and shared.has_now(digest) else None
    )


def open_file(context: RequestContext, name: str, file: File) -> BinaryIO:
    """Open a file of a name's value.

    A remote file is read with the server's credentials, so the name must have a grant for it.
    """
    if file.remote:
        permissions = Permissions(context.backend.grants_as_owner, GRANT_REMEDY)
        permissions.within(name, 0).require_sources(file)
    return context.stores.blobs.open_ranged(file)


def small_blobs(context: RequestContext, through: str, digests: Sequence[Digest]) -> list[bytes]:
    """Return the contents of the blobs, leaving out any that is absent or large."""
    _require_held(context, through, digests)
    found = []
    for digest in digests:
        with suppress(NotFoundError), context.stores.blobs.open_blob_ranged(digest) as stream:
            if len(data := stream.read(PACKED_SIZE + 1)) <= PACKED_SIZE:
                found.append(data)
    return found


def receive(
    context: RequestContext, streams: Iterable[BinaryIO], expected: Digest | None = None
) -> list[Digest]:
    """Store the streams as the caller's uploads, durably, and return their digests."""
    context.principal.require("run")
    digests = [context.stores.blobs.put(stream).identity for stream in streams]
    if expected and digests != [expected]:
        raise DamagedError(
            f"what was uploaded is not {with_algorithm(expected)}", "upload it again"
        )
    context.stores.blobs.sync()
    context.access.record_uploads(digests)
    return digests


def receive_small(context: RequestContext, blobs: list[bytes]) -> list[Digest]:
    return receive(context, map(io.BytesIO, blobs))


def inaccessible(
    context: RequestContext, digests: Collection[Digest], through: Sequence[str]
) -> set[Digest]:
    """Return the digests that the caller has not uploaded and cannot read `through` a version.

    The result never shows whether the store has a blob that the caller cannot read.
    """
    remaining = set(digests) - context.access.uploaded(digests)
    for text in through:
        with suppress(NotFoundError, DeniedError):
            if remaining:
                remaining -= _held(
                    context, context.catalog.resolve(parse_ref(text)).available(), remaining
                )
    return remaining | context.stores.blobs.missing(set(digests) - remaining)


def require_accessible(
    context: RequestContext, digests: Collection[Digest], through: Sequence[str]
) -> None:
    if refused := inaccessible(context, digests, through):
        listed = first_few(sorted(map(with_algorithm, refused)), 3)
        cause = f"the request refers to blobs that were not uploaded: {listed}"
        raise RefusedError(cause, "upload them, or name a version that holds them in `through`")


def require_artifacts(
    context: RequestContext, artifacts: Collection[ArtifactRef], through: Sequence[str]
) -> None:
    """Raise unless the caller may use each artifact and its files, and their sizes are right."""
    store = context.stores.blobs
    require_accessible(context, {stored.digest for stored in artifacts}, through)
    claimed = {(stored.digest, stored.size) for stored in artifacts}
    _require_sizes(context, claimed)
    files: set[tuple[Digest, int]] = set()
    for stored in {stored for stored in artifacts if stored.is_index}:
        if stored.size > MAX_LISTING_BYTES:
            raise RefusedError(f"a dir's listing may be {MAX_LISTING_BYTES >> 20} MiB at most")
        listed = files_of(transfer.load(store, stored))
        files.update((file.identity, file.size) for file in listed if not file.remote)
    require_accessible(context, {digest for digest, _ in files}, through)
    _require_sizes(context, files)


def _require_sizes(context: RequestContext, claimed: Collection[tuple[Digest, int]]) -> None:
    sizes = context.stores.blobs.sizes({digest for digest, _ in claimed})
    for digest, size in claimed:
        if sizes.get(digest) != size:
            raise DamagedError(
                f"{with_algorithm(digest)} does not have the size that is given for it"
            )


def _require_held(context: RequestContext, through: str, digests: Collection[Digest]) -> None:
    version = context.catalog.resolve(parse_ref(through)).available()
    if unheld := set(digests) - _held(context, version, digests):
        raise NotFoundError(f"{version} does not hold {with_algorithm(min(unheld))}")


def _held(context: RequestContext, version: Version, digests: Collection[Digest]) -> set[Digest]:
    store, index = context.stores.blobs, context.service.blob_access
    return index.held(context.principal, store, context.catalog, context.jobs, version, digests)
