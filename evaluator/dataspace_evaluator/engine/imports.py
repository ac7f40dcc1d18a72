"""Finds the artifact that each `file(...)` and `dir(...)` stands for, in a run or a bundler."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from ..core.digests import digest_of
from ..core.errors import DataspaceError
from ..core.parallel import in_parallel
from ..language.eval.effects import Import
from ..model.artifacts import Artifact, ArtifactRef, Dir, File, Kind, is_remote
from ..model.grants import SOURCE, Grantee
from ..storage.sources.protocol import Sources

_Key = tuple[Kind, bytes, tuple[Grantee, ...]]


class Imports:
    """The imports of one run. A path stays one artifact, even if what is at the path changes."""

    def __init__(self, sources: Sources) -> None:
        self.made: list[tuple[Artifact, Import]] = []
        """Each artifact, with the first node that asked for it."""
        self._sources = sources
        self._artifacts: dict[_Key | ArtifactRef | tuple[ArtifactRef, int], Artifact] = {}
        self._prefetched: dict[_Key, Artifact | DataspaceError] = {}

    def prepare(self, nodes: Iterable[Import]) -> None:
        """Look up the nodes' URLs in parallel. Any error is raised later, by `artifact`."""
        wanted: dict[_Key, None] = {}
        for node in nodes:
            if is_remote(node.url) and not node.frozen():
                with suppress(DataspaceError):  # `artifact` checks again, and raises.
                    _require_permission(node)
                    wanted[_key_of(node)] = None
        keys = [key for key in wanted if key not in self._artifacts]
        self._prefetched |= zip(keys, in_parallel(self._look_up_or_error, keys), strict=True)

    def artifact(self, node: Import) -> Artifact:
        """Return the file or dir of an import, from its bundle if it is frozen there."""
        if not (stored := node.frozen()):
            _require_permission(node)
        withheld = _withheld_from(node)
        key = (stored, id(withheld)) if stored and withheld else stored or _key_of(node)
        if key not in self._artifacts:
            artifact = self._sources.load(stored) if stored else self._look_up(_key_of(node))
            if withheld and isinstance(artifact, Dir):
                artifact = _with_placeholders(artifact, withheld)
            self._artifacts[key] = artifact
            self.made.append((artifact, node))
        if stored and stored.has_remote_files and node.origin and node.origin.permissions:
            node.origin.permissions.require_sources(self._artifacts[key])
        return self._artifacts[key]

    def _look_up(self, key: _Key) -> Artifact:
        found = (
            self._prefetched.pop(key) if key in self._prefetched else self._sources.look_up(*key)
        )
        if isinstance(found, DataspaceError):
            raise found
        return found

    def _look_up_or_error(self, key: _Key) -> Artifact | DataspaceError:
        try:
            return self._sources.look_up(*key)
        except DataspaceError as error:
            return error


def placeholder(path: bytes, size: int) -> File:
    """Return a stand-in, with no blob, for a file that a bundle lists but does not hold."""
    return File(size, digest_of(b"withheld/1\0" + path))


def _withheld_from(node: Import) -> Mapping[bytes, int] | None:
    frozen = node.holder() if node.kind == "dir" else None
    return frozen.withheld.get(node.url) if frozen else None


def _with_placeholders(held: Dir, withheld: Mapping[bytes, int]) -> Dir:
    placeholders = {path: placeholder(path, size) for path, size in withheld.items()}
    return Dir({**held.files, **placeholders}, held.executable, held.empty)


def _key_of(node: Import) -> _Key:
    """Return what identifies a look-up.

    Names with different grants may follow different redirects, so they share no look-up.
    """
    permissions = node.origin.permissions if node.origin else None
    is_on_web = node.url.startswith((b"http://", b"https://"))
    return node.kind, node.url, permissions.grantees(SOURCE) if permissions and is_on_web else ()


def _require_permission(node: Import) -> None:
    if node.origin and node.origin.permissions and is_remote(node.url):
        node.origin.permissions.require_source(node.name)
