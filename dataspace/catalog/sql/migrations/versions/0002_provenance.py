"""Record where results came from, and who asked for them."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_claims()
    _add_submitters()
    _add_executions()
    _add_roots()


def _add_roots() -> None:
    op.create_table(
        "roots",
        sa.Column("name", sa.String(100), primary_key=True),
        sa.Column("location", sa.String(64), nullable=False),
    )


def _add_claims() -> None:
    op.add_column("versions", sa.Column("claims", sa.JSON, nullable=False, server_default="[]"))
    op.create_table(
        "assumptions",
        sa.Column("version", sa.String(280), primary_key=True),
        sa.Column("part", sa.String(64), primary_key=True),
        sa.Column("importer", sa.String(280), primary_key=True),
        sa.Column("fingerprint", sa.String(64), nullable=False),
    )


def _add_submitters() -> None:
    """A job knew only its first caller, as `LABEL (TOKEN)`. Others see it once they ask again."""
    is_public = sa.Column("is_public", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("jobs", is_public)
    op.add_column("jobs", sa.Column("params", sa.String(64)))
    op.create_table(
        "askers",
        sa.Column("version", sa.String(280), primary_key=True),
        sa.Column("token", sa.String(16), primary_key=True),
        sa.Column("params", sa.String(64), primary_key=True),
    )
    submitters = op.create_table(
        "submitters",
        sa.Column("job", sa.String(16), primary_key=True),
        sa.Column("token", sa.String(16), primary_key=True, index=True),
        sa.Column("has_cancelled", sa.Boolean, nullable=False),
    )
    jobs = sa.table(
        "jobs",
        sa.column("id"),
        sa.column("user"),
        sa.column("question", sa.JSON),
        sa.column("is_public", sa.Boolean),
    )
    execute = op.get_bind().execute
    for id, user, question, _ in execute(sa.select(jobs)).all():
        if token := re.search(r"\(([0-9a-f]{8})\)\Z", user):
            execute(submitters.insert(), {"job": id, "token": token[1], "has_cancelled": False})
        if not (question["params"] or question["selectors"]):
            execute(jobs.update().where(jobs.c.id == id).values(is_public=True))


def _add_executions() -> None:
    is_traced = sa.Column("is_traced", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("results", is_traced)
    op.create_table(
        "executions",
        sa.Column("version", sa.String(280), primary_key=True),
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("params", sa.String(64), nullable=False),
        sa.Column("execution", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "effects",
        sa.Column("job", sa.String(16), primary_key=True),
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("effect", sa.LargeBinary, nullable=False),
    )
