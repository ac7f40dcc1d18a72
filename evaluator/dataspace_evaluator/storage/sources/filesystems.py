"""Which file systems keep stamps that change whenever a file's bytes do."""

import os
import re
import time
from contextlib import suppress
from functools import cache

_LOCAL = frozenset("bcachefs btrfs ext2 ext3 ext4 f2fs jfs nilfs2 overlay reiserfs xfs zfs".split())
_IMAGES = frozenset({"cramfs", "erofs", "iso9660", "squashfs"})
"""Their inodes and times are whatever the program that made the image chose."""
_COHERENT = frozenset({"ceph", "gpfs", "lustre"})
"""Every client of these sees the current times."""
_NFS = frozenset({"nfs", "nfs4"})
_COUNTED_QUOTAS = frozenset({"ext2", "ext3", "ext4", "f2fs", "tmpfs"})
"""The kernel counts the quotas that are in use on these."""
_LOOP_MAJOR = 7
_SECOND_NS = 1_000_000_000

_types: dict[int, tuple[str, float]] = {}
"""By device, with the time at which it expires: a device's number is used again after `umount`."""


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
    if os.major(status.st_dev) == _LOOP_MAJOR:
        return _loop_device(status.st_dev, settled_before_ns)
    # A time in whole seconds was not set by the kernel, so another disk may have the same.
    if kind in _IMAGES or not status.st_ctime_ns % _SECOND_NS:
        return _attachment(status.st_dev)
    return ""


def type_of(path: bytes, status: os.stat_result) -> str:
    """Return the type of the file system that holds this file, or "" if that is unknown."""
    kind, expiry = _types.get(status.st_dev, ("", 0.0))
    if (now := time.monotonic()) >= expiry:
        kind = _read_type(path)
        _types[status.st_dev] = kind, now + 1
    return kind


def may_have_quota(path: bytes) -> bool:
    """Return False only if no quota can apply to the path."""
    with suppress(OSError):
        if _read_type(path) in _COUNTED_QUOTAS:
            return _read("/proc/sys/fs/quota/allocated_dquots") != "0"
    return True


def _read_type(path: bytes) -> str:
    """It goes by the mount's id, since btrfs and overlays give files devices that no mount has."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_PATH)
        try:
            mount = re.search(r"^mnt_id:\s*(\d+)", _read(f"/proc/self/fdinfo/{descriptor}"), re.M)
        finally:
            os.close(descriptor)
        mounts = _read("/proc/self/mountinfo")
        if found := mount and re.search(rf"^{mount[1]} .*? - (\S+) ", mounts, re.M):
            return found[1]
    return ""


def _loop_device(device: int, settled_before_ns: int) -> str | None:
    """The image's own stamp counts too, since it can be rewritten while it is attached."""
    with suppress(OSError):
        path = os.fsencode(_read(f"{_sysfs(device)}/loop/backing_file"))
        image = current_status(path, os.stat(path))
        if image.st_dev != device and image.st_ctime_ns < settled_before_ns:
            outer, attachment = volume_of(path, image, settled_before_ns), _attachment(device)
            if outer is not None and attachment:
                return f"{attachment}:{image.st_ino}:{image.st_ctime_ns}:{outer}"
    return None


def _attachment(device: int) -> str | None:
    """Return an id that changes whenever a disk is attached to this device, or None."""
    disk = _sysfs(device)
    for path in (f"{disk}/diskseq", f"{disk}/../diskseq"):  # A partition's is its disk's.
        with suppress(OSError):
            return f"{_boot_id()}:{_read(path)}"
    return None


def _sysfs(device: int) -> str:
    return f"/sys/dev/block/{os.major(device)}:{os.minor(device)}"


@cache
def _boot_id() -> str:
    return _read("/proc/sys/kernel/random/boot_id")


def _read(path: str) -> str:
    with open(path, "rb") as stream:
        return os.fsdecode(stream.read().removesuffix(b"\n"))
