"""The catalog's tables. A change here needs a migration, and a test checks that it has one."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
    false,
)

SCHEMA_REVISION = "0002"

_NAME = String(255).with_variant(String(255, collation="C"), "postgresql")
"""Names sort by their bytes, so that a prefix is a range."""

metadata = MetaData()

versions = Table(
    "versions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", _NAME, nullable=False),
    Column("major", Integer, nullable=False),
    Column("minor", Integer, nullable=False),
    Column("bundle", String(64), nullable=False),
    Column("summary", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("published", String(32), nullable=False),
    Column("state", String(16), nullable=False),
    Column("reason", Text, nullable=False),
    Column("checks", JSON, nullable=False),
    Column("content", JSON),
    Column("format", String(16), nullable=False),
    Column("interface", JSON, nullable=False),
    Column("claims", JSON, nullable=False, server_default="[]"),
    UniqueConstraint("name", "major", "minor", name="uq_versions_number"),
)
"""No row is ever deleted, so no number is used twice."""

names = Table(
    "names",
    metadata,
    Column("name", _NAME, primary_key=True),
    Column("space", _NAME, nullable=False, index=True),
    Column("newest", ForeignKey("versions.id", name="fk_names_newest"), nullable=False, index=True),
    Column("words", Text, nullable=False),
)
"""The names that have a version that is not retired. A search looks through `words`, which the
table `names_text` indexes in SQLite.
"""

imports = Table(
    "imports",
    metadata,
    Column("importer", ForeignKey("versions.id", name="fk_imports_importer"), primary_key=True),
    Column(
        "imported",
        ForeignKey("versions.id", name="fk_imports_imported"),
        primary_key=True,
        index=True,
    ),
    Column("asked", String(320), primary_key=True),
)
"""Both direct and indirect imports. `asked` is empty for an indirect one."""

tags = Table(
    "tags",
    metadata,
    Column("name", _NAME, primary_key=True),
    Column("tag", String(64), primary_key=True),
    Column("version", ForeignKey("versions.id", name="fk_tags_version"), nullable=False),
)

pins = Table(
    "pins",
    metadata,
    Column("holder", Text, primary_key=True),
    Column("token", String(16), primary_key=True),
    Column("asked", String(320), primary_key=True),
    Column(
        "version", ForeignKey("versions.id", name="fk_pins_version"), nullable=False, index=True
    ),
)

results = Table(
    "results",
    metadata,
    Column("version", String(280), primary_key=True),
    Column("params", String(64), primary_key=True),
    Column("part", String(64), primary_key=True),
    Column("member", Text, nullable=False),
    Column("result", LargeBinary, nullable=False),
    Column("is_traced", Boolean, nullable=False, server_default=false()),
)
"""A result is traced if its executions are on record. Release 0.1 recorded none."""

executions = Table(
    "executions",
    metadata,
    Column("version", String(280), primary_key=True),
    Column("id", String(64), primary_key=True),
    Column("params", String(64), nullable=False),
    Column("execution", LargeBinary, nullable=False),
)

askers = Table(
    "askers",
    metadata,
    Column("version", String(280), primary_key=True),
    Column("token", String(16), primary_key=True),
    Column("params", String(64), primary_key=True),
)
"""The tokens that have supplied a version's params without a job, and may see those results."""

assumptions = Table(
    "assumptions",
    metadata,
    Column("version", String(280), primary_key=True),
    Column("part", String(64), primary_key=True),
    Column("importer", String(280), primary_key=True),
    Column("fingerprint", String(64), nullable=False),
)
"""The values that claims assumed for those results of their imports that were not on record."""

roots = Table(
    "roots",
    metadata,
    Column("name", String(100), primary_key=True),
    Column("location", String(64), nullable=False),
)
"""The objects that keep this catalog's blobs in a shared store, and where it was at the time."""

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("revision", String(32), nullable=False, index=True),
    Column("name", _NAME, nullable=False, index=True),
    Column("time", String(32), nullable=False),
    Column("user", Text, nullable=False),
    Column("action", String(16), nullable=False),
    Column("version", String(20), nullable=False),
    Column("tag", String(64), nullable=False),
    Column("text", Text, nullable=False),
)
"""The log of changes, including every change to what a reference means. `revision` is random, so
that a catalog that was restored from a backup never repeats one.
"""

tokens = Table(
    "tokens",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("hash", String(64), nullable=False),
    Column("label", Text, nullable=False),
    Column("role", String(16), nullable=False),
    Column("prefixes", JSON, nullable=False),
    Column("created", String(32), nullable=False),
    Column("expires", String(32)),
    Column("is_revoked", Boolean, nullable=False),
)

grants = Table(
    "grants",
    metadata,
    Column("prefix", _NAME, primary_key=True),
    Column("grant", String(255), primary_key=True),
)

uploads = Table(
    "uploads",
    metadata,
    Column("token", String(16), primary_key=True),
    Column("digest", String(64), primary_key=True),
    Column("time", Double, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("key", String(64), nullable=False, index=True),
    Column("name", _NAME, nullable=False),
    Column("version", String(280), nullable=False, index=True),
    Column("question", JSON, nullable=False),
    Column("inputs", JSON, nullable=False),
    Column("cached_only", Boolean, nullable=False),
    Column("user", Text, nullable=False),
    Column("submitted", Double, nullable=False, index=True),
    Column("state", String(16), nullable=False, index=True),
    Column("attempts", Integer, nullable=False),
    Column("hand_backs", Integer, nullable=False),
    Column("leased_until", Double, nullable=False),
    Column("status", JSON, nullable=False),
    Column("ended", Double),
    Column("problem", JSON),
    Column("answer", String(64)),
    Column("is_final", Boolean, nullable=False),
    Column("is_public", Boolean, nullable=False, server_default=false()),
    Column("params", String(64)),
)
"""A public job holds nothing of its caller's. `params` identifies the results that a job read."""

submitters = Table(
    "submitters",
    metadata,
    Column("job", String(16), primary_key=True),
    Column("token", String(16), primary_key=True, index=True),
    Column("has_cancelled", Boolean, nullable=False),
)
"""Everyone who has asked for a job. The empty token stands for callers who had none."""

effects = Table(
    "effects",
    metadata,
    Column("job", String(16), primary_key=True),
    Column("id", String(64), primary_key=True),
    Column("effect", LargeBinary, nullable=False),
)
