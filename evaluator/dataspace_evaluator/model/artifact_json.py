"""Artifacts as short JSON documents, which can be stored or sent instead of remote files' bytes.

A file has one of these forms:

    {"digest": "sha256:...", "size": 12}
    {"url": "s3://bucket/key", "size": 12, "etag": "...", "version": "..."}

A dir is an object that maps each path to a file.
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
    """Describe a file, or each file of a dir.

    By default a remote file has no digest here, so that reading it does not change its description.
    """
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
    """Encode an artifact as a JSON document, with a dir's executable bits and empty directories."""
    described = to_json(artifact, with_digests=with_digests)
    if isinstance(artifact, File):
        document = _Document("token/1", file=described)
    else:
        document = _Document(
            "token/1",
            dir=described,
            executable=sorted(map(os.fsdecode, artifact.executable)),
            empty=sorted(map(os.fsdecode, artifact.empty)),
        )
    # msgspec cannot write the escapes that stand for bytes that are not UTF-8.
    return json.dumps(msgspec.to_builtins(document), separators=(",", ":")).encode()


def decode(data: bytes, *, with_digests: bool = False) -> Artifact:
    """Decode a document from `encode`, or raise ValueError.

    `with_digests` trusts the digests of remote files, so it is only for our own processes' data.
    """

    def file(described: dict[str, Any]) -> File:
        if "url" not in described:
            content = msgspec.convert(described, _Content)
            if not (digest := parse_digest(content.digest)):
                raise ValueError("not a digest")
            return File(content.size, digest)
        fields = described if with_digests else described | {"readers": ()}
        remote = msgspec.convert(fields, RemoteObject)
        if not (is_remote(remote.url.encode()) and remote.etag):
            raise ValueError("not a source")
        digest = parse_digest(described.get("digest", "")) if with_digests else None
        return File(remote.size, digest, (remote,))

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
