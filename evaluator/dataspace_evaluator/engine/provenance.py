"""Where each of a run's artifacts came from: a path, or an exec.

Artifacts are told apart by identity, not by digest, since an exec may well write what it read. The
index is built only when it is asked, which a run that finds everything cached never does.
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
    def __init__(self, imports: Imports, versions: Versions | None) -> None:
        self.imported: dict[Import, Artifact] = {}
        """This has the artifact of each import that `of` may have returned."""
        self._imports = imports
        self._versions = versions
        self._made: deque[tuple[Call, tuple[Artifact, ...]]] = deque()
        self._index: dict[int, Origin] = {}
        self._served: dict[int, str] = {}
        self._stat_cache: dict[Dir, int] = {}
        self._indexed_imports = self._indexed_served = 0

    def add(self, call: Call, outputs: tuple[Artifact, ...]) -> None:
        self._made.append((call, outputs))

    def of(self, artifact: Artifact) -> Origin | None:
        for imported, node in self._imports.made[self._indexed_imports :]:
            self.imported[node] = imported
            self._enter(imported, node, 0)
            self._indexed_imports += 1
        while self._made:
            call, outputs = self._made.popleft()
            for number, output in enumerate(outputs):
                self._enter(output, call, number)
        return self._index.get(_id_of(artifact))

    def call(self, artifact: Artifact) -> Call | None:
        origin = self.of(artifact)
        return origin[0] if origin and isinstance(origin[0], Call) else None

    def maker(self, artifact: Artifact) -> Task | None:
        call = self.call(artifact)
        return call.task if call else None

    def served(self, artifact: Artifact) -> str:
        """Return the reference of the served result that it was read from, if there is one."""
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
        if artifact not in self._stat_cache:
            files = tuple((path, self.fingerprint(file)) for path, file in artifact.files.items())
            self._stat_cache[artifact] = hash(files)
        return self._stat_cache[artifact]

    def _enter(self, artifact: Artifact, source: Call | Import, number: int) -> None:
        self._index[_id_of(artifact)] = source, number, b""
        if isinstance(artifact, Dir):
            files = artifact.files.items()
            self._index.update({_id_of(file): (source, number, path) for path, file in files})


def _id_of(artifact: Artifact) -> int:
    """A renamed file came from wherever its original did."""
    return id(artifact.original or artifact) if isinstance(artifact, File) else id(artifact)
