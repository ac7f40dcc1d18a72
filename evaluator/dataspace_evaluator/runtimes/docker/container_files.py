"""A sandbox's files as a container sees them, and as it leaves them."""

import errno
import os
import stat

_MAX_LINKS = 40


def resolve_in_container(mounts: dict[bytes, bytes], link: bytes) -> bytes:
    """Follow a link as the container would have. On the host it would lead somewhere else."""

    def on_host(path: bytes) -> bytes | None:
        for mount in sorted(mounts, key=len, reverse=True):
            if (path + b"/").startswith(mount + b"/"):
                return mounts[mount] + path[len(mount) :]
        return None

    start = next(
        to + link[len(of) :] for to, of in mounts.items() if (link + b"/").startswith(of + b"/")
    )
    remaining, reached, links = start.split(b"/")[::-1], b"", 0
    while remaining:
        segment = remaining.pop()
        if segment == b"..":
            reached = reached.rpartition(b"/")[0]
        elif segment not in (b"", b"."):
            real = on_host(reached + b"/" + segment)
            if real and os.path.islink(real):
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                target = os.readlink(real)
                remaining += target.split(b"/")[::-1]
                reached = b"" if target.startswith(b"/") else reached
            else:
                reached += b"/" + segment
    if not (result := on_host(reached)):
        raise OSError(errno.ENOENT, "it is in the image, which is gone once the script ends")
    os.lstat(result)
    return result


def has_foreign_files(root: bytes) -> bool:
    """Whether anything here belongs to another user, as after `sudo` in a container."""
    waiting = [root]
    while waiting:
        status = os.lstat(path := waiting.pop())
        if status.st_uid != os.geteuid():
            return True
        if stat.S_ISDIR(status.st_mode) and os.access(path, os.R_OK | os.X_OK):
            waiting += [path + b"/" + name for name in os.listdir(path)]
    return False
