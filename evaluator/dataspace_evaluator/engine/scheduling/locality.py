"""Which executors have which large files, so that an exec can go where its inputs are."""

from collections import Counter
from collections.abc import Iterable

from ...clusters.protocol import Executor
from ...core.digests import Digest
from ...model.artifacts import Artifact, File, files_of

LARGE = 1 << 20
"""A smaller file is quicker to fetch than to wait for."""
_COPIES = 3


class BlobLocations:
    def __init__(self) -> None:
        self._holders: dict[Digest, list[Executor]] = {}

    def note(self, executor: Executor, files: Iterable[File]) -> None:
        for file in files:
            if file.size >= LARGE or file.remote:
                others = (a for a in self._holders.get(file.identity, ()) if a is not executor)
                self._holders[file.identity] = [executor, *others][:_COPIES]

    def near(self, artifacts: Iterable[Artifact]) -> list[Executor]:
        """Those that have the most of these bytes."""
        if not self._holders:
            return []
        held: Counter[Executor] = Counter()
        for file in (file for artifact in artifacts for file in files_of(artifact) if file.digest):
            for executor in self._holders.get(file.identity, ()):
                held[executor] += file.size
        most = max(held.values(), default=0)
        return [executor for executor, size in held.most_common(_COPIES) if 2 * size >= most]
