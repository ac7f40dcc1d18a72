"""The subtype relation, and the common supertype of two types.

The checker and the catalog share this one relation. So if the catalog accepts a version as a minor
update, the checker accepts it in place of the old version.
"""

from collections.abc import Iterator
from itertools import count

from msgspec import Struct

from ...model.refinements import Refinement, Shortfall
from .model import (
    BOTTOM,
    Basic,
    FileType,
    FuncType,
    ListType,
    MapType,
    ModuleType,
    RecordType,
    SumType,
    TupleType,
    Type,
    cached_by_identity,
    kind_of,
    refinement_of,
)


class Mismatch(Struct, frozen=True):
    """A place where `found` cannot stand for `wanted`.

    Each is a type, the description of a table's column, or None if the member is absent.
    """

    path: str
    found: Type | str | None
    wanted: Type | str | None


class _Part(Struct, frozen=True):
    """Two types at the same place in two larger types."""

    step: str
    sub: Type | None
    sup: Type
    is_contravariant: bool = False
    """True if `sup` must be the subtype, as for a function's parameter or a map's key."""


@cached_by_identity
def is_subtype(sub: Type, sup: Type) -> bool:
    """Return whether a value of type `sub` may be used wherever `sup` is expected."""
    parts = _parts(sub, sup)
    return parts is not None and all(
        p.sub and (is_subtype(p.sup, p.sub) if p.is_contravariant else is_subtype(p.sub, p.sup))
        for p in parts
    )


def is_same(a: Type, b: Type) -> bool:
    """Return whether each type is a subtype of the other."""
    return is_subtype(a, b) and is_subtype(b, a)


def mismatches(
    sub: Type, sup: Type, path: str = "", *, aliases: bool = False
) -> Iterator[Mismatch]:
    """Yield every reason why `sub` is not a subtype of `sup`.

    If `aliases` is set, a module must also keep the aliases that it exports.
    """
    if (parts := _parts(sub, sup)) is None:
        columns = [Mismatch(f"{path}.{s.label}", s.found, s.wanted) for s in _shortfalls(sub, sup)]
        yield from columns or [Mismatch(path, sub, sup)]
    for part in parts or ():
        if part.sub is None:
            yield Mismatch(path + part.step, None, part.sup)
        elif part.is_contravariant:
            swapped = mismatches(part.sup, part.sub, path + part.step, aliases=aliases)
            yield from (Mismatch(m.path, m.wanted, m.found) for m in swapped)
        else:
            yield from mismatches(part.sub, part.sup, path + part.step, aliases=aliases)
    if aliases and isinstance(sub, ModuleType) and isinstance(sup, ModuleType):
        for name, wanted in sup.aliases.items():
            found = sub.aliases.get(name)
            if not (found and is_same(found, wanted)):
                yield Mismatch(f"type {path}.{name}", found, wanted)


def _shortfalls(sub: Type, sup: Type) -> Iterator[Shortfall]:
    found, wanted = refinement_of(sub), refinement_of(sup)
    return found.shortfalls(wanted) if found and wanted and found.is_like(wanted) else iter(())


def _parts(sub: Type, sup: Type) -> list[_Part] | None:
    """Return the pairs of parts that decide if `sub` is a subtype, or None if it cannot be."""
    if sub is sup or kind_of(sub) == "bottom" or kind_of(sup) == "top":
        return []
    match sub, sup:
        case Basic(), Basic() if sub.name == sup.name:
            return []
        case FileType(), FileType(refinement=None):
            return []
        case FileType(refinement=Refinement() as found), FileType(
            refinement=Refinement() as wanted
        ):
            return [] if found.is_like(wanted) and not any(found.shortfalls(wanted)) else None
        case FuncType(), FuncType() if sub.generic or sup.generic:
            return [] if sub.generic == sup.generic else None
        case ListType(), ListType():
            return [_Part("[]", sub.element, sup.element)]
        case MapType(), MapType():
            return [
                _Part("[key]", sub.key, sup.key, is_contravariant=True),
                _Part("[]", sub.value, sup.value),
            ]
        case TupleType(), TupleType() if len(sub.members) == len(sup.members):
            slots = zip(sup.names or count(), sub.members, sup.members, strict=False)
            return [_Part(f".{name}", a, b) for name, a, b in slots]
        case FuncType(), FuncType() if len(sub.params) == len(sup.params):
            slots = zip(sup.names or count(), sub.params, sup.params, strict=False)
            params = [_Part(f"({name})", a, b, is_contravariant=True) for name, a, b in slots]
            return [*params, _Part("()", sub.result, sup.result)]
        case RecordType() | ModuleType(), RecordType() | ModuleType() if type(sub) is type(sup):
            return [_Part(f".{name}", sub.fields.get(name), t) for name, t in sup.fields.items()]
        case SumType(), SumType() if all(
            tag in sup.tags and (payload is None) == (sup.tags[tag] is None)
            for tag, payload in sub.tags.items()
        ):
            return [_Part(f"#{tag}", a, b) for tag, a in sub.tags.items() if (b := sup.tags[tag])]
    return None


class _Incompatible(Exception):
    """Two types have no common supertype."""


def unify(a: Type, b: Type) -> Type | None:
    """Return the type of a value that may have either type, or None if there is no such type."""
    try:
        return _unify(a, b)
    except _Incompatible:
        return None


@cached_by_identity
def _unify(a: Type, b: Type) -> Type:
    if BOTTOM in (a, b):
        return b if a == BOTTOM else a
    match a, b:
        case Basic(), Basic() if a.name == b.name != "fileset":
            return a
        case FileType(), FileType():
            if a.refinement and b.refinement:
                return FileType(a.refinement.shared_with(b.refinement))
            return FileType()
        case ListType(), ListType():
            return ListType(_unify(a.element, b.element))
        case MapType(), MapType() if is_subtype(a.key, b.key) or is_subtype(b.key, a.key):
            return MapType(a.key if is_subtype(a.key, b.key) else b.key, _unify(a.value, b.value))
        case TupleType(), TupleType() if len(a.members) == len(b.members):
            return TupleType(tuple(map(_unify, a.members, b.members)))
        case FuncType(), FuncType() if a.generic or b.generic:
            if a.generic == b.generic:
                return a
        case FuncType(), FuncType() if is_same(TupleType(a.params), TupleType(b.params)):
            return FuncType(a.params, _unify(a.result, b.result), a.names)
        case RecordType() | ModuleType(), RecordType() | ModuleType() if type(a) is type(b):
            fields = {n: _unify(a.fields[n], t) for n, t in b.fields.items() if n in a.fields}
            if fields:
                return type(a)(fields)
        case SumType(), SumType():
            tags = dict(a.tags)
            for tag, payload in b.tags.items():
                earlier = tags.setdefault(tag, payload)
                if (earlier is None) != (payload is None):
                    raise _Incompatible
                if earlier and payload and tag in a.tags:
                    tags[tag] = _unify(earlier, payload)
            return SumType(tags)
    raise _Incompatible
