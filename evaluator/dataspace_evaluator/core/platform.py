"""Every call that only Linux has. Another operating system needs a change here and nowhere else.

Each function is a thin wrapper that decides nothing. Slow imports are made where they are needed.
"""

import fcntl
import os
import re
import signal
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from resource import struct_rusage
from typing import IO, Any

_FICLONE = 0x40049409
_FLOCK = struct.Struct("hhqqi4x")
_CLONE_NEWNS = 0x20000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_PR_SET_PDEATHSIG = 1
_LOOP_MAJOR = 7


# The machine


def usable_cpu_count() -> int:
    """Return the number of cores on which this process may run."""
    return len(os.sched_getaffinity(0))


@cache
def boot_id() -> str:
    """Return an id that all of a machine's containers share until it reboots, or raise OSError."""
    return _read("/proc/sys/kernel/random/boot_id")


def mount_namespace_id() -> str:
    """Return an id that is equal for processes that see the same mounts, or raise OSError."""
    return os.readlink("/proc/self/ns/mnt")


def memory_cgroup_files(name_in_v1: str, name_in_v2: str) -> Iterator[str]:
    """Yield this file of the process's memory control group, and then of each group above it."""
    with suppress(OSError):
        for line in cgroups_of(os.getpid()).splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers not in ("memory", ""):
                continue
            name = name_in_v1 if controllers else name_in_v2
            segments = f"{controllers}{group}".rstrip("/").split("/")
            for depth in range(len(segments), 0, -1):
                path = os.path.join("/sys/fs/cgroup", *segments[:depth], name)
                if os.path.exists(path):
                    yield path


def oom_counter_path() -> str:
    """Return the file whose `oom_kill` line counts kills in this control group, or else all."""
    return next(memory_cgroup_files("memory.oom_control", "memory.events"), "/proc/vmstat")


# Processes


def die_with_parent() -> None:
    """Have the kernel send this process SIGTERM when its parent exits."""
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def has_exited(child: int) -> bool:
    """Return whether a child process has exited, without reaping it."""
    return os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def is_being_killed(pid: int) -> bool:
    """Return whether SIGKILL is pending for a process. Raise OSError if the process is gone."""
    pending = re.search(r"\nShdPnd:\s*(\w+)", _read(f"/proc/{pid}/status"))
    return not pending or bool(int(pending[1], 16) & 1 << (signal.SIGKILL - 1))


def page_faults_of_children(pid: int) -> int:
    """Return the minor faults of the children that a process has reaped, or raise OSError."""
    return int(_read(f"/proc/{pid}/stat").rpartition(")")[2].split()[8])


def cgroups_of(pid: int) -> str:
    """Return a process's control groups, one on each line, or raise OSError."""
    return _read(f"/proc/{pid}/cgroup")


def own_peak_memory() -> int:
    """Return this process's peak in bytes. `getrusage` would give its parent's, if larger."""
    lines = _read("/proc/self/status").splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))


def peak_memory(usage: struct_rusage) -> int:
    """Return the peak resident memory in bytes."""
    return usage.ru_maxrss << 10


def private_memory(memory_info: Any) -> int:
    """Return the bytes of psutil's `memory_info()` that no other process shares."""
    return int(memory_info.rss - memory_info.shared)


# Files


def memory_file() -> int:
    """Return the descriptor of a new file that is only in memory."""
    return os.memfd_create("blob")


def open_path(path: bytes) -> int:
    """Return a descriptor that follows a file or directory, and needs no permission on it."""
    return os.open(path, os.O_PATH)


def path_of_descriptor(descriptor: int) -> str:
    """Return a path by which this process can open the descriptor's file again."""
    return f"/proc/self/fd/{descriptor}"


def allocate(stream: IO[bytes], size: int) -> None:
    """Give a file this many bytes of the disk."""
    os.posix_fallocate(stream.fileno(), 0, size)


def sync_data(stream: IO[bytes]) -> None:
    """Write a file's dirty pages to the disk."""
    os.fdatasync(stream)


