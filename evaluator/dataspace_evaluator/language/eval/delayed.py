"""Values that are not known yet, and `when`, which is the only way to compute with them.

A `Delayed` value is a node of the flow graph, and is computed if something needs it. An `Unknown`
value arises only while a bundle is frozen, and stands for whatever a caller or an exec might
supply. Code that uses `when` need not know about either.

The *head* of a value is its outermost layer. A list's head is known once its length is, even if its
elements are still pending.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, reduce
from itertools import product

from msgspec import Struct

from ...core.errors import DataspaceError, RunError
from ..types.modules import Loaded
from .path_conditions import CERTAIN, IMPOSSIBLE, Guard, Term, both, derive, either
from .read_sets import current_reads
from .values import Origin, Site, Value, Variant

MAX_OPTIONS = 256
"""An `Unknown` with more possible values than this forgets them, and becomes open."""

# The extremes of `Delayed.fixed_to`.
ALWAYS = 1 << 30
NEVER = -1


class VersionInstance(Struct, frozen=True, eq=False):
    """One instantiation of a published version."""

    loaded: Loaded
    origin: Origin
    outer: "VersionInstance | None"
    """The instance that was being evaluated when this one was made."""
    mentions: list[set[str]]
    """The top-level names that each of the module's top-level declarations uses."""
    declared: list[Value] = []
    """The values of the names that the module binds at its top level, in order."""


current_instance: ContextVar[VersionInstance | None] = ContextVar("current_instance", default=None)
"""The version that is being evaluated. A function counts as part of the version that calls it."""


class Pending:
    """The base of values whose head is not known, which are `Delayed` or `Unknown`."""

    __slots__ = ()


class Delayed(Pending):
    """A node of the flow graph. The engine's graph maintains all attributes except `site`."""

    __slots__ = (
        "behind",
        "fixed_to",
        "instance",
        "needs",
        "rank",
        "reads",
        "site",
        "unmet",
        "value",
        "waiters",
    )

    def __init__(self, site: Site) -> None:
        self.site = site
        self.instance = current_instance.get()
        self.value: Value = None
        """The node's value once it has settled, and None before. It is never itself delayed."""
        self.needs: Sequence[Delayed] = ()
        self.unmet = 0
        """The number of `needs` that have not settled."""
        self.waiters: list[Delayed] | None = None
        """The nodes that are waiting for this one, or None until it is demanded."""
        self.behind: object = None
        """The execs that the value came from, as nested tuples."""
        self.fixed_to = ALWAYS
        """The greatest import depth at which a module's bundle and params determine this value.

        It is NEVER if the value depends on an effect, or on an image that no bundle froze.
        """
        self.rank: tuple[float, float] | None = None
        """A cache of the node's priority, which measures how much work waits for it."""
        self.reads = current_reads.get()
        """The data that had been read when the node was made, plus any read to settle it."""


class Continuation(Delayed):
    """A node that calls a function once its operands are known, and takes on the result."""

    __slots__ = ("function", "operands", "sequel")

    def __init__(
        self, site: Site, operands: Sequence[Value], function: Callable[..., Value]
    ) -> None:
        Delayed.__init__(self, site)
        self.operands = operands
        self.function: Callable[..., Value] | None = function
        self.needs = [operand for operand in operands if isinstance(operand, Delayed)]
        self.sequel: Value = None
        """The value that the function will return, if that is known in advance, as for `~>`."""

    def resume(self) -> Value:
        """Call the function on the settled operands, and release both."""
        function, operands = self.function, self.operands
        assert function, "a continuation resumes once"
        self.function, self.operands = None, ()
        previous = current_instance.set(self.instance)
        try:
            return function(*[o.value if isinstance(o, Delayed) else o for o in operands])
        finally:
            current_instance.reset(previous)


