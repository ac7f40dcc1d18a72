"""Files that have no digest yet, and the nodes that wait for them to be read."""

from collections.abc import Iterable

from ..language.eval.delayed import Delayed
from ..language.eval.effects import Exec, Export, Identify, Inspect
from ..language.eval.values import Site
from ..model.artifacts import Artifact, Dir, File, files_of


class LocalRead(Delayed):
    """A node that settles once this machine has hashed a large or remote file."""

    __slots__ = ("file",)

    def __init__(self, site: Site, file: File) -> None:
        super().__init__(site)
        self.file = file


class ExecutorRead(Delayed):
    """A node that settles once an executor has read an exec's remote files.

    Their bytes then need not come to this machine.
    """

    __slots__ = ("exec", "files")

    def __init__(self, node: Exec) -> None:
        super().__init__(node.site)
        self.exec = node
        self.files: list[File] = []


class PendingReads:
    """The reads of one evaluation. Each file is read once, however many nodes wait for it."""

    def __init__(self) -> None:
        self._of_files: dict[int, Delayed] = {}

    def needed_by(self, node: Delayed) -> list[Delayed]:
        """Return the reads that a node has to wait for, making those that do not exist yet."""
        on_executor = ExecutorRead(node) if isinstance(node, Exec) else None
        needs: dict[Delayed, None] = {}
        for file in unidentified([node]):
            if id(file) not in self._of_files:
                if on_executor and file.remote:
                    on_executor.files.append(file)
                    self._of_files[id(file)] = on_executor
                else:
                    self._of_files[id(file)] = LocalRead(node.site, file)
            needs[self._of_files[id(file)]] = None
        return list(needs)


def unidentified(nodes: Iterable[Delayed]) -> list[File]:
    """Return the files that need digests before these nodes can be performed.

    A renamed file is not read. Its original is, and a later call copies the digest to it.
    """
    distinct = {id(artifact): artifact for node in nodes for artifact in _artifacts_of(node)}
    unread = []
    for artifact in distinct.values():
        for file in artifact.unidentified() if isinstance(artifact, Dir) else (artifact,):
            if file.digest is None:
                original = file.original or file
                if original.digest:
                    file.digest = original.digest
                else:
                    unread.append(original)
    return unread


def _artifacts_of(node: Delayed) -> Iterable[Artifact]:
    if isinstance(node, Exec):
        return node.spec.inputs()
    if isinstance(node, Export):
        return (file for file in files_of(node.artifact) if not file.remote)
    if isinstance(node, Inspect):
        return node.inspection.files
    return node.files if isinstance(node, Identify) else ()
