"""Versions, their imports, and the catalog's revision."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "versions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("major", sa.Integer, nullable=False),
        sa.Column("minor", sa.Integer, nullable=False),
        sa.Column("bundle", sa.String(64), nullable=False, index=True),
        sa.Column("interface", sa.Text, nullable=False),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("published", sa.String(32), nullable=False),
        sa.UniqueConstraint("name", "major", "minor", name="uq_versions_number"),
    )
    importer = sa.ForeignKey("versions.id", name="fk_imports_importer")
    op.create_table(
        "imports",
        sa.Column("importer", sa.Integer, importer, primary_key=True),
        sa.Column("asked", sa.String(280), primary_key=True),
        sa.Column("name", sa.String(255), nullable=False, index=True),
        sa.Column("bundle", sa.String(64), primary_key=True),
    )
    state = op.create_table("state", sa.Column("revision", sa.String(32), primary_key=True))
    op.bulk_insert(state, [{"revision": "empty"}])
