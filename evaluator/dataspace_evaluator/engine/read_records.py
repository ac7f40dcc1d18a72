"""Turning what a program has read into the form that records and results keep."""

from ..language.eval.data_reads import DataReads, FileRead
from ..language.eval.effects import Exec
from ..model.artifacts import Dir, File, Stored, Token
from ..model.text_sources import NO_TEXT, TextSources
from ..storage.sources.protocol import Sources
from .provenance import Origins


class ReadRecorder:
    """Stores the listing of each dir whose paths were read, once in a run."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._listings: dict[Dir, Stored] = {}

    def of_exec(self, node: Exec, origins: Origins) -> TextSources | None:
        if node.reads is None:
            return None
        if not node.reads:
            return NO_TEXT
        spec = node.spec
        built = {token.identity for token in spec.inputs() if not origins.of(token)}
        is_named = any(isinstance(token, File) and token.name for token in spec.inputs())
        has_options = spec.env or spec.names or spec.workdir or spec.mounts or spec.links
        if built or is_named or has_options or not all(map(_is_tokens, node.values)):
            return TextSources(self._stored(node.reads), True, tuple(sorted(built)))
        # Only the names that `why` shows for it can come from the data.
        return TextSources(stored_files(node.reads))

    def of_params(self, reads: DataReads) -> TextSources | None:
        return None if reads is None else TextSources(self._stored(reads), has_text=True)

    def _stored(self, reads: frozenset[FileRead | Stored | Dir]) -> tuple[Stored, ...]:
        listings = (self._listing(each) for each in reads if isinstance(each, Dir))
        return *stored_files(reads), *listings

    def _listing(self, listed: Dir) -> Stored:
        """A file that was never read is left out, since no purge can know it by its digest."""
        if listed not in self._listings:
            known = listed
            if listed.unidentified():
                known = Dir({path: file for path, file in listed.files.items() if file.digest})
            self._sources.store_listing(known)
            self._listings[listed] = Stored("dir", known.identity, 0)
        return self._listings[listed]


def stored_files(reads: frozenset[FileRead | Stored | Dir]) -> tuple[Stored, ...]:
    files = {Stored("file", each.file.identity, 0) for each in reads if isinstance(each, FileRead)}
    return tuple(files.union(each for each in reads if isinstance(each, Stored)))


def _is_tokens(value: object) -> bool:
    values = value if isinstance(value, list) else [value]
    return all(isinstance(each, Token) for each in values)
