"""Capturing what a script prints. Secrets are masked before anything is written to disk."""

import io
import logging
import os
from collections.abc import Collection
from contextlib import suppress
from typing import BinaryIO

from ..core.digests import Digest
from ..storage.blobs.protocol import BlobStore
from .masking import Masker

log = logging.getLogger(__name__)

MAX_LOG_BYTES = 64 << 20
TAIL_BYTES = 32 << 10
TAIL_LINES = 30

NO_SPACE, NO_QUOTA = b"No space left on device", b"Disk quota exceeded"


class ScriptLog:
    """A script's output, whose start is spooled to disk for `logs` and whose end is in memory."""

    def __init__(self, spool: bytes, secrets: Collection[bytes]) -> None:
        self.tail = b""
        self.says_no_space = self.says_no_quota = False
        """True if the log has the C library's message, which may be the error's only trace."""
        self._path = spool
        self._spool: BinaryIO | None = None
        self._size = self._spooled = 0
        self._masker = Masker(secrets) if secrets else None

    def write(self, chunk: bytes) -> None:
        self._append(self._masker.feed(chunk) if self._masker else chunk)

    def close(self) -> None:
        """Flush the text that the masker held back."""
        if self._masker:
            self._append(self._masker.finish())

    def _append(self, chunk: bytes) -> None:
        if chunk:
            recent = self.tail[-len(NO_SPACE) :] + chunk
            self.says_no_space |= NO_SPACE in recent
            self.says_no_quota |= NO_QUOTA in recent
            self.tail = (self.tail + chunk)[-TAIL_BYTES:]
            if self._spooled == self._size < MAX_LOG_BYTES:
                # The disk may be full, which is when the end of the log matters most.
                try:
                    self._spool = self._spool or self._open_spool()
                    self._spooled += self._spool.write(chunk)
                except OSError as error:
                    log.info("cannot spool a script's log, so only its end is kept: %s", error)
            self._size += len(chunk)

    def _open_spool(self) -> BinaryIO:
        spool = open(self._path, "w+b", buffering=0)  # noqa: SIM115
        with suppress(OSError):
            os.fchmod(spool.fileno(), 0o640)  # The mode of its directory decides who can read it.
        return spool

    def excerpt(self) -> str:
        """Return the last lines, for an error message."""
        lines = self.tail[-(8 << 10) :].decode(errors="replace").splitlines()[-TAIL_LINES:]
        shown = ["the end of its log:", *(f"  {line}" for line in lines)]
        return "\n".join(shown) if lines else "it printed nothing"

    def store(self, blobs: BlobStore) -> Digest | None:
        """Store a closed log and remove its spool. Return its digest, or None if it is empty."""
        try:
            if self._spool and self._size > TAIL_BYTES:
                try:
                    self._spool.write(self._unspooled_end())
                    self._spool.seek(0)
                    return blobs.put(self._spool).digest
                except OSError as error:
                    log.info("cannot store a script's log, so only its end is kept: %s", error)
            self._spooled = 0
            return blobs.put(io.BytesIO(self._unspooled_end())).digest if self._size else None
        finally:
            if self._spool:
                self._spool.close()
                with suppress(OSError):
                    os.unlink(self._path)

    def _unspooled_end(self) -> bytes:
        """Return the part of the tail that is not in the spool, after a note of any gap."""
        if (gap := self._size - self._spooled - len(self.tail)) > 0:
            return f"\n[{gap:,} bytes left out]\n".encode() + self.tail
        return self.tail[-gap:]
