"""Which sources and images the grants of a published name cover."""

import re
from urllib.parse import unquote

from msgspec import Struct

from ..core.errors import DeniedError

SOURCE, ANY_SOURCE = "source:", "source:*"
IMAGE, ANY_IMAGE = "image:", "image:*"
DOCKER_HUB = "docker.io"


class Grantee(Struct, frozen=True):
    """A published name on whose behalf something is read."""

    name: str
    prefixes: tuple[str, ...]
    """Those of its `source:` grants, or else of its `image:` grants."""
    remedy: str
    """For a grant that it lacks. It may use `{name}` and `{grant}`."""

    def require_source(self, url: str, *, redirected_from: str = "") -> None:
        if not _is_under(url, self.prefixes):
            # Where a redirect leads may hold a signature, or a secret path.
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
        """The repository starts with its registry, which a grant may leave out for Docker Hub."""
        spellings = (full for prefix in self.prefixes for full in _with_registry(prefix.lower()))
        return any(f"{repository.lower()}/".startswith(f"{full}/") for full in spellings)

    def lacks_image(self, repository: str, why: str) -> DeniedError:
        return self._lacks(IMAGE + repository, f"use that image: {why}")

    def _lacks(self, grant: str, wanted: str) -> DeniedError:
        cause = f"{self.name} lacks a grant such as `{grant}`, which it needs to {wanted}"
        return DeniedError(cause, self.remedy.format(name=self.name, grant=grant))


def _is_under(url: str, prefixes: tuple[str, ...]) -> bool:
    """A grant covers whole segments, and no path that could climb out of them."""
    climbs = re.search(r"[/\\]\.\.([/\\?#;]|$)", unquote(url))
    plain = f"{url}/", f"{url.partition('?')[0]}/"
    return not climbs and any(u.startswith(f"{p.rstrip('/')}/") for p in prefixes for u in plain)


def _with_registry(prefix: str) -> list[str]:
    prefix = prefix.rstrip("/")
    first = prefix.partition("/")[0]
    if first == "localhost" or "." in first or ":" in first:
        return [prefix]
    return [f"{DOCKER_HUB}/{prefix}", f"{DOCKER_HUB}/library/{prefix}"]
