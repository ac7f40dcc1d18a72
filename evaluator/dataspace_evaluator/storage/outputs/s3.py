"""`Copy` to S3. Whatever is in S3 already is copied there, and never comes to this machine."""

import logging
import os

from ...core import aws
from ...core.activity import advance
from ...core.errors import RefusedError, RunError
from ...core.parallel import in_parallel
from ...model.artifacts import Artifact, Dir, File, path_segments
from ..blobs.shared import BLOBS, VERIFIED_AS
from ..blobs.tiered import TieredStore
from ..s3 import operations
from ..s3.bucket import Bucket
from ..sources.protocol import SourceChangedError

log = logging.getLogger(__name__)

_FILES_AT_ONCE = 8


def copy_to(store: TieredStore, artifact: Artifact, url: str) -> None:
    """Write a file at the URL, or a dir's files under it."""
    targets = {url: artifact} if isinstance(artifact, File) else _targets(artifact, url)
    if store.shared and any(f"{target}/".startswith(f"{store.shared.url}/") for target in targets):
        raise RefusedError(f"{url} is inside the repository", "copy it to some other prefix")
    if not all(operations.split_url(target)[1] for target in targets):
        raise RunError(f"`{url}` is a bucket, and the value is one file", "add a key to it")
    stored = [file.identity for file in targets.values() if not file.places]
    absent = store.shared.missing(stored) if store.shared else set(stored)

    def copy(target: str) -> None:
        file = targets[target]
        if file.remote and file.remote.url.startswith(operations.SCHEME):
            try:
                store.remote.readers.s3.copy(file.remote, target)
            except (SourceChangedError, aws.AwsDeniedError) as error:
                # The source may refuse the target's credentials, as a public bucket elsewhere does.
                log.info("uploading %s, since S3 cannot copy it: %s", target, error)
            else:
                advance(file.size)
                return
        is_shared = not file.places and file.identity not in absent
        if is_shared and _copy_blob(store, file, target):
            advance(file.size)
            return
        with store.open_verified(file) as stream:
            operations.upload(stream, file.size, target)
        advance(file.size)

    in_parallel(copy, targets, _FILES_AT_ONCE)


def _copy_blob(store: TieredStore, file: File, target: str) -> bool:
    """Copy a blob of the shared store within S3, or return False if it may be damaged."""
    assert store.shared
    bucket = store.shared.objects
    if not isinstance(bucket, Bucket):
        return False
    name = BLOBS + file.identity
    metadata, etag = bucket.metadata_and_etag(name)
    # S3 guards what it holds, so only another program's write, which drops the metadata, can damage
    # a blob. A blob from release 0.1 has no metadata either, and is read to be sure.
    is_as_uploaded = metadata.get(VERIFIED_AS) == file.identity
    if not (is_as_uploaded or store.shared.is_intact(file)):
        return False
    operations.copy({"Bucket": bucket.name, "Key": bucket.prefix + name}, target, etag)
    return True


def _targets(artifact: Dir, url: str) -> dict[str, File]:
    """Return the dir's files by the URLs that they are to have."""
    targets = {}
    for path, file in artifact.files.items():
        try:
            targets["/".join([url, *map(bytes.decode, path_segments(path))])] = file
        except UnicodeDecodeError:
            raise RunError(f"a key in S3 is UTF-8 text, and `{os.fsdecode(path)}` is not") from None
    if len(targets) < len(artifact.files):
        raise RunError("two of the dir's paths would be written to one key")
    return targets
