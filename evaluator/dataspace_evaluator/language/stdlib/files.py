"""The system modules `$/dirs`, `$/files`, `$/filesets` and `$/refs`."""

from collections import defaultdict

from msgspec.structs import replace

from ...core.diagnostics import choose_from
from ...core.errors import RunError
from ...model.artifacts import Artifact, Dir, File, inline_file, path_segments, remote_file
from ...model.filenames import parse_name
from ...model.inspections import MAX_READ_SIZE, Inspection
from ..eval.delayed import Continuation, when
from ..eval.effects import Export, Inspect
from ..eval.printing import show_scalar
from ..eval.read_sets import note_reads
from ..eval.strings import UntrustedText, text_of
from ..eval.values import Origin, Site, Value
from ..syntax.lexer import decode_text
from ..types.model import DIR, FILE, FILESET, STRING, UNIT, ListType, MapType, TupleType, func
from .module_builder import export, system_module

MAX_CREATE_BYTES = 10 << 20

DIRS = system_module("Building dirs and taking them apart.")
FILES = system_module("Making, reading and copying files.")
FILESETS = system_module("Filesets, the type that Reflow's older language used for files and dirs.")
REFS = system_module("Giving a script a file's URL, so that it reads only what it needs.")

_SCHEMES = "s3", "http", "https"


@export(DIRS, "Groups", func(MapType(STRING, DIR), dir=DIR, re=STRING))
def _groups(_: Site, source: Dir, pattern: bytes) -> dict[bytes, Dir]:
    """Group the entries whose paths match re, by the text of its one capturing group."""
    from .regexp import compile_pattern, find_matches

    note_reads([source])
    compiled = compile_pattern(pattern)
    groups: dict[bytes, dict[bytes, File]] = defaultdict(dict)
    for path, file in source.files.items():
        if compiled.groups == 1 and (spans := next(find_matches(compiled, path), None)):
            start, end = spans[1]
            groups[UntrustedText(path[start:end])][path] = file
    return {key: Dir(files, source.executable.intersection(files)) for key, files in groups.items()}


@export(DIRS, "Make", func(DIR, map=MapType(STRING, FILE)), "deep")
def _make(_: Site, files: dict[bytes, File]) -> Dir:
    """Return a dir with the map's keys as its paths."""
    for path in files:
        path_segments(path)  # This refuses a path that would escape the dir.
    return Dir({bytes(path): file for path, file in files.items()})


@export(DIRS, "FromList", func(DIR, list=ListType(TupleType((STRING, FILE)))), "deep")
def _from_list(site: Site, entries: list[tuple[bytes, File]]) -> Dir:
    """Return a dir of these paths and files. If a path is repeated, the last file wins."""
    return _make(site, dict(entries))


@export(DIRS, "Sum", func(DIR, dirlist=ListType(DIR)), "deep")
def _sum(_: Site, dirs: list[Dir]) -> Dir:
    """Return the union of the dirs. If a path is repeated, the last file wins."""
    return Dir.union(dirs)


@export(DIRS, "Pick", func(TupleType((FILE, STRING)), dir=DIR, pattern=STRING))
def _pick(_: Site, source: Dir, pattern: bytes) -> tuple[File, bytes]:
    """Return the first file whose path matches the glob, and that path. No match is an error."""
    from .globs import compile_glob, is_literal

    if pattern in source.files and is_literal(pattern):
        return source.file_at(pattern), UntrustedText(pattern)
    note_reads([source])
    glob = compile_glob(decode_text(pattern))
    for path in source.files:
        if glob.fullmatch(decode_text(path)):
            return source.file_at(path), UntrustedText(path)
    remedy = "a glob matches the whole path, and `*` does not match `/`"
    raise RunError(f"no path in the dir matches {show_scalar(pattern)}", remedy)


@export(DIRS, "Files", func(ListType(FILE), dir=DIR))
def _files(_: Site, source: Dir) -> list[File]:
    """Return the dir's files, in order of path."""
    return [source.file_at(path) for path in source.files]


@export(DIRS, "Copy", func(UNIT, dir=DIR, url=STRING), takes_origin=True)
@export(FILES, "Copy", func(UNIT, file=FILE, url=STRING), takes_origin=True)
def _copy(origin: Origin, site: Site, artifact: Artifact, url: bytes) -> Value:
    """Write the file or dir to the URL, overwriting files but deleting none. This happens only if
    the result is needed, and is never cached.
    """
    return Export(site, origin, artifact, bytes(url).rstrip(b"/"))


@export(DIRS, "Fileset", func(DIR, fileset=FILESET))
@export(FILESETS, "Dir", func(FILESET, dir=DIR))
def _same_entries(_: Site, source: Dir) -> Dir:
    """Convert between a dir and a fileset, keeping the same entries."""
    return source


@export(FILES, "Create", func(FILE, data=STRING))
def _create(site: Site, data: bytes) -> Value:
    """Return a file that holds these bytes, which may be up to 10 MiB."""
    if len(data) > MAX_CREATE_BYTES:
        raise RunError("`Create` takes at most 10 MiB", "write a larger file with an exec")
    return Continuation(site, (), lambda: inline_file(data))


@export(FILES, "Named", func(FILE, file=FILE, name=STRING))
def _named(_: Site, file: File, name: bytes) -> File:
    """Name the file. A script gets a path that ends in this whole name, such as `ref.fa`."""
    return file.with_name(parse_name(name))


@export(FILES, "Read", func(STRING, file=FILE))
def _read(site: Site, file: File) -> Value:
    """Return the whole text of a file of up to 10 MiB. A script gets the text quoted."""
    if file.size > MAX_READ_SIZE:
        raise RunError("`Read` takes a file of at most 10 MiB", "pass a larger one to an exec")
    return when(
        site,
        (Inspect(site, Inspection("text", (file,))),),
        lambda text: text_of(file.identity)(text),
    )


@export(FILES, "Fileset", func(FILE, file=FILESET))
def _from_fileset(_: Site, fileset: Dir) -> File:
    """Return the file of a fileset whose only path is a dot."""
    if list(fileset.files) != [b"."]:
        raise RunError("this fileset is not a single file", "convert it with `dirs.Fileset`")
    return fileset.file_at(b".")


@export(FILESETS, "File", func(FILESET, file=FILE))
def _to_fileset(_: Site, file: File) -> Dir:
    """Return a fileset of this one file."""
    return Dir({b".": file})


@export(REFS, "Accept", func(FILE, file=FILE, schemes=ListType(STRING)), "deep")
def _accept(_: Site, file: File, schemes: list[bytes]) -> File:
    """Return the same file. A script gets its URL if it is a remote file with one of these schemes,
    and a local path otherwise.
    """
    for scheme in map(decode_text, schemes):
        if scheme not in _SCHEMES:
            remedy = choose_from(scheme, _SCHEMES, "schemes")
            raise RunError(f"no file has the scheme `{scheme}`", remedy)
    if not (remote := file.remote):
        return file
    as_url = remote.url.partition(":")[0].encode() in schemes
    return remote_file(replace(remote, as_url=as_url)).named_like(file)
