"""The typing rules that need no scope. Each checks an expression from the types of its parts."""

from collections.abc import Iterable, Iterator

from ...core.diagnostics import Span, choose_from
from ...core.errors import CheckError
from ...model.artifacts import Kind
from ..syntax import tree
from .model import (
    BOOL,
    BOTTOM,
    DIR,
    FILE,
    FLOAT,
    INT,
    KEY_KINDS,
    SCALARS,
    STRING,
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
    parts_of,
    refinement_of,
)
from .subtyping import is_same, is_subtype, mismatches, unify

_RESOURCES: dict[str, tuple[Type, ...]] = {
    "cpu": (INT, FLOAT),
    "mem": (INT,),
    "disk": (INT,),
    "cpufeatures": (ListType(STRING),),
}
EXEC_PARAMS = {
    "image": (STRING,),
    **_RESOURCES,
    "env": (MapType(STRING, STRING),),
    "secrets": (ListType(STRING),),
    "names": (MapType(STRING, STRING),),
    "timeout": (INT, FLOAT),
    "mounts": (MapType(STRING, DIR),),
    "workspace": (DIR,),
    "workdir": (STRING,),
    "roots": (ListType(STRING),),
    "serial": (BOOL,),
    "effect": (BOOL,),
    "nondeterministic": (BOOL,),
}
"""The types that each parameter of an exec accepts."""
REQUIRES_PARAMS = {**_RESOURCES, "wide": (BOOL,)}

_NUMBERS = ("int", "float")
_OPERAND_KINDS = {
    **dict.fromkeys(("+", "<", "<=", ">", ">="), (*_NUMBERS, "string")),
    **dict.fromkeys(("-", "*", "/"), _NUMBERS),
    **dict.fromkeys(("%", "<<", ">>"), ("int",)),
    **dict.fromkeys(("&&", "||"), ("bool",)),
    "&": (),
}
_CONVERSION_REMEDIES = {
    ("int", "float"): "convert it with `float(...)`",
    ("float", "int"): "convert it with `int(...)`",
    ("int", "string"): 'convert it with `make("$/strings").FromInt(...)`',
    ("string", "file"): "name the file with `file(...)`",
    ("string", "dir"): "name the directory with `dir(...)`",
    ("file", "string"): "a file is content and not a path; a script can read it",
}
_ACCESS_REMEDIES = {
    "tuple": "take a tuple apart with `val (a, b) = ...`",
    "dir": "turn a dir into a map with `map(...)`",
    "map": "look a key up with `m[key]`",
    "record": "select a field with `r.name`",
    "module": "select an export with `m.Name`",
    "sum": "tell its tags apart with `switch`",
}


def require(found: Type, wanted: Type, span: Span, what: str) -> None:
    """Raise CheckError unless `found` is a subtype of `wanted`. `what` names the value."""
    if is_subtype(found, wanted):
        return
    mismatch = next(mismatches(found, wanted))
    remedy = _conversion_remedy(found, wanted)
    if isinstance(mismatch.found, SumType) and isinstance(mismatch.wanted, SumType):
        unknown = [tag for tag in mismatch.found.tags if tag not in mismatch.wanted.tags]
        remedy = _nearest_tag(unknown[0], mismatch.wanted) if unknown else ""
    if isinstance(mismatch.found, FileType) and isinstance(mismatch.wanted, FileType):
        cast = f"cast it first, which checks it: `val x {mismatch.wanted} = ...`"
        remedy = "" if mismatch.found.refinement else cast
    if isinstance(found, FuncType) and found.generic:
        remedy = "a generic function can only be called; wrap it in a function of your own"
    if mismatch.path and not remedy:
        remedy = f"`{mismatch.path}` is {mismatch.found or 'missing'}"
        remedy += f", and must be {mismatch.wanted}" if mismatch.wanted else ", and is not given"
    raise CheckError(f"{what} must be {wanted}, not {found}", remedy, span)


def is_cast(found: Type, declared: Type) -> bool:
    """Return whether a declaration refines a plain file, which must then be checked at run time."""
    return isinstance(found, FileType) and not found.refinement and bool(refinement_of(declared))


def require_kind(found: Type, kinds: tuple[str, ...], span: Span, what: str) -> Type:
    """Return `found` if it is of one of these kinds, and otherwise raise CheckError."""
    if kind_of(found) not in kinds:
        wanted = " or ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
        remedy = _CONVERSION_REMEDIES.get((kind_of(found), kinds[0]), "")
        raise CheckError(f"{what} must be {wanted}, not {found}", remedy, span)
    return found


