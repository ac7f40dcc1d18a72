"""Records as small objects, beside the blobs."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import msgpack

from ...core.batching import batched
from ...core.digests import Digest
from ...core.parallel import in_parallel
from ...model.execs import CacheEntry
from ..blobs.s3 import S3Repository
from .sqlite import read_record

RECORDS = "records/"

_FEW = 20


class S3ActionCache:
    def __init__(self, repository: S3Repository) -> None:
        self._repository = repository

    def get(self, keys: Collection[Digest]) -> dict[Digest, CacheEntry]:
        if len(keys) >= _FEW:
            keys = list(map(Digest, self._repository.bucket.sizes(RECORDS, keys)))
        return {record.key: record for record in in_parallel(self._read, keys) if record}

    def put(self, records: Sequence[CacheEntry], *, replace: bool = False) -> list[CacheEntry]:
        def put_one(record: CacheEntry) -> CacheEntry:
            name, data, bucket = (
                RECORDS + record.key,
                msgpack.encode(record),
                self._repository.bucket,
            )
            if not replace and (first := read_record(record.key, bucket.create(name, data))):
                return first
            bucket.write(name, data)
            return record

        return in_parallel(put_one, records)

    def delete(self, keys: Collection[Digest]) -> None:
        """Old versions too, since a record holds its script."""
        self._repository.bucket.erase([RECORDS + key for key in keys])

    def scan(self) -> Iterator[tuple[Digest, CacheEntry | None]]:
        keys = (Digest(entry.name) for entry in self._repository.bucket.entries(RECORDS))
        for batch in batched(keys, 1000):
            yield from zip(batch, in_parallel(self._read, batch), strict=True)

    def _read(self, key: Digest) -> CacheEntry | None:
        return read_record(key, self._repository.bucket.read(RECORDS + key) or b"")
