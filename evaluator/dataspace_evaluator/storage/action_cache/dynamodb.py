"""The action cache in a DynamoDB table, whose key is the string `key`."""

import logging
import zlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from msgspec import msgpack

from ...core import aws
from ...core.batching import batched
from ...core.digests import Digest
from ...core.errors import UnavailableError
from ...core.parallel import in_parallel
from ...model.execs import CacheEntry
from ..blobs.shared import SharedBlobStore
from ..retry import Backoff
from .protocol import decode_entry
from .shared import SharedActionCache, note_external_cache

log = logging.getLogger(__name__)

SCHEME = "dynamodb://"
MAX_SIZE = 350_000
"""An item may have 400 KB. A larger entry goes to the shared store, and its item is only a key."""

_KEYS_PER_REQUEST = 100
_REQUESTS_AT_ONCE = 8


class DynamoActionCache:
    """An `ActionCache` whose entries are the items of a table."""

    def __init__(self, url: str, shared: SharedBlobStore) -> None:
        self._url = url
        self._table = url.removeprefix(SCHEME)
        self._shared = shared
        self._overflow = SharedActionCache(shared)
        self._is_noted_in_store = False
        self._aws = aws.connect()

    def get(self, keys: Collection[Digest]) -> dict[Digest, CacheEntry]:
        requests = batched(set(keys), _KEYS_PER_REQUEST)
        batches = in_parallel(self._read_items, requests, _REQUESTS_AT_ONCE)
        found = (self._entry_in(item) for batch in batches for item in batch)
        return {entry.key: entry for entry in found if entry}

    def put(self, entries: Sequence[CacheEntry], *, replace: bool = False) -> list[CacheEntry]:
        if entries and not self._is_noted_in_store:
            note_external_cache(self._shared, self._url)
            self._is_noted_in_store = True
        return in_parallel(lambda entry: self._put(entry, replace=replace), entries)

    def delete(self, keys: Collection[Digest]) -> None:
        in_parallel(lambda key: self._write("delete_item", Key={"key": {"S": key}}), keys)
        self._overflow.delete(keys)

    def scan(self) -> Iterator[tuple[Digest, CacheEntry | None]]:
        table = {"TableName": self._table, "ConsistentRead": True}
        for item in self._aws.each("dynamodb.scan", f"read {self._url}", "Items", **table):
            if "record" in item:
                yield item["key"]["S"], self._entry_in(item)
        yield from self._overflow.scan()

    def _put(self, entry: CacheEntry, *, replace: bool) -> CacheEntry:
        item: dict[str, Any] = {"key": {"S": entry.key}}
        data = zlib.compress(msgpack.encode(entry), 1)
        if len(data) <= MAX_SIZE:
            item["record"] = {"B": data}
        else:
            [entry] = self._overflow.put([entry], replace=replace)
        if not replace:
            with aws.tolerating("ConditionalCheckFailedException"):
                self._write(
                    "put_item",
                    Item=item,
                    ExpressionAttributeNames={"#key": "key"},
                    ConditionExpression="attribute_not_exists(#key)",
                )
                return entry
            if standing := self.get([entry.key]).get(entry.key):
                return standing
        self._write("put_item", Item=item)
        return entry

    def _read_items(self, keys: list[Digest]) -> list[Any]:
        wanted = [{"key": {"S": key}} for key in keys]
        unread = {self._table: {"Keys": wanted, "ConsistentRead": True}}
        items: list[Any] = []
        backoff = Backoff()
        # An answer leaves keys out when it is throttled, or past 1 MB of one partition.
        while True:
            what = f"read {self._url}"
            answer = self._aws.call("dynamodb.batch_get_item", what, RequestItems=unread)
            if found := answer["Responses"].get(self._table):
                items += found
                backoff.reset()
            if not (unread := answer.get("UnprocessedKeys")):
                return items
            cause = f"{self._url} is being throttled"
            backoff.wait_or_raise(UnavailableError(cause, "raise the table's capacity"))

    def _entry_in(self, item: Any) -> CacheEntry | None:
        key = item["key"]["S"]
        if "record" not in item:
            return self._overflow.get([key]).get(key)
        try:
            return decode_entry(key, zlib.decompress(item["record"]["B"]))
        except (zlib.error, KeyError):
            log.debug("the entry %s in %s is damaged", key, self._url, exc_info=True)
            return None

    def _write(self, operation: str, **params: Any) -> Any:
        what = f"write {self._url}"
        return self._aws.call(f"dynamodb.{operation}", what, TableName=self._table, **params)
