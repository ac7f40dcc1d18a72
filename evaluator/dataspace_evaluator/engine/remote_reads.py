"""Files that have no digest yet, and the nodes that wait for them to be read."""

from collections.abc import Iterable

from ..language.eval.delayed import Delayed
from ..language.eval.effects import Exec, Export, Identify, Inspect
from ..language.eval.values import Site
from ..model.artifacts import Artifact, Dir, File, files_of


class Read(Delayed):
    """Settles once this machine has read a file that is too large or too far to read at once."""

    __slots__ = ("file",)

    def __init__(self, site: Site, file: File) -> None:
        super().__init__(site)
        self.file = file


class Fetch(Delayed):
    """Settles once an executor has read an exec's references, which then need not come here."""

    __slots__ = ("exec", "files")

    def __init__(self, node: Exec) -> None:
        super().__init__(node.site)
        self.exec = node
        self.files: list[File] = []


class Reads:
    """Each file is read once, however many nodes wait for it."""

    def __init__(self) -> None:
        self._of_files: dict[int, Delayed] = {}

    def needed_by(self, node: Delayed) -> list[Delayed]:
        fetch = Fetch(node) if isinstance(node, Exec) else None
        needs: dict[Delayed, None] = {}
        for file in unidentified([node]):
            if id(file) not in self._of_files:
                self._of_files[id(file)] = fetch if fetch and file.remote else Read(node.site, file)
                if fetch and file.remote:
                    fetch.files.append(file)
            needs[self._of_files[id(file)]] = None
        return list(needs)


def unidentified(nodes: Iterable[Delayed]) -> list[File]:
    """The files that need digests before these effects can go ahead.

    A renamed file is not read. Its original is, and it gets that digest on a later call.
    """
    distinct = {
        id(artifact): artifact for node in nodes for artifact in _artifacts_of(node)
    }.values()
    files = (file for t in distinct for file in (t.unidentified() if isinstance(t, Dir) else (t,)))
    unread = []
    for file in (file for file in files if file.digest is None):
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
