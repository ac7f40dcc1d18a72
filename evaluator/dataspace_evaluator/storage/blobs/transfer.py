"""Moving an artifact's bytes into the repository, or out of wherever they are.

What leaves is verified on the way, and is always a copy.
"""

import io
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import BinaryIO

from ...core.batching import batched
from ...core.digests import Digest, digest_of, with_algorithm
from ...core.errors import DamagedError, DataspaceError, NotFoundError, RunError, UnavailableError
from ...model import artifact_json
from ...model.artifacts import (
    Artifact,
    ArtifactRef,
    Dir,
    File,
    Inline,
    LocalPath,
    RemoteObject,
    files_of,
    path_segments,
    remote_files_in,
)
from ..sources.stat_cache import StatCache, changed, is_untouched
from ..streams import create, hashed, hashed_copy, replacing
from .checksums import are_well_formed, copy_with_checksums, has_checksums, verifying
from .protocol import Repository
from .quarantine import quarantined

AT_HAND = 64
"""Small blobs read in one query. Each exec that is starting holds so many in memory."""


def open_file(repository: Repository, file: File) -> BinaryIO:
    match file.places:
        case [Inline(data), *_]:
            return io.BytesIO(data)
        case [LocalPath() as place, *_]:
            if not _is_stored_instead(repository, file, place):
                return open(place.path, "rb", 0)
        case [RemoteObject(), *_]:
            repository.fetch(file)
    return repository.open(file.identity)


def _is_stored_instead(repository: Repository, file: File, place: LocalPath) -> bool:
    """Say whether a local file has been replaced, as by a `Copy`, which stores it first."""
    with suppress(FileNotFoundError):
        if is_untouched(place, os.stat(place.path)):
            return False
    return bool(file.digest) and not repository.missing([file.identity])


def copy_file(repository: Repository, file: File, write: Callable[[bytes], object]) -> None:
    with open_file(repository, file) as stream:
        if not hashed_copy(stream, write).has_bytes_of(file):
            raise _not_as_promised(repository, file)


def _not_as_promised(repository: Repository, file: File) -> DataspaceError:
    if file.places and isinstance(file.places[0], LocalPath):
        return changed(file.places[0])
    return discard(repository, file)


def check(repository: Repository, files: Iterable[File], budget: int) -> None:
    """Raise now for damage that would otherwise show when it is too late to rebuild the file.

    Reads no more than `budget` bytes, counting each file as at least 64 KiB.
    """
    for file in files:
        if (budget := budget - max(file.size, 64 << 10)) < 0:
            return
        if not file.places:
            require_intact(repository, file)


def require_intact(repository: Repository, file: File) -> None:
    """Raise DamagedError unless the repository's copy of the file is intact."""
    if not repository.is_intact(file):
        raise discard(repository, file)


def fetch(repository: Repository, files: Collection[File]) -> None:
    """Bring onto this machine those that are elsewhere."""
    repository.prefetch(files)
    for file in files:
        open_file(repository, file).close()
    repository.sync()


def open_checked(repository: Repository, file: File) -> BinaryIO:
    return checked(repository, file, open_file(repository, file))


def checked(repository: Repository, file: File, stream: BinaryIO) -> BinaryIO:
    """Wrap a stream of the file's bytes in one that raises rather than give a damaged byte."""
    damaged = partial(_not_as_promised, repository, file)
    with ExitStack() as closer:
        closer.enter_context(stream)
        size = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        if size != file.size:
            # Anyone's bundle can cite a blob, so a sound one must not be set aside on its word.
            if hashed(stream).digest != file.digest:
                raise damaged()
            cause = f"the blob {with_algorithm(file.identity)} has {size:,} bytes"
            remedy = "make the bundle that cites it again"
            raise DamagedError(f"{cause}, and is cited as having {file.size:,}", remedy)
        if not has_checksums(size):
            if digest_of(data := stream.read()) != file.digest:
                raise damaged()
            return io.BufferedReader(io.BytesIO(data))
        checksums = repository.checksums(file)
        if not (checksums and are_well_formed(checksums, size)):
            found, checksums = copy_with_checksums(stream)
            if not found.has_bytes_of(file):
                raise damaged()
            repository.keep_checksums(file, checksums)
        closer.pop_all()
    return verifying(stream, size, checksums, damaged)


def read_blob(repository: Repository, digest: Digest) -> bytes:
    with repository.open(digest) as stream:
        data = stream.read()
    if digest_of(data) != digest:
        raise discard(repository, File(len(data), digest))
    return data


def discard(repository: Repository, file: File) -> DataspaceError:
    """Quarantine a blob that was read wrong, and return the error to raise.

    One bad read is no proof, so it is read again. Once it is gone, whatever made it is run again.
    """
    name = with_algorithm(file.identity)
    with suppress(NotFoundError, DamagedError):
        if repository.is_intact(file):
            return UnavailableError(f"the blob {name} was misread", "try again")
    repository.quarantine(file.identity)
    return quarantined(file.identity)