def require_key(type: Type, span: Span) -> Type:
    """Return the type as a map's key type, or raise CheckError if it cannot be one.

    A file's refinement is dropped, because keys are contravariant and yet can be listed.
    """
    return FILE if refinement_of(type) else require_kind(type, KEY_KINDS, span, "a map's key")


def _conversion_remedy(found: Type, wanted: Type) -> str:
    return _CONVERSION_REMEDIES.get((kind_of(found), kind_of(wanted)), "")


def common_type(parts: Iterable[tuple[Type, Span]], what: str) -> Type:
    """Return the common supertype of the parts, or raise CheckError at the first that has none."""
    common: Type = BOTTOM
    for type, span in parts:
        if (widened := unify(common, type)) is None:
            cause = f"{what} have no type in common: {common}, then {type}"
            raise CheckError(cause, _conversion_remedy(type, common), span)
        common = widened
    return common


def field_type(owner: Type, field: tree.Name) -> Type:
    if not isinstance(owner, RecordType | ModuleType):
        remedy = _ACCESS_REMEDIES.get(kind_of(owner), "")
        raise CheckError(f"{owner} has no fields", remedy, field.span)
    if field.text not in owner.fields:
        noun = "field" if isinstance(owner, RecordType) else "export"
        remedy = choose_from(field.text, owner.fields, f"{noun}s")
        raise CheckError(f"this {kind_of(owner)} has no {noun} `{field.text}`", remedy, field.span)
    return owner.fields[field.text]


def index_type(node: tree.Index, target: Type, index: Type) -> Type:
    if isinstance(target, ListType):
        require_kind(index, ("int",), node.index.span, "a list's index")
        return target.element
    if isinstance(target, MapType):
        require_kind(index, (kind_of(target.key),), node.index.span, "this map's key")
        return target.value
    remedy = _ACCESS_REMEDIES.get(kind_of(target), "")
    raise CheckError(f"only lists and maps can be indexed, not {target}", remedy, node.span)


def element_type(source: Type, span: Span) -> Type:
    """Return the type of the elements that iterating over `source` yields."""
    require_kind(source, ("list", "map", "dir"), span, "a generator's source")
    if isinstance(source, ListType):
        return source.element
    return TupleType((source.key, source.value) if isinstance(source, MapType) else (STRING, FILE))


def operation_type(step: tree.Step, left: Type, right: Type) -> Type:
    """Return the result type of a binary operator other than `~>`, `==` and `!=`."""
    operator = step.operator
    kind = kind_of(left)
    if operator == "+" and kind in ("list", "map", "dir"):
        return common_type([(left, step.span), (right, step.span)], "the operands of `+`")
    if kind not in _OPERAND_KINDS[operator] or not is_same(left, right):
        if {kind, kind_of(right)} in ({"int", "float"}, {"int", "string"}):
            remedy = "nothing converts by itself; see `float`, `int` and `strings.FromInt`"
        elif operator == "&":
            remedy = "there is no `&`; did you mean `&&`?"
        else:
            remedy = _conversion_remedy(right, left)
        raise CheckError(f"`{operator}` does not apply to {left} and {right}", remedy, step.span)
    return BOOL if operator in ("<", "<=", ">", ">=") else left


def comparison_type(step: tree.Step, left: Type, right: Type) -> Type:
    """Return the type at which `==` or `!=` compares its operands."""
    common = unify(left, right)
    if common is None or not _have_same_fields(left, right):
        raise CheckError(
            f"cannot compare {left} with {right}", _conversion_remedy(right, left), step.span
        )
    if not _is_comparable(common):
        remedy = "only data can be compared: no function, module, unit or bare `[:]`"
        raise CheckError(f"values of type {common} cannot be compared", remedy, step.span)
    return common


@cached_by_identity
def _have_same_fields(a: Type, b: Type) -> bool:
    """Return whether the records in two types have the same fields.

    Unifying drops the other fields, so records that differ only in those would compare as equal.
    """
    match a, b:
        case RecordType(), RecordType():
            return a.fields.keys() == b.fields.keys() and all(
                _have_same_fields(type, b.fields[name]) for name, type in a.fields.items()
            )
        case SumType(), SumType():
            payloads = ((payload, b.tags.get(tag)) for tag, payload in a.tags.items())
            return all(_have_same_fields(x, y) for x, y in payloads if x and y)
    return all(map(_have_same_fields, parts_of(a), parts_of(b)))


