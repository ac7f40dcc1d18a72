"""Reading a stored table as Arrow data."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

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

log = logging.getLogger(__name__)

ARROW_COPY_SIZES = range(16 << 20, 4 << 30)
"""Text of such a size in bytes is parsed once, and its Arrow copy is kept until the next `gc`."""

_PIECES = 16
"""An Arrow copy is a file for the schema, and up to this many that take the columns in turn.

Only the pieces that are needed are verified, and several at once.
"""


class StoredTable:
    """A file that is a table, in any of the formats that a refinement can name."""

    def __init__(self, storage: Storage, file: File, refinement: Refinement) -> None:
        self._storage = storage
        self._store = storage.blobs
        self._file = file
        self._refinement = refinement

    def read(self, names: Sequence[str] | None, *, with_metadata: bool = False) -> pyarrow.Table:
        """Return the named columns, or all of them.

        Without a Parquet file's metadata, no library turns a column into an index.
        """
        if not self._may_have_arrow_copy:
            return self._parse(names, with_metadata=with_metadata).read_all()
        if (arrow_copy := self._read_arrow_copy(names)) is not None:
            return arrow_copy
        parsed = self._parse(None)
        indexes, _ = tables.select_columns(parsed.schema, names)
        whole = parsed.read_all()
        try:
            self._keep_arrow_copy(whole)
        except (OSError, UnavailableError) as error:
            log.info("cannot keep an Arrow copy, so the table will be parsed again: %s", error)
        return whole.select(indexes)

    def stream(self, names: Sequence[str] | None = None) -> pyarrow.RecordBatchReader:
        """Return a reader that uses bounded memory. It may report damage only at its end."""
        arrow_copy = self._read_arrow_copy(names) if self._may_have_arrow_copy else None
        return self._parse(names) if arrow_copy is None else arrow_copy.to_reader()

    def _parse(
        self, names: Sequence[str] | None, *, with_metadata: bool = False
    ) -> pyarrow.RecordBatchReader:
        def batches() -> Iterator[pyarrow.Schema | pyarrow.RecordBatch]:
            with ExitStack() as stack:
                if (
                    names
                    and self._refinement.format == "parquet"
                    and self._is_large_and_not_local()
                ):
                    stream = stack.enter_context(self._store.open_ranged(self._file))
                    schema, found = tables.read_batches(stream, self._refinement, names)
                else:
                    transfer.fetch(self._store, [self._file])
                    path = stack.enter_context(readable(self._store, self._file))
                    schema, found = tables.read_batches(path, self._refinement, names)
                yield schema if with_metadata else schema.remove_metadata()
                yield from found

        schema_then_batches = batches()
        schema = next(schema_then_batches)
        return pyarrow.RecordBatchReader.from_batches(schema, schema_then_batches)

    def _is_large_and_not_local(self) -> bool:
        file = self._file
        return file.size > PART_SIZE and bool(
            not file.digest or self._store.local.missing([file.digest])
        )

    @property
    def _may_have_arrow_copy(self) -> bool:
        return self._refinement.format != "parquet" and self._file.size in ARROW_COPY_SIZES

    def _read_arrow_copy(self, names: Sequence[str] | None) -> pyarrow.Table | None:
        def load(piece: File) -> pyarrow.Table:
            with readable(self._store, piece) as path:
                mapped = pyarrow.memory_map(path)
            return pyarrow.ipc.open_file(mapped).read_all()

        self._store.remote.fill_known_digests([self._file])
        if self._file.digest and (kept := derived.look_up(self._storage, [self._key()])[0]):
            try:
                indexes, schema = tables.select_columns(load(kept[0]).schema, names)
                needed = list({index % _PIECES for index in indexes})
                loaded = in_parallel(load, [kept[1 + n] for n in needed], pyarrow.cpu_count())
                pieces = dict(zip(needed, loaded, strict=True))
                columns = [pieces[index % _PIECES].column(index // _PIECES) for index in indexes]
                return pyarrow.table(columns, schema=schema)
            except (DamagedError, NotFoundError) as error:
                log.info("cannot read a table's Arrow copy, so it is parsed again: %s", error)
        return None

    def _keep_arrow_copy(self, whole: pyarrow.Table) -> None:
        def save(piece: pyarrow.Table) -> File:
            with self._store.local.temporary() as path:
                with pyarrow.ipc.new_file(os.fsdecode(path), piece.schema) as writer:
                    writer.write_table(piece)
                return self._store.local.adopt(path)

        indexes = range(whole.num_columns)
        pieces = [whole.select(indexes[first::_PIECES]) for first in indexes[:_PIECES]]
        files = in_parallel(save, [whole.schema.empty_table(), *pieces], pyarrow.cpu_count())
        derived.keep(self._storage, self._key(), *files)

    def _key(self) -> Derived:
        return Derived.of("arrow/3", self._refinement, self._file)
