"""Matching values against patterns, needing no more of a value than the pattern inspects."""

from operator import itemgetter

from ...core.diagnostics import counted
from ...core.errors import RunError
from ..syntax import tree
from .delayed import Pending, Unknown, assuming, when
from .path_conditions import derive
from .values import Site, Value, Variant, members_of

_Work = list[tuple[tree.Pattern, Value]]


def bind(site: Site, pattern: tree.Pattern, value: Value) -> list[Value]:
    """The values of the pattern's names, in order. A mismatch is an error.

    A part that is pending is checked only when one of its names is needed.
    """
    if isinstance(pattern, tree.Name):
        return [value]
    if isinstance(value, Pending):
        bound = when(site, (value,), lambda head: bind(site, pattern, head))
        names = enumerate(tree.bound_names(pattern))
        return [when(site, (bound,), itemgetter(index)) for index, _ in names]
    if (parts := _split(pattern, value)) is None:
        is_variant = isinstance(value, Variant)
        found = f"#{value.tag}" if is_variant else f"a list of {counted(len(value), 'element')}"
        remedy = "use `switch` where a value may take several shapes"
        raise RunError(f"this pattern does not match {found}", remedy, pattern.span)
    return [bound for member, part in parts for bound in bind(site, member, part)]


def match(site: Site, pattern: tree.Pattern, value: Value) -> Value:
    """A tuple of the values of the pattern's names, or False; pending until that is settled."""
    return _match(site, [(pattern, value)], [])


def _match(site: Site, stack: _Work, bound: list[Value]) -> Value:
    """Uses up both lists."""
    while stack:
        pattern, value = stack.pop()
        if isinstance(pattern, tree.Name):
            bound.append(value)
        elif isinstance(value, Pending) and not isinstance(pattern, tree.Wildcard):
            return _match_later(site, pattern, value, stack, bound)
        elif (parts := _split(pattern, value)) is None:
            return False
        else:
            stack += reversed(parts)
    return tuple(bound)


def _match_later(
    site: Site, pattern: tree.Pattern, value: Pending, stack: _Work, bound: list[Value]
) -> Value:
    def guess(anything: Unknown) -> Unknown:
        names = [Unknown() for _ in tree.bound_names(pattern)]
        outcomes = [_match(site, [*stack], bound + names), False]
        tag = anything.term and derive("tag", anything.term)
        if tag and isinstance(pattern, tree.VariantPattern):
            outcomes[0] = assuming(tag.equals(pattern.tag), outcomes[0])
            if all(isinstance(p, tree.Name | tree.Wildcard) for p in tree.subpatterns(pattern)):
                outcomes[1] = assuming(tag.differs(pattern.tag), False) if not stack else False
        return Unknown(outcomes, parts=(anything,), is_open=False)

    return when(site, (value,), lambda h: _match(site, [*stack, (pattern, h)], [*bound]), guess)


def _split(pattern: tree.Pattern, head: Value) -> _Work | None:
    """Each subpattern with its part of the value, or None if the head does not match."""
    parts = members_of(head) if isinstance(pattern, tree.TuplePattern) else ()
    if isinstance(pattern, tree.RecordPattern):
        parts = [head[name.text] for name, _ in pattern.fields]
    elif isinstance(pattern, tree.ListPattern):
        fixed = len(pattern.members)
        if len(head) < fixed or (len(head) > fixed and not pattern.rest):
            return None
        # Copying a rest that has no name would make a look at the first element cost them all.
        parts = [*head[:fixed], None if isinstance(pattern.rest, tree.Wildcard) else head[fixed:]]
    elif isinstance(pattern, tree.VariantPattern):
        if head.tag != pattern.tag:
            return None
        parts = (head.value,)
    return list(zip(tree.subpatterns(pattern), parts, strict=False))