def reflink(source: IO[bytes], target: IO[bytes]) -> bool:
    """Make `target` share the blocks of `source`, and return whether the disk can do that."""
    try:
        fcntl.ioctl(target, _FICLONE, source.fileno())
    except OSError:
        return False
    return True


def may_have_writer(stream: IO[bytes]) -> bool:
    """Return False only if nobody has the file open for writing, as a read lease shows."""
    try:
        # Whoever opens the file meanwhile causes a signal, and this one is ignored by default.
        fcntl.fcntl(stream, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return True
    return False


def set_lock(descriptor: int, kind: int, start: int, length: int, *, wait: bool = False) -> None:
    """Lock or unlock bytes for one open file, and not for the process. A length of 0 means all."""
    command = fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK
    fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))


def is_locked(descriptor: int, start: int, length: int) -> bool:
    """Return whether another open file has a lock on any of these bytes."""
    request = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
    kind: int = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, request))[0]
    return kind != fcntl.F_UNLCK


class DirectoryWatcher:
    """Reports changes to the entries of directories, through inotify."""

    def __init__(self) -> None:
        from inotify_simple import INotify, flags

        self._inotify = INotify()
        # A write through a memory map shows only as `CLOSE_WRITE`.
        writes = flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB
        self._mask = writes | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
        self._overflow = flags.Q_OVERFLOW

    def watch(self, directory: bytes) -> int:
        """Return the number under which the directory's changes are reported."""
        return int(self._inotify.add_watch(directory, self._mask))

    def changes(self) -> list[int | None]:
        """Return a directory's number for each new change, and None where changes were lost."""
        events = self._inotify.read(timeout=0)
        return [None if event.mask & self._overflow else event.wd for event in events]


# File systems


def mount_of(path: str | bytes) -> tuple[str, str]:
    """Return the type and the options of a path's file system, or empty strings if unknown."""
    with suppress(OSError):
        descriptor = open_path(os.fsencode(path))
        try:
            # Btrfs and overlays give files devices that no mount has, so go by the mount's id.
            mount = re.search(r"^mnt_id:\s*(\d+)", _read(f"/proc/self/fdinfo/{descriptor}"), re.M)
        finally:
            os.close(descriptor)
        mounts = _read("/proc/self/mountinfo")
        if mount and (found := re.search(rf"^{mount[1]} .*? - (\S+) .*?(\S*)$", mounts, re.M)):
            return found[1], found[2]
    return "", ""


def has_disk_quotas() -> bool:
    """Return whether any quota that the kernel counts is in use, or raise OSError."""
    return _read("/proc/sys/fs/quota/allocated_dquots") != "0"


def is_loop_device(device: int) -> bool:
    return os.major(device) == _LOOP_MAJOR


def loop_device_image(device: int) -> bytes:
    """Return the path of the file behind a loop device, or raise OSError."""
    return os.fsencode(_read(f"{_sysfs(device)}/loop/backing_file"))


def disk_attachment_id(device: int) -> str | None:
    """Return an id that changes whenever a disk is attached to this device, if there is one."""
    disk = _sysfs(device)
    for path in (f"{disk}/diskseq", f"{disk}/../diskseq"):  # A partition has its disk's id.
        with suppress(OSError):
            return f"{boot_id()}:{_read(path)}"
    return None


def mount_overlay_for_thread(target: bytes, options: str) -> bool:
    """Mount an overlay that only this thread and its children see. Return whether that worked."""
    import ctypes

    libc = ctypes.CDLL(None)
    # Without `volatile`, unmounting would wait for the whole disk to be flushed.
    data = f"{options},volatile".encode()
    return not (
        libc.unshare(_CLONE_NEWNS)
        or libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None)
        or libc.mount(b"overlay", target, b"overlay", ctypes.c_ulong(0), data)
    )


def _sysfs(device: int) -> str:
    return f"/sys/dev/block/{os.major(device)}:{os.minor(device)}"


def _read(path: str) -> str:
    with open(path, "rb") as stream:
        return os.fsdecode(stream.read().removesuffix(b"\n"))
