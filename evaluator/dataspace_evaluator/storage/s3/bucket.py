"""The objects under a store's prefix.

botocore can do all of it, and has the last word on retries and errors. The calls that are made by
the thousand go to obstore first, which takes a tenth of the time.
"""

import os
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice
from typing import Any, BinaryIO, TypeVar

import obstore
from obstore.exceptions import BaseError, GenericError
from obstore.store import S3Store

from ...core import aws
from ...core.activity import advance
from ...core.batching import batched
from ...core.errors import UnavailableError
from ...core.parallel import in_parallel
from ..blobs.shared import SharedBlobStore
from ..object_store import ObjectInfo
from ..ranges import PARTS_AT_ONCE, CutShortError, header_for
from ..retry import PAUSES_SECONDS
from . import operations

Result = TypeVar("Result")

_PAGE = 1000
_WORTH_A_PAGE = 20
"""How many look-ups one page of a listing has to save."""
_FIRST_PROCESS = os.getpid()
"""obstore's threads do not survive a fork, and it then hangs."""


class Bucket:
    """Safe to use from any thread. Names are relative to the prefix."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.name, prefix = operations.split_url(self.url)
        self.prefix = f"{prefix}/" if prefix else ""
        self.aws = aws.connect()

    def read(self, name: str) -> bytes | None:
        """None if it is not there."""
        with suppress(FileNotFoundError):
            return self._quickly(
                lambda store: bytes(store.get(self.prefix + name).bytes()),
                lambda: self._read_patiently(name),
            )
        return None

    def read_range(self, name: str, start: int, end: int) -> Iterator[bytes]:
        """Raises FileNotFoundError."""

        def quickly(store: S3Store) -> Iterator[Any]:
            return iter([memoryview(store.get_range(self.prefix + name, start=start, end=end))])

        return self._quickly(quickly, lambda: self._get(name, header_for(start, end)))

    def size(self, name: str) -> int | None:
        def slowly() -> int | None:
            with aws.tolerating("404"):
                return int(self._call("head_object", "read", name)["ContentLength"])
            return None

        with suppress(FileNotFoundError):
            return self._quickly(lambda store: store.head(self.prefix + name)["size"], slowly)
        return None

    def metadata_and_etag(self, name: str) -> tuple[dict[str, str], str]:
        """Both are empty if the object is not there."""
        with aws.tolerating("404"):
            found = self._call("head_object", "read", name)
            return {key.lower(): value for key, value in found["Metadata"].items()}, found["ETag"]
        return {}, ""

    def sizes(self, directory: str, names: Collection[str]) -> dict[str, int]:
        """Of those that exist. Where the names lie close together, listing beats asking."""
        left, found = sorted(names, reverse=True), {}
        while len(left) >= _WORTH_A_PAGE:
            page = self._page(directory, after=left[-1][:-1])
            listed, before = {entry.name: entry.size for entry in page}, len(left)
            while left and (len(page) < _PAGE or left[-1] <= page[-1].name):
                if (name := left.pop()) in listed:
                    found[name] = listed[name]
            if before - len(left) < _WORTH_A_PAGE:
                break
        asked = in_parallel(lambda name: self.size(directory + name), left)
        return found | {n: size for n, size in zip(left, asked, strict=True) if size is not None}

    def entries(self, directory: str) -> Iterator[ObjectInfo]:
        """In order, and named relative to the directory, which ends with a slash."""
        page = self._page(directory, after="")
        yield from page
        while len(page) == _PAGE:
            yield from (page := self._page(directory, page[-1].name))

    def write(self, name: str, data: bytes, metadata: dict[str, str] | None = None) -> None:
        key = self.prefix + name
        self._quickly(
            lambda store: store.put(key, data, attributes=metadata, use_multipart=False),
            lambda: self._call("put_object", "write", name, Body=data, Metadata=metadata or {}),
        )

    def create(self, name: str, data: bytes) -> bytes:
        """Write it unless it exists. Returns what is there afterwards."""

        def quickly(store: S3Store) -> bool:
            return bool(store.put(self.prefix + name, data, mode="create"))

        def slowly() -> bool:
            with aws.tolerating("PreconditionFailed", "ConditionalRequestConflict"):
                return bool(self._call("put_object", "write", name, Body=data, IfNoneMatch="*"))
            return False

        for pause in PAUSES_SECONDS:
            if self._quickly(quickly, slowly):
                return data
            if (found := self.read(name)) is not None:
                return found
            time.sleep(pause)  # A rival's write is still on its way, or it has just been deleted.
        raise UnavailableError(f"others keep writing to {self.url}/{name}", "try again")

    def upload(
        self, name: str, stream: BinaryIO, size: int, metadata: dict[str, str] | None = None
    ) -> None:
        part, context = operations.part_size(size), copy_context()

        def parts() -> Iterator[bytes]:
            while data := stream.read(part):
                context.run(advance, len(data))  # obstore reads on a thread of its own.
                yield data

        def quickly(store: S3Store) -> None:
            store.put(
                self.prefix + name,
                parts(),
                attributes=metadata,
                chunk_size=part,
                max_concurrency=PARTS_AT_ONCE,
            )

        def slowly() -> None:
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
            self._quickly(quickly, slowly)

    def delete(self, names: Collection[str]) -> None:
        self._delete([{"Key": self.prefix + name} for name in names])

    def erase(self, names: Collection[str]) -> None:
        """With the old versions that a bucket may keep, and any upload that was left half done."""

        def versions(key: str) -> list[dict[str, str]]:
            what, where = f"list the versions in {self.url}", {"Bucket": self.name, "Prefix": key}
            for upload in self.aws.each("s3.list_multipart_uploads", what, "Uploads", **where):
                with aws.tolerating("NoSuchUpload"):
                    ids = {"Bucket": self.name, "Key": key, "UploadId": upload["UploadId"]}
                    self.aws.call("s3.abort_multipart_upload", what, **ids)
            found = self.aws.each(
                "s3.list_object_versions", what, "[Versions, DeleteMarkers][]", **where
            )
            return [{"Key": key, "VersionId": v["VersionId"]} for v in found if v["Key"] == key]

        found = in_parallel(versions, [self.prefix + name for name in names])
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
        for batch in batched(objects, _PAGE):
            request = {"Objects": batch, "Quiet": True}
            for pause in (*PAUSES_SECONDS, None):
                answer = self.aws.call("s3.delete_objects", what, Bucket=self.name, Delete=request)
                # The request succeeds even if none of its objects could be deleted.
                if not (errors := answer.get("Errors")):
                    break
                if pause is None or errors[0]["Code"] not in ("InternalError", "SlowDown"):
                    raise UnavailableError(f"cannot {what}: {errors[0]['Message']}")
                time.sleep(pause)

    def _page(self, directory: str, after: str) -> list[ObjectInfo]:
        prefix = self.prefix + directory

        def quickly(store: S3Store) -> list[Any]:
            found = next(iter(store.list(prefix, offset=prefix + after, chunk_size=_PAGE)), [])
            return [(each["path"], each["size"], each["last_modified"]) for each in found]

        def slowly() -> list[Any]:
            where = {"Bucket": self.name, "Prefix": prefix, "StartAfter": prefix + after}
            fields = "Contents[].[Key, Size, LastModified]"
            found = self.aws.each("s3.list_objects_v2", f"list {self.url}", fields, **where)
            return list(islice(found, _PAGE))

        found = self._quickly(quickly, slowly)
        return [ObjectInfo(key[len(prefix) :], size, when.timestamp()) for key, size, when in found]

    def _read_patiently(self, name: str) -> bytes:
        for pause in PAUSES_SECONDS:
            with suppress(CutShortError):
                return b"".join(self._get(name))
            time.sleep(pause)
        return b"".join(self._get(name))

    def _get(self, name: str, span: str = "") -> Iterator[bytes]:
        with aws.tolerating("NoSuchKey"):
            answer = self._call("get_object", "read", name, **{"Range": span} if span else {})
            return operations.body_of(answer, f"{self.url}/{name}")
        raise FileNotFoundError(name)

    def _call(self, operation: str, verb: str, name: str, **params: Any) -> Any:
        where = {"Bucket": self.name, "Key": self.prefix + name}
        return self.aws.call(f"s3.{operation}", f"{verb} {self.url}", **where, **params)

    def _quickly(self, quick: Callable[[S3Store], Result], slow: Callable[[], Result]) -> Result:
        region = self.aws.bucket_regions.get(self.name, "")
        if os.getpid() == _FIRST_PROCESS and (store := _quick_store(self.aws, self.name, region)):
            try:
                return quick(store)
            except GenericError:
                self.aws.region_of(self.name)  # obstore follows no redirect to another region.
            except BaseError:
                pass
            except FileNotFoundError as error:
                # An upload is unknown if it was completed, and the answer to that was lost.
                if not re.search("NoSuchBucket|NoSuchUpload", str(error)):
                    raise
        return slow()


def bucket_of(shared: SharedBlobStore) -> Bucket:
    """Return the bucket of a shared store, for the features that only S3 has."""
    bucket = shared.objects
    assert isinstance(bucket, Bucket)
    return bucket


@lru_cache(16)
def _quick_store(connection: aws.Aws, bucket: str, region: str) -> S3Store | None:
    """Set up from what botocore made of the user's settings. None where obstore cannot follow."""

    def credentials() -> Any:
        found = connection.credentials()
        return {
            "access_key_id": found.access_key,
            "secret_access_key": found.secret_key,
            "token": found.token,
            "expires_at": datetime.now(UTC) + timedelta(minutes=6),
        }

    client = connection.client("s3", region).meta
    has_own_authority = connection.setting("ca_bundle") and client.endpoint_url.startswith("https:")
    if has_own_authority or not connection.credentials():
        return None
    endpoint, region = client.endpoint_url.rstrip("/"), client.region_name
    region = region.replace("aws-global", "us-east-1")
    ways: dict[str, Any] = {}
    if aws.is_amazon_s3(endpoint) and "." not in bucket:
        ways[f"https://{bucket}.s3.{region}.amazonaws.com"] = {"virtual_hosted_style_request": True}
    ways[f"{endpoint}/{bucket}"] = {"endpoint": endpoint, "virtual_hosted_style_request": False}
    for expected, address in ways.items():
        with suppress(BaseError):  # As where the system has no certificates. botocore has its own.
            store = S3Store(
                bucket,
                region=region,
                client_options={"allow_http": expected.startswith("http:"), "timeout": "120s"},
                retry_config={"max_retries": 2},
                credential_provider=credentials,
                **address,
            )
            # obstore reads AWS_ENDPOINT_URL and its like by rules of its own, which can lead to
            # another bucket. Signing a URL shows where it would go, and sends nothing.
            if obstore.sign(store, "GET", "k", timedelta(minutes=1)).startswith(f"{expected}/k?"):
                return store
    return None
