"""When one type may stand for another, and the type that two have in common.

The checker and the catalog share this one relation, so a version that the catalog accepts as a
minor is one that the checker accepts in place of the old.
"""

from collections.abc import Iterator

from msgspec import Struct

from .model import (
    BOTTOM,
    FILE,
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
    kind_of,
)


class Mismatch(Struct, frozen=True):
    """A place where `found` cannot stand for `wanted`. None means that a member is absent."""

    path: str
    found: Type | None
    wanted: Type | None


def is_subtype(sub: Type, sup: Type) -> bool:
    return sub is sup or next(mismatches(sub, sup), None) is None


def is_same(a: Type, b: Type) -> bool:
    return is_subtype(a, b) and is_subtype(b, a)


def mismatches(
    sub: Type, sup: Type, path: str = "", *, aliases: bool = False
) -> Iterator[Mismatch]:
    """Every reason why `sub` is not a subtype of `sup`.

    With `aliases`, a module must also keep the aliases that it exports.
    """

    def covariant(a: Type, b: Type, step: str) -> Iterator[Mismatch]:
        return mismatches(a, b, path + step, aliases=aliases)

    def contravariant(a: Type, b: Type, step: str) -> Iterator[Mismatch]:
        return (Mismatch(m.path, m.wanted, m.found) for m in covariant(b, a, step))

    if sub is sup or kind_of(sub) == "bottom" or kind_of(sup) == "top":
        return
    match sub, sup:
        case Basic(), Basic() if sub.name == sup.name:
            pass
        case FileType(), FileType() if sup.refinement in (None, sub.refinement):
            pass
        case ListType(), ListType():
            yield from covariant(sub.element, sup.element, "[]")
        case MapType(), MapType():
            yield from contravariant(sub.key, sup.key, "[key]")
            yield from covariant(sub.value, sup.value, "[]")
        case TupleType(), TupleType() if len(sub.members) == len(sup.members):
            for index, pair in enumerate(zip(sub.members, sup.members, strict=True)):
                yield from covariant(*pair, f".{sup.names[index] if sup.names else index}")
        case FuncType(), FuncType() if len(sub.params) == len(sup.params):
            for index, pair in enumerate(zip(sub.params, sup.params, strict=True)):
                yield from contravariant(*pair, f"({sup.names[index] if sup.names else index})")
            yield from covariant(sub.result, sup.result, "()")
        case RecordType() | ModuleType(), RecordType() | ModuleType() if type(sub) is type(sup):
            for name, wanted in sup.fields.items():
                if name in sub.fields:
                    yield from covariant(sub.fields[name], wanted, f".{name}")
                else:
                    yield Mismatch(f"{path}.{name}", None, wanted)
            if aliases and isinstance(sub, ModuleType) and isinstance(sup, ModuleType):
                for name, wanted in sup.aliases.items():
                    found = sub.aliases.get(name)
                    if not (found and is_same(found, wanted)):
                        yield Mismatch(f"type {path}.{name}", found, wanted)
        case SumType(), SumType() if all(
            tag in sup.tags and (payload is None) == (sup.tags[tag] is None)
            for tag, payload in sub.tags.items()
        ):
            for tag, payload in sub.tags.items():
                if payload and (other := sup.tags[tag]):
                    yield from covariant(payload, other, f"#{tag}")
        case _:
            yield Mismatch(path, sub, sup)


class _Incompatible(Exception):
    pass


def unify(a: Type, b: Type) -> Type | None:
    """The type of a value that may be either, if there is one."""
    try:
        return _unify(a, b)
    except _Incompatible:
        return None


def _unify(a: Type, b: Type) -> Type:
    if BOTTOM in (a, b):
        return b if a == BOTTOM else a
    match a, b:
        case Basic(), Basic() if a.name == b.name != "fileset":
            return a
        case FileType(), FileType():
            return a if a.refinement == b.refinement else FILE
        case ListType(), ListType():
            return ListType(_unify(a.element, b.element))
        case MapType(), MapType() if is_subtype(a.key, b.key) or is_subtype(b.key, a.key):
            return MapType(a.key if is_subtype(a.key, b.key) else b.key, _unify(a.value, b.value))
        case TupleType(), TupleType() if len(a.members) == len(b.members):
            return TupleType(tuple(map(_unify, a.members, b.members)))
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
