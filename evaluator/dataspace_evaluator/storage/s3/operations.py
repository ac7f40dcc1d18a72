"""What is done to any bucket, whether ours or a user's."""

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
"""Of an upload. None but the last may be under 5 MiB."""
_COPIED_WHOLE = 256 << 20
"""S3 copies up to 5 GiB in one request, but parts go in parallel."""


def split_url(url: str) -> tuple[str, str]:
    """The key is taken as it is written, as the `aws` command takes it."""
    bucket, _, key = url.removeprefix(SCHEME).partition("/")
    if not (url.startswith(SCHEME) and bucket):
        raise UsageError(f"`{url}` names no bucket", "write `s3://BUCKET/KEY`")
    return bucket, key


def part_size(size: int) -> int:
    return max(2 * PART_SIZE, -(-size // MAX_PARTS))


def body_of(response: Any, url: str) -> Iterator[bytes]:
    """botocore tries a request again only until its answer starts."""
    try:
        with response["Body"]:
            yield from response["Body"].iter_chunks(CHUNK_SIZE)
    except (botocore.exceptions.BotoCoreError, urllib3.exceptions.HTTPError, OSError):
        raise CutShortError(f"the download of {url} keeps breaking off", "try again") from None


def upload(stream: BinaryIO, size: int, url: str, metadata: dict[str, str] | None = None) -> None:
    """If reading the stream raises, even at its very end, nothing is written."""
    config = TransferConfig(
        multipart_chunksize=part_size(size), max_in_memory_upload_chunks=PARTS_AT_ONCE
    )

    def send(client: Any) -> None:
        stream.seek(0)
        with TransferManager(client, config) as manager:
            manager.upload(_InOrder(stream), *split_url(url), {"Metadata": metadata or {}}).result()

    aws.connect().using("s3", f"write {url}", send)


def copy(original: dict[str, str], url: str, etag: str = "") -> None:
    """Within S3, so that no byte comes here."""
    config = TransferConfig(multipart_threshold=_COPIED_WHOLE, multipart_chunksize=_COPIED_WHOLE)
    conditions = {"CopySourceIfMatch": etag} if etag else {}

    def send(client: Any) -> None:
        try:
            with TransferManager(client, config) as manager:
                manager.copy(original, *split_url(url), conditions).result()
        except S3CopyFailedError as error:
            raise error.__context__ or error from None  # It hides that a part's condition failed.

    aws.connect().using("s3", f"copy {SCHEME}{original['Bucket']}/{original['Key']} to {url}", send)


class _InOrder:
    """Hides that a stream can seek, so that it is read through once."""

    def __init__(self, stream: BinaryIO) -> None:
        self.read = stream.read
