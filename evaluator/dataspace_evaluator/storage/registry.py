"""The kinds of shared store and of shared action cache, by the scheme of their URLs.

To add a kind, write a module with its class, and add a line to `SHARED_STORES` or `ACTION_CACHES`.
The module is imported only when a command uses that kind.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .action_cache.protocol import ActionCache
    from .blobs.shared import SharedBlobStore
    from .object_store import ObjectStore


class Scheme(NamedTuple):
    """One kind of store, and the URLs that choose it."""

    pattern: str
    """A regular expression that must match the whole URL."""
    module: str
    """The name of its module, which may be relative to this package."""
    class_name: str
    syntax: str
    """How to write the URL, for the message about one that matches no kind."""


_S3_SYNTAX = "`s3://BUCKET/PREFIX`, of letters, digits and `_.-`"

SHARED_STORES = {
    "s3": Scheme(r"s3://[\w.-]+(?:/\w[\w.-]*)*", ".s3.bucket", "Bucket", _S3_SYNTAX),
}
"""Each class implements `ObjectStore`, and takes the URL. A plain path has the scheme ""."""

ACTION_CACHES = {
    "dynamodb": Scheme(
        r"dynamodb://[\w.-]{3,255}",
        ".action_cache.dynamodb",
        "DynamoActionCache",
        "`dynamodb://TABLE`",
    ),
}
"""Each class implements `ActionCache`, and takes the URL and the `SharedBlobStore`."""


def setting_syntax(schemes: dict[str, Scheme]) -> tuple[str, str]:
    """Return what a URL of any of these schemes may be, as a regular expression and in words."""
    kinds = schemes.values()
    return "|".join(kind.pattern for kind in kinds), ", or ".join(kind.syntax for kind in kinds)


def open_object_store(url: str) -> ObjectStore:
    """Return the objects of the shared store at the URL, which must already be valid."""
    objects: ObjectStore = _class_for(url, SHARED_STORES)(url)
    return objects


def open_shared_action_cache(shared: SharedBlobStore, url: str) -> ActionCache:
    """Return the action cache at the URL or, if that is empty, the one inside the shared store."""
    from .action_cache.shared import SharedActionCache

    # The outputs of a cache hit must be leased, even if none has to be read from the shared store.
    shared.connect()
    if not url:
        return SharedActionCache(shared)
    action_cache: ActionCache = _class_for(url, ACTION_CACHES)(url, shared)
    return action_cache


def _class_for(url: str, schemes: dict[str, Scheme]) -> Any:
    name, separator, _ = url.partition("://")
    scheme = schemes[name if separator else ""]
    return getattr(import_module(scheme.module, __package__), scheme.class_name)
