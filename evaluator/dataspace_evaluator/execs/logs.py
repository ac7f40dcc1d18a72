"""What a script prints. It comes through a pipe, so that secrets are masked before any disk."""

import io
import os
import re
from collections.abc import Collection
from contextlib import suppress
from typing import BinaryIO

from ..digests import Digest
from ..protocols import Repository

MAX_LOG_SIZE = 64 << 20
TAIL_SIZE = 32 << 10
TAIL_LINES = 30
_TELLING_SIZE = 8


def _forms(secret: bytes) -> set[bytes]:
    """As it is, as `set -x` and `echo $SECRET` print it, and each of its lines alone."""
    whole = secret.strip()
    lines = {line for line in map(bytes.strip, whole.splitlines()) if len(line) >= _TELLING_SIZE}
    return {whole, whole.replace(b"'", b"'\\''"), b" ".join(whole.split()), *lines} - {b""}


class Log:
    """Keeps the start on disk, where `logs` can follow it, and the end in memory."""

    def __init__(self, spool: bytes, secrets: Collection[bytes]) -> None:
        self.tail = b""
        self._path = spool
        self._spool: BinaryIO | None = None
        self._size = self._spooled = 0
        self._undecided = b""
        hidden = sorted(set().union(*map(_forms, secrets)), key=len, reverse=True)
        self._secret = re.compile(b"|".join(map(re.escape, hidden))) if hidden else None
        self._longest = len(hidden[0]) if hidden else 0

    def write(self, chunk: bytes) -> None:
        self._keep(self._masked(chunk) if self._secret else chunk)

    def close(self) -> None:
        """Let through what was held back."""
        if self._secret:
            self._keep(self._secret.sub(b"***", self._undecided))

    def _keep(self, chunk: bytes) -> None:
        if chunk:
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

    def store(self, repository: Repository) -> Digest | None:
        """Once it has ended. None if it is empty."""
        try:
            if self._spool and self._size > TAIL_SIZE:
                with suppress(OSError):
                    self._spool.write(self._rest())
                    self._spool.seek(0)
                    return repository.put(self._spool).digest
            self._spooled = 0
            return repository.put(io.BytesIO(self._rest())).digest if self._size else None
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

    def _masked(self, chunk: bytes) -> bytes:
        """Holds back what may turn out to be the start of a secret."""
        assert self._secret
        text = self._undecided + chunk
        decided = max(len(text) - self._longest + 1, 0)
        for match in self._secret.finditer(text):
            if match.start() < decided:
                decided = max(decided, match.end())
        self._undecided = text[decided:]
        return self._secret.sub(b"***", text[:decided])
