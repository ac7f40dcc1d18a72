"""This machine's action cache together with a shared one, which is chosen by URL scheme."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from ...core.digests import Digest
from ...model.execs import CacheEntry
from .protocol import ActionCache

if TYPE_CHECKING:
    from ..blobs.shared import SharedBlobStore

SCHEMES = {
    "dynamodb": "dataspace_evaluator.storage.action_cache.dynamodb:DynamoActionCache",
}
"""The class for each scheme. It takes the URL and the shared store, and is imported when used."""


def open_shared_action_cache(shared: SharedBlobStore, url: str) -> ActionCache:
    """Return the action cache at the URL or, if that is empty, the one inside the shared store."""
    import pkgutil

    from .shared import SharedActionCache

    if not url:
        return SharedActionCache(shared)
    action_cache: ActionCache = pkgutil.resolve_name(SCHEMES[url.partition("://")[0]])(url, shared)
    return action_cache


class TieredActionCache:
    """An action cache that keeps each entry in one of two places.

    A hermetic entry is only in the shared cache, so that every machine sees it change. Any other
    stays on this machine, where its key means something.
    """

    def __init__(self, local: ActionCache, open_shared: Callable[[], ActionCache]) -> None:
        self._local = local
        self._shared = open_shared

    def get(self, keys: Collection[Digest]) -> dict[Digest, CacheEntry]:
        found = self._local.get(keys)
        if absent := [key for key in keys if key not in found]:
            found |= self._shared().get(absent)
        return found

    def put(self, entries: Sequence[CacheEntry], *, replace: bool = False) -> list[CacheEntry]:
        kept = self._local.put([entry for entry in entries if not entry.hermetic], replace=replace)
        if hermetic := [entry for entry in entries if entry.hermetic]:
            kept += self._shared().put(hermetic, replace=replace)
            if replace:  # A local entry from before the store was shared would hide the new one.
                self._local.delete([entry.key for entry in hermetic])
        return kept

    def delete(self, keys: Collection[Digest]) -> None:
        self._shared().delete(keys)
        self._local.delete(keys)

    def scan(self) -> Iterator[tuple[Digest, CacheEntry | None]]:
        yield from self._local.scan()
        yield from self._shared().scan()
