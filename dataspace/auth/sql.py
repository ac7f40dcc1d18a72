"""Tokens, grants, uploads and the audit log, in the catalog's database."""

import hmac
import secrets
import time
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import msgspec
from sqlalchemy import bindparam, select

from dataspace_evaluator.core.batching import batched
from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DeniedError, NotFoundError

from ..catalog.protocol import Event
from ..catalog.sql.rows import SqlClient, now, under
from ..catalog.sql.tables import events, grants, tokens, uploads
from ..principal import Principal, Role, is_under
from .model import Grant, Token, issuer_proof, parse_grant, token_hash, token_id

UPLOAD_RETENTION_SECONDS = 24 * 3600.0
"""How long an upload is kept, and its uploader may refer to it, if nothing else holds it."""
MAX_LIFETIME_SECONDS = 100 * 365 * 86400.0

_BY_ID = select(tokens).where(tokens.c.id == bindparam("id"))
_BATCH_SIZE = 500


class SqlAccess(SqlClient):
    """The `Access` of one principal, which also authenticates tokens and tracks uploads."""

    def authenticate(self, text: str) -> Principal | None:
        """Return the token's principal, or None if the token is unknown, revoked or expired."""
        id = token_id(text)
        with self._rows() as rows:
            row = rows.execute(_BY_ID, {"id": id}).first() if id else None
        if not (row and hmac.compare_digest(row.hash, token_hash(text))):
            return None
        if row.is_revoked or (row.expires and row.expires <= now()):
            return None
        name = f"{row.label} ({id})".lstrip()
        return Principal(name, row.role, tuple(row.prefixes), id, expires=row.expires)

    def prove_issuer(self, id: str, nonce: str) -> str:
        """Return the proof that this server issued the token with this id.

        The proof for an unknown id is random, so that it does not show which ids exist.
        """
        with self._rows() as rows:
            row = rows.execute(_BY_ID, {"id": id}).first()
        return issuer_proof(row.hash if row else secrets.token_hex(32), nonce)

    def create_token(
        self, label: str, role: Role, prefixes: tuple[str, ...], lifetime: float | None
    ) -> str:
        for prefix in prefixes or ("",):
            self._principal.require("admin", prefix)
        id = secrets.token_hex(4)
        text = f"ds_{id}_{secrets.token_hex(24)}"
        end = datetime.now(UTC) + timedelta(seconds=min(lifetime or 0, MAX_LIFETIME_SECONDS))
        expires = None if lifetime is None else end.isoformat(timespec="seconds")
        own_end = self._principal.expires
        if own_end and (not expires or expires > own_end):
            cause = f"this token expires at {own_end}, and cannot create one that outlasts it"
            raise DeniedError(cause, "give the new one an earlier expiry")
        row = {"id": id, "hash": token_hash(text), "label": printable(label), "role": role}
        with self._rows("admin") as rows:
            times = {"created": now(), "expires": expires, "is_revoked": False}
            rows.execute(tokens.insert(), row | times | {"prefixes": prefixes})
            rows.audit("create token", min(prefixes, default=""), f"{id} {role} {label}".rstrip())
        return text

    def tokens(self) -> list[Token]:
        self._principal.require("admin")
        columns = (tokens.c[field] for field in Token.__struct_fields__)
        with self._rows() as rows:
            found = rows.execute(select(*columns).order_by(tokens.c.created, tokens.c.id)).all()
        listed = (msgspec.convert(row, Token, from_attributes=True) for row in found)
        return [t for t in listed if all(map(self._principal.may_see, t.prefixes or ("",)))]

    def revoke_token(self, id: str) -> None:
        if not (token := next((token for token in self.tokens() if token.id == id), None)):
            raise NotFoundError(f"no token has the id {id!r}", "`dataspace token list` shows them")
        with self._rows("admin") as rows:
            rows.execute(tokens.update().where(tokens.c.id == id), {"is_revoked": True})
            rows.audit("revoke token", min(token.prefixes, default=""), id)

    def grants(self) -> list[Grant]:
        self._principal.require("admin", "")
        with self._rows() as rows:
            return sorted(Grant(*row) for row in rows.execute(select(grants)))

    def grants_of(self, name: str) -> frozenset[str]:
        return frozenset(each.grant for each in self.grants() if is_under(name, each.prefix))

    def set_grant(self, grant: Grant, *, is_given: bool) -> None:
        """Give or revoke a grant.

        A grant lets a module act as the server, so an admin who is limited to a prefix cannot do
        this.
        """
        row = {"prefix": grant.prefix, "grant": parse_grant(grant.grant)}
        with self._rows("admin", "") as rows:
            was_given = rows.execute(grants.delete().filter_by(**row)).rowcount
            if is_given:
                rows.execute(grants.insert(), row)
            elif not was_given:
                raise NotFoundError(f"`{grant.prefix}` was not given `{grant.grant}`")
            rows.audit("grant" if is_given else "revoke grant", grant.prefix, grant.grant)

    def audit(self, prefix: str = "", offset: int = 0, limit: int | None = None) -> list[Event]:
        self._principal.require("admin")
        with self._rows() as rows:
            return rows.events(
                under(events.c.name, prefix),
                rows.visible(events.c.name),
                offset=offset,
                limit=limit,
            )

    def record_uploads(self, digests: Collection[Digest]) -> None:
        mine = uploads.c.token == self._principal.token
        with self._rows("run") as rows:
            for batch in batched(set(digests), _BATCH_SIZE):
                rows.execute(uploads.delete().where(mine, uploads.c.digest.in_(batch)))
                row = {"token": self._principal.token, "time": time.time()}
                rows.execute(uploads.insert(), [row | {"digest": digest} for digest in batch])

    def uploaded(self, digests: Collection[Digest]) -> set[Digest]:
        """Return the digests, among those given, that this token has uploaded recently."""
        query = select(uploads.c.digest).where(uploads.c.token == self._principal.token)
        with self._rows() as rows:
            found = (
                rows.execute(query.where(uploads.c.digest.in_(b)))
                for b in batched(set(digests), _BATCH_SIZE)
            )
            return {digest for result in found for digest in result.scalars()}

    def recent_uploads(self) -> set[Digest]:
        """Return the recent uploads of all tokens, and forget the older ones."""
        with self._rows("admin", "") as rows:
            rows.execute(
                uploads.delete().where(uploads.c.time < time.time() - UPLOAD_RETENTION_SECONDS)
            )
            return set(rows.execute(select(uploads.c.digest)).scalars())
