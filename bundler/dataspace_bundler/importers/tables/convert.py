"""Converts a stored file to the typed one that is published as `Main`."""

import logging
import os
from contextlib import ExitStack

from msgspec import Struct
from msgspec.structs import replace

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.errors import ContentError, UsageError
from dataspace_evaluator.language.syntax.refinements import parse_schema
from dataspace_evaluator.model.artifacts import File
from dataspace_evaluator.model.refinements import (
    TABLE_FORMATS,
    TEXT_TYPES,
    Column,
    Refinement,
    is_within,
)
from dataspace_evaluator.storage.contents.inspect import StoredContents, readable
from dataspace_evaluator.storage.wiring import Storage

from .compression import decompressed
from .context import ImportContext
from .delimited.encodings import as_utf8
from .options import Kind, TableOptions, kind_of_file, suffix_of

log = logging.getLogger(__name__)

_KINDS_BY_MAGIC: dict[bytes, Kind] = {b"PAR1": "parquet", b"PK\x03\x04": "workbook"}


class Imported(Struct, frozen=True):
    """A typed file, and the notes that tell the publisher how it was read."""

    main: File
    refinement: Refinement
    rows: int | None = None
    notes: list[str] = []


def import_file(
    storage: Storage, raw: File, name: str, options: TableOptions, previous: Refinement | None
) -> Imported:
    """Return the typed form of a stored file, or raise `ContentError` or `UsageError`.

    `name` gives the file's suffix, and is used in messages. `previous` is the type of the version
    before, which the columns keep where they can.
    """
    contents = StoredContents(storage)
    name = printable(name)
    declared = parse_schema(options.schema) if options.schema is not None else None
    if declared and declared.format not in TABLE_FORMATS:
        if given := replace(options, schema=None).given():
            raise UsageError(f"`{given[0]}` is for a table, and not for a file({declared})")
        contents.require(raw, declared, name)
        return Imported(raw, declared)
    expected = {
        column.name: column for column in (declared or previous or Refinement("csv")).columns
    }
    with ExitStack() as stack:
        context = ImportContext(
            options,
            expected,
            lambda: os.fsdecode(stack.enter_context(storage.blobs.local.temporary())),
        )
        try:
            with readable(storage.blobs, raw) as original:
                kind, (path, columns, rows) = _read(decompressed(original, context), name, context)
        except ContentError as error:
            first = error.diagnostics[0]
            detail = "`--raw` publishes a file as it is, with no columns"
            raise ContentError(f"{name}: {first.cause}", first.remedy, detail=detail) from None
        main = raw if path == original else storage.blobs.local.adopt(os.fsencode(path))
    named = declared.columns if declared and declared.columns else tuple(columns)
    if declared and kind == "parquet":
        named = _with_undeclared_columns(declared.columns, columns)
    refinement = Refinement("parquet" if kind == "parquet" else "csv", named)
    if kind == "parquet":
        contents.require(main, refinement, name)
    else:
        # Every cell has been read, or written, as its type.
        contents.mark_as_validated(main, refinement)
    return Imported(main, refinement, rows, context.notes)


def _with_undeclared_columns(
    declared: tuple[Column, ...], found: list[Column]
) -> tuple[Column, ...]:
    """Return the declared columns, with any further fields that they have, and then the others."""
    rest = {column.name: column for column in found}
    own = [rest.pop(column.name, column) for column in declared]
    first = (o if is_within(o, s) else s for o, s in zip(own, declared, strict=True))
    return (*first, *rest.values())


def _with_types_option(context: ImportContext) -> ImportContext:
    """Add the columns that `--types` names to those that are expected."""
    if context.options.types is None:
        return context
    typed = {
        column.name: column for column in parse_schema(context.options.types, "--types").columns
    }
    if not typed:
        raise UsageError("`--types` names no column", "write it as in `zip string?, price float?`")
    return replace(context, expected={**context.expected, **typed}, typed_columns=frozenset(typed))


def _read(
    path: str, name: str, context: ImportContext
) -> tuple[Kind, tuple[str, list[Column], int]]:
    """Return the kind of a table, and the path, columns and row count of its typed form."""
    with open(path, "rb") as stream:
        start = stream.read(4)
    # Many exports that are called `.xls` are text. Some are HTML, which Excel has to open.
    is_text = suffix_of(name) == "xls" and not start.startswith((b"\xd0\xcf\x11\xe0", b"<"))
    kind = _KINDS_BY_MAGIC.get(start) or ("text" if is_text else kind_of_file(name) or "text")
    log.debug("reading %s as %s", name, kind)
    if kind == "parquet":
        from .parquet import conform

        if given := replace(context.options, schema=None).given():
            raise UsageError(f"`{given[0]}` is for a table of text, and this is Parquet")
        return kind, conform(path, context)
    from .delimited.canonical import canonicalize
    from .delimited.layout import Layout

    context = _with_types_option(context)
    for column in context.expected.values():
        if context.is_declared(column.name) and column.type not in TEXT_TYPES:
            remedy = f"use one of {', '.join(TEXT_TYPES)}, or publish a Parquet file"
            raise UsageError(f"`{column.label}`: a column of text cannot be {column.type}", remedy)
    context = replace(
        context, expected={n: c for n, c in context.expected.items() if c.type in TEXT_TYPES}
    )
    if kind == "text":
        return kind, canonicalize(Layout(as_utf8(path, context), suffix_of(name), context), context)
    from .workbooks.sheets import sheet_as_csv

    context = replace(
        context, options=replace(context.options, decimal=context.options.decimal or "point")
    )
    return kind, canonicalize(
        Layout(sheet_as_csv(path, context), "", context, is_workbook=True), context
    )
