"""Values that are not there yet, and `when`, the one way to compute with them.

A `Delayed` value is a node of the flow graph: it will be known if something needs it. An
`Unknown` value arises only while a bundle is frozen, and stands for whatever a caller or an exec
might supply. Code that uses `when` need not know about either.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import product

from ...errors import DataspaceError, RunError
from .values import Site, Value

MAX_OPTIONS = 256


class Pending:
    __slots__ = ()


class Delayed(Pending):
    """A node of the flow graph. All attributes but `site` belong to the graph."""

    __slots__ = ("behind", "needs", "site", "unmet", "value", "waiters")

    def __init__(self, site: Site) -> None:
        self.site = site
        self.value: Value = None
        """Once it is settled; never itself delayed."""
        self.needs: Sequence[Delayed] = ()
        self.unmet = 0
        self.waiters: list[Delayed] | None = None
        """None until it is demanded."""
        self.behind: object = None
        """The execs that its value came from, as nested tuples."""


class Continuation(Delayed):
    """Calls a function once its operands are known, and takes on the result."""

    __slots__ = ("function", "operands")

    def __init__(
        self, site: Site, operands: Sequence[Value], function: Callable[..., Value]
    ) -> None:
        Delayed.__init__(self, site)
        self.operands = operands
        self.function: Callable[..., Value] | None = function
        self.needs = [operand for operand in operands if isinstance(operand, Delayed)]

    def resume(self) -> Value:
        function, operands = self.function, self.operands
        assert function, "a continuation resumes once"
        self.function, self.operands = None, ()
        return function(*[o.value if isinstance(o, Delayed) else o for o in operands])


class Unknown(Pending):
    """One of `options` or, if it is open, anything else.

    `parts` are the values that went into it. A real run might need them, so freezing visits them.
    """

    __slots__ = ("is_open", "options", "parts")

    def __init__(
        self, options: Iterable[Value] = (), parts: Iterable[Value] = (), *, is_open: bool = True
    ) -> None:
        self.parts = list(parts)
        self.is_open = is_open
        distinct: dict[Hashable, Value] = {}
        for option in options:
            if isinstance(option, Unknown):
                self.parts.append(option)
                self.is_open |= option.is_open
            for member in option.options if isinstance(option, Unknown) else (option,):
                distinct[fingerprint(member)] = member
        self.options: list[Value] = list(distinct.values())
        if len(self.options) > MAX_OPTIONS:
            self.parts, self.options, self.is_open = self.parts + self.options, [], True


def fingerprint(value: Value) -> Hashable:
    """Equal for values that freezing need not tell apart. Valid only while the value lives."""
    if isinstance(value, Unknown):
        return value.is_open, *map(fingerprint, value.options)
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


def once_settled(site: Site, value: Value, function: Callable[[Value], Value]) -> Value:
    """Like `when`, for a function that takes an unknown value as it is."""
    return Continuation(site, (value,), function) if isinstance(value, Delayed) else function(value)


def branch(site: Site, condition: Value, function: Callable[[bool], Value]) -> Value:
    """Like `when`; an open condition is either true or false."""
    if isinstance(condition, Delayed):
        return Continuation(site, (condition,), lambda known: branch(site, known, function))
    if isinstance(condition, Unknown):
        if condition.is_open:
            condition = Unknown((True, False), (condition,), is_open=False)
        return _explore(site, (condition,), function, None)
    return function(condition)


def _explore(
    site: Site,
    operands: Sequence[Value],
    function: Callable[..., Value],
    guess: Callable[..., Value] | None,
) -> Unknown:
    """Apply the function to each combination of the operands' options."""
    anything = Unknown()
    unknowns = [operand for operand in operands if isinstance(operand, Unknown)]
    is_open = not guess and any(unknown.is_open for unknown in unknowns)
    choices = [
        [*o.options, *[anything] * bool(guess and o.is_open)] if isinstance(o, Unknown) else [o]
        for o in operands
    ]
    if math.prod(map(len, choices)) > MAX_OPTIONS + 1:
        choices = [[anything if isinstance(o, Unknown) else o] for o in operands]
    options = []
    for chosen in product(*choices):
        # A combination may be one that no run can reach, so its errors prove nothing.
        with suppress(RunError):
            if not any(operand is anything for operand in chosen):
                options.append(when(site, chosen, function, guess))
            elif guess:
                options.append(guess(*chosen))
            else:
                is_open = True
    return Unknown(options, operands, is_open=is_open)
