"""Files and directories as values. Each has an identity, and the places that hold its bytes."""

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
"""The scheme in `input://[PROJECT/./]PATH`, which names a dir with one REANA workflow input."""


def is_remote(url: bytes) -> bool:
    return url.startswith((b"s3://", b"http://", b"https://"))


def trimmed(url: bytes) -> bytes:
    """Drop a path's trailing slashes, except on the web, where they name a different file."""
    if url.startswith((b"http://", b"https://")):
        return bytes(url)
    return url.rstrip(b"/") or bytes(url)


class LocalPath(Struct, frozen=True, gc=False):
    """A user's own file. It counts as unchanged only while its stamp stays the same."""

    path: bytes
    inode: str
    stamp: str
    settled: bool
    """False if a change might not alter the stamp, as when it follows another change closely."""
    sensitivity: str = ""
    """The reason why the file must not be published with the directory it was found in, if any."""


class Inline(Struct, frozen=True, gc=False):
    """Bytes that are held in memory."""

    data: bytes


class RemoteObject(Struct, frozen=True, gc=False, omit_defaults=True):
    """An object in S3 or on the web, as it was when looked up. Every read checks the ETag."""

    url: str
    size: Annotated[int, Meta(ge=0)]
    etag: str
    """An opaque tag that tells the states of one URL apart. It says nothing about the bytes."""
    version: str = ""
    as_url: bool = False
    """True if a script is given the URL instead of a path."""
    confirmed: bool = False
    """True if a GET of this exact URL showed a reliable ETag. It is set only for the web.

    An object that was frozen without that check shares no cached digest with one that had it.
    """
    readers: tuple[Grantee, ...] = ()
    """The names whose grants must cover any redirect. They last for one run, and are not stored."""

    @property
    def state(self) -> bytes:
        """Return the encoding that identifies this state of the object."""
        tag = "source/2" if self.confirmed else "source/1"
        return msgpack.encode((tag, self.url, self.size, self.etag, self.version))


Place = LocalPath | Inline | RemoteObject


class File(Struct, eq=False, gc=False):
    """A file as a value, which is compared by its `remote_identity`.

    A file with no places is in the blob store. A file that has never been read has no digest yet,
    and the code that first reads it fills one in.
    """

    size: int
    digest: Digest | None = None
    places: tuple[Place, ...] = ()
    suffix: str = ""
    """The ending of the path that a script gets, such as `.fastq.gz`."""
    name: str = ""
    """The whole name of the path that a script gets, if it is set. It ends with the suffix."""
    original: "File | None" = None
    """The file that this is a renamed copy of. The two are read once and have one origin."""

    def with_suffix(self, suffix: str) -> "File":
        """Return the same bytes with this suffix and no whole name."""
        if not suffix and self.remote:
            # A remote file would get this suffix anyway, if it were stored and loaded again.
            suffix = suffix_of_url(self.remote.url.encode())
        return self._renamed(suffix, "")

    def with_name(self, name: str) -> "File":
        """Return the same bytes with this whole name, and with its suffix."""
        return self._renamed(suffix_of(os.fsencode(name)), name)

    def named_like(self, other: "File | ArtifactRef") -> "File":
        """Return the same bytes with the name or suffix of another file."""
        return self.with_name(other.name) if other.name else self.with_suffix(other.suffix)

    def _renamed(self, suffix: str, name: str) -> "File":
        if suffix == self.suffix and name == self.name:
            return self
        return File(self.size, self.digest, self.places, suffix, name, self.original or self)

    @property
    def identity(self) -> Digest:
        """Return the digest of the file's bytes, which must be known already."""
        assert self.digest is not None, "identify a file before using its digest"
        return self.digest

    @property
    def remote(self) -> RemoteObject | None:
        """Return the object behind a *remote file*, which is a file that stays in S3 or on the web.

        Such a file is remote even after it has been read. For any other file this is None.
        """
        return self.places[0] if self.places and isinstance(self.places[0], RemoteObject) else None

    @property
    def remote_identity(self) -> str:
        """Return the identity that programs and records use, which needs no download.

        For a remote file it comes from the URL and the ETag. For any other file it is the digest.
        """
        remote = self.remote
        return f"@{digest_of(remote.state)}" if remote else self.identity

    def has_bytes_of(self, other: "File") -> bool:
        return self.identity == other.identity

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self.remote_identity == other.remote_identity

    def __ne__(self, other: object) -> bool:
        return not self == other  # The inherited method would compare addresses.

    def __hash__(self) -> int:
        return hash(self.remote_identity)

    def __lt__(self, other: "File") -> bool:
        return self.remote_identity < other.remote_identity


def inline_file(data: bytes, suffix: str = "") -> File:
    return File(len(data), digest_of(data), (Inline(bytes(data)),), suffix)


def remote_file(remote: RemoteObject) -> File:
    return File(remote.size, None, (remote,), suffix_of_url(remote.url.encode()))


class PackedAttributes(Struct, frozen=True, gc=False):
    """A workspace's times and modes, as `sandbox/file_attributes.py` encodes them."""

    digest: Digest
    """The digest of what the next command's result may depend on. It goes into that key."""
    data: bytes


