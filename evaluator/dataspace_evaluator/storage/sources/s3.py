"""Users' own objects in S3: sources, and the targets of `Copy`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from ...core import aws
from ...core.errors import NotFoundError, RunError
from ...model.artifacts import RemoteObject
from ..ranges import header_for
from ..s3 import operations
from .protocol import SourceChangedError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_GONE = ("PreconditionFailed", "412", "NoSuchKey", "NoSuchVersion", "404", "InvalidRange")


class S3Objects:
    """Reads remote objects in S3. It is safe to use from any thread."""

    def __init__(self) -> None:
        self._aws = aws.connect()
        self._public: set[str] = set()
        self._versions: dict[RemoteObject, str] = {}
        """The version id of each object that has been overwritten in a versioned bucket."""

    def look_up(self, url: str) -> RemoteObject:
        bucket, key = operations.split_url(url)
        with aws.tolerating("404"):
            if key:
                found = self._call("head_object", url, Key=key)
                return RemoteObject(url, found["ContentLength"], found["ETag"], _version_of(found))
        listed = self._call("list_objects_v2", url, Prefix=_as_prefix(key), MaxKeys=1)
        if listed.get("Contents"):
            raise RunError(f"`{url}` is a dir, not a file")
        raise NotFoundError(f"there is no file `{url}`", f"check what the bucket {bucket} holds")

    def listing(self, url: str) -> dict[str, RemoteObject]:
        """Return the objects under the URL, by their relative paths, without markers of folders."""
        bucket, key = operations.split_url(url)
        prefix = _as_prefix(key)
        found = {}
        page: dict[str, str] = {}
        while True:
            answer = self._call("list_objects_v2", url, Prefix=prefix, **page)
            for entry in answer.get("Contents", ()):
                name = entry["Key"]
                if not _is_marker(name, entry["Size"]):
                    source = RemoteObject(f"s3://{bucket}/{name}", entry["Size"], entry["ETag"])
                    found[name[len(prefix) :]] = source
            if not answer.get("IsTruncated"):
                break
            page = {"ContinuationToken": answer["NextContinuationToken"]}
        with suppress(aws.AwsDeniedError), aws.tolerating("404"):
            if key and not found and self._call("head_object", url, Key=key)["ContentLength"]:
                raise RunError(f"`{url}` is a file, not a dir")
        # Some tools mark a folder with an empty object of its very name.
        folders = {path[:n] for path in found for n, mark in enumerate(path) if mark == "/"}
        return {p: source for p, source in found.items() if source.size or p not in folders}

    def read(self, source: RemoteObject, start: int, end: int) -> Iterator[bytes]:
        def get(where: dict[str, str]) -> Iterator[bytes]:
            span = header_for(start, end)
            answer = self._call("get_object", source.url, Range=span, IfMatch=source.etag, **where)
            _require_same(source, answer)
            return operations.body_of(answer, source.url)

        return self._as_it_was(source, get)

    def confirm(self, source: RemoteObject) -> None:
        """Raise SourceChangedError unless the object's URL still gives the same object."""
        with aws.tolerating(*_GONE):
            key = operations.split_url(source.url)[1]
            _require_same(source, self._call("head_object", source.url, Key=key))
            return
        raise SourceChangedError.about(source)

    def copy(self, source: RemoteObject, url: str) -> None:
        def copy(where: dict[str, str]) -> None:
            found = self._call("head_object", source.url, **where)
            _require_same(source, found)
            original = {"Bucket": operations.split_url(source.url)[0], **where}
            if url != source.url or "VersionId" in where:  # S3 refuses to copy a key onto itself.
                operations.copy(original, url, source.etag)

        self._as_it_was(source, copy)

    def _as_it_was(self, source: RemoteObject, use: Callable[[dict[str, str]], Result]) -> Result:
        """Call `use` with the key and version that give the object as it was looked up.

        The current version is tried first, since asking for one by its id takes a further
        permission.
        """
        key = operations.split_url(source.url)[1]
        if source not in self._versions:
            with suppress(SourceChangedError), aws.tolerating(*_GONE):
                return use({"Key": key})
            log.info("%s has changed, so its old version is looked for", source.url)
            self._versions[source] = source.version or self._old_version(source, key)
        if version := self._versions.get(source):
            with suppress(aws.AwsDeniedError), aws.tolerating(*_GONE):
                return use({"Key": key, "VersionId": version})
        self._versions.pop(source, None)
        raise SourceChangedError.about(source)

    def _old_version(self, source: RemoteObject, key: str) -> str:
        """Return the id of the version that has the object's ETag, which a listing leaves out."""
        with suppress(aws.AwsDeniedError), aws.tolerating("NotImplemented"):
            answer = self._call("list_object_versions", source.url, Prefix=key)
            for old in answer.get("Versions", ()):
                if (old["Key"], old["ETag"], old["Size"]) == (key, source.etag, source.size):
                    return str(old["VersionId"])
        return ""

    def _call(self, operation: str, url: str, **params: Any) -> Any:
        """Make a request, anonymously if there are no credentials or the bucket refuses them."""
        bucket, what = operations.split_url(url)[0], f"read {url}"

        def anonymously() -> Any:
            with aws.explained(what):
                client = self._aws.client("s3", is_anonymous=True)
                return getattr(client, operation)(Bucket=bucket, **params)

        if bucket in self._public:
            with suppress(aws.AwsDeniedError):
                return anonymously()
        try:
            return self._aws.call(f"s3.{operation}", what, Bucket=bucket, **params)
        except (aws.AwsDeniedError, aws.AwsLoginError) as refusal:
            try:
                answer = anonymously()
            except aws.AwsError as error:
                if isinstance(error, aws.AwsNotFoundError):
                    raise
                raise refusal from None
        log.info("reading the public bucket %s without credentials", bucket)
        self._public.add(bucket)
        return answer


def _as_prefix(key: str) -> str:
    return f"{key}/" if key else ""


def _is_marker(key: str, size: int) -> bool:
    """Return whether an object only marks a folder."""
    return key.endswith("/") or (key.endswith("_$folder$") and not size)


def _version_of(answer: Any) -> str:
    return "" if answer.get("VersionId") in (None, "null") else str(answer["VersionId"])


def _require_same(source: RemoteObject, answer: Any) -> None:
    """Raise unless the answer is of the same object. Not every S3 service heeds `IfMatch`."""
    version = _version_of(answer)
    if answer["ETag"] != source.etag or (source.version and version != source.version):
        raise SourceChangedError.about(source)
