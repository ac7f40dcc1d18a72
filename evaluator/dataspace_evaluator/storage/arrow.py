"""A stored table, as Arrow data."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

import pyarrow

from ..errors import DamagedError, NotFoundError, UnavailableError
from ..formats import tables
from ..refinements import Refinement
from ..tokens import File
from . import derived, transfer
from .contents import readable
from .derived import Derived
from .ranges import PART_SIZE
from .store import Store

TWIN_SIZES = range(16 << 20, 4 << 30)
"""Text of such a size is parsed once, and kept in Arrow's own format until the next `gc`."""


class StoredTable:
    def __init__(self, store: Store, file: File, refinement: Refinement) -> None:
        self._store, self._file, self._refinement = store, file, refinement

    def read(self, names: Sequence[str] | None) -> pyarrow.Table:
        if self._refinement.format == "parquet" or self._file.size not in TWIN_SIZES:
            return self.stream(names).read_all()
        if (whole := self._twin()) is None:
            whole = self.stream().read_all()
            with suppress(OSError, UnavailableError):  # On a full disk, it is only parsed again.
                self._keep_twin(whole)
        return whole.select(tables.selected(whole.schema, names)[0])

    def stream(self, names: Sequence[str] | None = None) -> pyarrow.RecordBatchReader:
        """In bounded memory. It raises at its end if the file turns out to be damaged."""

        def batches() -> Iterator[pyarrow.Schema | pyarrow.RecordBatch]:
            with ExitStack() as stack:
                if names and self._refinement.format == "parquet" and self._is_far():
                    stream = stack.enter_context(self._store.peek(self._file))
                    schema, found = tables.batches(stream, self._refinement, names)
                else:
                    transfer.fetch(self._store, [self._file])
                    path = stack.enter_context(readable(self._store, self._file))
                    schema, found = tables.batches(path, self._refinement, names)
                yield schema
                yield from found

        return pyarrow.RecordBatchReader.from_batches(next(rest := batches()), rest)

    def _is_far(self) -> bool:
        file = self._file
        return file.size > PART_SIZE and bool(
            not file.digest or self._store.missing_here([file.digest])
        )

    def _twin(self) -> pyarrow.Table | None:
        self._store.recall([self._file])
        if self._file.digest and (twin := derived.look_up(self._store, [self._key()])[0]):
            with suppress(DamagedError, NotFoundError):
                with readable(self._store, twin) as path:
                    mapped = pyarrow.memory_map(path)
                return pyarrow.ipc.open_file(mapped).read_all()
        return None

    def _keep_twin(self, whole: pyarrow.Table) -> None:
        with self._store.temporary() as path:
            with pyarrow.ipc.new_file(os.fsdecode(path), whole.schema) as writer:
                writer.write_table(whole)
            derived.keep(self._store, self._key(), self._store.adopt(path))

    def _key(self) -> Derived:
        return Derived.of("arrow/1", self._refinement, self._file)