def load(repository: Repository, stored: ArtifactRef, *, with_digests: bool = False) -> Artifact:
    if not stored.is_index:
        return File(stored.size, stored.digest, (), stored.suffix, stored.name)
    data = read_blob(repository, stored.digest)
    with suppress(ValueError):
        if not stored.has_remote_files:
            listed = Dir.from_listing(data)
            listed.attributes = stored.attributes
            return listed
        artifact = artifact_json.decode(data, with_digests=with_digests)
        if isinstance(artifact, File) == (stored.kind == "file"):
            return artifact.named_like(stored) if isinstance(artifact, File) else artifact
    cause = f"the blob {with_algorithm(stored.digest)} is not the listing of a {stored.kind}"
    raise DamagedError(cause, "make the bundle that cites it again")


def blobs_in(repository: Repository, stored: ArtifactRef) -> Iterator[Digest]:
    """Its own, and then, once that has been read, those of a dir's files, references aside."""
    yield stored.digest
    if stored.is_index:
        yield from (f.identity for f in files_of(load(repository, stored)) if not f.remote)


def shorten(
    repository: Repository, artifact: Artifact, *, with_digests: bool = False
) -> ArtifactRef:
    """The short form of an artifact whose files are in the repository, or are references."""
    if has_remote_files := bool(remote_files_in(artifact)):
        blob = repository.put(io.BytesIO(artifact_json.encode(artifact, with_digests=with_digests)))
    else:
        blob = (
            artifact
            if isinstance(artifact, File)
            else repository.put(io.BytesIO(artifact.listing()))
        )
    if isinstance(artifact, File):
        return ArtifactRef(
            "file", blob.identity, blob.size, has_remote_files, artifact.suffix, artifact.name
        )
    return ArtifactRef("dir", blob.identity, blob.size, has_remote_files)


def without_references(repository: Repository, artifact: Artifact) -> Artifact:
    """The same bytes, read into the repository."""
    if not (references := remote_files_in(artifact)):
        return artifact
    repository.prefetch(references)
    repository.sync()

    def stored(file: File) -> File:
        return File(file.size, file.identity, (), file.suffix, file.name) if file.remote else file

    if isinstance(artifact, File):
        return stored(artifact)
    return Dir(
        {p: stored(file) for p, file in artifact.files.items()}, artifact.executable, artifact.empty
    )


def store(repository: Repository, stat_cache: StatCache, artifact: Artifact) -> ArtifactRef:
    """Store the artifact's bytes, reading each file at most once, and no reference."""
    outside = [file for file in files_of(artifact) if file.places and not file.remote]
    stat_cache.recall(outside)
    absent = repository.missing([file.digest for file in outside if file.digest])
    for file in outside:
        if isinstance(file.places[0], Inline):
            repository.put(io.BytesIO(file.places[0].data))
        elif file.digest is None or file.digest in absent:
            put_local_file(repository, stat_cache, file)
    return shorten(repository, artifact)


def put_local_file(repository: Repository, stat_cache: StatCache, file: File) -> None:
    with stat_cache.reading(file) as stream:
        found = repository.put(stream)
    stat_cache.learn(file, found)


def write_new(repository: Repository, artifact: Artifact, path: bytes) -> None:
    """Write the artifact where nothing is yet, and nobody is looking."""
    repository.prefetch(files_of(artifact))
    lay_out(repository, artifact, path, partial(write_file, repository))


def write_file(repository: Repository, file: File, path: bytes, mode: int) -> None:
    with create(path, mode) as out:
        copy_file(repository, file, out.write)


def is_replaceable(path: bytes) -> bool:
    """Renaming over a device, a pipe or the file behind `/dev/stdout` would destroy it."""
    is_special = not os.path.isfile(path) or path.startswith((b"/dev/std", b"/dev/fd/"))
    return not (is_special and os.path.exists(path))


def open_target(path: bytes, mode: int = 0o666) -> AbstractContextManager[BinaryIO]:
    """A user's path, to be written anew."""
    if os.path.exists(path):
        if not is_replaceable(path):
            return open(path, "ab")
        mode = no_more_open_than(os.stat(path), mode)
    return replacing(os.path.realpath(path), mode)


def no_more_open_than(old: os.stat_result, mode: int) -> int:
    """Return a new file's mode, so that whoever was kept out of the old file is still kept out."""
    allowed = old.st_mode & 0o066
    return mode & (0o700 | allowed | (allowed & 0o044) >> 2)


def lay_out(
    repository: Repository,
    artifact: Artifact,
    root: bytes,
    write: Callable[[File, bytes, int], None],
) -> None:
    """Make the artifact's directories, and call `write` with each file, its path and its mode."""
    if isinstance(artifact, File):
        write(artifact, root, 0o666)
        return
    targets, directories = layout_of(artifact)
    for directory in sorted(directories):
        os.makedirs(root + directory, exist_ok=True)
    for batch in batched(targets.items(), AT_HAND):
        with repository.preload(file for _, (file, _) in batch):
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
        while path and (path := path.rpartition(b"/")[0]) not in directories:
            directories.add(path)
    targets = {}
    for entry, path in paths.items():
        if path in directories or path in targets:
            cause = f"`{os.fsdecode(entry)}` clashes with another path of the dir"
            raise RunError(cause, "a path cannot be both a file and a directory, or be there twice")
        targets[path] = artifact.files[entry], 0o777 if entry in artifact.executable else 0o666
    return targets, directories if targets else {b"", *directories}
