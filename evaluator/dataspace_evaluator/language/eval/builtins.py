"""The implementations of the builtins. `types.builtins` has their types."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

from msgspec import Struct

from ...core.errors import RunError
from ...model.artifacts import Dir, File, Kind
from ..numbers import format_int
from ..syntax.lexer import decode_text
from ..types.model import (
    FuncType,
    ListType,
    MapType,
    ModuleType,
    RecordType,
    SumType,
    Type,
    kind_of,
)
from ..types.subtyping import is_subtype
from .delayed import Continuation, Delayed, Pending, Unknown, assuming, once_settled, when
from .effects import Import, OpenLookup
from .forcing import complete, deep, typed_members
from .operators import require_length
from .printing import show
from .values import Function, Origin, Site, Value, elements_of

Notify = Callable[[str], None]


class BuiltinCall(Struct, frozen=True):
    """One place where a builtin is called, and the builtin's type there."""

    site: Site
    type: FuncType
    notify: Notify


def importer(origin: Origin, kind: Kind) -> Function:
    """Return the predeclared function `file` or `dir` for one instance of a module.

    The function reads on behalf of that instance, whoever calls it.
    """

    def call(site: Site, args: Sequence[Value]) -> Value:
        return when(
            site,
            args,
            lambda url: Import(site, origin, kind, url),
            lambda _: OpenLookup(site, kind),
        )

    return Function(1, call)


def concatenate(*lists: list[Value]) -> list[Value]:
    require_length(sum(map(len, lists)), list)
    return list(chain.from_iterable(lists))


def join_lists(site: Site, lists: list[Value]) -> Value:
    """Concatenate lists that may be pending.

    While freezing, only their possible elements are kept, since `n` lists that may each be empty
    can join in `2 ** n` ways.
    """

    def join(*known: Value) -> Value:
        if any(isinstance(each, Unknown) for each in known):
            return Unknown(elements=[e for each in known for e in possible_elements(site, each)])
        return concatenate(*known)

    if not any(isinstance(each, Pending) for each in lists):
        return when(site, lists, concatenate)
    return once_settled(site, lists, join)


def guess_join(site: Site, *operands: Value) -> Value:
    """Guess the result of `+` or a spread with an open operand, keeping any known elements."""
    if all(
        isinstance(each, list) or (isinstance(each, Unknown) and each.elements is not None)
        for each in operands
    ):
        return join_lists(site, list(operands))
    return Unknown(parts=operands)


def possible_elements(site: Site, source: Value) -> list[Value]:
    """Return every value that may be an element of a list, which may be pending."""
    if isinstance(source, Delayed):

        def any_element(known: Value) -> Unknown:
            return Unknown(possible_elements(site, known), is_open=False)

        return [once_settled(site, (source,), any_element)]
    if not isinstance(source, Unknown):
        return list(source)
    others = [Unknown()] if source.is_open and source.elements is None else source.elements or []
    found = [
        assuming(guard, element)
        for guard, option in zip(source.guards, source.options, strict=True)
        for element in possible_elements(site, option)
    ]
    return found + others


def map_from_pairs(site: Site, pairs: list[Value]) -> Value:
    """Return a map of these pairs, once their keys are known. The values may stay pending."""

    def with_keys(*pairs: Value) -> Value:
        def build(*keys: Value) -> Value:
            return {key: pair[1] for key, pair in zip(keys, pairs, strict=True)}

        return when(site, [pair[0] for pair in pairs], build, lambda *_: Unknown(parts=pairs))

    return when(site, pairs, with_keys)


def _on_heads(function: Callable[..., Value]) -> Callable[..., Value]:
    """Make a builtin from a pure function that needs only the heads of its arguments."""
    return lambda call, *args: when(call.site, args, function, None, function.__name__)


def _len(value: Value) -> int:
    if isinstance(value, File):
        return value.size
    return len(value.files if isinstance(value, Dir) else value)


def _int(number: float) -> int:
    if math.isinf(number):
        raise RunError("an infinity cannot be an int", "look for a division by 0.0, or an overflow")
    return int(number)