class Dir:
    """A directory as a value, which holds files by their relative paths.

    Executable bits and empty directories are part of the digest, since a script can see them,
    although the language cannot.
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
        """The times and modes of a workspace that an exec has just left. The digest omits them."""
        self._digest: Digest | None = None
        self._remote_files: list[File] | None = None

    @property
    def files(self) -> Mapping[bytes, File]:
        """Return the files in byte order of path.

        Sorting is deferred until now, so that a long sum of dirs is sorted once.
        """
        if not self._is_sorted:
            self._files = {path: self._files[path] for path in sorted(self._files)}
            self._is_sorted = True
        return self._files

    def file_at(self, path: bytes) -> File:
        """Return the file at a path. It gets the path's suffix, since a listing stores no other."""
        return self._files[path].with_suffix(suffix_of(path))

    @classmethod
    def union(cls, dirs: Iterable["Dir"]) -> "Dir":
        """Return a dir with all the entries of these. If a path is repeated, the last wins."""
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
        """Return a dir of the entries whose paths start with `old`, with `new` in its place."""

        def rename(paths: Iterable[bytes]) -> dict[bytes, bytes]:
            return {new + path[len(old) :]: path for path in paths if path.startswith(old)}

        files = {path: self.files[old_path] for path, old_path in rename(self.files).items()}
        return Dir(files, rename(self.executable), rename(self.empty))

    @classmethod
    def from_listing(cls, data: bytes) -> "Dir":
        """Decode a listing, or raise ValueError."""
        files = {}
        executable = []
        empty = []
        for mark, digest, size, path in listings.decode(data):
            if mark == listings.EMPTY_DIRECTORY:
                empty.append(path)
                continue
            files[path] = File(int(size), Digest(digest.decode()))
            if mark == listings.EXECUTABLE:
                executable.append(path)
        result = cls(files, executable, empty)
        result._digest = digest_of(data)
        return result

    def listing(self, digest_of: Callable[[File], Digest] = attrgetter("identity")) -> bytes:
        """Encode the dir as a listing, with the digest that `digest_of` gives for each file."""
        marks = dict.fromkeys(self.executable, listings.EXECUTABLE)
        files = self.files.items()
        entries = [
            (path, marks.get(path, listings.FILE), digest_of(f), f.size) for path, f in files
        ]
        entries += [(path, listings.EMPTY_DIRECTORY, listings.NO_DIGEST, 0) for path in self.empty]
        return listings.encode(entries)

    @property
    def identity(self) -> Digest:
        """Return the digest of the dir's listing. Every file's digest must be known already."""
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
        """Return the identity that programs and records use: the digest, if no file is remote."""
        return f"@{digest_of(self.remote_listing())}" if self.remote_files else self.identity

    def remote_listing(self) -> bytes:
        """Return a listing made from the files' remote identities, which needs no download."""
        return self.listing(lambda file: digest_of(file.remote_identity.encode()))

    def unidentified(self) -> list[File]:
        """Return the files whose digests are not known yet."""
        return [] if self._digest else [f for f in self.files.values() if f.digest is None]


Artifact = File | Dir


class ArtifactRef(Struct, frozen=True, gc=False, omit_defaults=True):
    """A pointer to a stored artifact, as records and bundles keep it.

    The blob of a dir is its listing.
    """

    kind: Kind
    digest: Annotated[Digest, Meta(pattern=DIGEST_PATTERN)]
    size: Annotated[int, Meta(ge=0)]
    has_remote_files: bool = field(default=False, name="by_reference")
    """True if the artifact is or holds a remote file. The blob is then the artifact's JSON."""
    suffix: Suffix = ""
    name: Name = ""
    attributes: PackedAttributes | None = None

    @property
    def unnamed(self) -> "ArtifactRef":
        """Return a copy that is equal for artifacts that differ only in suffix and name."""
        return ArtifactRef(self.kind, self.digest, self.size, self.has_remote_files)

    @property
    def is_index(self) -> bool:
        """Return whether the blob describes the artifact, instead of holding its bytes."""
        return self.kind == "dir" or self.has_remote_files


def remote_files_in(artifact: Artifact) -> list[File]:
    if isinstance(artifact, Dir):
        return artifact.remote_files
    return [artifact] if artifact.remote else []


def files_of(artifact: Artifact) -> Collection[File]:
    """Return the files in a dir, or the file itself."""
    return artifact.files.values() if isinstance(artifact, Dir) else (artifact,)


def path_segments(path: bytes) -> list[bytes]:
    """Split the path of a dir's entry, or raise RunError if it would escape from the dir."""
    segments = [segment for segment in path.split(b"/") if segment not in (b"", b".")]
    if b".." in segments or b"\0" in path:
        raise RunError(
            f"{path.decode(errors='replace')!r} cannot be a path in a dir",
            "a path may hold neither a `..` segment nor a NUL byte",
        )
    return segments


def _ancestors(paths: Iterable[bytes]) -> set[bytes]:
    """Return every directory that contains one of these paths."""
    found: set[bytes] = set()
    for path in paths:
        parent = path.rpartition(b"/")[0]
        while parent and parent not in found:
            found.add(parent)
            parent = parent.rpartition(b"/")[0]
    return found
