"""What each `file` and `dir` stands for, while running and while freezing alike."""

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
    """One path is one artifact while this lasts, even if what is there changes."""

    def __init__(self, sources: Sources) -> None:
        self.made: list[tuple[Artifact, Import]] = []
        """Each artifact, with the first node that asked for it."""
        self._sources = sources
        self._artifacts: dict[_Key | ArtifactRef | tuple[ArtifactRef, int], Artifact] = {}
        self._early: dict[_Key, Artifact | DataspaceError] = {}

    def prepare(self, nodes: Iterable[Import]) -> None:
        """Look up all their URLs at once. What goes wrong is left for `artifact` to raise."""
        wanted: dict[_Key, None] = {}
        for node in (node for node in nodes if is_remote(node.url) and not node.frozen()):
            with suppress(DataspaceError):
                _fail_if_cached_only(node)
                wanted[_key_of(node)] = None
        keys = [key for key in wanted if key not in self._artifacts]
        self._early |= zip(keys, in_parallel(self._try, keys), strict=True)

    def artifact(self, node: Import) -> Artifact:
        if not (stored := node.frozen()):
            _fail_if_cached_only(node)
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
        found = self._early.pop(key) if key in self._early else self._sources.look_up(*key)
        if isinstance(found, DataspaceError):
            raise found
        return found

    def _try(self, key: _Key) -> Artifact | DataspaceError:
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
    """Names with different grants may follow different redirects, so they share no look-up."""
    permissions = node.origin.permissions if node.origin else None
    is_on_web = node.url.startswith((b"http://", b"https://"))
    return node.kind, node.url, permissions.grantees(SOURCE) if permissions and is_on_web else ()


def _fail_if_cached_only(node: Import) -> None:
    if node.origin and node.origin.permissions and is_remote(node.url):
        node.origin.permissions.require_source(node.name)
