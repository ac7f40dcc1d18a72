"""The types of the builtins, which are generic and so cannot be written in the language."""

from collections.abc import Callable, Sequence
from typing import cast

from ...core.diagnostics import Span, counted
from ...core.errors import CheckError
from ..syntax import tree
from .model import (
    BOTTOM,
    DIR,
    FILE,
    FLOAT,
    INT,
    STRING,
    FuncType,
    ListType,
    MapType,
    TupleType,
    Type,
    func,
)
from .rules import element_type, require, require_kind

SIZES = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}
PREDECLARED: dict[str, Type] = {
    "file": func(FILE, url=STRING),
    "dir": func(DIR, url=STRING),
    **dict.fromkeys(SIZES, INT),
}


class _Argument:
    """An argument of a builtin, or a part of one. A method raises CheckError on a mismatch."""

    def __init__(self, type: Type, span: Span, what: str) -> None:
        self.type = type
        self.span = span
        self.what = what
        """The phrase by which an error refers to the argument."""

    def of_kind(self, *kinds: str) -> Type:
        return require_kind(self.type, kinds, self.span, self.what)

    def element(self) -> "_Argument":
        element = cast(ListType, self.of_kind("list")).element
        return _Argument(element, self.span, f"an element of {self.what}")

    def pair(self) -> tuple[Type, Type]:
        if not isinstance(self.type, TupleType) or len(self.type.members) != 2:
            raise CheckError(f"{self.what} must be a pair, not {self.type}", span=self.span)
        return self.type.members[0], self.type.members[1]

    def function(self) -> FuncType:
        return cast(FuncType, self.of_kind("func"))

    def require_subtype_of(self, wanted: Type) -> None:
        require(self.type, wanted, self.span, self.what)


def _simple(result: Type, *params: str) -> Callable[..., Type]:
    """Return a rule with a fixed result. Each param lists the kinds that it takes, with spaces."""

    def rule(*args: _Argument) -> Type:
        for arg, kinds in zip(args, params, strict=True):
            arg.of_kind(*kinds.split())
        return result

    return rule


def _zip(left: _Argument, right: _Argument) -> Type:
    return ListType(TupleType((left.element().type, right.element().type)))


def _unzip(pairs: _Argument) -> Type:
    return TupleType(tuple(map(ListType, pairs.element().pair())))


def _map(source: _Argument) -> Type:
    if not isinstance(source.of_kind("list", "dir"), ListType):
        return MapType(STRING, FILE)
    key, value = source.element().pair()
    return MapType(require_kind(key, ("int", "string"), source.span, "a key of `map`"), value)


def _reduce(combine: _Argument, source: _Argument) -> Type:
    result = combine.function().result
    combine.require_subtype_of(FuncType((result, result), result))
    source.element().require_subtype_of(result)
    return result


def _fold(combine: _Argument, source: _Argument, initial: _Argument) -> Type:
    accumulator = combine.function().params[0]
    combine.require_subtype_of(FuncType((accumulator, source.element().type), accumulator))
    initial.require_subtype_of(accumulator)
    return combine.function().result


BUILTIN_RULES: dict[str, tuple[int, Callable[..., Type]]] = {
    "len": (1, _simple(INT, "string file list map dir")),
    "int": (1, _simple(INT, "float")),
    "float": (1, _simple(FLOAT, "int")),
    "range": (2, _simple(ListType(INT), "int", "int")),
    "zip": (2, _zip),
    "unzip": (1, _unzip),
    "flatten": (1, lambda lists: ListType(lists.element().element().type)),
    "map": (1, _map),
    "list": (1, lambda source: ListType(element_type(source.of_kind("map", "dir"), source.span))),
    "reduce": (2, _reduce),
    "fold": (3, _fold),
    "panic": (1, _simple(BOTTOM, "string")),
    "error": (2, _simple(BOTTOM, "int", "string")),
    "delay": (1, lambda value: value.type),
    "trace": (1, lambda value: value.type),
}
"""The arity of each builtin, and the rule that gives its result type from its arguments."""


def builtin_type(name: str, call: tree.Call, types: Sequence[Type]) -> Type:
    """Return the result type of a call to a builtin, given the types of the arguments."""
    arity, rule = BUILTIN_RULES[name]
    # Reflow lets the other builtins ignore extra arguments, so valid programs may pass some.
    if len(types) < arity or (len(types) > arity and name in ("reduce", "fold")):
        cause = f"`{name}` takes {counted(arity, 'argument')}, not {len(types)}"
        raise CheckError(cause, span=call.span)
    what = "argument {} of `{}`" if arity > 1 else "the argument of `{1}`"
    return rule(
        *(_Argument(types[i], call.args[i].span, what.format(i + 1, name)) for i in range(arity))
    )
