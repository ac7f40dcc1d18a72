"""Following the links that a script left, if it saw its sandbox through mounts."""

import errno
import os

_MAX_LINKS = 40


def resolve_in_mounts(mounts: dict[bytes, bytes], link: bytes) -> bytes:
    """Return the host's path of the file that the script would have reached through a link.

    `mounts` maps the script's paths to the host's, and `link` is a path on the host.
    """

    def on_host(path: bytes) -> bytes | None:
        for target in sorted(mounts, key=len, reverse=True):
            if (path + b"/").startswith(target + b"/"):
                return mounts[target] + path[len(target) :]
        return None

    start = next(
        target + link[len(source) :]
        for target, source in mounts.items()
        if (link + b"/").startswith(source + b"/")
    )
    remaining = start.split(b"/")[::-1]
    reached = b""
    links_followed = 0
    while remaining:
        segment = remaining.pop()
        if segment == b"..":
            reached = reached.rpartition(b"/")[0]
        elif segment not in (b"", b"."):
            real = on_host(reached + b"/" + segment)
            if real and os.path.islink(real):
                links_followed += 1
                if links_followed > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                text = os.readlink(real)
                remaining += text.split(b"/")[::-1]
                if text.startswith(b"/"):
                    reached = b""
            else:
                reached += b"/" + segment
    if not (result := on_host(reached)):
        raise OSError(errno.ENOENT, "it is in the image, which is gone once the script ends")
    os.lstat(result)
    return result
