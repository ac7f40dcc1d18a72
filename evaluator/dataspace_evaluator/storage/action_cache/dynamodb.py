"""Records in a DynamoDB table whose key is the string `key`."""

import time
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import msgpack

from ...core import aws
from ...core.batching import batched
from ...core.digests import Digest
from ...core.errors import UnavailableError
from ...core.parallel import in_parallel
from ...model.execs import CacheEntry
from ..blobs.s3 import TABLE, S3Repository
from ..ranges import PAUSES
from .s3 import S3ActionCache
from .sqlite import read_record

SCHEME = "dynamodb://"
MAX_SIZE = 350_000
"""An item may be 400 KB. For a larger record it only says that the bucket has it."""

_READ_AT_ONCE = 100


class DynamoActionCache:
    def __init__(self, url: str, repository: S3Repository) -> None:
        self._url, self._table = url, url.removeprefix(SCHEME)
        self._repository, self._overflow = repository, S3ActionCache(repository)
        self._has_signed = False
        self._aws = aws.connect()

    def get(self, keys: Collection[Digest]) -> dict[Digest, CacheEntry]:
        batches = in_parallel(self._items, batched(set(keys), _READ_AT_ONCE), 8)
        found = (self._record(item) for batch in batches for item in batch)
        return {record.key: record for record in found if record}

    def put(self, records: Sequence[CacheEntry], *, replace: bool = False) -> list[CacheEntry]:
        if records and not self._has_signed:
            self._repository.bucket.create(TABLE, self._url.encode())
            self._has_signed = True
        return in_parallel(lambda record: self._put(record, replace=replace), records)

    def delete(self, keys: Collection[Digest]) -> None:
        in_parallel(lambda key: self._call("delete_item", Key={"key": {"S": key}}), keys)
        self._overflow.delete(keys)

    def scan(self) -> Iterator[tuple[Digest, CacheEntry | None]]:
        table = {"TableName": self._table, "ConsistentRead": True}
        for item in self._aws.each("dynamodb.scan", f"read {self._url}", "Items", **table):
            if "record" in item:
                yield item["key"]["S"], self._record(item)
        yield from self._overflow.scan()

    def _put(self, record: CacheEntry, *, replace: bool) -> CacheEntry:
        item: dict[str, Any] = {"key": {"S": record.key}}
        if len(data := zlib.compress(msgpack.encode(record), 1)) <= MAX_SIZE:
            item["record"] = {"B": data}
        else:
            [record] = self._overflow.put([record], replace=replace)
        if not replace:
            with aws.tolerating("ConditionalCheckFailedException"):
                is_new = {"ConditionExpression": "attribute_not_exists(#key)"}
                self._call(
                    "put_item", Item=item, ExpressionAttributeNames={"#key": "key"}, **is_new
                )
                return record
            if first := self.get([record.key]).get(record.key):
                return first
        self._call("put_item", Item=item)
        return record

    def _items(self, keys: list[Digest]) -> list[Any]:
        """An answer may leave keys out, when throttled or past 1 MB of one partition."""
        left = {
            self._table: {"Keys": [{"key": {"S": key}} for key in keys], "ConsistentRead": True}
        }
        items: list[Any] = []
        pauses = iter(PAUSES)
        while pause := next(pauses, None):
            answer = self._aws.call(
                "dynamodb.batch_get_item", f"read {self._url}", RequestItems=left
            )
            if found := answer["Responses"].get(self._table):
                items, pauses = items + found, iter(PAUSES)
            if not (left := answer.get("UnprocessedKeys")):
                return items
            time.sleep(pause)
        raise UnavailableError(f"{self._url} is being throttled", "raise the table's capacity")

    def _record(self, item: Any) -> CacheEntry | None:
        key = item["key"]["S"]
        if "record" not in item:
            return self._overflow.get([key]).get(key)
        with suppress(zlib.error, KeyError):
            return read_record(key, zlib.decompress(item["record"]["B"]))
        return None

    def _call(self, operation: str, **params: Any) -> Any:
        what = f"write {self._url}"
        return self._aws.call(f"dynamodb.{operation}", what, TableName=self._table, **params)
