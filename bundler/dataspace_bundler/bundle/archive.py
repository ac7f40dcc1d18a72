"""Reads and writes `.dsb` files: a bundle and all its blobs in one reproducible ZIP.

The members are `manifest.json`, `manifest.sha256`, and `blobs/DIGEST` for each other blob.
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
from dataspace_evaluator.storage.blobs.protocol import BlobStore
from dataspace_evaluator.storage.blobs.tiered import TieredStore
from dataspace_evaluator.storage.streams import hashed, open_target

from .manifest import blobs_of, damaged

MAX_EXPANSION_RATIO = 100
"""Dataspace never compresses an archive, but a tool that repacks one may."""

_MANIFEST = "manifest.json"
_CHECKSUM = "manifest.sha256"
_UNIX = 3
_COMPRESSIONS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
_BLOB = re.compile(r"blobs/([0-9a-f]{64})")


def write_archive(store: TieredStore, bundle: Digest, path: str) -> list[Digest]:
    """Write a bundle to a `.dsb` file, and return the blobs that the file holds."""
    blobs = sorted(set(blobs_of(store, bundle, path)))
    members = {_MANIFEST: bundle} | {f"blobs/{blob}": blob for blob in blobs if blob != bundle}
    with open_target(os.fsencode(path)) as out, zipfile.ZipFile(out, "w") as archive:
        archive.writestr(_member_info(_CHECKSUM, 0), f"{bundle}  {_MANIFEST}\n")
        for name, digest in members.items():
            with store.open(digest) as stream:
                size = stream.seek(0, os.SEEK_END)
            with archive.open(_member_info(name, size), "w") as member:
                transfer.copy_file(store, File(size, digest), member.write)
    return blobs


def _member_info(name: str, size: int) -> zipfile.ZipInfo:
    """Describe an uncompressed member, since compressed bytes differ from one zlib to the next."""
    info = zipfile.ZipInfo(name)
    info.create_system = _UNIX
    info.external_attr = 0o100644 << 16
    info.file_size = size
    return info


def read_archive(store: BlobStore, path: str) -> Digest:
    """Verify and store every member of a `.dsb` file, and return the bundle's digest."""
    with open(path, "rb") as stream, open_zip(stream, path, [_MANIFEST, _CHECKSUM]) as archive:
        return _unpack(store, archive, path)


@contextmanager
def open_zip(stream: BinaryIO, name: str, required: list[str]) -> Iterator[zipfile.ZipFile]:
    """Open a ZIP, and raise `DamagedError` for any fault that is found now or as it is read."""
    try:
        size = stream.seek(0, os.SEEK_END)
        with zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
            if sum(info.file_size for info in members) > MAX_EXPANSION_RATIO * size:
                problem = f"it would unpack to more than {MAX_EXPANSION_RATIO} times its size"
                raise damaged(name, problem)
            if missing := set(required).difference(archive.namelist()):
                raise damaged(name, f"it has no {min(missing)}")
            if any(m.header_offset < 0 or m.compress_type not in _COMPRESSIONS for m in members):
                raise damaged(name, "its table of contents is not valid")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise damaged(name, f"it is not a whole ZIP archive ({error})") from None


def _unpack(store: BlobStore, archive: zipfile.ZipFile, path: str) -> Digest:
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
    absent = store.missing(digests)
    for info, digest in expected.items():
        with archive.open(info) as member:
            found = store.put(cast(BinaryIO, member)) if digest in absent else hashed(member)
        if found.digest != digest:
            raise damaged(path, f"{info.filename} has been altered")
    for digest in blobs_of(store, bundle, path):
        if digest not in digests:
            raise damaged(path, f"blobs/{digest} is missing")
    return bundle
