"""The contract of an action cache, which holds the results of execs by key."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from ...core.digests import Digest
from ...model.execs import CacheEntry

if TYPE_CHECKING:
    pass


class ActionCache(Protocol):
    """Records by key."""

    def get(self, keys: Collection[Digest]) -> dict[Digest, CacheEntry]:
        """The records that exist."""

    def put(self, records: Sequence[CacheEntry], *, replace: bool = False) -> list[CacheEntry]:
        """The first record under a key stays, unless `replace` is set. Returns those that stand."""

    def delete(self, keys: Collection[Digest]) -> None:
        """Deleting an absent record succeeds."""

    def scan(self) -> Iterator[tuple[Digest, CacheEntry | None]]:
        """Every key, with None for a record that is damaged."""
