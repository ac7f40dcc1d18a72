"""Upload and download blobs by their SHA-256. A blob is read through a version that holds it."""

import os
from types import NoneType
from typing import Annotated, Any, BinaryIO, cast

import msgspec
from flask import Response, request
from marshmallow import Schema
from msgspec import Meta, msgpack

from dataspace.api_requests import MissingBody
from dataspace.api_types import Digests, Signed
from dataspace.server import blobs
from dataspace_evaluator.core.digests import Digest, parse_digest
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.model.artifacts import File

from ..downloads import download
from ..request_state import context
from .routing import Routes, whole_body
from .schemas import Text

MAX_UPLOAD_BYTES = 1 << 40

_BYTES = "application/octet-stream"
_MSGPACK = "application/msgpack"
_BATCH = Meta(max_length=1000)

routes = Routes("blobs", __doc__)


class ThroughQuery(Schema):
    through = Text(required=True, metadata={"description": "The ref of a version that holds it."})


@routes.add("GET /blobs/<digest>", _BYTES, query=ThroughQuery)
def blob(digest: str, through: str) -> Response:
    """Download a blob, or a `Range` of it."""
    parsed = _required_digest(digest)
    return download(blobs.open_blob(context(), through, parsed), parsed, parsed)


@routes.add("GET /blobs/<digest>/link", Signed, query=ThroughQuery)
def link(digest: str, through: str) -> Signed:
    """Get a signed URL from which the blob, or a `Range` of it, can be read without the server."""
    return Signed(blobs.signed_url(context(), through, _required_digest(digest)))


@routes.add("GET /blobs/<digest>/checksums", _BYTES, query=ThroughQuery)
def checksums(digest: str, through: str) -> Response:
    """Get the checksums with which to verify ranges of a blob.

    A blob of over 256 KiB has an XXH3-64 checksum for each 64 KiB.
    """
    store = context().stores.blobs
    parsed = _required_digest(digest)
    with blobs.open_blob(context(), through, parsed) as stream:
        blob = File(stream.seek(0, os.SEEK_END), parsed)
    store.open_ranged(blob).close()  # This computes them for a blob that has none yet.
    return Response(store.checksums(blob) or b"", mimetype=_BYTES)


@routes.add("POST /blobs", _MSGPACK, query=ThroughQuery, body=_MSGPACK)
def small_blobs(through: str) -> Response:
    """Download many small blobs at once.

    Send a list of up to 1,000 digests. The answer has the bytes of those blobs that are small.
    """
    digests = list(map(_required_digest, _msgpack_body(Annotated[list[str], _BATCH])))
    return Response(
        msgpack.encode(blobs.small_blobs(context(), through, digests)), mimetype=_MSGPACK
    )


@routes.add("POST /uploads/missing", Digests, body=MissingBody)
def missing(body: MissingBody) -> Digests:
    """Find which of these blobs the caller must upload before referring to them."""
    context().principal.require("publish" if body.name else "run", body.name)
    return Digests(sorted(blobs.inaccessible(context(), body.digests, body.through)))


@routes.add("PUT /uploads/<digest>", NoneType, body=_BYTES)
def upload(digest: str) -> None:
    """Upload one blob."""
    request.max_content_length = MAX_UPLOAD_BYTES
    blobs.receive(context(), [cast(BinaryIO, request.stream)], _required_digest(digest))


@routes.add("POST /uploads", Digests, body=_MSGPACK)
def upload_small() -> Digests:
    """Upload a list of up to 1,000 blobs."""
    context().principal.require("run")
    return Digests(blobs.receive_small(context(), _msgpack_body(Annotated[list[bytes], _BATCH])))


def _msgpack_body(type: Any) -> Any:
    try:
        return msgpack.decode(whole_body(request), type=type)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(f"the request's body is not such a list in MessagePack: {error}") from None


def _required_digest(text: str) -> Digest:
    """Return the digest that the text gives, with or without its `sha256:`."""
    if digest := parse_digest(text) or parse_digest(f"sha256:{text}"):
        return digest
    raise UsageError(f"{text[:80]!r} is not a digest", "it is 64 hex digits")
