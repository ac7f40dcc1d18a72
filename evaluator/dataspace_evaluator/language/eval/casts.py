"""Making sure that a file whose type no checker has proved really has that type."""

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
    """The same value. Each refined file in it is checked when it is needed."""

    def check(head: Value) -> Value:
        if not isinstance(head, File):
            return map_members(head, type, lambda _, part, its: checked(site, part, its, what))
        assert isinstance(type, FileType)
        verdict = Inspect(site, Inspection("check", (head,), type.refinement, what))
        return when(site, (verdict,), lambda _: head)

    return when(site, (value,), check) if has_refinements(type) else value
