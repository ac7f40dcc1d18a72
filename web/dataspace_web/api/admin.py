"""Manage tokens and grants, read the audit log, and purge data."""

from functools import partial
from types import NoneType

from marshmallow import Schema

from dataspace.api_requests import PurgeBody, TokenBody
from dataspace.api_types import IssuerProof, NewToken, Page, PurgeReport
from dataspace.auth.model import Grant, Token
from dataspace.catalog.protocol import Event
from dataspace.catalog.refs import parse_prefix
from dataspace.server.context import ANONYMOUS, RequestContext

from ..request_state import context, service
from .routing import Paging, Routes, page_from, page_of
from .schemas import Text

routes = Routes("operator", __doc__)


@routes.add("GET /tokens", Page[Token], query=Paging)
def tokens(cursor: str, limit: int) -> Page[Token]:
    """List the tokens, without their secrets."""
    return page_of(context().access.tokens(), cursor, limit)


class ChallengeQuery(Schema):
    id = Text(16, required=True, metadata={"description": "The token's id."})
    nonce = Text(100, required=True)


@routes.add("GET /issuer", IssuerProof, query=ChallengeQuery)
def issuer(id: str, nonce: str) -> IssuerProof:
    """Get proof that this server issued a token.

    A client asks for this before it sends the token, so the route needs none.
    """
    access = RequestContext(service(), ANONYMOUS).access
    return IssuerProof(access.prove_issuer(id, nonce))


@routes.add("POST /tokens", NewToken, body=TokenBody)
def create_token(body: TokenBody) -> NewToken:
    """Create a token."""
    prefixes = tuple(map(parse_prefix, body.prefixes))
    return NewToken(context().access.create_token(body.label, body.role, prefixes, body.lifetime))


@routes.add("DELETE /tokens/<id>", NoneType)
def revoke_token(id: str) -> None:
    """Revoke a token."""
    context().access.revoke_token(id)


@routes.add("GET /grants", Page[Grant], query=Paging)
def grants(cursor: str, limit: int) -> Page[Grant]:
    """List the grants, which say what the modules under each prefix may do."""
    return page_of(context().access.grants(), cursor, limit)


class GrantQuery(Schema):
    prefix = Text(required=True)
    grant = Text(required=True)


@routes.add("PUT /grants", NoneType, query=GrantQuery)
def add_grant(prefix: str, grant: str) -> None:
    """Give a grant to the modules under a prefix."""
    context().access.set_grant(Grant(parse_prefix(prefix), grant), is_given=True)


@routes.add("DELETE /grants", NoneType, query=GrantQuery)
def revoke_grant(prefix: str, grant: str) -> None:
    """Revoke a grant."""
    context().access.set_grant(Grant(parse_prefix(prefix), grant), is_given=False)


class AuditQuery(Paging):
    prefix = Text(load_default="")


@routes.add("GET /audit", Page[Event], query=AuditQuery)
def audit(prefix: str, cursor: str, limit: int) -> Page[Event]:
    """List every change to the catalog, oldest first."""
    return page_from(partial(context().access.audit, parse_prefix(prefix)), cursor, limit)


@routes.add("POST /purges", PurgeReport, body=PurgeBody)
def purge(body: PurgeBody) -> PurgeReport:
    """Delete data and all that was derived from it, or report what that would delete."""
    report = context().backend.purge(body)
    return context().service.redactor.struct(report)
