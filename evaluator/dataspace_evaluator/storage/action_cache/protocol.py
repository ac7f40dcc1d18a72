"""The contract of an action cache, which holds the results of execs by key."""

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from msgspec import DecodeError, msgpack

from ...core.digests import Digest, digest_of
from ...model.execs import CacheEntry

_decode = msgpack.Decoder(CacheEntry).decode


class ActionCache(Protocol):
    """Cache entries by key, safe to use from several threads and processes.

    Any method raises UnavailableError if the disk or the service fails, and DeniedError if the
    service refuses the user.
    """

    def get(self, keys: Collection[Digest]) -> dict[Digest, CacheEntry]:
        """Return the entries that exist. A damaged entry counts as absent."""

    def put(self, entries: Sequence[CacheEntry], *, replace: bool = False) -> list[CacheEntry]:
        """Store the entries, and return those that their keys now have.

        The first entry under a key stays, unless `replace` is set.
        """

    def delete(self, keys: Collection[Digest]) -> None:
        """Delete the entries. Deleting an absent entry succeeds."""

    def scan(self) -> Iterator[tuple[Digest, CacheEntry | None]]:
        """Yield every key with its entry, or with None if the entry is damaged."""


def decode_entry(key: Digest, data: bytes) -> CacheEntry | None:
    """Return the entry that was stored under the key, or None if it is damaged."""
    try:
        entry = _decode(data)
    except (DecodeError, UnicodeDecodeError, TypeError):
        return None
    return entry if entry.key == key == digest_of(entry.key_inputs) else None
