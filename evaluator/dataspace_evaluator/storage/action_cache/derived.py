"""What has been worked out from files, on record as an exec's result is.

So `purge` follows data into it, and `gc` drops its blob, which is then made again.
"""

from collections.abc import Sequence

from msgspec import Struct, msgpack

from ...core.digests import Digest, digest_of
from ...model.artifacts import ArtifactRef, File
from ...model.execs import CacheEntry
from ...model.refinements import Refinement
from ..blobs.tiered import Store

SUMMARY = "summary/2"
"""`gc` keeps one for as long as it keeps its table."""


class Derived(Struct, frozen=True, array_like=True, tag="derived/1"):
    kind: str
    """With a number, which has to change whenever the same files could give another result."""
    refinement: str
    files: tuple[Digest, ...]

    @classmethod
    def of(cls, kind: str, refinement: Refinement | None, *files: File) -> "Derived":
        return cls(kind, str(refinement), tuple(file.identity for file in files))

    @property
    def key(self) -> Digest:
        return digest_of(msgpack.encode(self))

    def record(self, *outputs: File, is_shared: bool = False) -> CacheEntry:
        stored = tuple(ArtifactRef("file", file.identity, file.size) for file in outputs)
        return CacheEntry(self.key, msgpack.encode(self), stored, self.kind, hermetic=is_shared)


def look_up(store: Store, wanted: Sequence[Derived]) -> list[list[File]]:
    """The files of each that this machine has made, if it still has them all."""
    records = store.local_action_cache.get([each.key for each in wanted])
    made = {key: [File(o.size, o.digest) for o in r.outputs] for key, r in records.items()}
    gone = store.missing_here([file.identity for files in made.values() for file in files])
    whole = {key: files for key, files in made.items() if gone.isdisjoint(f.digest for f in files)}
    return [whole.get(each.key, []) for each in wanted]


def keep(store: Store, derived: Derived, *files: File) -> None:
    store.sync()
    store.local_action_cache.put([derived.record(*files)], replace=True)