def _float(number: int) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _range(start: int, end: int) -> list[int]:
    if start > end:
        raise RunError(f"`range` cannot count down, from {format_int(start)} to {format_int(end)}")
    require_length(end - start, list)
    return list(range(start, end))


def _zip(left: list[Value], right: list[Value]) -> list[Value]:
    if len(left) != len(right):
        raise RunError(f"`zip` needs lists of one length, not {len(left)} and {len(right)}")
    return list(zip(left, right, strict=True))


def _unzip(call: BuiltinCall, source: Value) -> Value:
    def split(*pairs: Value) -> Value:
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    return when(call.site, (source,), lambda pairs: when(call.site, pairs, split))


def _map(call: BuiltinCall, source: Value) -> Value:
    return when(call.site, (source,), lambda known: map_from_pairs(call.site, elements_of(known)))


def _panic(message: bytes) -> Value:
    raise RunError(f"panic: {decode_text(message)}")


def _error(code: int, message: bytes) -> Value:
    raise RunError(f"module error code {format_int(code)}: {decode_text(message)}")


def _trace(call: BuiltinCall, value: Value) -> Value:
    def write(known: Value) -> Value:
        call.notify(f"{call.site.span}({call.site.label}): {show(known, call.type.result)}")
        return known

    return when(call.site, (complete(call.site, value, call.type.result),), write)


def _accumulate(site: Site, combine: Function, elements: list[Value], total: Value) -> Value:
    for element in elements:
        total = combine.call(site, (total, element))
    return total


def _reduce(call: BuiltinCall, combine: Value, source: Value) -> Value:
    def run(combine: Function, elements: list[Value]) -> Value:
        if not elements:
            raise RunError("`reduce` needs a list that is not empty", "use `fold`")
        return _accumulate(call.site, combine, elements[1:], elements[0])

    return when(call.site, (combine, source), run)


def _fold(call: BuiltinCall, combine: Value, source: Value, initial: Value) -> Value:
    site = call.site
    given = call.type.params[2]
    wanted = call.type.result

    def narrowed(initial: Value) -> Value:
        if not _conforms(initial, given, wanted):
            raise RunError(f"the list is empty, and `fold`'s initial value is not {wanted}")
        return initial

    def start(initial: Value) -> Value:
        def run(combine: Function, elements: list[Value]) -> Value:
            if elements or is_subtype(given, wanted):
                return _accumulate(site, combine, elements, initial)
            return when(site, (deep(site, initial, given),), narrowed)

        return when(site, (combine, source), run, lambda *args: Unknown(parts=(*args, initial)))

    return once_settled(site, (initial,), start)


def _conforms(value: Value, given: Type, wanted: Type) -> bool:
    """Return whether a value of type `given` also has type `wanted`, as an empty list may."""
    if is_subtype(given, wanted):
        return True
    if kind_of(given) != kind_of(wanted):
        return False
    match given, wanted:
        case RecordType() | ModuleType(), RecordType() | ModuleType():
            return all(
                name in given.fields and _conforms(value[name], given.fields[name], type)
                for name, type in wanted.fields.items()
            )
        case SumType(), SumType() if value.tag not in wanted.tags:
            return False
        case ListType() | MapType() | SumType(), _:
            pass
        case _ if not isinstance(value, tuple):
            return False
    members, types = typed_members(value, given)
    return all(map(_conforms, members, types, typed_members(value, wanted)[1]))


BUILTINS: dict[str, Callable[..., Value]] = {
    "len": _on_heads(_len),
    "int": _on_heads(_int),
    "float": _on_heads(_float),
    "range": _on_heads(_range),
    "zip": _on_heads(_zip),
    "unzip": _unzip,
    "flatten": lambda call, lists: when(call.site, (lists,), partial(join_lists, call.site)),
    "map": _map,
    "list": _on_heads(elements_of),
    "reduce": _reduce,
    "fold": _fold,
    "panic": _on_heads(_panic),
    "error": _on_heads(_error),
    "delay": lambda call, value: Continuation(call.site, (), lambda: value),
    "trace": _trace,
}
"""The builtins by name. Each takes its `BuiltinCall`, and then its arguments."""
