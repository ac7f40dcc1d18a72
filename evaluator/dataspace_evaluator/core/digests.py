"""SHA-256, the one hash that names blobs, bundles and keys."""

import hashlib
import re
from collections.abc import Iterable
from typing import NewType

Digest = NewType("Digest", str)
"""64 lower-case hex digits."""

DIGEST_PATTERN = r"\A[0-9a-f]{64}\Z"
CHUNK_SIZE = 1 << 20


def digest_of(data: bytes) -> Digest:
    return Digest(hashlib.sha256(data).hexdigest())


def with_algorithm(digest: Digest) -> str:
    """A digest as users see it."""
    return f"sha256:{digest}"


def parse_digest(text: str) -> Digest | None:
    """The reverse of `with_algorithm`."""
    digest = text.removeprefix("sha256:")
    return Digest(digest) if digest != text and re.match(DIGEST_PATTERN, digest) else None


def pack_digests(digests: Iterable[Digest]) -> bytes:
    return bytes.fromhex("".join(digests))


def unpack_digests(packed: bytes) -> list[Digest]:
    return [Digest(digest) for digest in packed.hex(" ", 32).split()]
