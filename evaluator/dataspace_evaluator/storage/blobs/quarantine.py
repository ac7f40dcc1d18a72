"""The errors that say that a store's own copy of a blob is damaged."""

from ...core.digests import Digest, with_algorithm
from ...core.errors import DamagedError, NotFoundError


class QuarantinedError(DamagedError):
    """A stored blob has just been found damaged, and is no longer used."""


class StillQuarantinedError(QuarantinedError, NotFoundError):
    """A blob is absent because it was found damaged earlier."""


def quarantined(digest: Digest, url: str = "", *, is_new: bool = True) -> QuarantinedError:
    """Return the error for a blob of this machine's store, or of the shared one at the URL."""
    name = with_algorithm(digest)
    blob = f"the blob {name} in {url}" if url else f"the stored blob {name}"
    return (QuarantinedError if is_new else StillQuarantinedError)(
        f"{blob} was damaged, and {'is not used' if url else 'has been quarantined'}",
        "run again to rebuild a result, or publish again to restore data",
    ).about_blob(digest)
