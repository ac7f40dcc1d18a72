"""Moving whole artifacts into a blob store, and out of wherever their bytes are.

What leaves is verified on the way, and is always a copy.
"""

import io
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from ...core.batching import batched
from ...core.digests import Digest, digest_of, with_algorithm
from ...core.errors import DamagedError, RunError
from ...model import artifact_json
from ...model.artifacts import (
    Artifact,
    ArtifactRef,
    Dir,
    File,
    Inline,
    files_of,
    path_segments,
    remote_files_in,
)
from ..sources.stat_cache import StatCache
from ..streams import create, hashed_copy
from .damage import discard, require_intact
from .protocol import BlobStore
from .tiered import TieredStore

PRELOAD_COUNT = 64
"""The number of small blobs that are read in one query, and that a starting exec has in memory."""

_MIN_CHECK_COST_BYTES = 64 << 10


# Reading


def read_blob(store: BlobStore, digest: Digest) -> bytes:
    """Return a blob's verified bytes."""
    with store.open(digest) as stream:
        data = stream.read()
    if digest_of(data) != digest:
        raise discard(store, File(len(data), digest))
    return data


def copy_file(store: TieredStore, file: File, write: Callable[[bytes], object]) -> None:
    """Pass the file's bytes to `write`, and raise at the end if they were not the right ones."""
    with store.open_file(file) as stream:
        if not hashed_copy(stream, write).has_bytes_of(file):
            raise store.report_mismatch(file)


def check(store: BlobStore, files: Iterable[File], budget: int) -> None:
    """Raise now for damage that would otherwise show when it is too late to rebuild the file.

    Read no more than `budget` bytes, counting each file as at least 64 KiB.
    """
    for file in files:
        budget -= max(file.size, _MIN_CHECK_COST_BYTES)
        if budget < 0:
            return
        if not file.places:
            require_intact(store, file)


def fetch(store: TieredStore, files: Collection[File]) -> None:
    """Bring the files onto this machine durably, and raise if any cannot be had."""
    store.prefetch(files)
    for file in files:
        store.open_file(file).close()
    store.sync()


def load(store: BlobStore, stored: ArtifactRef, *, with_digests: bool = False) -> Artifact:
    """Return the artifact that a reference stands for, reading its index if it has one."""
    if not stored.is_index:
        return File(stored.size, stored.digest, (), stored.suffix, stored.name)
    data = read_blob(store, stored.digest)
    try:
        if not stored.has_remote_files:
            listed = Dir.from_listing(data)
            listed.attributes = stored.attributes
            return listed
        artifact = artifact_json.decode(data, with_digests=with_digests)
        if isinstance(artifact, File) != (stored.kind == "file"):
            raise _not_an_index(stored)
        return artifact.named_like(stored) if isinstance(artifact, File) else artifact
    except ValueError as error:
        raise _not_an_index(stored) from error


def _not_an_index(stored: ArtifactRef) -> DamagedError:
    cause = f"the blob {with_algorithm(stored.digest)} is not the listing of a {stored.kind}"
    return DamagedError(cause, "make the bundle that cites it again")


def blobs_in(store: BlobStore, stored: ArtifactRef) -> Iterator[Digest]:
    """Yield the artifact's own digest before reading it, and then those of its stored files."""
    yield stored.digest
    if stored.is_index:
        yield from (file.identity for file in files_of(load(store, stored)) if not file.remote)


# Storing


def shorten(store: BlobStore, artifact: Artifact, *, with_digests: bool = False) -> ArtifactRef:
    """Return a reference to an artifact whose files are stored or remote, storing its index."""
    has_remote_files = bool(remote_files_in(artifact))
    if has_remote_files:
        blob = store.put(io.BytesIO(artifact_json.encode(artifact, with_digests=with_digests)))
    elif isinstance(artifact, File):
        blob = artifact
    else:
        blob = store.put(io.BytesIO(artifact.listing()))
    if isinstance(artifact, File):
        return ArtifactRef(
            "file", blob.identity, blob.size, has_remote_files, artifact.suffix, artifact.name
        )
    return ArtifactRef("dir", blob.identity, blob.size, has_remote_files)