class Unknown(Pending):
    """A value that is one of `options` or, if `is_open` is set, possibly anything else.

    A real run might need the heads of `needs`, and all of `parts`, so freezing visits those. If an
    open value is known to be a list, `elements` has every value that it may hold.

    A run reaches this value only if `guard` holds, and reaches an option only if the matching entry
    of `guards` does. `term` is set if the value is the same wherever it is used.
    """

    __slots__ = ("elements", "guard", "guards", "is_open", "needs", "options", "parts", "term")

    def __init__(
        self,
        options: Iterable[Value] = (),
        *,
        needs: Iterable[Value] = (),
        parts: Iterable[Value] = (),
        elements: list[Value] | None = None,
        is_open: bool = True,
        guard: Guard = CERTAIN,
    ) -> None:
        self.needs = list(needs)
        self.parts = list(parts)
        self.guard = guard
        self.term: Term | None = None
        # For each reason why the value is open: its possible elements, or None for anything.
        openings = [elements] if is_open else []
        distinct: dict[Hashable, Value] = {}
        guards: dict[Hashable, Guard] = {}
        options = list(options)
        for option in options:
            if isinstance(option, Unknown):
                self.needs.append(option)
                if option.is_open:
                    openings.append(option.elements)
                self.term = option.term if len(options) == 1 and not is_open else None
            for own_guard, member in _choices(option, with_open=False):
                if combined := both(guard, own_guard):
                    key = fingerprint(member)
                    distinct[key] = member
                    guards[key] = either(guards.get(key, IMPOSSIBLE), combined)
        self.options: list[Value] = list(distinct.values())
        self.guards = list(guards.values())
        if len(self.options) > MAX_OPTIONS:
            self.parts += self.options
            self.options = []
            self.guards = []
            openings.append(None)
        self.is_open: bool = bool(openings)
        known = list({id(e): e for each in openings for e in each or ()}.values())
        self.elements: list[Value] | None = None
        if None in openings:
            self.parts += known
        elif openings:
            self.elements = known


def assuming(guard: Guard, value: Value) -> Value:
    """Return the value, marked as one that a run reaches only if the guard holds."""
    return value if guard == CERTAIN else Unknown((value,), is_open=False, guard=guard)


def one_value(value: Value, *, is_open: bool = False) -> Unknown:
    """Return the value as an `Unknown` with a new term, as it is the same throughout a run.

    A param is such a value. If `is_open` is set, `value` is only one of its possibilities.
    """
    term = Term()
    options = []
    for guard, option in _choices(value, with_open=False):
        if isinstance(option, bytes | int | float):
            guard = both(guard, term.equals(option))
        elif isinstance(option, Variant) and (tag := derive("tag", term)):
            guard = both(guard, tag.equals(option.tag))
        options.append(assuming(guard, option))
    if not isinstance(value, Unknown):
        result = Unknown(options, is_open=is_open)
    else:
        elements = None if is_open else value.elements
        is_open = is_open or value.is_open
        result = Unknown(options, needs=(value,), elements=elements, is_open=is_open)
    result.term = term
    return result


def fingerprint(value: Value) -> Hashable:
    """Return a key that is equal for values that freezing need not tell apart.

    The key is valid only while the value is alive.
    """
    if isinstance(value, Unknown):
        return value.is_open, id(value.elements), *map(fingerprint, value.options)
    return (type(value).__name__, value) if isinstance(value, bytes | int | float) else id(value)


def when(
    site: Site,
    operands: Sequence[Value],
    function: Callable[..., Value],
    guess: Callable[..., Value] | None = None,
    operation: str = "",
) -> Value:
    """Return `function(*operands)`, or a pending value for it if an operand's head is not known.

    A delayed operand counts as pending even if it has settled, so that what a program evaluates
    never depends on timing.

    The last two arguments matter only while freezing. `guess` is called instead of `function` if an
    operand is open. `operation` names the function if it is pure, so that its result gets a term.
    """
    is_unknown = False
    for operand in operands:
        if isinstance(operand, Pending):
            if isinstance(operand, Delayed):
                return Continuation(
                    site, operands, lambda *o: when(site, o, function, guess, operation)
                )
            is_unknown = True
    if is_unknown:
        result = _explore(site, operands, function, guess)
        terms: list[Value] = [o.term if isinstance(o, Unknown) else o for o in operands]
        if operation and all(isinstance(term, Term | bytes | int | float) for term in terms):
            result.term = derive(operation, *terms)
        return result
    try:
        return function(*operands)
    except DataspaceError as error:
        error.at(site.span)
        raise


