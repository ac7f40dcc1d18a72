"""Decides which token a server may be sent.

Any project's `dataspace.toml` can name a server. So a token that was not set together with that
address goes there only if it was accepted there before. A token that has never been used goes to
a server that can prove that it issued it.
"""

import hmac
import logging
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from dataspace_evaluator.core.errors import UsageError

from ...auth.model import issuer_proof, token_hash, token_id

log = logging.getLogger(__name__)

Challenge = Callable[[str, str], str]
"""A function that asks the server for its proof, given a token's id and a nonce."""


class Credentials(Struct, frozen=True):
    """A server's address, and the tokens that might be sent to it."""

    url: str
    token: str
    is_bound: bool
    """True if the token was set together with this address."""
    fallback: str
    """The token that the project's file gives for its own server."""
    directory: str
    """The directory that records which servers have accepted each token."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[!-~]*", self.token + self.fallback):
            remedy = "`dataspace token create` prints one"
            raise UsageError("DATASPACE_TOKEN is not a token", remedy)

    def choose(self, challenge: Challenge) -> str:
        """Return the token to send, which is empty if there is none for this server."""
        if self.is_bound or not self.token:
            return self.token
        if known := self._known_urls():
            return self.token if self.url in known else self.fallback
        if id := token_id(self.token):
            nonce = secrets.token_hex(16)
            expected = issuer_proof(token_hash(self.token), nonce)
            proof = challenge(id, nonce)
            if hmac.compare_digest(proof.encode(errors="replace"), expected.encode()):
                return self.token
        return self.fallback

    def record_accepted(self) -> None:
        """Remember that this server has accepted the token, if the disk allows it."""
        if self.url in self._known_urls():
            return
        try:
            os.makedirs(os.path.dirname(self.directory), mode=0o700, exist_ok=True)
            os.makedirs(self.directory, exist_ok=True)
            with open(self._path(), "a", encoding="utf-8") as file:
                file.write(f"{self.url}\n")
        except OSError as error:
            log.debug("cannot record that %s accepted the token: %s", self.url, error)

    def why_withheld(self) -> str:
        if known := self._known_urls():
            return f"it is for {known[0]}"
        return "that server could not prove that it issued the token"

    def _known_urls(self) -> list[str]:
        with suppress(OSError, ValueError), open(self._path(), encoding="utf-8") as file:
            return file.read().split()
        return []

    def _path(self) -> str:
        """Return the file that lists the servers that have accepted the token.

        Its name reveals neither the token nor the hash from which the server computes its proof.
        """
        name = hmac.new(self.token.encode(), b"servers", "sha256").hexdigest()
        return os.path.join(self.directory, name[:32])

    def __repr__(self) -> str:
        return f"<Credentials for {self.url}>"
