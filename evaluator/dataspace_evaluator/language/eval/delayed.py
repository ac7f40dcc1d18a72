"""Values that are not there yet, and `when`, the one way to compute with them.

A `Delayed` value is a node of the flow graph: it will be known if something needs it. An
`Unknown` value arises only while a bundle is frozen, and stands for whatever a caller or an exec
might supply. Code that uses `when` need not know about either.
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
ALWAYS, NEVER = 1 << 30, -1


class VersionInstance(Struct, frozen=True, eq=False):
    """This is one instance of a published version."""

    loaded: Loaded
    origin: Origin
    outer: "VersionInstance | None"
    mentions: list[set[str]]
    """These are the top-level names that each of its top-level declarations uses."""
    declared: list[Value] = []
    """These are the values of the names that it binds at its top level, in order."""


current_instance: ContextVar[VersionInstance | None] = ContextVar("current_instance", default=None)
"""This is the version that is being evaluated. A function works for the version that calls it."""


class Pending:
    __slots__ = ()


class Delayed(Pending):
    """A node of the flow graph. All attributes but `site` belong to the graph."""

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
        """Once it is settled; never itself delayed."""
        self.needs: Sequence[Delayed] = ()
        self.unmet = 0
        self.waiters: list[Delayed] | None = None
        """None until it is demanded."""
        self.behind: object = None
        """The execs that its value came from, as nested tuples."""
        self.fixed_to = ALWAYS
        """How deep in the chain of imports a module may be, for its bundle and params to settle
        this value. NEVER if it comes of an effect, or of an image that no bundle froze."""
        self.rank: tuple[float, float] | None = None
        """How much work waits for it, once that has been asked."""
        self.reads = current_reads.get()
        """The data that had been read when it was made and, once it settles, for its value."""


class Continuation(Delayed):
    """Calls a function once its operands are known, and takes on the result."""

    __slots__ = ("function", "operands", "sequel")

    def __init__(
        self, site: Site, operands: Sequence[Value], function: Callable[..., Value]
    ) -> None:
        Delayed.__init__(self, site)
        self.operands = operands
        self.function: Callable[..., Value] | None = function
        self.needs = [operand for operand in operands if isinstance(operand, Delayed)]
        self.sequel: Value = None
        """This is what it will return, if that is known already, as it is for `~>`."""

    def resume(self) -> Value:
        function, operands = self.function, self.operands
        assert function, "a continuation resumes once"
        self.function, self.operands = None, ()
        previous = current_instance.set(self.instance)
        try:
            return function(*[o.value if isinstance(o, Delayed) else o for o in operands])
        finally:
            current_instance.reset(previous)


class Unknown(Pending):
    """One of `options` or, if it is open, anything else.

    A real run might need the heads of `needs`, and all of `parts`, so freezing visits those.
    An open value that is known to be a list of nothing but `elements` says so.

    A run comes to this value only if `guard` holds, and to an option only if its own in `guards`
    does. `term` is set if the value is the same wherever it is used.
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
        self.needs, self.parts, self.guard = list(needs), list(parts), guard
        self.term: Term | None = None
        openings = [elements] if is_open else []
        distinct: dict[Hashable, Value] = {}
        guards: dict[Hashable, Guard] = {}
        for option in (options := list(options)):
            if isinstance(option, Unknown):
                self.needs.append(option)
                openings += [option.elements] if option.is_open else []
                self.term = option.term if len(options) == 1 and not is_open else None
            for own_guard, member in _choices(option, with_open=False):
                if combined := both(guard, own_guard):
                    distinct[key := fingerprint(member)] = member
                    guards[key] = either(guards.get(key, IMPOSSIBLE), combined)
        self.options: list[Value] = list(distinct.values())
        self.guards = list(guards.values())
        if len(self.options) > MAX_OPTIONS:
            self.parts, self.options, self.guards = self.parts + self.options, [], []
            openings.append(None)
        self.is_open: bool = bool(openings)
        known = list({id(e): e for each in openings for e in each or ()}.values())
        self.elements: list[Value] | None = None
        if None in openings:
            self.parts += known
        elif openings:
            self.elements = known


def assuming(guard: Guard, value: Value) -> Value:
    """Return the value, marked as one that a run comes to only if the guard holds."""
    return value if guard == CERTAIN else Unknown((value,), is_open=False, guard=guard)


def one_value(value: Value, *, is_open: bool = False) -> Unknown:
    """Give a term to a value that is the same throughout a run, such as a param.

    If it is open, the value that is passed is only one of its possibilities.
    """
    term, options = Term(), []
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
    """Equal for values that freezing need not tell apart. Valid only while the value lives."""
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
    """`function(*operands)`: now if their heads are known, and otherwise when they are.

    An operand that is delayed counts as such even if it has been settled, so that what a program
    evaluates never depends on timing. `guess` stands in for `function` if an operand is open.
    `operation` names a function that depends on nothing but its operands.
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
    """Like `when`, for a function that takes unknown operands as they are."""
    if any(isinstance(operand, Delayed) for operand in operands):
        return Continuation(site, operands, lambda *known: once_settled(site, known, function))
    return needing(operands, function(*operands))


def needing(operands: Sequence[Value], result: Value) -> Value:
    """`result`, from which freezing can still reach those operands that are unknown."""
    unknowns = [operand for operand in operands if isinstance(operand, Unknown)]
    return Unknown((result,), needs=unknowns, is_open=False) if unknowns else result


def branch(site: Site, condition: Value, function: Callable[[bool], Value]) -> Value:
    """Like `when`; a condition that is in any doubt is either true or false."""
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
    # What meets an open value in a function that is not called may end up anywhere in the result.
    parts = [o for o in operands if len(opened) > 1 or o is not opened[0]] if is_open else []
    parts += [operand.elements for operand in opened if operand.elements and not guess]
    if math.prod(map(len, choices)) > MAX_OPTIONS + 1:
        choices = [[(CERTAIN, Unknown() if isinstance(o, Unknown) else o)] for o in operands]
        is_open, parts = not guess, list(operands)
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
    if not isinstance(operand, Unknown):
        return [(CERTAIN, operand)]
    choices = list(zip(operand.guards, operand.options, strict=True))
    if with_open and operand.is_open:
        anything_else = Unknown(elements=operand.elements)
        anything_else.term = operand.term
        choices.append((operand.guard, anything_else))
    return choices
