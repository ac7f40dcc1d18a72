"""The action cache inside a shared store, where each entry is a small object beside the blobs."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import msgpack

from ...core.batching import batched
from ...core.digests import Digest
from ...core.parallel import in_parallel
from ...model.execs import CacheEntry
from ..blobs.shared import SharedBlobStore
from .protocol import decode_entry

RECORDS = "records/"
_EXTERNAL_URL = "table"

_WORTH_LISTING = 20
"""From this many keys on, it is quicker to ask which exist than to try to read each."""
_SCAN_BATCH = 1000


class SharedActionCache:
    """An `ActionCache` whose entries are the objects `records/KEY`."""

    def __init__(self, shared: SharedBlobStore) -> None:
        self._shared = shared

    def get(self, keys: Collection[Digest]) -> dict[Digest, CacheEntry]:
        if len(keys) >= _WORTH_LISTING:
            keys = list(map(Digest, self._shared.objects.sizes(RECORDS, keys)))
        return {entry.key: entry for entry in in_parallel(self._read, keys) if entry}

    def put(self, entries: Sequence[CacheEntry], *, replace: bool = False) -> list[CacheEntry]:
        def put_one(entry: CacheEntry) -> CacheEntry:
            name = RECORDS + entry.key
            data = msgpack.encode(entry)
            if not replace:
                standing = decode_entry(entry.key, self._shared.objects.create(name, data))
                if standing:
                    return standing
            self._shared.objects.write(name, data)
            return entry

        return in_parallel(put_one, entries)

    def delete(self, keys: Collection[Digest]) -> None:
        """Delete the entries with their old versions, since an entry holds its exec's script."""
        self._shared.objects.erase([RECORDS + key for key in keys])

    def scan(self) -> Iterator[tuple[Digest, CacheEntry | None]]:
        keys = (Digest(found.name) for found in self._shared.objects.entries(RECORDS))
        for batch in batched(keys, _SCAN_BATCH):
            yield from zip(batch, in_parallel(self._read, batch), strict=True)

    def _read(self, key: Digest) -> CacheEntry | None:
        return decode_entry(key, self._shared.objects.read(RECORDS + key) or b"")


def note_external_cache(shared: SharedBlobStore, url: str) -> None:
    """Record that the store also has entries at the URL, so that a purge cannot overlook them."""
    shared.objects.create(_EXTERNAL_URL, url.encode())


def external_cache(shared: SharedBlobStore) -> str:
    """Return the URL of the action cache that is used with the store, if it is not inside it."""
    return (shared.objects.read(_EXTERNAL_URL) or b"").decode(errors="replace")
