"""Which file systems keep stamps that change whenever a file's bytes do."""

import os
import time
from contextlib import suppress

from ...core import platform

_LOCAL = frozenset("bcachefs btrfs ext2 ext3 ext4 f2fs jfs nilfs2 overlay reiserfs xfs zfs".split())
_IMAGES = frozenset({"cramfs", "erofs", "iso9660", "squashfs"})
"""In these, inodes and times are whatever the program that made the image chose."""
_COHERENT = frozenset({"ceph", "gpfs", "lustre"})
"""Every client of these sees the current times."""
_NFS = frozenset({"nfs", "nfs4"})
_COUNTED_QUOTAS = frozenset({"ext2", "ext3", "ext4", "f2fs", "tmpfs"})
"""The kernel counts the quotas that are in use on these."""
_SECOND_NS = 1_000_000_000

_types: dict[int, tuple[str, float]] = {}
"""Each device's type, and when that expires, since a device's number is reused after `umount`."""


def current_status(path: bytes, status: os.stat_result) -> os.stat_result:
    """Return the status as of now. NFS answers `stat` from a cache, which opening a file renews."""
    if type_of(path, status) in _NFS:
        with suppress(OSError), open(path, "rb", buffering=0) as stream:
            return os.fstat(stream.fileno())
    return status


def volume_of(path: bytes, status: os.stat_result, settled_before_ns: int) -> str | None:
    """Return what, besides a file's inode and times, tells its bytes from any others.

    That is nothing on an ordinary disk. The result is None if stamps prove nothing there: FUSE,
    SMB and FAT make up inodes and times, and tmpfs misses a write through a memory map.
    """
    kind = type_of(path, status)
    if kind in _COHERENT:
        return ""
    if kind not in _LOCAL and kind not in _IMAGES and kind not in _NFS:
        return None
    if platform.is_loop_device(status.st_dev):
        return _loop_device(status.st_dev, settled_before_ns)
    # A time in whole seconds was not set by the kernel, so another disk may have the same.
    if kind in _IMAGES or not status.st_ctime_ns % _SECOND_NS:
        return platform.disk_attachment_id(status.st_dev)
    return ""


def type_of(path: bytes, status: os.stat_result) -> str:
    """Return the type of the file system that holds this file, or "" if that is unknown."""
    kind, expiry = _types.get(status.st_dev, ("", 0.0))
    if (now := time.monotonic()) >= expiry:
        kind = platform.mount_of(path)[0]
        _types[status.st_dev] = kind, now + 1
    return kind


def may_have_quota(path: bytes) -> bool:
    """Return False only if no quota can apply to the path."""
    with suppress(OSError):
        if platform.mount_of(path)[0] in _COUNTED_QUOTAS:
            return platform.has_disk_quotas()
    return True


def _loop_device(device: int, settled_before_ns: int) -> str | None:
    """Return a loop device's volume, with the stamp of its image, which may be rewritten in use."""
    with suppress(OSError):
        path = platform.loop_device_image(device)
        image = current_status(path, os.stat(path))
        if image.st_dev != device and image.st_ctime_ns < settled_before_ns:
            outer = volume_of(path, image, settled_before_ns)
            attachment = platform.disk_attachment_id(device)
            if outer is not None and attachment:
                return f"{attachment}:{image.st_ino}:{image.st_ctime_ns}:{outer}"
    return None
