"""What a script prints. It comes through a pipe, so that secrets are masked before any disk."""

import io
import os
from collections.abc import Collection
from contextlib import suppress
from typing import BinaryIO

from ..core.digests import Digest
from ..storage.blobs.protocol import BlobStore
from .masking import Masker

MAX_LOG_SIZE = 64 << 20
TAIL_SIZE = 32 << 10
TAIL_LINES = 30

NO_SPACE, NO_QUOTA = b"No space left on device", b"Disk quota exceeded"


class Log:
    """Keeps the start on disk, where `logs` can follow it, and the end in memory."""

    def __init__(self, spool: bytes, secrets: Collection[bytes]) -> None:
        self.tail = b""
        self.says_no_space = self.says_no_quota = False
        """Whether it has the C library's message for that error, which is all a program leaves."""
        self._path = spool
        self._spool: BinaryIO | None = None
        self._size = self._spooled = 0
        self._masker = Masker(secrets) if secrets else None

    def write(self, chunk: bytes) -> None:
        self._keep(self._masker.feed(chunk) if self._masker else chunk)

    def close(self) -> None:
        """Let through what was held back."""
        if self._masker:
            self._keep(self._masker.finish())

    def _keep(self, chunk: bytes) -> None:
        if chunk:
            recent = self.tail[-len(NO_SPACE) :] + chunk
            self.says_no_space |= NO_SPACE in recent
            self.says_no_quota |= NO_QUOTA in recent
            self.tail = (self.tail + chunk)[-TAIL_SIZE:]
            if self._spooled == self._size < MAX_LOG_SIZE:
                # The disk may be full, which is when the end of the log matters most.
                with suppress(OSError):
                    self._spool = self._spool or self._open_spool()
                    self._spooled += self._spool.write(chunk)
            self._size += len(chunk)

    def _open_spool(self) -> BinaryIO:
        spool = open(self._path, "w+b", buffering=0)  # noqa: SIM115
        with suppress(OSError):
            os.fchmod(spool.fileno(), 0o640)  # The mode of its directory decides who can read it.
        return spool

    def excerpt(self) -> str:
        lines = self.tail[-(8 << 10) :].decode(errors="replace").splitlines()[-TAIL_LINES:]
        shown = ["the end of its log:", *(f"  {line}" for line in lines)]
        return "\n".join(shown) if lines else "it printed nothing"

    def store(self, blobs: BlobStore) -> Digest | None:
        """Once it has ended. None if it is empty."""
        try:
            if self._spool and self._size > TAIL_SIZE:
                with suppress(OSError):
                    self._spool.write(self._rest())
                    self._spool.seek(0)
                    return blobs.put(self._spool).digest
            self._spooled = 0
            return blobs.put(io.BytesIO(self._rest())).digest if self._size else None
        finally:
            if self._spool:
                self._spool.close()
                with suppress(OSError):
                    os.unlink(self._path)

    def _rest(self) -> bytes:
        """What is kept of all that is not in the spool."""
        if (gap := self._size - self._spooled - len(self.tail)) > 0:
            return f"\n[{gap:,} bytes left out]\n".encode() + self.tail
        return self.tail[-gap:]
