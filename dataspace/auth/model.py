"""Tokens, which limit what people may do, and grants, which limit what their modules may do."""

import hashlib
import hmac
import re
from typing import Protocol

from msgspec import Struct

from dataspace_evaluator.core.errors import UsageError

from ..catalog.protocol import Event
from ..principal import Role

GRANT_REMEDY = (
    "the server's operator can give it with `dataspace grant {name} {grant}`, "
    "or you can compute it yourself with `--trust`"
)
_GRANT = re.compile(
    r"host|network|copy|aws|secret:[A-Za-z_][A-Za-z0-9_]{0,199}|source:(\*|(s3|https?)://[!-~]{1,240})"
    r"|image:(\*|(?=.{1,240}$)([A-Za-z0-9][\w.-]*|\[[0-9a-f:]+\])(:\d{1,5})?(/[a-z0-9._-]+)*/?)",
    re.ASCII,
)


def parse_grant(text: str) -> str:
    if not _GRANT.fullmatch(text):
        raise UsageError(
            f"{text!r} is not a grant",
            "they are host, network, copy, aws, secret:NAME, source:URL and image:PREFIX (no tag)",
        )
    return text


def token_id(token: str) -> str:
    """Return the part of a token that is not secret, or "" if the text is not a token."""
    _, _, id = token.rpartition("_")[0].partition("_")
    return id if id.isalnum() else ""


def token_hash(token: str) -> str:
    """Return the hash that the server stores. A token is too random to need a slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def issuer_proof(hash: str, nonce: str) -> str:
    """Return the proof that a server issued a token.

    Only the token's holder, and the server that keeps its hash, can compute the proof.
    """
    return hmac.new(hash.encode(), f"issuer {nonce}".encode(), "sha256").hexdigest()


class Token(Struct, frozen=True):
    """A token's public description. Its secret is shown once, and only a hash of that is kept."""

    id: str
    label: str
    role: Role
    prefixes: tuple[str, ...]
    created: str
    expires: str | None
    is_revoked: bool = False


class Grant(Struct, frozen=True, order=True):
    """A permission that the modules under a prefix have when the server runs them."""

    prefix: str
    grant: str


class Access(Protocol):
    """The tokens, grants and audit log that an operator manages."""

    def create_token(
        self, label: str, role: Role, prefixes: tuple[str, ...], lifetime: float | None
    ) -> str:
        """Create a token, and return it with its secret. `lifetime` is in seconds."""

    def tokens(self) -> list[Token]: ...

    def revoke_token(self, id: str) -> None: ...

    def grants(self) -> list[Grant]: ...

    def set_grant(self, grant: Grant, *, is_given: bool) -> None: ...

    def audit(self, prefix: str = "") -> list[Event]:
        """Return the events of the names under the prefix, oldest first."""