def _is_comparable(type: Type) -> bool:
    kinds = (*SCALARS, "bottom", "list", "map", "tuple", "record", "sum")
    distinct = {id(part): part for part in parts_of(type)}
    return kind_of(type) in kinds and all(map(_is_comparable, distinct.values()))


def pattern_bindings(pattern: tree.Pattern, type: Type) -> Iterator[tuple[tree.Name, Type]]:
    """Yield each name that the pattern binds, with its type, when it matches a value of `type`."""
    members: Iterable[Type]
    match pattern, type:
        case tree.Name(), _:
            yield pattern, type
            return
        case tree.Wildcard(), _:
            return
        case tree.TuplePattern(), TupleType() if len(pattern.members) == len(type.members):
            members = type.members
        case tree.ListPattern(), ListType():
            members = [*(type.element for _ in pattern.members), type]
        case tree.RecordPattern(), RecordType():
            members = [field_type(type, name) for name, _ in pattern.fields]
        case tree.VariantPattern(), SumType():
            members = _payload(pattern, type)
        case tree.TuplePattern(), _ if len(pattern.members) == 1:
            raise CheckError(
                "there is no tuple of one member", "drop the parentheses", pattern.span
            )
        case _, ModuleType():
            raise CheckError(
                "no pattern can take a module apart", _ACCESS_REMEDIES["module"], pattern.span
            )
        case _:
            raise CheckError(f"this pattern cannot match {type}", span=pattern.span)
    for member, member_type in zip(tree.subpatterns(pattern), members, strict=False):
        yield from pattern_bindings(member, member_type)


def _payload(pattern: tree.VariantPattern, type: SumType) -> list[Type]:
    tag = pattern.tag
    if tag not in type.tags:
        raise CheckError(f"{type} has no tag `#{tag}`", _nearest_tag(tag, type), pattern.span)
    payload = type.tags[tag]
    if (payload is None) != (pattern.payload is None):
        remedy = f"write `#{tag}(_)`" if payload else f"write `#{tag}`"
        raise CheckError(f"`#{tag}` holds {payload or 'no value'}", remedy, pattern.span)
    return [payload] if payload else []


def _nearest_tag(tag: str, type: SumType) -> str:
    return choose_from(f"#{tag}", [f"#{known}" for known in type.tags], "tags")


def exec_outputs(result: Type) -> list[tuple[str, Kind]] | None:
    """Return the name and kind of each output in an exec's type, or None if it is invalid."""
    slots = [(result.label, result)]
    if isinstance(result, TupleType):
        slots = list(zip(result.names, result.members, strict=False))
    outputs: list[tuple[str, Kind]] = []
    for label, member in slots:
        if not label or kind_of(member) not in ("file", "dir"):
            return None
        outputs.append((label, "file" if kind_of(member) == "file" else "dir"))
    return outputs or None


def check_workspace(node: tree.Exec, given: set[str], outputs: dict[str, Kind]) -> None:
    """Raise CheckError if an exec misuses `workspace`. `given` has the names of its parameters."""
    if "workspace" not in given:
        if misplaced := given & {"workdir", "roots"}:
            cause = f"`{min(misplaced)}` is for an exec that has a `workspace`"
            raise CheckError(cause, span=node.span)
    elif outputs.get("workspace") != "dir":
        cause = "an exec that has a `workspace` gives back what it leaves there"
        raise CheckError(cause, "add the output `workspace dir`", node.result.span)
    else:
        for part in node.template:
            if isinstance(part, tree.Name) and part.text == "workspace":
                raise CheckError("the script starts in its workspace", 'write "$PWD"', part.span)


def require_interpolable(type: Type, span: Span) -> None:
    """Raise CheckError unless a value of this type can be written into a script."""
    if isinstance(type, ListType):
        allowed = kind_of(type.element) in ("file", "dir", "string")
    else:
        allowed = kind_of(type) in SCALARS
    if not allowed:
        remedy = "a script takes a string, number, bool, file or dir, or [string], [file] or [dir]"
        raise CheckError(f"{type} cannot be written into a script", remedy, span)
