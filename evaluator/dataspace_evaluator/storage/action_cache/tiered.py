"""This machine's action cache together with a shared one."""

from collections.abc import Callable, Collection, Iterator, Sequence

from ...core.digests import Digest
from ...model.execs import CacheEntry
from .protocol import ActionCache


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
