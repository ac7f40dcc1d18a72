"""Artifacts as short JSON. It says where a reference's bytes are, so it can travel in their place.

    {"digest": "sha256:...", "size": 12}
    {"url": "s3://bucket/key", "size": 12, "etag": "...", "version": "..."}

A dir is an object of those, by path.
"""

import json
import os
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from ..core.digests import parse_digest, with_algorithm
from .artifacts import Artifact, Dir, File, RemoteObject, is_remote


class _Content(Struct):
    digest: str
    size: Annotated[int, Meta(ge=0)]


class _Document(Struct, omit_defaults=True):
    format: Literal["token/1"]
    file: dict[str, Any] | None = None
    dir: dict[str, dict[str, Any]] = {}
    executable: list[str] = []
    empty: list[str] = []


def to_json(artifact: Artifact, *, with_digests: bool = False) -> dict[str, Any]:
    """By default a reference has no digest, so that having been read does not change it."""
    if isinstance(artifact, Dir):
        files = artifact.files.items()
        return {os.fsdecode(p): to_json(file, with_digests=with_digests) for p, file in files}
    described = msgspec.to_builtins(artifact.remote) if artifact.remote else {}
    if not with_digests:
        described.pop("readers", None)
    if not described or (with_digests and artifact.digest):
        described |= {"digest": with_algorithm(artifact.identity), "size": artifact.size}
    return described


def encode(artifact: Artifact, *, with_digests: bool = False) -> bytes:
    described = to_json(artifact, with_digests=with_digests)
    if isinstance(artifact, File):
        document = _Document("token/1", described)
    else:
        marked = (
            sorted(map(os.fsdecode, paths)) for paths in (artifact.executable, artifact.empty)
        )
        document = _Document("token/1", None, described, *marked)
    # The standard library, as msgspec cannot write the escapes that stand for non-UTF-8 bytes.
    return json.dumps(msgspec.to_builtins(document), separators=(",", ":")).encode()


def decode(data: bytes, *, with_digests: bool = False) -> Artifact:
    """Raises ValueError. Only our own process's word is taken for a reference's digest."""

    def file(described: dict[str, Any]) -> File:
        if "url" not in described:
            content = msgspec.convert(described, _Content)
            if not (digest := parse_digest(content.digest)):
                raise ValueError("not a digest")
            return File(content.size, digest)
        source = msgspec.convert(
            described if with_digests else described | {"readers": ()}, RemoteObject
        )
        if not (is_remote(source.url.encode()) and source.etag):
            raise ValueError("not a source")
        digest = parse_digest(described.get("digest", "")) if with_digests else None
        return File(source.size, digest, (source,))

    try:
        document = msgspec.convert(json.loads(data), _Document)
        if document.file:
            return file(document.file)
        files = {os.fsencode(path): file(each) for path, each in document.dir.items()}
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(error) from None
    if any(b"\0" in path for path in files):
        raise ValueError("not a path")
    return Dir(files, map(os.fsencode, document.executable), map(os.fsencode, document.empty))
