"""Which allocs have which large files, so that an exec can go where its inputs are."""

from collections import Counter
from collections.abc import Iterable

from ...clusters.protocol import Alloc
from ...core.digests import Digest
from ...model.artifacts import File, Token, files_of

LARGE = 1 << 20
"""A smaller file is quicker to fetch than to wait for."""
_COPIES = 3


class Whereabouts:
    def __init__(self) -> None:
        self._holders: dict[Digest, list[Alloc]] = {}

    def note(self, alloc: Alloc, files: Iterable[File]) -> None:
        for file in files:
            if file.size >= LARGE or file.source:
                others = (a for a in self._holders.get(file.identity, ()) if a is not alloc)
                self._holders[file.identity] = [alloc, *others][:_COPIES]

    def near(self, tokens: Iterable[Token]) -> list[Alloc]:
        """Those that have the most of these bytes."""
        if not self._holders:
            return []
        held: Counter[Alloc] = Counter()
        for file in (file for token in tokens for file in files_of(token) if file.digest):
            for alloc in self._holders.get(file.identity, ()):
                held[alloc] += file.size
        most = max(held.values(), default=0)
        return [alloc for alloc, size in held.most_common(_COPIES) if 2 * size >= most]
