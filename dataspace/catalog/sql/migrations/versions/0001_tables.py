"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_NAME = sa.String(255).with_variant(sa.String(255, collation="C"), "postgresql")
_TRIGRAMS = (
    """CREATE VIRTUAL TABLE names_text USING fts5 (
        words, content = names, content_rowid = newest, tokenize = 'trigram case_sensitive 1'
    )""",
    """CREATE TRIGGER names_inserted AFTER INSERT ON names BEGIN
        INSERT INTO names_text (rowid, words) VALUES (new.newest, new.words);
    END""",
    """CREATE TRIGGER names_deleted AFTER DELETE ON names BEGIN
        INSERT INTO names_text (names_text, rowid, words) VALUES ('delete', old.newest, old.words);
    END""",
)


def _version(table: str, column: str, **options: bool) -> sa.Column[int]:
    key = sa.ForeignKey("versions.id", name=f"fk_{table}_{column}")
    return sa.Column(column, sa.Integer, key, nullable=False, **options)  # type: ignore[arg-type]


def upgrade() -> None:
    op.create_table(
        "versions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", _NAME, nullable=False),
        sa.Column("major", sa.Integer, nullable=False),
        sa.Column("minor", sa.Integer, nullable=False),
        sa.Column("bundle", sa.String(64), nullable=False),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("published", sa.String(32), nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("checks", sa.JSON, nullable=False),
        sa.Column("content", sa.JSON),
        sa.Column("format", sa.String(16), nullable=False),
        sa.Column("interface", sa.JSON, nullable=False),
        sa.UniqueConstraint("name", "major", "minor", name="uq_versions_number"),
    )
    op.create_table(
        "names",
        sa.Column("name", _NAME, primary_key=True),
        sa.Column("space", _NAME, nullable=False, index=True),
        _version("names", "newest", index=True),
        sa.Column("words", sa.Text, nullable=False),
    )
    op.create_table(
        "imports",
        _version("imports", "importer", primary_key=True),
        _version("imports", "imported", primary_key=True, index=True),
        sa.Column("asked", sa.String(320), primary_key=True),
    )
    op.create_table(
        "tags",
        sa.Column("name", _NAME, primary_key=True),
        sa.Column("tag", sa.String(64), primary_key=True),
        _version("tags", "version"),
    )
    op.create_table(
        "pins",
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("token", sa.String(16), primary_key=True),
        sa.Column("asked", sa.String(320), primary_key=True),
        _version("pins", "version", index=True),
    )
    op.create_table(
        "results",
        sa.Column("version", sa.String(280), primary_key=True),
        sa.Column("params", sa.String(64), primary_key=True),
        sa.Column("part", sa.String(64), primary_key=True),
        sa.Column("member", sa.Text, nullable=False),
        sa.Column("result", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("revision", sa.String(32), nullable=False, index=True),
        sa.Column("name", _NAME, nullable=False, index=True),
        sa.Column("time", sa.String(32), nullable=False),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("action", sa.String(16), nullable=False),
        sa.Column("version", sa.String(20), nullable=False),
        sa.Column("tag", sa.String(64), nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("hash", sa.String(64), nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("role", sa.String(16), nullable=False),
        sa.Column("prefixes", sa.JSON, nullable=False),
        sa.Column("created", sa.String(32), nullable=False),
        sa.Column("expires", sa.String(32)),
        sa.Column("is_revoked", sa.Boolean, nullable=False),
    )
    op.create_table(
        "grants",
        sa.Column("prefix", _NAME, primary_key=True),
        sa.Column("grant", sa.String(255), primary_key=True),
    )
    op.create_table(
        "uploads",
        sa.Column("token", sa.String(16), primary_key=True),
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("key", sa.String(64), nullable=False, index=True),
        sa.Column("name", _NAME, nullable=False),
        sa.Column("version", sa.String(280), nullable=False, index=True),
        sa.Column("question", sa.JSON, nullable=False),
        sa.Column("inputs", sa.JSON, nullable=False),
        sa.Column("cached_only", sa.Boolean, nullable=False),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("submitted", sa.Double, nullable=False, index=True),
        sa.Column("state", sa.String(16), nullable=False, index=True),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("hand_backs", sa.Integer, nullable=False),
        sa.Column("leased_until", sa.Double, nullable=False),
        sa.Column("status", sa.JSON, nullable=False),
        sa.Column("ended", sa.Double),
        sa.Column("problem", sa.JSON),
        sa.Column("answer", sa.String(64)),
        sa.Column("is_final", sa.Boolean, nullable=False),
    )
    if op.get_bind().dialect.name == "sqlite":
        for statement in _TRIGRAMS:
            op.execute(statement)
