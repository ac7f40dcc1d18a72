"""How a container engine differs from a plain Docker that runs as root."""

import os
from typing import Any, Self

from msgspec import Struct


class EngineTraits(Struct, frozen=True):
    """The features of an engine that change how a container has to be created."""

    is_podman: bool
    is_rootless: bool
    remaps_users: bool
    """True if the engine gives containers their own user namespace, as with `--userns-remap`."""
    uses_selinux: bool
    accounts_memory: bool
    """True if a container gets its own control group, which limits and counts its memory."""

    @classmethod
    def of(cls, info: dict[str, Any]) -> Self:
        """Read the engine's answer to `/info`."""
        options = {option.partition(",")[0] for option in info.get("SecurityOptions") or ()}
        # Older versions of Podman say so only in a field of their own.
        is_rootless = "name=rootless" in options or bool(info.get("Rootless"))
        may_make_groups = not is_rootless or info.get("CgroupVersion") == "2"
        return cls(
            is_podman="BuildahVersion" in info,
            is_rootless=is_rootless,
            remaps_users="name=userns" in options,
            uses_selinux="name=selinux" in options,
            accounts_memory=may_make_groups and bool(info.get("MemoryLimit")),
        )

    @property
    def user(self) -> str:
        """Return the ids that this process's user has inside a container."""
        return "0:0" if self.is_rootless else f"{os.geteuid()}:{os.getegid()}"

    @property
    def userns_mode(self) -> str | None:
        """Return the mode that turns off any further mapping of ids, so that `user` is right."""
        return "host" if self.is_rootless or self.remaps_users else None

    @property
    def mounts_overlays(self) -> bool:
        """Return whether an overlay volume works as a plain directory does.

        Podman drops a volume's options. A rootless engine cannot mark a directory as replaced.
        SELinux would deny the files of the lower layer, which are the store's own.
        """
        return not (self.is_podman or self.is_rootless or self.uses_selinux)
