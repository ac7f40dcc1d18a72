"""The rules for which URLs and images the grants of a published name cover."""

import re
from urllib.parse import unquote

from msgspec import Struct

from ..core.errors import DeniedError

SOURCE = "source:"
ANY_SOURCE = "source:*"
IMAGE = "image:"
ANY_IMAGE = "image:*"
DOCKER_HUB = "docker.io"


class Grantee(Struct, frozen=True):
    """A published name on whose behalf something is read."""

    name: str
    prefixes: tuple[str, ...]
    """The prefixes in the name's grants of one kind, which is `source:` or `image:`."""
    remedy: str
    """The remedy for a missing grant, as a template that may use `{name}` and `{grant}`."""

    def require_source(self, url: str, *, redirected_from: str = "") -> None:
        """Raise DeniedError unless a grant covers the URL."""
        if not _is_under(url, self.prefixes):
            # The target of a redirect is not shown, as it may hold a signature or a secret path.
            wanted = (
                f"follow a redirect from {redirected_from}" if redirected_from else f"read {url}"
            )
            raise self._lacks(SOURCE + "/".join(url.partition("?")[0].split("/")[:3]), wanted)

    def require_redirected_path(self, url: str, path: str) -> None:
        """Check the path that a URL once led to, when its host is no longer known."""
        if not _is_under(path, tuple(re.sub(r"^\w+://[^/]*", "", p) for p in self.prefixes)):
            grant = SOURCE + "/".join(url.split("/")[:3])
            raise self._lacks(grant, f"follow a redirect from {url}")

    def covers_image(self, repository: str) -> bool:
        """Return whether a grant covers the repository, whose name starts with its registry.

        A grant may leave the registry out if it is Docker Hub.
        """
        spellings = (full for prefix in self.prefixes for full in _with_registry(prefix.lower()))
        return any(f"{repository.lower()}/".startswith(f"{full}/") for full in spellings)

    def lacks_image(self, repository: str, why: str) -> DeniedError:
        """Return the error for using an image that no grant covers."""
        return self._lacks(IMAGE + repository, f"use that image: {why}")

    def _lacks(self, grant: str, wanted: str) -> DeniedError:
        cause = f"{self.name} lacks a grant such as `{grant}`, which it needs to {wanted}"
        return DeniedError(cause, self.remedy.format(name=self.name, grant=grant))


def _is_under(url: str, prefixes: tuple[str, ...]) -> bool:
    """Return whether a prefix covers whole segments of the URL, which must not climb with `..`."""
    climbs = re.search(r"[/\\]\.\.([/\\?#;]|$)", unquote(url))
    plain = f"{url}/", f"{url.partition('?')[0]}/"
    return not climbs and any(u.startswith(f"{p.rstrip('/')}/") for p in prefixes for u in plain)


def _with_registry(prefix: str) -> list[str]:
    """Return the full names that a prefix may mean, each of which starts with a registry."""
    prefix = prefix.rstrip("/")
    first = prefix.partition("/")[0]
    if first == "localhost" or "." in first or ":" in first:
        return [prefix]
    return [f"{DOCKER_HUB}/{prefix}", f"{DOCKER_HUB}/library/{prefix}"]
