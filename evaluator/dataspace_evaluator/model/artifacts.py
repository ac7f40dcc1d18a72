"""Files and directories as values: an identity, plus the places that hold the bytes."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from operator import attrgetter
from typing import Annotated, Literal

from msgspec import Meta, Struct, field, msgpack

from ..core.digests import DIGEST_PATTERN, Digest, digest_of
from ..core.errors import RunError
from . import listings
from .filenames import Name, Suffix, suffix_of, suffix_of_url
from .grants import Grantee

Kind = Literal["file", "dir"]


INPUT_SCHEME = b"input://"
"""Followed by `[PROJECT/./]PATH`, it names a dir that holds one input of a serial workflow."""


def is_remote(url: bytes) -> bool:
    return url.startswith((b"s3://", b"http://", b"https://"))


def trimmed(url: bytes) -> bytes:
    """Drop the slashes that end a path, unless it is on the web, where they name another file."""
    return (
        bytes(url) if url.startswith((b"http://", b"https://")) else url.rstrip(b"/") or bytes(url)
    )


class LocalPath(Struct, frozen=True, gc=False):
    """A user's own file. It is the same file only for as long as its stamp holds."""

    path: bytes
    inode: str
    stamp: str
    settled: bool
    """False if a change might leave the stamp as it is, as one soon after another can."""
    sensitivity: str = ""
    """If it was found in a directory and must not be published with it, this says why."""


class Inline(Struct, frozen=True, gc=False):
    data: bytes


class RemoteObject(Struct, frozen=True, gc=False, omit_defaults=True):
    """An object in S3 or on the web, as it was when it was looked up. Every read is conditional."""

    url: str
    size: Annotated[int, Meta(ge=0)]
    etag: str
    """Opaque: it tells states of one URL apart, and says nothing of the bytes."""
    version: str = ""
    as_url: bool = False
    """Whether a script is given its URL, in place of a path."""
    confirmed: bool = False
    """Whether a GET of this very URL showed a reliable ETag. It is set for the web alone.

    A reference that was frozen without that check shares no remembered digest with one that has it.
    """
    readers: tuple[Grantee, ...] = ()
    """The names whose grants must cover any redirect. They last for one run, and are not stored."""

    @property
    def state(self) -> bytes:
        tag = "source/2" if self.confirmed else "source/1"
        return msgpack.encode((tag, self.url, self.size, self.etag, self.version))


Place = LocalPath | Inline | RemoteObject


class File(Struct, eq=False, gc=False):
    """Content, which is equal to other content by its bytes. With no places, it is stored.

    A file that has never been read has no digest yet; whoever first reads it fills one in.
    """

    size: int
    digest: Digest | None = None
    places: tuple[Place, ...] = ()
    suffix: str = ""
    """A script gets a path that ends with this, such as `.fastq.gz`."""
    name: str = ""
    """If it has a whole name, a script gets a path with that name. It ends with the suffix."""
    original: "File | None" = None
    """This is the file that it is a renamed copy of. The two are read once and have one origin."""

    def with_suffix(self, suffix: str) -> "File":
        """Return the same bytes with this suffix and no whole name."""
        if not suffix and (source := self.remote):
            suffix = suffix_of_url(source.url.encode())  # As it would be once stored and loaded.
        return self._renamed(suffix, "")

    def with_name(self, name: str) -> "File":
        return self._renamed(suffix_of(os.fsencode(name)), name)

    def named_like(self, other: "File | ArtifactRef") -> "File":
        return self.with_name(other.name) if other.name else self.with_suffix(other.suffix)

    def _renamed(self, suffix: str, name: str) -> "File":
        if suffix == self.suffix and name == self.name:
            return self
        return File(self.size, self.digest, self.places, suffix, name, self.original or self)

    @property
    def identity(self) -> Digest:
        assert self.digest is not None, "identify a file before using its digest"
        return self.digest

    @property
    def remote(self) -> RemoteObject | None:
        """If it has one, the file is a *reference*, whether or not it has been read since."""
        return self.places[0] if self.places and isinstance(self.places[0], RemoteObject) else None

    @property
    def remote_identity(self) -> str:
        """What programs and records know it by. Unlike a digest, it needs no reference read."""
        return f"@{digest_of(source.state)}" if (source := self.remote) else self.identity

    def has_bytes_of(self, other: "File") -> bool:
        return self.identity == other.identity

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self.remote_identity == other.remote_identity

    def __ne__(self, other: object) -> bool:
        return not self == other  # A Struct's own would compare addresses.

    def __hash__(self) -> int:
        return hash(self.remote_identity)

    def __lt__(self, other: "File") -> bool:
        return self.remote_identity < other.remote_identity


def inline_file(data: bytes, suffix: str = "") -> File:
    return File(len(data), digest_of(data), (Inline(bytes(data)),), suffix)


def remote_file(source: RemoteObject) -> File:
    return File(source.size, None, (source,), suffix_of_url(source.url.encode()))


class PackedAttributes(Struct, frozen=True, gc=False):
    """A workspace's times and modes, as `execs/attributes.py` encodes them."""

    digest: Digest
    """This covers what the next command's result may depend on, and goes into its key."""
    data: bytes


