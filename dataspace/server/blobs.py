"""Taking blobs from callers and giving them out. Knowing a digest is never enough to use it."""

import io
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import BinaryIO

from dataspace_evaluator.core.diagnostics import first_few
from dataspace_evaluator.core.digests import Digest, with_algorithm
from dataspace_evaluator.core.errors import DamagedError, DeniedError, NotFoundError, RefusedError
from dataspace_evaluator.language.eval.permissions import Rights
from dataspace_evaluator.model.artifacts import File, Stored, files_of
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.disk import PACKED_SIZE

from ..catalog.api_types import SIGNED_FOR
from ..catalog.protocol import Version
from ..catalog.refs import parse_ref
from .context import Visit

MAX_LISTING_SIZE = 256 << 20
GRANT_REMEDY = (
    "the server's operator can give it with `dataspace grant {name} {grant}`, "
    "or you can compute it yourself with `--trust`"
)


def open_blob(visit: Visit, through: str, digest: Digest) -> BinaryIO:
    _require_held(visit, through, [digest])
    return visit.session.repository.peek_blob(digest)


def signed_url(visit: Visit, through: str, digest: Digest) -> str | None:
    _require_held(visit, through, [digest])
    shared = visit.session.repository.shared
    return shared.signed_url(digest, SIGNED_FOR) if shared and shared.has_now(digest) else None


def open_file(visit: Visit, name: str, file: File) -> BinaryIO:
    """A reference is read with the server's credentials, and so only by a name that may."""
    if file.source:
        Rights(visit.access.grants_of, GRANT_REMEDY).within(name, 0).require_sources(file)
    return visit.session.repository.peek(file)


def small_blobs(visit: Visit, through: str, digests: Sequence[Digest]) -> list[bytes]:
    """Any that is absent or large is left out."""
    _require_held(visit, through, digests)
    found = []
    for digest in digests:
        with suppress(NotFoundError), visit.session.repository.peek_blob(digest) as stream:
            if len(data := stream.read(PACKED_SIZE + 1)) <= PACKED_SIZE:
                found.append(data)
    return found


def receive(
    visit: Visit, streams: Iterable[BinaryIO], expected: Digest | None = None
) -> list[Digest]:
    """They are hashed as they arrive, and durable once this returns."""
    visit.principal.require("run")
    digests = [visit.session.repository.put(stream).identity for stream in streams]
    if expected and digests != [expected]:
        raise DamagedError(
            f"what was uploaded is not {with_algorithm(expected)}", "upload it again"
        )
    visit.session.repository.sync()
    visit.access.note_uploads(digests)
    return digests


def receive_small(visit: Visit, blobs: list[bytes]) -> list[Digest]:
    return receive(visit, map(io.BytesIO, blobs))


def not_citable(visit: Visit, digests: Collection[Digest], through: Sequence[str]) -> set[Digest]:
    """Those that the caller has neither uploaded nor can read through these names.

    Whether the store has a blob that the caller cannot read is never shown.
    """
    left = set(digests) - visit.access.uploaded(digests)
    for text in through:
        with suppress(NotFoundError, DeniedError):
            if left:
                left -= _held(visit, visit.catalog.resolve(parse_ref(text)).available(), left)
    return left | visit.session.repository.missing(set(digests) - left)


def require_citable(visit: Visit, digests: Collection[Digest], through: Sequence[str]) -> None:
    if refused := not_citable(visit, digests, through):
        listed = first_few(sorted(map(with_algorithm, refused)), 3)
        cause = f"it cites blobs that were not uploaded: {listed}"
        raise RefusedError(cause, "upload them, or name a version that holds them in `through`")


def require_tokens(visit: Visit, tokens: Collection[Stored], through: Sequence[str]) -> None:
    """Each is citable, a dir with all its files, and has the size that is claimed for it."""
    repository = visit.session.repository
    require_citable(visit, {stored.digest for stored in tokens}, through)
    claimed = {(stored.digest, stored.size) for stored in tokens}
    _require_sizes(visit, claimed)
    files: set[tuple[Digest, int]] = set()
    for stored in {stored for stored in tokens if stored.is_index}:
        if stored.size > MAX_LISTING_SIZE:
            raise RefusedError(f"a dir's listing may be {MAX_LISTING_SIZE >> 20} MiB at most")
        listed = files_of(transfer.load(repository, stored))
        files.update((file.identity, file.size) for file in listed if not file.source)
    require_citable(visit, {digest for digest, _ in files}, through)
    _require_sizes(visit, files)


def _require_sizes(visit: Visit, claimed: Collection[tuple[Digest, int]]) -> None:
    sizes = visit.session.repository.sizes_of({digest for digest, _ in claimed})
    for digest, size in claimed:
        if sizes.get(digest) != size:
            raise DamagedError(
                f"{with_algorithm(digest)} does not have the size that is given for it"
            )


def _require_held(visit: Visit, through: str, digests: Collection[Digest]) -> None:
    version = visit.catalog.resolve(parse_ref(through)).available()
    for digest in set(digests) - _held(visit, version, digests):
        raise NotFoundError(f"{version} does not hold {with_algorithm(digest)}")


def _held(visit: Visit, version: Version, digests: Collection[Digest]) -> set[Digest]:
    repository, reach = visit.session.repository, visit.service.reach
    return reach.held(visit.principal, repository, visit.catalog, visit.jobs, version, digests)
