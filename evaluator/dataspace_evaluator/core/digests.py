"""SHA-256, the one hash that names blobs, bundles and keys."""

import hashlib
import re
from collections.abc import Iterable
from typing import NewType

Digest = NewType("Digest", str)
"""A SHA-256 hash, as 64 lower-case hex digits."""

DIGEST_PATTERN = r"\A[0-9a-f]{64}\Z"
CHUNK_SIZE = 1 << 20
"""The number of bytes to read at a time when hashing or copying a stream."""


def digest_of(data: bytes) -> Digest:
    return Digest(hashlib.sha256(data).hexdigest())


def with_algorithm(digest: Digest) -> str:
    """Return the digest as users see it, with `sha256:` before it."""
    return f"sha256:{digest}"


def parse_digest(text: str) -> Digest | None:
    """Return the digest in `sha256:HEX`, or None if the text does not have that form."""
    digest = text.removeprefix("sha256:")
    return Digest(digest) if digest != text and re.match(DIGEST_PATTERN, digest) else None


def pack_digests(digests: Iterable[Digest]) -> bytes:
    """Return the digests as one run of 32 bytes each."""
    return bytes.fromhex("".join(digests))


def unpack_digests(packed: bytes) -> list[Digest]:
    """Return the digests that `pack_digests` packed."""
    return [Digest(digest) for digest in packed.hex(" ", 32).split()]
