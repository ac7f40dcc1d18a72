"""The catalog's tables. A change here needs a migration, and a test sees that it has one."""

from sqlalchemy import Column, ForeignKey, Integer, MetaData, String, Table, Text, UniqueConstraint

SCHEMA_REVISION = "0001"

metadata = MetaData()

versions = Table(
    "versions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", String(255), nullable=False),
    Column("major", Integer, nullable=False),
    Column("minor", Integer, nullable=False),
    Column("bundle", String(64), nullable=False, index=True),
    Column("interface", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("published", String(32), nullable=False),
    UniqueConstraint("name", "major", "minor", name="uq_versions_number"),
)

imports = Table(
    "imports",
    metadata,
    Column("importer", ForeignKey("versions.id", name="fk_imports_importer"), primary_key=True),
    Column("asked", String(280), primary_key=True),
    Column("name", String(255), nullable=False, index=True),
    Column("bundle", String(64), primary_key=True),
)

state = Table("state", metadata, Column("revision", String(32), primary_key=True))
"""One row, replaced by every change."""
