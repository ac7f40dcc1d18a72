"""What is done about a blob that does not have its digest, and the errors that report it."""

import logging

from ...core.digests import Digest, with_algorithm
from ...core.errors import DamagedError, DataspaceError, NotFoundError, UnavailableError
from ...model.artifacts import File
from .protocol import BlobStore

log = logging.getLogger(__name__)

RESTORE = "run again to rebuild a result, or publish again to restore data"
"""The remedy for a blob that is absent or damaged."""


class QuarantinedError(DamagedError):
    """A stored blob has just been found damaged, and is no longer used."""


class StillQuarantinedError(QuarantinedError, NotFoundError):
    """A blob is absent because it was found damaged earlier."""


def quarantined(digest: Digest, url: str = "", *, is_new: bool = True) -> QuarantinedError:
    """Return the error for a blob of this machine's store, or of the shared one at the URL."""
    name = with_algorithm(digest)
    if url:
        cause = f"the blob {name} in {url} was damaged, and is not used"
    else:
        cause = f"the stored blob {name} was damaged, and has been quarantined"
    error_type = QuarantinedError if is_new else StillQuarantinedError
    return error_type(cause, RESTORE).about_blob(digest)


def discard(store: BlobStore, file: File) -> DataspaceError:
    """Quarantine a blob that was read wrong, and return the error to raise.

    One bad read is no proof, so the blob is read again. Once it is gone, whatever made it is run
    again.
    """
    try:
        if store.is_intact(file):
            name = with_algorithm(file.identity)
            return UnavailableError(f"the blob {name} was misread", "try again")
    except (NotFoundError, DamagedError):
        log.debug("cannot read the blob %s a second time", file.identity, exc_info=True)
    store.quarantine(file.identity)
    return quarantined(file.identity)


def require_intact(store: BlobStore, file: File) -> None:
    """Raise DamagedError unless the store's copy of the file is intact."""
    if not store.is_intact(file):
        raise discard(store, file)
