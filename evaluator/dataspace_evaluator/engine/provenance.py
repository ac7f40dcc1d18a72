"""Finds where each of a run's artifacts came from: a path, an exec or a served result.

Artifacts are told apart by `id()`, not by digest, since an exec may well write what it read. The
index is built only when it is queried, which a run that finds everything cached never does.
"""

from collections import deque
from collections.abc import Hashable

from ..language.eval.effects import Import
from ..model.artifacts import Artifact, Dir, File, files_of
from .imports import Imports
from .protocols import Versions
from .tasks import Call, Task

Origin = tuple[Call | Import, int, bytes]
"""What gave the artifact, the number of that output, and the artifact's path within it."""


class Origins:
    """The index of the origins of one run's artifacts."""

    def __init__(self, imports: Imports, versions: Versions | None) -> None:
        self.imported: dict[Import, Artifact] = {}
        """The artifact of each import that `of` may have returned."""
        self._imports = imports
        self._versions = versions
        self._unindexed: deque[tuple[Call, tuple[Artifact, ...]]] = deque()
        self._index: dict[int, Origin] = {}
        self._served: dict[int, str] = {}
        self._dir_fingerprints: dict[Dir, int] = {}
        self._indexed_imports = self._indexed_served = 0

    def add(self, call: Call, outputs: tuple[Artifact, ...]) -> None:
        self._unindexed.append((call, outputs))

    def of(self, artifact: Artifact) -> Origin | None:
        """Return the call or the import that gave an artifact, if one did."""
        for imported, node in self._imports.made[self._indexed_imports :]:
            self.imported[node] = imported
            self._add_to_index(imported, node, 0)
            self._indexed_imports += 1
        while self._unindexed:
            call, outputs = self._unindexed.popleft()
            for number, output in enumerate(outputs):
                self._add_to_index(output, call, number)
        return self._index.get(_id_of(artifact))

    def call(self, artifact: Artifact) -> Call | None:
        """Return the call that made an artifact, if one did."""
        origin = self.of(artifact)
        return origin[0] if origin and isinstance(origin[0], Call) else None

    def maker(self, artifact: Artifact) -> Task | None:
        """Return the task that made an artifact, if one did."""
        call = self.call(artifact)
        return call.task if call else None

    def served(self, artifact: Artifact) -> str:
        """Return the reference of the served result that an artifact was read from, or ""."""
        read = self._versions.artifacts_read if self._versions else ()
        for whole, name in read[self._indexed_served :]:
            self._served |= {_id_of(each): name for each in (whole, *files_of(whole))}
        self._indexed_served = len(read)
        return self._served.get(_id_of(artifact), "")

    def fingerprint(self, artifact: Artifact) -> Hashable:
        """Return a value that is equal for artifacts of the same origin."""
        if self.of(artifact) or self.served(artifact):
            return _id_of(artifact)
        if isinstance(artifact, File):
            return artifact.remote_identity
        if artifact not in self._dir_fingerprints:
            files = tuple((path, self.fingerprint(file)) for path, file in artifact.files.items())
            self._dir_fingerprints[artifact] = hash(files)
        return self._dir_fingerprints[artifact]

    def _add_to_index(self, artifact: Artifact, source: Call | Import, number: int) -> None:
        self._index[_id_of(artifact)] = source, number, b""
        if isinstance(artifact, Dir):
            files = artifact.files.items()
            self._index.update({_id_of(file): (source, number, path) for path, file in files})


def _id_of(artifact: Artifact) -> int:
    """Return an artifact's key in the index. A renamed file shares its original's."""
    return id(artifact.original or artifact) if isinstance(artifact, File) else id(artifact)
