"""Making sure that a file whose type no checker has proved really has that type."""

from ...filenames import is_suffix_of_format, may_be_gzipped, suffix_of_format
from ...inspections import Inspection
from ...tokens import File
from ..types.model import FileType, FuncType, Type, parts_of, refinement_of
from .delayed import when
from .effects import Inspect
from .forcing import map_members
from .values import Site, Value


def has_refinements(type: Type) -> bool:
    parts = () if isinstance(type, FuncType) else {id(p): p for p in parts_of(type)}.values()
    return bool(refinement_of(type)) or any(map(has_refinements, parts))


def checked(site: Site, value: Value, type: Type, what: str = "this file") -> Value:
    """The same value. Each refined file in it is checked when it is needed, and gets a suffix
    that tells its format."""

    def check(head: Value) -> Value:
        if not isinstance(head, File):
            return map_members(head, type, lambda _, part, its: checked(site, part, its, what))
        assert isinstance(type, FileType)
        verdict = Inspect(site, Inspection("check", (head,), type.refinement, what))
        return when(site, (verdict,), lambda _: with_suffix_of_type(site, head, type))

    return when(site, (value,), check) if has_refinements(type) else value


def with_suffix_of_type(site: Site, file: File, type: Type) -> Value:
    """Give a refined file its type's suffix, unless it has a whole name or a suffix that fits."""
    refinement = refinement_of(type)
    if not refinement or file.name or is_suffix_of_format(file.suffix, refinement.format):
        return file
    if not may_be_gzipped(refinement.format):
        return file.with_suffix(suffix_of_format(refinement.format))
    return when(site, (Inspect(site, Inspection("suffix", (file,), refinement)),), file.with_suffix)
