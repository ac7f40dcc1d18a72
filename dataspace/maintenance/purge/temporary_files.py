"""Purging what processes keep in the store's `tmp`, which no record lists."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.sandbox.scratch import COPIES_PREFIX, PREFIX, remove_tree
from dataspace_evaluator.storage.streams import hashed


def of_other_users(tmp: str) -> list[str]:
    """Return the directories that this user can neither search nor remove."""
    paths = (os.fsdecode(path) for path in _directories(tmp, PREFIX))
    return [p for p in paths if not os.access(p, os.R_OK | os.W_OK, effective_ids=True)]


def remove_copies(tmp: str, sizes: Mapping[Digest, int]) -> None:
    """Remove each copy that holds one of these blobs, though a Python process may be using it."""
    for directory in _directories(tmp, COPIES_PREFIX):
        with suppress(FileNotFoundError, PermissionError):
            entries = list(os.scandir(directory))
            removed = [e.path for e in entries if e.is_dir() and _holds_any(e.path, sizes)]
            for index in (e.path for e in entries if removed and e.is_file()):
                # An index file ends with the path of its copy, whose name may come from the data.
                with suppress(FileNotFoundError), open(index, "rb") as stream:
                    if os.path.dirname(stream.read().partition(b" ")[2]) in removed:
                        os.unlink(index)
            for path in removed:
                remove_tree(path)


def _directories(tmp: str, prefix: bytes) -> Iterator[bytes]:
    entries = os.scandir(os.fsencode(tmp))
    return (entry.path for entry in entries if entry.name.startswith(prefix) and entry.is_dir())


def _holds_any(root: bytes, sizes: Mapping[Digest, int]) -> bool:
    purged_sizes = set(sizes.values())
    for path in (os.path.join(d, name) for d, _, names in os.walk(root) for name in names):
        with suppress(FileNotFoundError):
            if os.path.getsize(path) in purged_sizes:
                with open(path, "rb", buffering=0) as stream:
                    if hashed(stream).digest in sizes:
                        return True
    return False
