"""Pattern matching, which forces no more of a value than the pattern inspects."""

from operator import itemgetter

from ...core.diagnostics import counted
from ...core.errors import RunError
from ..syntax import tree
from .delayed import Pending, Unknown, assuming, when
from .path_conditions import derive
from .values import Site, Value, Variant, members_of

_Work = list[tuple[tree.Pattern, Value]]


def bind(site: Site, pattern: tree.Pattern, value: Value) -> list[Value]:
    """Return the values of the pattern's names, in order. Raise RunError if it does not match.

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
    """Return a tuple of the values of the pattern's names, or False if it does not match.

    The result is pending if the match depends on a pending value.
    """
    return _match(site, [(pattern, value)], [])


def _match(site: Site, stack: _Work, bound: list[Value]) -> Value:
    """Match the pairs on the stack, adding to `bound`. Both lists are modified."""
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
    """Suspend a match until the head of this value is known."""

    def guess(anything: Unknown) -> Unknown:
        names = [Unknown() for _ in tree.bound_names(pattern)]
        matched = _match(site, [*stack], bound + names)
        unmatched: Value = False
        tag = anything.term and derive("tag", anything.term)
        if tag and isinstance(pattern, tree.VariantPattern):
            matched = assuming(tag.equals(pattern.tag), matched)
            inner = tree.subpatterns(pattern)
            # If nothing but the tag can fail to match, a failure proves that the tag differs.
            if not stack and all(isinstance(p, tree.Name | tree.Wildcard) for p in inner):
                unmatched = assuming(tag.differs(pattern.tag), False)
        return Unknown([matched, unmatched], parts=(anything,), is_open=False)

    return when(site, (value,), lambda h: _match(site, [*stack, (pattern, h)], [*bound]), guess)


def _split(pattern: tree.Pattern, head: Value) -> _Work | None:
    """Pair each subpattern with its part of the value. Return None if the head does not match."""
    parts = members_of(head) if isinstance(pattern, tree.TuplePattern) else ()
    if isinstance(pattern, tree.RecordPattern):
        parts = [head[name.text] for name, _ in pattern.fields]
    elif isinstance(pattern, tree.ListPattern):
        fixed = len(pattern.members)
        if len(head) < fixed or (len(head) > fixed and not pattern.rest):
            return None
        # An unnamed rest is not copied, so that taking the first element takes constant time.
        parts = [*head[:fixed], None if isinstance(pattern.rest, tree.Wildcard) else head[fixed:]]
    elif isinstance(pattern, tree.VariantPattern):
        if head.tag != pattern.tag:
            return None
        parts = (head.value,)
    return list(zip(tree.subpatterns(pattern), parts, strict=False))