def once_settled(site: Site, operands: Sequence[Value], function: Callable[..., Value]) -> Value:
    """Call the function once no operand is delayed. Unlike `when`, pass it any `Unknown` as is."""
    if any(isinstance(operand, Delayed) for operand in operands):
        return Continuation(site, operands, lambda *known: once_settled(site, known, function))
    return needing(operands, function(*operands))


def needing(operands: Sequence[Value], result: Value) -> Value:
    """Return `result`, wrapped so that freezing still visits the operands that are unknown."""
    unknowns = [operand for operand in operands if isinstance(operand, Unknown)]
    return Unknown((result,), needs=unknowns, is_open=False) if unknowns else result


def branch(site: Site, condition: Value, function: Callable[[bool], Value]) -> Value:
    """Call the function on a condition, like `when`. An open condition is tried both ways."""
    if isinstance(condition, Delayed):
        return Continuation(site, (condition,), lambda known: branch(site, known, function))
    if isinstance(condition, Unknown):
        return _explore_branches(site, condition, cache(function))
    return function(condition)


def _explore_branches(site: Site, condition: Unknown, function: Callable[[bool], Value]) -> Unknown:
    choices = _choices(condition, with_open=False)
    if condition.is_open:
        term = condition.term
        choices = [(term.equals(holds) if term else CERTAIN, holds) for holds in (True, False)]
    options = []
    for guard, option in choices:
        # No run may ever take this branch, so its errors prove nothing.
        with suppress(RunError):
            options.append(assuming(guard, branch(site, option, function)))
    return Unknown(options, needs=(condition,), is_open=False)


def _explore(
    site: Site,
    operands: Sequence[Value],
    function: Callable[..., Value],
    guess: Callable[..., Value] | None,
) -> Unknown:
    """Apply the function to each combination of the operands' options."""
    opened = [operand for operand in operands if isinstance(operand, Unknown) and operand.is_open]
    choices = [_choices(operand, with_open=guess is not None) for operand in operands]
    is_open = bool(opened) and not guess
    parts = []
    if is_open:
        # The function cannot be called on an open value, so the other operands may end up
        # anywhere in its result.
        parts = [o for o in operands if len(opened) > 1 or o is not opened[0]]
        parts += [operand.elements for operand in opened if operand.elements]
    if math.prod(map(len, choices)) > MAX_OPTIONS + 1:
        choices = [[(CERTAIN, Unknown() if isinstance(o, Unknown) else o)] for o in operands]
        is_open = not guess
        parts = list(operands)
    options = []
    for combination in product(*choices):
        guards, chosen = zip(*combination, strict=True)
        if not (guard := reduce(both, guards)):
            continue
        # A combination may be one that no run can reach, so its errors prove nothing.
        with suppress(RunError):
            if not any(isinstance(operand, Unknown) for operand in chosen):
                options.append(assuming(guard, when(site, chosen, function, guess)))
            elif guess:
                options.append(assuming(guard, once_settled(site, chosen, guess)))
    return Unknown(options, needs=operands, parts=parts, is_open=is_open)


def _choices(operand: Value, *, with_open: bool) -> list[tuple[Guard, Value]]:
    """Return each possible value with its guard. `with_open` adds one for all other values."""
    if not isinstance(operand, Unknown):
        return [(CERTAIN, operand)]
    choices = list(zip(operand.guards, operand.options, strict=True))
    if with_open and operand.is_open:
        anything_else = Unknown(elements=operand.elements)
        anything_else.term = operand.term
        choices.append((operand.guard, anything_else))
    return choices
