"""Builds the view of one page of a value, of whatever type."""

from collections.abc import Sequence
from itertools import islice
from urllib.parse import quote, unquote

from msgspec import Struct
from msgspec.structs import replace

from dataspace.server.blobs import open_file
from dataspace.server.browse import ValuePart, members_in, open_listing
from dataspace.server.context import RequestContext
from dataspace_evaluator.core.diagnostics import counted, printable, show_size
from dataspace_evaluator.core.digests import with_algorithm
from dataspace_evaluator.language.eval.printing import show
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.syntax.lexer import decode_text, encode_text
from dataspace_evaluator.language.types.model import Type, kind_of, refinement_of
from dataspace_evaluator.language.types.modules import abbreviate
from dataspace_evaluator.model.artifacts import ArtifactRef, Dir, File
from dataspace_evaluator.model.listings import ListingEntry

from .previews import PAGE_SIZE, WINDOW_BYTES, Window, list_directory, read_window
from .tables import TableView, table_view

_MAX_BRIEF_LENGTH = 120


class Part(Struct, frozen=True):
    """A member of a collection, or an entry of a dir."""

    name: str
    type: str
    brief: str
    """The value in short if it is a scalar, and otherwise its size or its first members."""
    opens: bool
    """Whether the member has a view of its own that shows more."""


class View(Struct, frozen=True):
    """One page of a value. It has `parts`, a `window`, a `table` or a `text`."""

    type: str
    about: str = ""
    digest: str | None = None
    size: int | None = None
    parts: list[Part] | None = None
    next_offset: int | None = None
    next_cursor: str | None = None
    window: Window | None = None
    table: TableView | None = None
    text: str | None = None


def split_path(at: str) -> list[str]:
    """Return a path's steps, unquoted. A key may hold a slash, and a file's name any byte."""
    return [unquote(step, errors="surrogateescape") for step in at.split("/")] if at else []


def join_path(steps: Sequence[str]) -> str:
    """Return the path that `split_path` splits into these steps."""
    return "/".join(quote(step, " ,:@+=()", errors="surrogateescape") for step in steps)


def view_of(
    context: RequestContext,
    name: str,
    part: ValuePart,
    offset: int = 0,
    cursor: str = "",
    size: int = WINDOW_BYTES,
) -> View:
    """Return one page of a value of the dataset `name`. `size` limits the text that it shows."""
    value = part.value
    type = str(part.type)
    if isinstance(value, File):
        return _file_view(context, name, part, offset, size)
    if isinstance(value, ArtifactRef | Dir):
        return _dir_view(context, part, cursor)
    if (members := members_in(part)) is None:
        text = decode_text(value) if isinstance(value, bytes) else _scalar_text(value, part.type)
        end = offset + size
        return View(type, text=text[offset:end], next_offset=end if len(text) > end else None)
    parts = [
        _part(name, *member) for name, member in islice(members.items(), offset, offset + PAGE_SIZE)
    ]
    next_offset = offset + PAGE_SIZE if len(members) > offset + PAGE_SIZE else None
    return View(type, counted(len(members), "member"), parts=parts, next_offset=next_offset)


def _file_view(context: RequestContext, name: str, part: ValuePart, offset: int, size: int) -> View:
    file: File = part.value
    about = show_size(file.size) + (f", at {printable(file.remote.url)}" if file.remote else "")
    digest = None if file.remote else with_algorithm(file.identity)
    view = View(str(part.type), about, digest, file.size)
    if (refinement := refinement_of(part.type)) and refinement.is_table:
        table, next_offset = table_view(context, name, file, refinement, offset)
        return replace(view, next_offset=next_offset, table=table)
    with open_file(context, name, file) as stream:
        shown = read_window(stream, offset, size)
    return replace(view, next_offset=shown.end if shown.has_more else None, window=shown)


def _dir_view(context: RequestContext, part: ValuePart, cursor: str) -> View:
    listing = open_listing(context, part.value)
    start = encode_text("/".join(split_path(cursor)))
    entries, next_start = list_directory(listing, part.directory, start)
    view = View(
        "dir",
        parts=list(map(_entry_part, entries)),
        next_cursor=join_path([decode_text(next_start)]) if next_start else None,
    )
    if part.directory:  # The listing has totals and a digest only for the whole dir.
        return view
    return replace(
        view,
        about=f"{counted(listing.files, 'file')}, {show_size(listing.size)}",
        digest=with_algorithm(part.value.digest) if isinstance(part.value, ArtifactRef) else None,
        size=listing.size,
    )


def _entry_part(entry: ListingEntry) -> Part:
    if entry.path.endswith(b"/"):
        return Part(decode_text(entry.path[:-1]), "dir", "", opens=True)
    return Part(decode_text(entry.path), "file", show_size(entry.size), opens=True)


def _part(name: str, value: Value, type: Type) -> Part:
    if isinstance(value, File | Dir | ArtifactRef):
        size = show_size(value.size) if isinstance(value, File) else ""
        return Part(name, str(type), size, opens=True)
    limit = _MAX_BRIEF_LENGTH
    if (members := members_in(ValuePart(value, type))) is None:
        text = _scalar_text(value[: limit + 1] if isinstance(value, bytes) else value, type)
        return Part(name, str(type), abbreviate(text, limit), opens=len(text) > limit)
    if kind_of(type) in ("list", "map"):
        return Part(name, str(type), counted(len(members), "member"), opens=True)
    first_parts = (_part(key, *member) for key, member in islice(members.items(), 8))
    text = ", ".join(f"{part.name}: {part.brief or part.type}" for part in first_parts)
    return Part(name, str(type), abbreviate(text, limit), opens=True)


def _scalar_text(value: Value, type: Type) -> str:
    return str(type) if kind_of(type) == "func" else show(value, type, exact=True)
