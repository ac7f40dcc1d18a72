"""Records which data a program read as text, so that `purge` can follow the text."""

from ..language.eval.effects import Exec
from ..language.eval.read_sets import FileRead, ReadSet
from ..model.artifacts import Artifact, ArtifactRef, Dir, File
from ..model.text_sources import NO_TEXT, TextSources
from ..storage.sources.protocol import Sources
from .provenance import Origins


class ReadRecorder:
    """The maker of `TextSources`. It stores the listing of each dir that was read, once."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._listings: dict[Dir, ArtifactRef] = {}

    def of_exec(self, node: Exec, origins: Origins) -> TextSources | None:
        """Return the data that an exec's text may come from, or None if that is unknown."""
        if node.reads is None:
            return None
        if not node.reads:
            return NO_TEXT
        spec = node.spec
        built = {artifact.identity for artifact in spec.inputs() if not origins.of(artifact)}
        is_named = any(isinstance(artifact, File) and artifact.name for artifact in spec.inputs())
        has_options = spec.env or spec.names or spec.workdir or spec.mounts or spec.links
        if built or is_named or has_options or not all(map(_is_artifacts, node.values)):
            return TextSources(self._stored(node.reads), has_text=True, built=tuple(sorted(built)))
        # Only the names that `why` shows for the exec can come from the data.
        return TextSources(stored_files(node.reads))

    def of_params(self, reads: ReadSet) -> TextSources | None:
        """Return the data that a version's params may come from, or None if that is unknown."""
        return None if reads is None else TextSources(self._stored(reads), has_text=True)

    def _stored(self, reads: frozenset[FileRead | ArtifactRef | Dir]) -> tuple[ArtifactRef, ...]:
        listings = (self._listing(each) for each in reads if isinstance(each, Dir))
        return *stored_files(reads), *listings

    def _listing(self, listed: Dir) -> ArtifactRef:
        """Store a dir's listing, and return a reference to it.

        A file that was never read is left out, since no purge can know it by its digest.
        """
        if listed not in self._listings:
            known = listed
            if listed.unidentified():
                known = Dir({path: file for path, file in listed.files.items() if file.digest})
            self._sources.store_listing(known)
            self._listings[listed] = ArtifactRef("dir", known.identity, 0)
        return self._listings[listed]


def stored_files(reads: frozenset[FileRead | ArtifactRef | Dir]) -> tuple[ArtifactRef, ...]:
    """Return a reference to each file in a read set, leaving out the listings of dirs."""
    files = {
        ArtifactRef("file", each.file.identity, 0) for each in reads if isinstance(each, FileRead)
    }
    return tuple(files.union(each for each in reads if isinstance(each, ArtifactRef)))


def _is_artifacts(value: object) -> bool:
    values = value if isinstance(value, list) else [value]
    return all(isinstance(each, Artifact) for each in values)
