"""One page of a value, of whatever type."""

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

from .previews import PAGE, WINDOW, Window, children, window
from .tables import TableView, table_view

_BRIEF = 120


class Part(Struct, frozen=True):
    name: str
    type: str
    brief: str
    """A scalar, abbreviated; or else how large it is."""
    opens: bool
    """Whether there is more to see in it."""


class View(Struct, frozen=True):
    """It has `parts`, a `window`, a `table` or a `text`."""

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


def steps_of(at: str) -> list[str]:
    """Each is quoted, since a key may hold a slash and a path any byte."""
    return [unquote(step, errors="surrogateescape") for step in at.split("/")] if at else []


def path_of(steps: Sequence[str]) -> str:
    return "/".join(quote(step, " ,:@+=()", errors="surrogateescape") for step in steps)


def view_of(
    context: RequestContext,
    name: str,
    part: ValuePart,
    offset: int = 0,
    cursor: str = "",
    size: int = WINDOW,
) -> View:
    """`name` is that of the version which the value is of."""
    value, type = part.value, str(part.type)
    if isinstance(value, File):
        return _file(context, name, part, offset, size)
    if isinstance(value, ArtifactRef | Dir):
        return _dir(context, part, cursor)
    if (members := members_in(part)) is None:
        text = decode_text(value) if isinstance(value, bytes) else _scalar(value, part.type)
        return View(
            type,
            text=text[offset : offset + size],
            next_offset=offset + size if text[offset + size :] else None,
        )
    parts = [
        _part(name, *member) for name, member in islice(members.items(), offset, offset + PAGE)
    ]
    following = offset + PAGE if len(members) > offset + PAGE else None
    return View(type, counted(len(members), "member"), parts=parts, next_offset=following)


def _file(context: RequestContext, name: str, part: ValuePart, offset: int, size: int) -> View:
    file: File = part.value
    about = show_size(file.size) + (f", at {printable(file.remote.url)}" if file.remote else "")
    digest = None if file.remote else with_algorithm(file.identity)
    view = View(str(part.type), about, digest, file.size)
    if (refinement := refinement_of(part.type)) and refinement.is_table:
        table, following = table_view(context, name, file, refinement, offset)
        return replace(view, next_offset=following, table=table)
    with open_file(context, name, file) as stream:
        shown = window(stream, offset, size)
    return replace(view, next_offset=shown.end if shown.has_more else None, window=shown)


def _dir(context: RequestContext, part: ValuePart, cursor: str) -> View:
    listing = open_listing(context, part.value)
    entries, following = children(listing, part.directory, encode_text("/".join(steps_of(cursor))))
    parts = [
        Part(decode_text(e.path[:-1]), "dir", "", True)
        if e.path.endswith(b"/")
        else Part(decode_text(e.path), "file", show_size(e.size), True)
        for e in entries
    ]
    next_cursor = path_of([decode_text(following)]) if following else None
    if part.directory:
        return View("dir", parts=parts, next_cursor=next_cursor)
    about = f"{counted(listing.files, 'file')}, {show_size(listing.size)}"
    return View(
        "dir",
        about,
        with_algorithm(part.value.digest) if isinstance(part.value, ArtifactRef) else None,
        listing.size,
        parts,
        next_cursor=next_cursor,
    )


def _part(name: str, value: Value, type: Type) -> Part:
    if isinstance(value, File | Dir | ArtifactRef):
        return Part(name, str(type), show_size(value.size) if isinstance(value, File) else "", True)
    if (members := members_in(ValuePart(value, type))) is None:
        text = _scalar(value[: _BRIEF + 1] if isinstance(value, bytes) else value, type)
        return Part(name, str(type), abbreviate(text, _BRIEF), len(text) > _BRIEF)
    if kind_of(type) in ("list", "map"):
        return Part(name, str(type), counted(len(members), "member"), True)
    inner = (_part(key, *member) for key, member in islice(members.items(), 8))
    return Part(
        name,
        str(type),
        abbreviate(", ".join(f"{p.name}: {p.brief or p.type}" for p in inner), _BRIEF),
        True,
    )


def _scalar(value: Value, type: Type) -> str:
    return str(type) if kind_of(type) == "func" else show(value, type, exact=True)
