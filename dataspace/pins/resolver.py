"""Resolves names to versions. Every reader of a name uses this, and so obeys the lock file."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from dataspace_evaluator.core.digests import with_algorithm
from dataspace_evaluator.core.errors import NotFoundError, RefusedError, UnavailableError
from dataspace_evaluator.storage.blobs.protocol import BlobStore

from ..catalog.cache import CatalogCache
from ..catalog.protocol import Version
from ..catalog.refs import Ref
from .lockfile import FILE_NAME, find_lock

log = logging.getLogger(__name__)


class Resolver:
    def __init__(
        self,
        catalog_cache: CatalogCache,
        store: BlobStore,
        warn: Callable[[str], None],
        notify: Callable[[str], None],
        *,
        is_frozen: bool,
    ) -> None:
        self._catalog_cache = catalog_cache
        self._store = store
        self._warn = warn
        self._notify_once = cache(notify)
        self._is_frozen = is_frozen

    def resolve(self, ref: Ref, *, even_if_gone: bool = False) -> Version:
        lock = find_lock()
        if lock and (pin := lock.pins.get(str(ref))):
            log.debug("%s pins `%s` to %s", lock.path, ref, pin)
            version = self._pinned(pin, lock.path)
        elif self._is_frozen:
            where = f"in {lock.path}" if lock else f"(there is no {FILE_NAME} here or above)"
            cause = f"DATASPACE_FROZEN is set, and `{ref}` is not pinned {where}"
            raise RefusedError(cause, f"run `dataspace pin {ref}`")
        else:
            version = self._catalog_cache.resolve(ref)
            log.debug("`%s` means %s", ref, version)
        for warning in version.warnings:
            self._warn(warning)
        for note in version.claim_notes():
            self._notify_once(f"note: {note}")
        return version if even_if_gone else version.available()

    def again(self, version: Version) -> Version:
        """Return the current state of a version that was resolved earlier, or raise if it is
        gone.
        """
        with suppress(NotFoundError, UnavailableError):  # A fetched pin needs no catalog.
            if (listed := self._catalog_cache.resolve(version.ref)).bundle == version.bundle:
                version = listed
        return version.available()

    def _pinned(self, pin: Version, path: str) -> Version:
        """Return the version of a pin. The pinned bundle decides, and the catalog adds its
        state.
        """
        try:
            listed = self._catalog_cache.resolve(pin.ref)
            if listed.bundle == pin.bundle:
                return listed
            why = f"this catalog's {pin} is {with_algorithm(listed.bundle)[:19]}"
        except (NotFoundError, UnavailableError) as error:
            why = error.diagnostics[0].cause
        if self._store.missing([pin.bundle]):
            cause = (
                f"{path} pins {pin} as {with_algorithm(pin.bundle)[:19]}, which is not here: {why}"
            )
            remedy = "use the catalog that it was pinned in, or run `dataspace pin --update`"
            raise NotFoundError(cause, remedy)
        log.debug("using the stored bundle of %s, since %s", pin, why)
        return pin
