"""The `ObjectStore` of a shared store in S3.

Requests that are made by the thousand go to obstore first, which takes a tenth of botocore's time.
botocore makes the others, and repeats any that fail, so it decides on retries and error messages.
obstore cannot do it all: it hangs after a fork, takes no CA bundle, and lists no object versions.
"""

import logging
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from contextvars import ContextVar, copy_context
from itertools import islice
from typing import Any, BinaryIO, TypeVar

from obstore.exceptions import BaseError, GenericError
from obstore.store import S3Store

from ...core import aws
from ...core.activity import advance
from ...core.batching import batched
from ...core.errors import UnavailableError, UsageError
from ...core.parallel import in_parallel
from ..blobs.shared import SharedBlobStore
from ..object_store import ObjectInfo
from ..ranges import PARTS_AT_ONCE, CutShortError, header_for
from ..retry import Backoff, retrying
from . import operations
from .obstore_client import obstore_client

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_PAGE_KEYS = 1000
_MIN_LOOKUPS_PER_PAGE = 20
"""Listing goes on for as long as each page saves this many requests for single objects."""
_FIRST_PROCESS = os.getpid()
"""obstore's threads do not survive a fork, and it then hangs."""
_is_inside_obstore = ContextVar("is_inside_obstore", default=False)
"""Whether obstore is waiting for this code to read an upload's stream. It cannot be reentered."""


