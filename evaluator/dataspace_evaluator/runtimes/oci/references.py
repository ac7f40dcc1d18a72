"""What identifies an image: its reference, its platform and its content. No I/O is done here."""

import hashlib
import ipaddress
import os
import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

import msgspec
from docker.auth import INDEX_NAME, INDEX_URL, resolve_repository_name
from msgspec import Meta, Struct

from ...core.errors import NotFoundError

Sha256 = Annotated[str, Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]

_LABEL = r"[A-Za-z0-9]+(?:-+[A-Za-z0-9]+)*"
_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?P<repository>(?:(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9a-f:]+\])(?::\d{{1,5}})?/)?"
    rf"{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?",
    re.ASCII,
)
_MAX_NAME_CHARACTERS = 512
_ARCHITECTURES = {
    "x86_64": "amd64",
    "i686": "386",
    "aarch64": "arm64",
    "armv8l": "arm/v7",
    "armv7l": "arm/v7",
    "armv6l": "arm/v6",
    "loongarch64": "loong64",
}
_USUAL_VARIANTS = {"amd64": "v1", "arm64": "v8", "arm": "v7"}
_SETTINGS = "Cmd Entrypoint Env Labels User Volumes WorkingDir".split()


class Reference(Struct, frozen=True):
    """A parsed image name, such as `docker.io/library/debian:12`."""

    registry: str
    path: str
    tag: str = "latest"
    digest: str = ""

    @classmethod
    def parse(cls, name: str) -> Self:
        match = _REFERENCE.fullmatch(name) if len(name) <= _MAX_NAME_CHARACTERS else None
        if not match:
            remedy = "write `repository:tag` or `repository@sha256:DIGEST`, the repository in "
            raise NotFoundError(f"{name!r} is not the name of an image", remedy + "lower case")
        registry, path = resolve_repository_name(match["repository"])
        if registry == INDEX_NAME and "/" not in path:
            path = f"library/{path}"
        return cls(registry, path, match["tag"] or "latest", match["digest"] or "")

    @property
    def server(self) -> str:
        return urlsplit(INDEX_URL).netloc if self.registry == INDEX_NAME else self.registry

    @property
    def repository(self) -> str:
        return f"{self.registry}/{self.path}"

    def at(self, digest: str) -> str:
        """Return the name of this repository's image with that digest."""
        return f"{self.repository}@{digest}"


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def platform_name(system: str, architecture: str, variant: str | None = None) -> str:
    """Return a platform's canonical name, so that `linux/arm64/v8` is `linux/arm64`."""
    implied = not variant or variant == _USUAL_VARIANTS.get(architecture)
    return f"{system}/{architecture}" + ("" if implied else f"/{variant}")


def this_platform() -> str:
    machine = os.uname().machine
    return platform_name("linux", *_ARCHITECTURES.get(machine, machine).split("/"))


def platforms_for(platform: str) -> list[str]:
    """Return the platforms whose images this platform can run, best first."""
    arms = ["linux/arm", "linux/arm/v6", "linux/arm/v5"]
    return arms[arms.index(platform) :] if platform in arms else [platform]


def content_id(platform: str, layers: list[str], settings: dict[str, Any] | None) -> str:
    """Return an id for an image, made of what a registry and every engine report alike.

    An engine's own id will not do. It is the digest of the configuration in Docker's classic store,
    and of the manifest or the whole index in containerd's, which hides the former.
    """
    given = {name: value for name in _SETTINGS if (value := (settings or {}).get(name))}
    encoded = msgspec.json.encode(["image/1", platform, layers, given], order="sorted")
    return f"sha256:{hashlib.sha256(encoded).hexdigest()}"