class Dir:
    """Files by relative path, in byte order.

    Executable bits and empty directories are part of the digest, since a script can see them,
    but the language cannot.
    """

    __slots__ = (
        "_digest",
        "_files",
        "_is_sorted",
        "_remote_files",
        "attributes",
        "empty",
        "executable",
    )

    def __init__(
        self,
        files: Mapping[bytes, File],
        executable: Iterable[bytes] = (),
        empty: Iterable[bytes] = (),
    ) -> None:
        self._files = files
        self._is_sorted = False
        self.executable = frozenset(executable)
        self.empty = frozenset(empty)
        if self.empty:
            self.empty -= files.keys() | _ancestors([*files, *self.empty])
        self.attributes: PackedAttributes | None = None
        """Only a workspace that an exec has just left has these. They are not in its digest."""
        self._digest: Digest | None = None
        self._remote_files: list[File] | None = None

    @property
    def files(self) -> Mapping[bytes, File]:
        """Sorted on first use, which the steps of a long sum of dirs never come to."""
        if not self._is_sorted:
            self._files = {path: self._files[path] for path in sorted(self._files)}
            self._is_sorted = True
        return self._files

    def file_at(self, path: bytes) -> File:
        """Take a file out. It has its path's suffix, since a listing keeps no other."""
        return self._files[path].with_suffix(suffix_of(path))

    @classmethod
    def union(cls, dirs: Iterable["Dir"]) -> "Dir":
        """All the entries; where paths are equal, the later one wins."""
        files: dict[bytes, File] = {}
        executable: set[bytes] = set()
        empty: set[bytes] = set()
        for other in dirs:
            files.update(other._files)
            if executable:
                executable.difference_update(other._files)
            executable |= other.executable
            empty |= other.empty
        return cls(files, executable, empty)

    def moved(self, old: bytes, new: bytes) -> "Dir":
        """The entries whose paths start with `old`, with `new` in its place."""

        def rename(paths: Iterable[bytes]) -> dict[bytes, bytes]:
            return {new + path[len(old) :]: path for path in paths if path.startswith(old)}

        files = {path: self.files[was] for path, was in rename(self.files).items()}
        return Dir(files, rename(self.executable), rename(self.empty))

    @classmethod
    def from_listing(cls, data: bytes) -> "Dir":
        """Raises ValueError."""
        files, marked = {}, {listings.EXECUTABLE: [], listings.EMPTY_DIRECTORY: list[bytes]()}
        for mark, digest, size, path in listings.decode(data):
            if mark != listings.FILE:
                marked[mark].append(path)
            if mark != listings.EMPTY_DIRECTORY:
                files[path] = File(int(size), Digest(digest.decode()))
        result = cls(files, *marked.values())
        result._digest = digest_of(data)
        return result

    def listing(self, digest_of: Callable[[File], Digest] = attrgetter("identity")) -> bytes:
        marks = dict.fromkeys(self.executable, listings.EXECUTABLE)
        files = self.files.items()
        entries = [
            (path, marks.get(path, listings.FILE), digest_of(f), f.size) for path, f in files
        ]
        entries += [(path, listings.EMPTY_DIRECTORY, listings.NO_DIGEST, 0) for path in self.empty]
        return listings.encode(entries)

    @property
    def identity(self) -> Digest:
        if self._digest is None:
            self._digest = digest_of(self.listing())
        return self._digest

    @property
    def remote_files(self) -> list[File]:
        if self._remote_files is None:
            self._remote_files = [file for file in self._files.values() if file.remote]
        return self._remote_files

    @property
    def remote_identity(self) -> str:
        return f"@{digest_of(self.remote_listing())}" if self.remote_files else self.identity

    def remote_listing(self) -> bytes:
        """With a stand-in for each digest, so that no reference has to be read."""
        return self.listing(lambda file: digest_of(file.remote_identity.encode()))

    def unidentified(self) -> list[File]:
        return [] if self._digest else [f for f in self.files.values() if f.digest is None]


Artifact = File | Dir


class ArtifactRef(Struct, frozen=True, gc=False, omit_defaults=True):
    """An artifact in the short form that records and bundles keep. A dir is its listing's blob."""

    kind: Kind
    digest: Annotated[Digest, Meta(pattern=DIGEST_PATTERN)]
    size: Annotated[int, Meta(ge=0)]
    has_remote_files: bool = field(default=False, name="by_reference")
    """If so, the artifact holds references, and the blob is its JSON."""
    suffix: Suffix = ""
    name: Name = ""
    attributes: PackedAttributes | None = None

    @property
    def unnamed(self) -> "ArtifactRef":
        """This is equal for artifacts that differ only in their suffixes and names."""
        return ArtifactRef(self.kind, self.digest, self.size, self.has_remote_files)

    @property
    def is_index(self) -> bool:
        """Whether its blob describes the artifact, as opposed to being its bytes."""
        return self.kind == "dir" or self.has_remote_files


def remote_files_in(artifact: Artifact) -> list[File]:
    return (
        artifact.remote_files if isinstance(artifact, Dir) else [artifact] * bool(artifact.remote)
    )


def files_of(artifact: Artifact) -> Collection[File]:
    return artifact.files.values() if isinstance(artifact, Dir) else (artifact,)


def path_segments(path: bytes) -> list[bytes]:
    """Where a dir's entry lands when it is written out. Refuses a path that would escape."""
    segments = [segment for segment in path.split(b"/") if segment not in (b"", b".")]
    if b".." in segments or b"\0" in path:
        raise RunError(
            f"{path.decode(errors='replace')!r} cannot be a path in a dir",
            "a path may hold neither a `..` segment nor a NUL byte",
        )
    return segments


def _ancestors(paths: Iterable[bytes]) -> set[bytes]:
    found: set[bytes] = set()
    for path in paths:
        parent = path.rpartition(b"/")[0]
        while parent and parent not in found:
            found.add(parent)
            parent = parent.rpartition(b"/")[0]
    return found
