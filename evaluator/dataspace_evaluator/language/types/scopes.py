"""The names that are in scope at a point of a module, and the resolution of written types."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from ...core.diagnostics import Diagnostic, Span, choose_from, did_you_mean
from ...core.errors import CheckError
from ..syntax import tree
from .builtins import BUILTIN_RULES, PREDECLARED
from .model import (
    SCALARS,
    FileType,
    FuncType,
    ListType,
    MapType,
    ModuleType,
    RecordType,
    SumType,
    TupleType,
    Type,
    parts_of,
)
from .rules import field_type, require_key

MAX_TYPE_DEPTH = 300
MAX_TYPE_SIZE = 100_000


class AlreadyReported(Exception):
    """A name whose declaration failed was used. Another error would only repeat that one."""


class _Binding(Struct):
    type: Type | None
    span: Span | None = None
    """The position for a warning if the name is never used, or None if that needs no warning."""
    used: bool = False


class Scopes:
    """A stack of scopes for values, and the module's type aliases."""

    def __init__(self) -> None:
        self.aliases: dict[str, Type | None] = {}
        self.warnings: list[Diagnostic] = []
        self._values = [{name: _Binding(type) for name, type in PREDECLARED.items()}]
        self._measures: dict[int, tuple[int, int, Type]] = {}
        self._resolved: dict[tree.TypeExpr, Type] = {}

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Open an inner scope. When it closes, add a warning for each unused name."""
        self._values.append({})
        try:
            yield
        finally:
            self.warnings += [
                Diagnostic(f"{name} declared and not used", span=binding.span, severity="warning")
                for name, binding in self._values.pop().items()
                if binding.span and not binding.used
            ]

    def bind(self, name: str, type: Type | None, warn_at: Span | None = None) -> None:
        """Bind a name in the innermost scope. A type of None marks a declaration that failed."""
        self._values[-1].pop(name, None)
        self._values[-1][name] = _Binding(type, warn_at)

    def is_bound(self, name: str) -> bool:
        return any(name in scope for scope in self._values)

    def look_up(self, name: tree.Name, also_known: Iterable[str] = ()) -> Type:
        """Return the name's type, and mark it as used. `also_known` adds to the names suggested."""
        for scope in reversed(self._values):
            if binding := scope.get(name.text):
                binding.used = True
                if binding.type is None:
                    raise AlreadyReported
                return binding.type
        if name.text in BUILTIN_RULES:
            remedy = f"wrap it in a function: `func(x T) => {name.text}(x)`"
            raise CheckError(f"the builtin `{name.text}` can only be called", remedy, name.span)
        known = ["true", "false", *BUILTIN_RULES, *also_known, *chain(*self._values)]
        remedy = did_you_mean(name.text, known, "a name is known only after its declaration ends")
        raise CheckError(f"`{name.text}` is not defined", remedy, name.span)

    def bounded(self, type: Type, span: Span) -> Type:
        """Return the type, or raise CheckError if it is too large or too deep.

        Each declaration can double a type's size, so this has to be caught early.
        """
        size, depth = self._measure(type)
        if size > MAX_TYPE_SIZE or depth > MAX_TYPE_DEPTH:
            remedy = f"a type may have {MAX_TYPE_SIZE:,} parts, {MAX_TYPE_DEPTH} levels deep"
            raise CheckError("the type of this is too large", remedy, span)
        return type

    def _measure(self, type: Type) -> tuple[int, int]:
        """Return the type's size and depth, when it is walked as a tree."""
        if id(type) not in self._measures:
            parts = [self._measure(part) for part in parts_of(type)]
            size = sum(size for size, _ in parts)
            depth = max((depth for _, depth in parts), default=0)
            self._measures[id(type)] = size + 1, depth + 1, type
        return self._measures[id(type)][:2]

    def resolve(self, written: tree.TypeExpr) -> Type:
        """Return the type that a type expression denotes in the current scope."""
        # In `{a, b {c, d T}}` one node is the type of several fields, at every level.
        if written not in self._resolved:
            self._resolved[written] = self.bounded(self._resolve(written), written.span)
        return self._resolved[written]

    def _resolve(self, written: tree.TypeExpr) -> Type:
        match written:
            case tree.BasicType():
                return SCALARS[written.keyword]
            case tree.RefinedType():
                return FileType(written.refinement)
            case tree.AliasType():
                return self._alias(*written.path)
            case tree.ListType():
                return ListType(self.resolve(written.element))
            case tree.MapType():
                key = require_key(self.resolve(written.key), written.key.span)
                return MapType(key, self.resolve(written.value))
            case tree.TupleType():
                members, names = self.resolve_members(written.members)
                if len(members) > 1:
                    return TupleType(members, names)
                return replace(members[0], label=names[0]) if names else members[0]
            case tree.RecordType():
                require_distinct(((f.name, f.span) for f in written.fields), "field")
                fields = {field.name: self.resolve(field.type) for field in written.fields}
                return ModuleType(fields) if written.is_module else RecordType(fields)
            case tree.FuncType():
                params, names = self.resolve_members(written.params)
                return FuncType(params, self.resolve(written.result), names)
            case tree.SumType():
                require_distinct(((tag.text, tag.span) for tag, _ in written.tags), "tag")
                return SumType({t.text: self.resolve(p) if p else None for t, p in written.tags})
            case _:
                assert_never(written)

    def resolve_members(
        self, fields: tuple[tree.Field, ...]
    ) -> tuple[tuple[Type, ...], tuple[str, ...]]:
        """Return the types of a tuple's members or a function's parameters, and any names."""
        types = tuple(self.resolve(field.type) for field in fields)
        return types, tuple(field.name for field in fields if field.name)

    def _alias(self, *path: tree.Name) -> Type:
        *modules, name = path
        aliases: Mapping[str, Type | None] = self.aliases
        if modules:
            owner = self.look_up(modules[0])
            for member in modules[1:]:
                owner = field_type(owner, member)
            if not isinstance(owner, ModuleType):
                raise CheckError(f"{owner} is not a module, so it has no types", span=name.span)
            aliases = owner.aliases
        if name.text not in aliases:
            remedy = choose_from(name.text, aliases if modules else [*aliases, *SCALARS], "types")
            raise CheckError(f"there is no type `{name.text}` here", remedy, name.span)
        if (type := aliases[name.text]) is None:
            raise AlreadyReported
        return type


def require_distinct(names: Iterable[tuple[str, Span]], what: str) -> None:
    """Raise CheckError at the first name that is repeated. `what` says what kind of name it is."""
    seen: set[str] = set()
    for name, span in names:
        if name in seen:
            raise CheckError(f"the {what} `{name}` appears twice", "rename or remove one", span)
        seen.add(name)
