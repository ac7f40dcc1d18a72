"""What a workspace holds besides bytes: modes, times, hard links and named pipes.

The next command gets these back exactly, whether the last one ran or came from the cache. Its key
covers all of them, except that a time which came from the clock counts only by its order.
"""

import os
import stat
import zlib
from collections.abc import Mapping

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace

from ..core.digests import digest_of
from ..core.errors import DamagedError
from ..model.artifacts import PackedAttributes

_TICK_NANOSECONDS = 10_000_000
"""The kernel may give one time to writes that are this far apart, so their order is chance."""
_MAX_UNPACKED_BYTES = 1 << 30


class Attributes(Struct, frozen=True, array_like=True, gc=False):
    """The attributes of one file, directory, link or pipe."""

    mode: int
    """This includes the entry's type."""
    mtime: int
    rank: int | None = 0
    """The position of `mtime` among the clock's times, or None if a command chose the time."""
    linked_to: bytes = b""
    """The first path of the same file, if this is another hard link to it."""


def observe(
    found: Mapping[bytes, os.stat_result],
    before: Mapping[bytes, Attributes],
    started: int,
    ended: int,
) -> dict[bytes, Attributes]:
    """Return the attributes of what a command left, given the clock's times around the command."""
    inherited = {old.mtime: old.rank for old in before.values() if not stat.S_ISDIR(old.mode)}
    first_new = 1 + max((old.rank or 0 for old in before.values()), default=0)
    written = (s.st_mtime_ns for s in found.values() if not stat.S_ISDIR(s.st_mode))
    new_ranks = _ranks({time for time in written if started <= time <= ended}, first_new)

    def rank_of(path: bytes, status: os.stat_result) -> int | None:
        time = status.st_mtime_ns
        if (old := before.get(path)) and old.mtime == time:
            return old.rank
        if not started <= time <= ended:
            return inherited.get(time)
        # A directory changes as a file in it is opened, at a moment that varies from run to run.
        return first_new if stat.S_ISDIR(status.st_mode) else new_ranks[time]

    first_paths: dict[int, bytes] = {}
    observed = {}
    for path, status in sorted(found.items()):
        is_shared = stat.S_ISREG(status.st_mode) and status.st_nlink > 1
        first = first_paths.setdefault(status.st_ino, path) if is_shared else path
        observed[path] = Attributes(
            status.st_mode,
            status.st_mtime_ns,
            rank_of(path, status),
            first if first != path else b"",
        )
    return observed


def before_now(attributes: dict[bytes, Attributes], now: int) -> dict[bytes, Attributes]:
    """Move the clock's times into the past, if they came from a machine whose clock is ahead."""
    latest = max((each.mtime for each in attributes.values() if each.rank is not None), default=0)
    if latest <= now:
        return attributes
    return {
        path: each if each.rank is None else replace(each, mtime=each.mtime - (latest - now))
        for path, each in attributes.items()
    }


def pack(attributes: Mapping[bytes, Attributes]) -> PackedAttributes:
    """Encode attributes, with a digest in which the clock's times count only by their order."""
    ranks = sorted({each.rank for each in attributes.values() if each.rank is not None})
    positions = {rank: position for position, rank in enumerate(ranks)}
    keyed = {
        path: each if each.rank is None else replace(each, mtime=0, rank=positions[each.rank])
        for path, each in attributes.items()
    }
    data = zlib.compress(msgpack.encode(attributes), 1)
    return PackedAttributes(digest_of(msgpack.encode(keyed)), data)


def unpack(packed: PackedAttributes) -> dict[bytes, Attributes]:
    try:
        data = zlib.decompressobj().decompress(packed.data, _MAX_UNPACKED_BYTES)
        return msgpack.decode(data, type=dict[bytes, Attributes])
    except (zlib.error, DecodeError):
        cause = "the record of the workspace's times and modes is damaged"
        raise DamagedError(cause, "`dataspace forget` the command that left it") from None


def _ranks(times: set[int], first: int) -> dict[int, int]:
    """Number the times in order, giving one number to those that are within a tick."""
    ranks, rank, start = {}, first - 1, None
    for time in sorted(times):
        if start is None or time - start > _TICK_NANOSECONDS:
            rank, start = rank + 1, time
        ranks[time] = rank
    return ranks
