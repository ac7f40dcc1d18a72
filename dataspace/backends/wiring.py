"""Builds a backend from the settings. No other code asks whether there is a server."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

from ..config.settings import Settings
from ..maintenance.owner_stores import OwnerStores
from ..principal import owner
from ..stores import Databases, Notify
from .local import LocalBackend, new_owner_stores
from .protocol import Backend

log = logging.getLogger(__name__)


def open_backend(settings: Settings, notify: Notify, warn: Notify) -> Backend:
    """Return the backend that the settings choose, which the caller must close.

    `warn` receives what a version's reader should know, such as that it is deprecated.
    """
    if settings.url:
        from .http.backend import HttpBackend

        log.debug("using the server at %s, with the store in %s", settings.url, settings.home)
        return HttpBackend(settings, notify, warn)
    log.debug("using this machine's catalog, with the store in %s", settings.home)
    return LocalBackend(Databases(settings), owner(), notify, warn, closes_databases=True)


@contextmanager
def open_owner_stores(settings: Settings, notify: Notify) -> Iterator[OwnerStores]:
    """Open this machine's own store and catalog, even if the settings name a server."""
    with (
        closing(Databases(settings)) as databases,
        closing(new_owner_stores(databases, notify, notify)) as stores,
    ):
        yield stores
