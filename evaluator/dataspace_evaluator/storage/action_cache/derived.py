"""Cache entries for what Dataspace itself derives from files, such as a table's summary.

They are stored as an exec's result is. So `purge` follows data into them, and `gc` drops their
blobs, which are then made again.
"""

from collections.abc import Sequence

from msgspec import Struct, msgpack

from ...core.digests import Digest, digest_of
from ...model.artifacts import ArtifactRef, File
from ...model.execs import CacheEntry
from ...model.refinements import Refinement
from ..wiring import Storage

SUMMARY = "summary/2"
"""The kind of a table's summary, which `gc` keeps for as long as it keeps the table."""


class Derived(Struct, frozen=True, array_like=True, tag="derived/1"):
    """The key inputs of a derived result."""

    kind: str
    """A name and a number. The number must change when the same files could give another result."""
    refinement: str
    files: tuple[Digest, ...]

    @classmethod
    def of(cls, kind: str, refinement: Refinement | None, *files: File) -> "Derived":
        return cls(kind, str(refinement), tuple(file.identity for file in files))

    @property
    def key(self) -> Digest:
        return digest_of(msgpack.encode(self))

    def entry(self, *outputs: File, is_shared: bool = False) -> CacheEntry:
        """Return the cache entry that says that these files are the result."""
        stored = tuple(ArtifactRef("file", file.identity, file.size) for file in outputs)
        return CacheEntry(self.key, msgpack.encode(self), stored, self.kind, hermetic=is_shared)


def look_up(storage: Storage, wanted: Sequence[Derived]) -> list[list[File]]:
    """Return the files of each result, or an empty list unless this machine has them all."""
    entries = storage.local_action_cache.get([each.key for each in wanted])
    made = {
        key: [File(output.size, output.digest) for output in entry.outputs]
        for key, entry in entries.items()
    }
    gone = storage.blobs.local.missing([file.identity for files in made.values() for file in files])
    whole = {key: files for key, files in made.items() if gone.isdisjoint(f.digest for f in files)}
    return [whole.get(each.key, []) for each in wanted]


def keep(storage: Storage, derived: Derived, *files: File) -> None:
    """Record on this machine that these stored files are the result."""
    storage.blobs.sync()
    storage.local_action_cache.put([derived.entry(*files)], replace=True)
