"""A stored table, as Arrow data."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

import pyarrow

from ...core.errors import DamagedError, NotFoundError, UnavailableError
from ...core.parallel import in_parallel
from ...formats import tables
from ...model.artifacts import File
from ...model.refinements import Refinement
from ..action_cache import derived
from ..action_cache.derived import Derived
from ..blobs import transfer
from ..ranges import PART_SIZE
from ..wiring import Storage
from .inspect import readable

TWIN_SIZES = range(16 << 20, 4 << 30)
"""Text of such a size is parsed once, and kept in Arrow's own format until the next `gc`."""

_PIECES = 16
"""A twin is its schema, and then up to this many pieces, among which its columns are dealt. Only
those that are needed are hashed, and several at once."""


class StoredTable:
    def __init__(self, storage: Storage, file: File, refinement: Refinement) -> None:
        self._storage = storage
        self._store = storage.blobs
        self._file = file
        self._refinement = refinement

    def read(self, names: Sequence[str] | None, *, with_metadata: bool = False) -> pyarrow.Table:
        """Without a Parquet file's metadata, every library takes each column as a column."""
        if not self._may_have_twin:
            return self._parse(names, with_metadata=with_metadata).read_all()
        if (twin := self._twin(names)) is not None:
            return twin
        parsed = self._parse(None)
        indexes, _ = tables.select_columns(parsed.schema, names)
        whole = parsed.read_all()
        with suppress(OSError, UnavailableError):  # On a full disk, it is only parsed again.
            self._keep_twin(whole)
        return whole.select(indexes)

    def stream(self, names: Sequence[str] | None = None) -> pyarrow.RecordBatchReader:
        """In bounded memory. It raises at its end if the file turns out to be damaged."""
        twin = self._twin(names) if self._may_have_twin else None
        return self._parse(names) if twin is None else twin.to_reader()

    def _parse(
        self, names: Sequence[str] | None, *, with_metadata: bool = False
    ) -> pyarrow.RecordBatchReader:
        def batches() -> Iterator[pyarrow.Schema | pyarrow.RecordBatch]:
            with ExitStack() as stack:
                if names and self._refinement.format == "parquet" and self._is_far():
                    stream = stack.enter_context(self._store.open_ranged(self._file))
                    schema, found = tables.read_batches(stream, self._refinement, names)
                else:
                    transfer.fetch(self._store, [self._file])
                    path = stack.enter_context(readable(self._store, self._file))
                    schema, found = tables.read_batches(path, self._refinement, names)
                yield schema if with_metadata else schema.remove_metadata()
                yield from found

        return pyarrow.RecordBatchReader.from_batches(next(rest := batches()), rest)

    def _is_far(self) -> bool:
        file = self._file
        return file.size > PART_SIZE and bool(
            not file.digest or self._store.local.missing([file.digest])
        )

    @property
    def _may_have_twin(self) -> bool:
        return self._refinement.format != "parquet" and self._file.size in TWIN_SIZES

    def _twin(self, names: Sequence[str] | None) -> pyarrow.Table | None:
        def load(piece: File) -> pyarrow.Table:
            with readable(self._store, piece) as path:
                mapped = pyarrow.memory_map(path)
            return pyarrow.ipc.open_file(mapped).read_all()

        self._store.remote.recall_digests([self._file])
        if self._file.digest and (kept := derived.look_up(self._storage, [self._key()])[0]):
            with suppress(DamagedError, NotFoundError):
                indexes, schema = tables.select_columns(load(kept[0]).schema, names)
                needed = list({index % _PIECES for index in indexes})
                loaded = in_parallel(load, [kept[1 + n] for n in needed], pyarrow.cpu_count())
                pieces = dict(zip(needed, loaded, strict=True))
                columns = [pieces[index % _PIECES].column(index // _PIECES) for index in indexes]
                return pyarrow.table(columns, schema=schema)
        return None

    def _keep_twin(self, whole: pyarrow.Table) -> None:
        def save(piece: pyarrow.Table) -> File:
            with self._store.local.temporary() as path:
                with pyarrow.ipc.new_file(os.fsdecode(path), piece.schema) as writer:
                    writer.write_table(piece)
                return self._store.local.adopt(path)

        places = range(whole.num_columns)
        pieces = [whole.select(places[first::_PIECES]) for first in places[:_PIECES]]
        files = in_parallel(save, [whole.schema.empty_table(), *pieces], pyarrow.cpu_count())
        derived.keep(self._storage, self._key(), *files)

    def _key(self) -> Derived:
        return Derived.of("arrow/3", self._refinement, self._file)
