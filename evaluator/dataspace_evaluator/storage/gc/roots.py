"""The roots of a shared store: lists of the blobs that a catalog needs, which no collector deletes.

A root is the object `roots/CATALOG/LEASE.RANDOM`. It stays until its catalog replaces it.
"""

import os
import re
from collections.abc import Collection

from ...core.digests import Digest, digest_of, pack_digests, unpack_digests
from ...core.parallel import in_parallel
from ..blobs.shared import SharedBlobStore

ROOTS = "roots/"

_ROOT_NAME = re.compile(r"[0-9a-f]{16}/[0-9a-f.]+")


def root_directory(catalog: str) -> str:
    """Return the directory for the roots of the catalog with this identity."""
    return f"{ROOTS}{digest_of(catalog.encode())[:16]}/"


def new_root_name(shared: SharedBlobStore, directory: str) -> str:
    """Return a name that holds the lease's id, so a collector can tell if its writer has ended."""
    return f"{directory}{shared.lease.id}.{os.urandom(4).hex()}"


def lease_of_root(name: str) -> str:
    """Return the id of the lease of the process that wrote a root."""
    return name.rpartition("/")[2].partition(".")[0]


def write_root(shared: SharedBlobStore, name: str, digests: Collection[Digest]) -> None:
    shared.lease.begin()
    shared.objects.write(name, pack_digests(digests))


def root_names(shared: SharedBlobStore) -> list[str]:
    """Return the names of the roots of every catalog."""
    entries = shared.objects.entries(ROOTS)
    return [ROOTS + entry.name for entry in entries if _ROOT_NAME.fullmatch(entry.name)]


def rooted_blobs(shared: SharedBlobStore, names: Collection[str]) -> set[Digest]:
    """Return the digests that these roots list."""
    roots = in_parallel(shared.objects.read, list(names))
    return {digest for root in roots for digest in unpack_digests(root or b"")}