class Bucket:
    """The objects under a prefix of a bucket, by their names relative to the prefix."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.name, prefix = operations.split_url(self.url)
        self.prefix = f"{prefix}/" if prefix else ""
        self.aws = aws.connect()

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self._either(
                lambda store: bytes(store.get(self.prefix + name).bytes()),
                lambda: retrying(lambda: b"".join(self._get(name)), CutShortError),
            )
        return None

    def read_range(self, name: str, start: int, end: int) -> Iterator[bytes]:
        def with_obstore(store: S3Store) -> Iterator[Any]:
            return iter([memoryview(store.get_range(self.prefix + name, start=start, end=end))])

        return self._either(with_obstore, lambda: self._get(name, header_for(start, end)))

    def size(self, name: str) -> int | None:
        def with_botocore() -> int | None:
            with aws.tolerating("404"):
                return int(self._call("head_object", "read", name)["ContentLength"])
            return None

        with suppress(FileNotFoundError):
            return self._either(lambda store: store.head(self.prefix + name)["size"], with_botocore)
        return None

    def metadata_and_etag(self, name: str) -> tuple[dict[str, str], str]:
        """Return the object's metadata and ETag, both of which are empty if it is absent."""
        with aws.tolerating("404"):
            found = self._call("head_object", "read", name)
            return {key.lower(): value for key, value in found["Metadata"].items()}, found["ETag"]
        return {}, ""

    def sizes(self, directory: str, names: Collection[str]) -> dict[str, int]:
        """Return the sizes of those present, by listing wherever their names lie close together."""
        remaining = sorted(names, reverse=True)
        found = {}
        while len(remaining) >= _MIN_LOOKUPS_PER_PAGE:
            page = self._page(directory, after=remaining[-1][:-1])
            listed = {entry.name: entry.size for entry in page}
            count_before = len(remaining)
            while remaining and (len(page) < _PAGE_KEYS or remaining[-1] <= page[-1].name):
                name = remaining.pop()
                if name in listed:
                    found[name] = listed[name]
            if count_before - len(remaining) < _MIN_LOOKUPS_PER_PAGE:
                break
        sizes = in_parallel(lambda name: self.size(directory + name), remaining)
        return found | {n: s for n, s in zip(remaining, sizes, strict=True) if s is not None}

    def entries(self, directory: str) -> Iterator[ObjectInfo]:
        page = self._page(directory, after="")
        yield from page
        while len(page) == _PAGE_KEYS:
            page = self._page(directory, page[-1].name)
            yield from page

    def write(self, name: str, data: bytes, metadata: dict[str, str] | None = None) -> None:
        key = self.prefix + name
        self._either(
            lambda store: store.put(key, data, attributes=metadata, use_multipart=False),
            lambda: self._call("put_object", "write", name, Body=data, Metadata=metadata or {}),
        )

    def create(self, name: str, data: bytes) -> bytes:
        def with_obstore(store: S3Store) -> bool:
            return bool(store.put(self.prefix + name, data, mode="create"))

        def with_botocore() -> bool:
            with aws.tolerating("PreconditionFailed", "ConditionalRequestConflict"):
                return bool(self._call("put_object", "write", name, Body=data, IfNoneMatch="*"))
            return False

        backoff = Backoff()
        while not self._either(with_obstore, with_botocore):
            if (found := self.read(name)) is not None:
                return found
            # Another writer's request is still on its way, or its object has just been deleted.
            cause = f"others keep writing to {self.url}/{name}"
            backoff.wait_or_raise(UnavailableError(cause, "try again"))
        return data

    def upload(
        self, name: str, stream: BinaryIO, size: int, metadata: dict[str, str] | None = None
    ) -> None:
        part = operations.part_size(size)
        context = copy_context()  # obstore may read the stream on a thread of its own.
        context.run(_is_inside_obstore.set, True)

        def parts() -> Iterator[bytes]:
            while data := context.run(stream.read, part):
                context.run(advance, len(data))
                yield data

        def with_obstore(store: S3Store) -> None:
            store.put(
                self.prefix + name,
                parts(),
                attributes=metadata,
                chunk_size=part,
                max_concurrency=PARTS_AT_ONCE,
            )

        def with_botocore() -> None:
            advance(0)
            try:
                operations.upload(stream, size, f"{self.url}/{name}", metadata)
            except aws.AwsNotFoundError as error:
                if error.code != "NoSuchUpload" or self.size(name) != size:
                    raise

        if size <= part:
            self.write(name, stream.read(), metadata)
            advance(size)
        else:
            self._either(with_obstore, with_botocore)

    def delete(self, names: Collection[str]) -> None:
        self._delete([{"Key": self.prefix + name} for name in names])

    def erase(self, names: Collection[str]) -> None:
        def abort_uploads_and_list_versions(key: str) -> list[dict[str, str]]:
            what = f"list the versions in {self.url}"
            where = {"Bucket": self.name, "Prefix": key}
            for upload in self.aws.each("s3.list_multipart_uploads", what, "Uploads", **where):
                with aws.tolerating("NoSuchUpload"):
                    ids = {"Bucket": self.name, "Key": key, "UploadId": upload["UploadId"]}
                    self.aws.call("s3.abort_multipart_upload", what, **ids)
            found = self.aws.each(
                "s3.list_object_versions", what, "[Versions, DeleteMarkers][]", **where
            )
            return [{"Key": key, "VersionId": v["VersionId"]} for v in found if v["Key"] == key]

        found = in_parallel(abort_uploads_and_list_versions, [self.prefix + name for name in names])
        self._delete([version for each in found for version in each])

    def signed_url(self, name: str, seconds: int) -> str:
        where = {"Bucket": self.name, "Key": self.prefix + name}
        with aws.explained(f"sign a URL for {self.url}"):
            # Otherwise the URL has S3's global host, which newer regions refuse.
            is_amazon = aws.is_amazon_s3(self.aws.client("s3").meta.endpoint_url)
            region = self.aws.region_of(self.name)
            client = self.aws.client("s3", region, is_virtual_hosted=is_amazon)
            return str(client.generate_presigned_url("get_object", where, seconds))

    def _delete(self, objects: list[dict[str, str]]) -> None:
        what = f"delete from {self.url}"
        for batch in batched(objects, _PAGE_KEYS):
            request = {"Objects": batch, "Quiet": True}
            backoff = Backoff()
            while True:
                answer = self.aws.call("s3.delete_objects", what, Bucket=self.name, Delete=request)
                # The request succeeds even if none of its objects could be deleted.
                if not (errors := answer.get("Errors")):
                    break
                error = UnavailableError(f"cannot {what}: {errors[0]['Message']}")
                if errors[0]["Code"] not in ("InternalError", "SlowDown"):
                    raise error
                backoff.wait_or_raise(error)

    def _page(self, directory: str, after: str) -> list[ObjectInfo]:
        prefix = self.prefix + directory

        def with_obstore(store: S3Store) -> list[Any]:
            found = next(iter(store.list(prefix, offset=prefix + after, chunk_size=_PAGE_KEYS)), [])
            return [(each["path"], each["size"], each["last_modified"]) for each in found]

        def with_botocore() -> list[Any]:
            where = {"Bucket": self.name, "Prefix": prefix, "StartAfter": prefix + after}
            fields = "Contents[].[Key, Size, LastModified]"
            found = self.aws.each("s3.list_objects_v2", f"list {self.url}", fields, **where)
            return list(islice(found, _PAGE_KEYS))

        found = self._either(with_obstore, with_botocore)
        return [ObjectInfo(key[len(prefix) :], size, when.timestamp()) for key, size, when in found]

    def _get(self, name: str, span: str = "") -> Iterator[bytes]:
        with aws.tolerating("NoSuchKey"):
            answer = self._call("get_object", "read", name, **{"Range": span} if span else {})
            return operations.body_of(answer, f"{self.url}/{name}")
        raise FileNotFoundError(name)

    def _call(self, operation: str, verb: str, name: str, **params: Any) -> Any:
        where = {"Bucket": self.name, "Key": self.prefix + name}
        return self.aws.call(f"s3.{operation}", f"{verb} {self.url}", **where, **params)

    def _either(
        self, with_obstore: Callable[[S3Store], Result], with_botocore: Callable[[], Result]
    ) -> Result:
        """Make a request with obstore, or with botocore if obstore fails or cannot be used."""
        region = self.aws.bucket_regions.get(self.name, "")
        is_usable = os.getpid() == _FIRST_PROCESS and not _is_inside_obstore.get()
        if is_usable and (store := obstore_client(self.aws, self.name, region)):
            try:
                return with_obstore(store)
            except BaseError as error:
                # The message is left out, since it may quote the request's headers.
                log.debug("repeating a request with botocore after %s", type(error).__name__)
                if isinstance(error, GenericError):
                    self.aws.region_of(self.name)  # obstore follows no redirect to another region.
            except FileNotFoundError as error:
                # An upload is unknown if it was completed, and the answer to that was lost.
                if not re.search("NoSuchBucket|NoSuchUpload", str(error)):
                    raise
        return with_botocore()


def bucket_of(shared: SharedBlobStore) -> Bucket:
    """Return the bucket of a shared store, for the features that only S3 has."""
    bucket = shared.objects
    if not isinstance(bucket, Bucket):
        raise UsageError(f"{shared.url} is not in S3", "set DATASPACE_REPOSITORY to a bucket")
    return bucket
