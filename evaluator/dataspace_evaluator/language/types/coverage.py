"""The checks that a switch covers every value, and that each of its cases can be reached.

Both ask one question, as in Maranget's "Warnings for pattern matching": is there a value that this
pattern matches and the earlier ones do not? A list counts as either empty, or a head and a tail.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ...core.errors import CheckError
from ..syntax import tree
from .model import ListType, RecordType, SumType, TupleType, Type

MAX_STEPS = 200_000
_ROWS_PER_STEP = 100

_Shape = tuple[str, tuple["_Shape", ...]] | None
"""A pattern, reduced to a constructor and its arguments. None matches anything."""
_Row = tuple[_Shape, ...]


def check_coverage(switch: tree.Switch, subject: Type) -> None:
    """Raise CheckError if a case is unreachable, or if some value matches no case."""
    search = _Search(switch)
    rows: list[_Row] = []
    by_head: dict[str | None, list[_Row]] = defaultdict(list)
    for pattern, _ in switch.cases:
        row = (_shape(pattern, subject),)
        head = _head(row)
        overlapping = by_head[None] + by_head[head] if head else rows
        if search.unmatched(overlapping, row, (subject,)) is None:
            raise CheckError(
                "this case is never reached",
                "the cases before it match all that it does; remove it or move it up",
                pattern.span,
            )
        rows.append(row)
        by_head[head].append(row)
    if (missing := search.unmatched(rows, (None,), (subject,))) is not None:
        raise CheckError(
            f"this switch has no case for `{_show(missing[0], subject)}`",
            "add that case, or end with `case _:`",
            switch.span,
        )


def _head(row: _Row) -> str | None:
    return row[0][0] if row[0] else None


def _constructors(type: Type) -> Mapping[str, tuple[Type, ...]]:
    """Return the types of the arguments of each constructor of this type."""
    match type:
        case TupleType():
            return {"()": type.members}
        case RecordType():
            return {"{}": tuple(type.fields.values())}
        case ListType():
            return {"[]": (), "[...]": (type.element, type)}
        case SumType():
            return {tag: (payload,) if payload else () for tag, payload in type.tags.items()}
    return {}


def _shape(pattern: tree.Pattern, type: Type) -> _Shape:
    match pattern, type:
        case tree.TuplePattern(), TupleType():
            return "()", tuple(map(_shape, pattern.members, type.members))
        case tree.RecordPattern(), RecordType():
            given: dict[str, _Shape] = {}
            for name, member in pattern.fields:
                earlier = given.get(name.text)
                shape = _shape(member, type.fields[name.text])
                if earlier and shape:
                    cause = f"the field `{name.text}` is matched twice"
                    raise CheckError(cause, "write one pattern for it", name.span)
                given[name.text] = earlier or shape
            return "{}", tuple(map(given.get, type.fields))
        case tree.ListPattern(), ListType():
            tail: _Shape = _shape(pattern.rest, type) if pattern.rest else ("[]", ())
            for member in reversed(pattern.members):
                tail = "[...]", (_shape(member, type.element), tail)
            return tail
        case tree.VariantPattern(), SumType():
            payload = type.tags[pattern.tag]
            inner = (_shape(pattern.payload, payload),) if pattern.payload and payload else ()
            return pattern.tag, inner
    return None


class _Search:
    """The search for unmatched values in one switch, which stops after `MAX_STEPS`."""

    def __init__(self, switch: tree.Switch) -> None:
        self._span = switch.span
        self._steps = 0
        self._constructors: dict[int, Mapping[str, tuple[Type, ...]]] = {}

    def unmatched(self, rows: Sequence[_Row], row: _Row, types: tuple[Type, ...]) -> _Row | None:
        """Return an example of what `row` matches and no row of `rows` does, or None."""
        self._steps += 1 + len(rows) // _ROWS_PER_STEP
        if self._steps > MAX_STEPS:
            remedy = "split it into nested switches"
            raise CheckError("this switch has too many combinations to check", remedy, self._span)
        if not rows:
            return row
        if not all(map(any, rows)):  # A row of wildcards matches everything.
            return None
        if id(types[0]) not in self._constructors:
            self._constructors[id(types[0])] = _constructors(types[0])
        constructors = self._constructors[id(types[0])]
        used: dict[str | None, list[_Row]] = defaultdict(list)
        for other in rows:
            used[_head(other)].append(other)
        wildcards = used.pop(None, [])
        if not row[0] and (not used or len(used) < len(constructors)):
            rest = self.unmatched([r[1:] for r in wildcards], row[1:], types[1:])
            if rest is None:
                return None
            unused = ((c, (None,) * len(a)) for c, a in constructors.items() if c not in used)
            return (next(unused, None) if used else None, *rest)
        for name in [row[0][0]] if row[0] else constructors:
            arguments = constructors[name]
            count = len(arguments)
            narrowed = [_specialised(other, count) for other in (*used[name], *wildcards)]
            found = self.unmatched(narrowed, _specialised(row, count), arguments + types[1:])
            if found is not None:
                return ((name, found[:count]), *found[count:])
        return None


def _specialised(row: _Row, arity: int) -> _Row:
    """Replace the row's first shape with its constructor's arguments, or with as many wildcards."""
    arguments = row[0][1] if row[0] else (None,) * arity
    return (*arguments, *row[1:])


def _show(shape: _Shape, type: Type) -> str:
    if shape is None:
        return "_"
    name, arguments = shape
    shown = list(map(_show, arguments, _constructors(type)[name]))
    match type:
        case RecordType():
            pairs = zip(type.fields, shown, strict=True)
            return f"{{{', '.join(f'{field}: {member}' for field, member in pairs)}}}"
        case ListType() if shown:
            head, tail = shown
            if tail == "_":
                return f"[{head}, ...]"
            return f"[{head}]" if tail == "[]" else f"[{head}, {tail[1:]}"
        case SumType():
            return f"#{name}({shown[0]})" if shown else f"#{name}"
    return f"({', '.join(shown)})" if shown else name
