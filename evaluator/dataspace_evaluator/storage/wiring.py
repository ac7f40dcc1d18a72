"""Opening a machine's storage: its blob store, action cache and tombstones, wired together."""

from __future__ import annotations

from functools import cache, partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from .action_cache.protocol import ActionCache
from .action_cache.sqlite import SqliteActionCache
from .action_cache.tiered import TieredActionCache
from .blobs.disk import DiskBlobStore
from .blobs.tiered import TieredStore
from .database import Database
from .gc.tombstones import Tombstones
from .registry import open_shared_action_cache
from .sources.fetcher import RemoteFetcher

if TYPE_CHECKING:
    from .blobs.shared import SharedBlobStore


class Storage(Struct, frozen=True, kw_only=True):
    """The parts of one machine's storage, for code that needs more than one of them."""

    database: Database
    blobs: TieredStore
    action_cache: ActionCache
    """The action cache that evaluation uses, which includes the shared one if there is one."""
    local_action_cache: ActionCache
    """Only this machine's own entries."""
    tombstones: Tombstones

    def for_inspection(self) -> Storage:
        """Return a view in which reading a blob stores nothing, and asks no server.

        A collection reads through one, since a write would wait for that collection to end.
        """
        local = DiskBlobStore(self.database, self.tombstones)
        blobs = TieredStore(local, self.blobs.shared, self.blobs.remote, keeps_copies=False)
        return replace(self, blobs=blobs)

    def close(self) -> None:
        """Release the leases. The database is left to whoever opened it."""
        self.blobs.close()


def open_storage(
    database: Database,
    shared_url: str = "",
    action_cache_url: str = "",
    *,
    shares_action_cache: bool = True,
) -> Storage:
    """Return the storage of a local store. Nothing is read, and no connection is made, until used.

    The shared action cache is at `action_cache_url`, or else inside the shared store. A worker has
    no use for it, and turns `shares_action_cache` off.
    """
    shared = _shared_store(shared_url) if shared_url else None
    local_action_cache = SqliteActionCache(database)
    action_cache: ActionCache = local_action_cache
    if shared and shares_action_cache:
        open_shared = cache(partial(open_shared_action_cache, shared, action_cache_url))
        action_cache = TieredActionCache(local_action_cache, open_shared)
    tombstones = Tombstones(database)
    fetcher = RemoteFetcher(action_cache, local_action_cache)
    return Storage(
        database=database,
        blobs=TieredStore(DiskBlobStore(database, tombstones), shared, fetcher),
        action_cache=action_cache,
        local_action_cache=local_action_cache,
        tombstones=tombstones,
    )


def _shared_store(url: str) -> SharedBlobStore:
    from .blobs.shared import SharedBlobStore

    return SharedBlobStore(url)