def put_artifact(store: BlobStore, stat_cache: StatCache, artifact: Artifact) -> ArtifactRef:
    """Store the artifact, reading each local file at most once, and no remote file."""
    outside = [file for file in files_of(artifact) if file.places and not file.remote]
    stat_cache.fill_known_digests(outside)
    absent = store.missing([file.digest for file in outside if file.digest])
    for file in outside:
        if isinstance(file.places[0], Inline):
            store.put(io.BytesIO(file.places[0].data))
        elif file.digest is None or file.digest in absent:
            put_local_file(store, stat_cache, file)
    return shorten(store, artifact)


def put_local_file(store: BlobStore, stat_cache: StatCache, file: File) -> None:
    """Store a user's own file, and fill in its digest."""
    with stat_cache.reading(file) as stream:
        found = store.put(stream)
    stat_cache.record_digest(file, found)


def without_remote_files(store: TieredStore, artifact: Artifact) -> Artifact:
    """Fetch the artifact's remote files, and return a copy of it that has blobs in their place."""
    if not (remote_files := remote_files_in(artifact)):
        return artifact
    store.prefetch(remote_files)
    store.sync()

    def as_blob(file: File) -> File:
        return File(file.size, file.identity, (), file.suffix, file.name) if file.remote else file

    if isinstance(artifact, File):
        return as_blob(artifact)
    files = {path: as_blob(file) for path, file in artifact.files.items()}
    return Dir(files, artifact.executable, artifact.empty)


# Materializing


def materialize(store: TieredStore, artifact: Artifact, path: bytes) -> None:
    """Write the artifact at a path that does not exist yet. This is not atomic."""
    store.prefetch(files_of(artifact))
    lay_out(store, artifact, path, partial(write_file, store))


def write_file(store: TieredStore, file: File, path: bytes, mode: int) -> None:
    with create(path, mode) as out:
        copy_file(store, file, out.write)


def lay_out(
    store: TieredStore, artifact: Artifact, root: bytes, write: Callable[[File, bytes, int], None]
) -> None:
    """Make the artifact's directories, and call `write` with each file, its path and its mode."""
    if isinstance(artifact, File):
        write(artifact, root, 0o666)
        return
    targets, directories = layout_of(artifact)
    for directory in sorted(directories):
        os.makedirs(root + directory, exist_ok=True)
    for batch in batched(targets.items(), PRELOAD_COUNT):
        with store.local.preload(file for _, (file, _) in batch):
            for path, (file, mode) in batch:
                write(file, root + path, mode)


def layout_of(artifact: Artifact) -> tuple[dict[bytes, tuple[File, int]], set[bytes]]:
    """Return the artifact's files with their modes, and its directories, as they are written out.

    Each path is to be appended to the artifact's own, so it is empty or starts with a slash.
    """
    if isinstance(artifact, File):
        return {b"": (artifact, 0o666)}, set()
    paths = {entry: b"/".join([b"", *path_segments(entry)]) for entry in artifact.files}
    directories = {b"/".join([b"", *path_segments(entry)]) for entry in artifact.empty}
    for path in [*paths.values(), *directories]:
        while path:
            path = path.rpartition(b"/")[0]
            if path in directories:
                break
            directories.add(path)
    targets = {}
    for entry, path in paths.items():
        if path in directories or path in targets:
            cause = f"`{os.fsdecode(entry)}` clashes with another path of the dir"
            raise RunError(cause, "a path cannot be both a file and a directory, or be there twice")
        targets[path] = artifact.files[entry], 0o777 if entry in artifact.executable else 0o666
    return targets, directories if targets else {b"", *directories}
