"""From a stored file to the typed one that is published as `Main`."""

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
from dataspace_evaluator.storage.blobs.tiered import Store
from dataspace_evaluator.storage.contents.inspect import StoredContents, readable

from .context import ImportContext
from .delimited.encodings import as_utf8, unzipped
from .options import Kind, TableOptions, kind_of_file, suffix_of

_MAGIC: dict[bytes, Kind] = {b"PAR1": "parquet", b"PK\x03\x04": "workbook"}


class Imported(Struct, frozen=True):
    main: File
    refinement: Refinement
    rows: int | None = None
    notes: list[str] = []


def import_file(
    store: Store, raw: File, name: str, options: TableOptions, previous: Refinement | None
) -> Imported:
    """`name` is for its suffix, and for messages. `previous` is the type that it follows."""
    contents, name = StoredContents(store), printable(name)
    stated = parse_schema(options.schema) if options.schema is not None else None
    if stated and stated.format not in TABLE_FORMATS:
        for option in replace(options, schema=None).given():
            raise UsageError(f"`{option}` is for a table, and not for a file({stated})")
        contents.require(raw, stated, name)
        return Imported(raw, stated)
    expected = {column.name: column for column in (stated or previous or Refinement("csv")).columns}
    with ExitStack() as stack:
        work = ImportContext(
            options, expected, lambda: os.fsdecode(stack.enter_context(store.temporary()))
        )
        try:
            with readable(store, raw) as original:
                kind, (path, columns, rows) = _read(unzipped(original, work), name, work)
        except ContentError as error:
            first = error.diagnostics[0]
            detail = "`--raw` publishes a file as it is, with no columns"
            raise ContentError(f"{name}: {first.cause}", first.remedy, detail=detail) from None
        main = raw if path == original else store.adopt(os.fsencode(path))
    named = stated.columns if stated and stated.columns else tuple(columns)
    if stated and kind == "parquet":
        named = _with_the_rest(stated.columns, columns)
    refinement = Refinement("parquet" if kind == "parquet" else "csv", named)
    if kind == "parquet":
        contents.require(main, refinement, name)
    else:
        contents.vouch_for(main, refinement)  # Every cell has been read, or written, as its type.
    return Imported(main, refinement, rows, work.notes)


def _with_the_rest(stated: tuple[Column, ...], found: list[Column]) -> tuple[Column, ...]:
    """Return the stated columns, with any further fields that they have, and then the others."""
    rest = {column.name: column for column in found}
    own = [rest.pop(column.name, column) for column in stated]
    first = (o if is_within(o, s) else s for o, s in zip(own, stated, strict=True))
    return (*first, *rest.values())


def _with_types(work: ImportContext) -> ImportContext:
    """Add the columns that `--types` names to those that are expected."""
    if work.options.types is None:
        return work
    typed = {column.name: column for column in parse_schema(work.options.types, "--types").columns}
    if not typed:
        raise UsageError("`--types` names no column", "write it as in `zip string?, price float?`")
    return replace(work, expected={**work.expected, **typed}, typed=frozenset(typed))


def _read(path: str, name: str, work: ImportContext) -> tuple[Kind, tuple[str, list[Column], int]]:
    with open(path, "rb") as stream:
        start = stream.read(4)
    # Many an export is called `.xls`, and is text. Some are HTML, which Excel has to open.
    is_text = suffix_of(name) == "xls" and not start.startswith((b"\xd0\xcf\x11\xe0", b"<"))
    kind = _MAGIC.get(start) or ("text" if is_text else kind_of_file(name) or "text")
    if kind == "parquet":
        from .parquet import conform

        for option in replace(work.options, schema=None).given():
            raise UsageError(f"`{option}` is for a table of text, and this is Parquet")
        return kind, conform(path, work)
    from .delimited.canonical import tidy
    from .delimited.layout import Layout

    work = _with_types(work)
    for column in work.expected.values():
        if work.states(column.name) and column.type not in TEXT_TYPES:
            remedy = f"use one of {', '.join(TEXT_TYPES)}, or publish a Parquet file"
            raise UsageError(f"`{column.label}`: a column of text cannot be {column.type}", remedy)
    work = replace(work, expected={n: c for n, c in work.expected.items() if c.type in TEXT_TYPES})
    if kind == "text":
        return kind, tidy(Layout(as_utf8(path, work), suffix_of(name), work), work)
    from .workbooks.sheets import sheet_as_csv

    work = replace(work, options=replace(work.options, decimal=work.options.decimal or "point"))
    return kind, tidy(Layout(sheet_as_csv(path, work), "", work, is_workbook=True), work)
