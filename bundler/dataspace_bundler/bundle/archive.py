"""`.dsb` files: a bundle and all its blobs in one ZIP, the same byte for byte every time.

manifest.json    manifest.sha256    blobs/DIGEST ...
"""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.model.artifacts import File
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.protocol import Repository
from dataspace_evaluator.storage.streams import hashed

from .manifest import blobs_of, damaged

MAX_EXPANSION = 100
"""We never compress, but a tool that repacks an archive may."""

_MANIFEST, _CHECKSUM = "manifest.json", "manifest.sha256"
_BLOB = re.compile(r"blobs/([0-9a-f]{64})")


def write_archive(repository: Repository, bundle: Digest, path: str) -> list[Digest]:
    """Returns the blobs that it holds."""
    blobs = sorted(set(blobs_of(repository, bundle, path)))
    members = {_MANIFEST: bundle} | {f"blobs/{blob}": blob for blob in blobs if blob != bundle}
    with transfer.open_target(os.fsencode(path)) as out, zipfile.ZipFile(out, "w") as archive:
        archive.writestr(_member(_CHECKSUM, 0), f"{bundle}  {_MANIFEST}\n")
        for name, digest in members.items():
            with repository.open(digest) as stream:
                size = stream.seek(0, os.SEEK_END)
            with archive.open(_member(name, size), "w") as member:
                transfer.copy_file(repository, File(size, digest), member.write)
    return blobs


def _member(name: str, size: int) -> zipfile.ZipInfo:
    """Stored, since compressed bytes differ from one zlib to the next."""
    info = zipfile.ZipInfo(name)
    info.create_system, info.external_attr, info.file_size = 3, 0o100644 << 16, size
    return info


def read_archive(repository: Repository, path: str) -> Digest:
    """Check every member against its digest, and put it in the repository."""
    with open(path, "rb") as stream, open_zip(stream, path, [_MANIFEST, _CHECKSUM]) as archive:
        return _unpack(repository, archive, path)


@contextmanager
def open_zip(stream: BinaryIO, name: str, required: list[str]) -> Iterator[zipfile.ZipFile]:
    """Whatever is wrong with the archive, now or as it is read, is reported as damage."""
    try:
        size = stream.seek(0, os.SEEK_END)
        with zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
            if sum(info.file_size for info in members) > MAX_EXPANSION * size:
                raise damaged(name, f"it would unpack to more than {MAX_EXPANSION} times its size")
            for member in set(required).difference(archive.namelist()):
                raise damaged(name, f"it has no {member}")
            if any(info.header_offset < 0 or info.compress_type not in (0, 8) for info in members):
                raise damaged(name, "its table of contents is not valid")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise damaged(name, f"it is not a whole ZIP archive ({error})") from None


def _unpack(repository: Repository, archive: zipfile.ZipFile, path: str) -> Digest:
    members = [info for info in archive.infolist() if info.filename != "blobs/"]
    with archive.open(_CHECKSUM) as checksum:
        bundle = Digest(checksum.read(64).decode())
    expected = {}
    for info in members:
        if blob := _BLOB.fullmatch(info.filename):
            expected[info] = Digest(blob[1])
        elif info.filename == _MANIFEST:
            expected[info] = bundle
        elif info.filename != _CHECKSUM:
            raise damaged(path, f"it has the stray member {info.filename!r}")
    digests = set(expected.values())
    absent = repository.missing(digests)
    for info, digest in expected.items():
        with archive.open(info) as member:
            found = repository.put(cast(BinaryIO, member)) if digest in absent else hashed(member)
        if found.digest != digest:
            raise damaged(path, f"{info.filename} has been altered")
    for digest in blobs_of(repository, bundle, path):
        if digest not in digests:
            raise damaged(path, f"blobs/{digest} is missing")
    return bundle
