"""Run-time checks of files whose refined types the checker could not prove."""

from ...model.artifacts import File
from ...model.filenames import is_suffix_of_format, may_be_gzipped, suffix_of_format
from ...model.inspections import Inspection
from ..types.model import FileType, FuncType, Type, parts_of, refinement_of
from .delayed import Pending, when
from .effects import Inspect
from .forcing import map_members
from .values import Site, Value


def has_refinements(type: Type) -> bool:
    """Return whether a value of this type can hold a refined file, outside any function."""
    parts = () if isinstance(type, FuncType) else {id(p): p for p in parts_of(type)}.values()
    return bool(refinement_of(type)) or any(map(has_refinements, parts))


def checked(site: Site, value: Value, type: Type, what: str = "this file") -> Value:
    """Return the value, with each refined file in it checked against its type when needed.

    Each such file also gets a suffix that tells its format. `what` names the value in errors.
    """

    def check(head: Value) -> Value:
        if not isinstance(head, File):
            return map_members(
                head, type, lambda _, part, part_type: checked(site, part, part_type, what)
            )
        assert isinstance(type, FileType)
        verdict = Inspect(site, Inspection("check", (head,), type.refinement, what))
        return when(site, (verdict,), lambda _: _with_suffix_of_type(site, head, type))

    return when(site, (value,), check) if has_refinements(type) else value


def with_suffixes_of_types(value: Value, type: Type) -> Value:
    """Give each refined file in the value the suffix of its format, unless it has a suffix."""
    if isinstance(value, Pending) or not has_refinements(type):
        return value
    if isinstance(value, File):
        return value if value.suffix else _with_suffix_of_type(Site(), value, type)
    return map_members(value, type, lambda _, *member: with_suffixes_of_types(*member))


def _with_suffix_of_type(site: Site, file: File, type: Type) -> Value:
    """Give a refined file its format's suffix, unless it has a whole name or a suffix that fits."""
    refinement = refinement_of(type)
    if not refinement or file.name or is_suffix_of_format(file.suffix, refinement.format):
        return file
    if not may_be_gzipped(refinement.format):
        return file.with_suffix(suffix_of_format(refinement.format))
    suffix = Inspect(site, Inspection("suffix", (file,), refinement))
    return when(site, (suffix,), file.with_suffix)
