"""Checks the columns that a version's Parquet file has but its type does not list.

The first release had no types for lists, decimals and the like, and left those columns out. They
are read from the file itself, so that dropping or retyping one still counts as a break.
"""

from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from dataspace_evaluator.core.errors import ContentError, DamagedError, NotFoundError, RefusedError
from dataspace_evaluator.language.types.model import FileType, refinement_of
from dataspace_evaluator.language.types.modules import Interface
from dataspace_evaluator.model.artifacts import ArtifactRef, File
from dataspace_evaluator.model.refinements import Column, Refinement
from dataspace_evaluator.storage.blobs.tiered import TieredStore

from ..catalog.compatibility import breaks
from ..catalog.protocol import Catalog, Submission


def with_all_columns(
    store: TieredStore, content: ArtifactRef | None, listed: Refinement, like: Mapping[str, Column]
) -> Refinement:
    """Return the type with the file's other columns. `like` settles what its schema leaves open."""
    if not content or content.is_index or listed.format != "parquet":
        return listed
    from dataspace_evaluator.formats.parquet import ParquetTable

    # If the file is lost or damaged, publishing again is the remedy, and must not be refused.
    with (
        suppress(NotFoundError, DamagedError, ContentError),
        store.open_ranged(File(content.size, content.digest)) as stream,
    ):
        names = {column.name for column in listed.columns}
        others = [c for c in ParquetTable(stream, listed).columns(like) if c.name not in names]
        return replace(listed, columns=(*listed.columns, *others))
    return listed


def refuse_unlisted_breaks(store: TieredStore, catalog: Catalog, submission: Submission) -> None:
    """Raise if the submission lacks such a column. The catalog compares all the others."""
    new = _table_of(submission.interface)
    if submission.breaking or not new or new.format != "parquet":
        return
    try:
        previous = catalog.resolve(submission.ref)
    except NotFoundError:
        return
    if previous.format != "parquet" or previous.is_gone or previous.bundle == submission.bundle:
        return
    interface = catalog.interface(previous.ref)
    if not (listed := _table_of(interface)):
        return
    new = with_all_columns(store, submission.content, new, {})  # An old client lists fewer, too.
    old = with_all_columns(store, previous.content, listed, {c.name: c for c in new.columns})
    if any(new.shortfalls(replace(old, columns=old.columns[len(listed.columns) :]))):
        broken = breaks(_with_table(interface, old), _with_table(submission.interface, new))
        remedy = "keep the old interface, or start the next major version with `--breaking`"
        raise RefusedError(f"this would break {previous}", remedy, detail="\n".join(broken))


def _table_of(interface: Interface) -> Refinement | None:
    main = interface.exports.fields.get("Main")
    return refinement_of(main) if main else None


def _with_table(interface: Interface, table: Refinement) -> Interface:
    fields = interface.exports.fields | {"Main": FileType(table)}
    return replace(interface, exports=replace(interface.exports, fields=fields))
