"""Values that are not there yet, and `when`, the one way to compute with them.

A `Delayed` value is a node of the flow graph: it will be known if something needs it. An
`Unknown` value arises only while a bundle is frozen, and stands for whatever a caller or an exec
might supply. Code that uses `when` need not know about either.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from itertools import product

from msgspec import Struct

from ...errors import DataspaceError, RunError
from ..types.modules import Loaded
from .data_reads import current_reads
from .values import Origin, Site, Value

MAX_OPTIONS = 256
ALWAYS, NEVER = 1 << 30, -1


class Instance(Struct, frozen=True, eq=False):
    """This is one instance of a published version."""

    loaded: Loaded
    origin: Origin
    outer: "Instance | None"


current_instance: ContextVar[Instance | None] = ContextVar("current_instance", default=None)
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
    """

    __slots__ = ("elements", "is_open", "needs", "options", "parts")

    def __init__(
        self,
        options: Iterable[Value] = (),
        *,
        needs: Iterable[Value] = (),
        parts: Iterable[Value] = (),
        elements: list[Value] | None = None,
        is_open: bool = True,
    ) -> None:
        self.needs, self.parts = list(needs), list(parts)
        openings = [elements] if is_open else []
        distinct: dict[Hashable, Value] = {}
        for option in options:
            if isinstance(option, Unknown):
                self.needs.append(option)
                openings += [option.elements] if option.is_open else []
            for member in option.options if isinstance(option, Unknown) else (option,):
                distinct[fingerprint(member)] = member
        self.options: list[Value] = list(distinct.values())
        if len(self.options) > MAX_OPTIONS:
            self.parts, self.options = self.parts + self.options, []
            openings.append(None)
        self.is_open: bool = bool(openings)
        known = list({id(e): e for each in openings for e in each or ()}.values())
        self.elements: list[Value] | None = None
        if None in openings:
            self.parts += known
        elif openings:
            self.elements = known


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
) -> Value:
    """`function(*operands)`: now if their heads are known, and otherwise when they are.

    An operand that is delayed counts as such even if it has been settled, so that what a program
    evaluates never depends on timing. `guess` stands in for `function` if an operand is open.
    """
    is_unknown = False
    for operand in operands:
        if isinstance(operand, Pending):
            if isinstance(operand, Delayed):
                return Continuation(site, operands, lambda *o: when(site, o, function, guess))
            is_unknown = True
    if is_unknown:
        return _explore(site, operands, function, guess)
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
        if condition.is_open or any(isinstance(option, Delayed) for option in condition.options):
            condition = Unknown((True, False), needs=(condition,), is_open=False)
        return _explore(site, (condition,), function, None)
    return function(condition)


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
        choices = [[Unknown() if isinstance(o, Unknown) else o] for o in operands]
        is_open, parts = not guess, list(operands)
    options = []
    for chosen in product(*choices):
        # A combination may be one that no run can reach, so its errors prove nothing.
        with suppress(RunError):
            if not any(isinstance(operand, Unknown) for operand in chosen):
                options.append(when(site, chosen, function, guess))
            elif guess:
                options.append(once_settled(site, chosen, guess))
    return Unknown(options, needs=operands, parts=parts, is_open=is_open)


def _choices(operand: Value, *, with_open: bool) -> list[Value]:
    if not isinstance(operand, Unknown):
        return [operand]
    anything_else = [Unknown(elements=operand.elements)] if with_open and operand.is_open else []
    return [*operand.options, *anything_else]
