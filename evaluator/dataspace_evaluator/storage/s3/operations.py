"""Transfers with botocore, to and from any bucket: the shared store's or a user's."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import botocore.exceptions
import urllib3
from s3transfer.exceptions import S3CopyFailedError
from s3transfer.manager import TransferConfig, TransferManager

from ...core import aws
from ...core.digests import CHUNK_SIZE
from ...core.errors import UsageError
from ..ranges import PART_SIZE, PARTS_AT_ONCE, CutShortError

SCHEME = "s3://"
MAX_PARTS = 10_000
"""The most parts that an upload may have. None but the last may be under 5 MiB."""
_COPY_PART_BYTES = 256 << 20
"""S3 copies up to 5 GiB in one request, but parts go in parallel."""


def split_url(url: str) -> tuple[str, str]:
    """Return a URL's bucket and key. The key is not unescaped, just as for the `aws` command."""
    bucket, _, key = url.removeprefix(SCHEME).partition("/")
    if not (url.startswith(SCHEME) and bucket):
        raise UsageError(f"`{url}` names no bucket", "write `s3://BUCKET/KEY`")
    return bucket, key


def part_size(size: int) -> int:
    """Return the size in bytes of each part of an upload of this size."""
    return max(2 * PART_SIZE, -(-size // MAX_PARTS))


def body_of(response: Any, url: str) -> Iterator[bytes]:
    """Yield a response's bytes, or raise CutShortError. botocore does not retry a broken body."""
    try:
        with response["Body"]:
            yield from response["Body"].iter_chunks(CHUNK_SIZE)
    except (botocore.exceptions.BotoCoreError, urllib3.exceptions.HTTPError, OSError) as error:
        raise CutShortError(f"the download of {url} keeps breaking off", "try again") from error


def upload(stream: BinaryIO, size: int, url: str, metadata: dict[str, str] | None = None) -> None:
    """Write a stream at the URL. If reading it raises, even at its end, nothing is written."""
    config = TransferConfig(
        multipart_chunksize=part_size(size), max_in_memory_upload_chunks=PARTS_AT_ONCE
    )

    def send(client: Any) -> None:
        stream.seek(0)
        with TransferManager(client, config) as manager:
            manager.upload(_InOrder(stream), *split_url(url), {"Metadata": metadata or {}}).result()

    aws.connect().using("s3", f"write {url}", send)


def copy(original: dict[str, str], url: str, etag: str = "") -> None:
    """Copy an object within S3, so that none of its bytes come to this machine."""
    config = TransferConfig(
        multipart_threshold=_COPY_PART_BYTES, multipart_chunksize=_COPY_PART_BYTES
    )
    conditions = {"CopySourceIfMatch": etag} if etag else {}

    def send(client: Any) -> None:
        try:
            with TransferManager(client, config) as manager:
                manager.copy(original, *split_url(url), conditions).result()
        except S3CopyFailedError as error:
            # s3transfer's own error hides that a part's condition failed.
            raise error.__context__ or error from None

    aws.connect().using("s3", f"copy {SCHEME}{original['Bucket']}/{original['Key']} to {url}", send)


class _InOrder:
    """A view of a stream that cannot seek, so that an upload reads it through once."""

    def __init__(self, stream: BinaryIO) -> None:
        self.read = stream.read
