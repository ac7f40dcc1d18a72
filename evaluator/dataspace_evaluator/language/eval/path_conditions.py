"""The conditions under which a run can take a branch, for freezing.

Freezing follows both sides of a condition that it cannot decide. Each possibility that it finds
has a *guard*, which is a set of facts about unknown values. Possibilities whose guards contradict
each other are never combined, so a bundle holds no file that only such a combination names.

A guard may always be made weaker. That keeps guards small, at the price of following more.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable
from itertools import count, product
from typing import Any, NamedTuple

_MAX_ALTERNATIVES = 8
_MAX_FACTS = 32
_MAX_TERM_DEPTH = 4

_RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_SWAPPED = {"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
"""The relation that holds when the operands change sides."""

_serials = count()


class Fact(NamedTuple):
    """A comparison between a constant and the term whose serial number is `subject`."""

    subject: int
    relation: str
    constant: Any

    def negated(self) -> Fact:
        if isinstance(self.constant, bool):
            return Fact(self.subject, "==", not self.constant)
        return Fact(self.subject, _OPPOSITES[self.relation], self.constant)


Guard = frozenset[frozenset[Fact]]
"""A guard holds if all the facts of any one of its alternatives do."""

CERTAIN: Guard = frozenset([frozenset()])
IMPOSSIBLE: Guard = frozenset()


class Term:
    """A symbol for a value that is unknown, but is the same throughout any one run.

    An element of an unknown list has no term, since one unknown stands for all the elements.
    """

    __slots__ = ("_depth", "_results", "serial", "truth")

    def __init__(self, depth: int = 0) -> None:
        self.serial = next(_serials)
        self.truth = Fact(self.serial, "==", True)
        """The fact that holds when the value is true, if the value is a bool."""
        self._depth = depth
        self._results: dict[Hashable, Term] = {}

    def equals(self, constant: object) -> Guard:
        if isinstance(constant, bool):
            return _only(self.truth if constant else self.truth.negated())
        return _only(Fact(self.serial, "==", constant))

    def differs(self, constant: object) -> Guard:
        return _only(Fact(self.serial, "!=", constant))


def derive(operation: str, *operands: Term | bytes | float) -> Term | None:
    """Return the term for the result of a pure operation on terms and constants."""
    terms = [operand for operand in operands if isinstance(operand, Term)]
    depth = 1 + max(term._depth for term in terms)
    if depth > _MAX_TERM_DEPTH:
        return None
    results = terms[0]._results
    key = (operation, *operands)
    if key not in results:
        results[key] = result = Term(depth)
        match operands:
            case [Term() as term] if operation == "!":
                result.truth = term.truth.negated()
            case [Term() as term, bool(wanted)] | [bool(wanted), Term() as term]:
                result.truth = term.truth if wanted else term.truth.negated()
            case [Term() as term, constant] if operation in _SWAPPED and len(terms) == 1:
                result.truth = Fact(term.serial, operation, constant)
            case [constant, Term() as term] if operation in _SWAPPED and len(terms) == 1:
                result.truth = Fact(term.serial, _SWAPPED[operation], constant)
    return results[key]


def both(left: Guard, right: Guard) -> Guard:
    """Return a guard that holds whenever both do. It is empty if they contradict each other."""
    if left is CERTAIN or right is CERTAIN or left is right:
        return right if left is CERTAIN else left
    pairs = product(left, right)
    return _bounded({one | other for one, other in pairs if _are_consistent(one, other - one)})


def either(left: Guard, right: Guard) -> Guard:
    """Return a guard that holds whenever either does."""
    if implies(right, left):
        return left
    return right if implies(left, right) else _bounded({*left, *right})


def implies(guard: Guard, other: Guard) -> bool:
    """Return True only if `other` holds whenever `guard` does."""
    return guard is other or all(any(fewer <= facts for fewer in other) for facts in guard)


def widened(guard: Guard) -> Guard:
    """Return the guard that has only the facts which all of this one's alternatives share."""
    return frozenset([frozenset.intersection(*guard)]) if guard else guard


def _only(fact: Fact) -> Guard:
    return frozenset([frozenset([fact])])


def _bounded(alternatives: set[frozenset[Fact]]) -> Guard:
    """Return a guard with these alternatives, weakened if necessary to fit the size limits."""
    # Facts are dropped in a fixed order, since equal sources must give equal bundles.
    guard = frozenset(
        facts if len(facts) <= _MAX_FACTS else frozenset(sorted(facts)[:_MAX_FACTS])
        for facts in alternatives
    )
    return guard if len(guard) <= _MAX_ALTERNATIVES else widened(guard)


def _are_consistent(facts: frozenset[Fact], others: frozenset[Fact]) -> bool:
    pairs = ((fact, other) for other in others for fact in facts if fact.subject == other.subject)
    return not any(_contradicts(a, b) or _contradicts(b, a) for a, b in pairs)


def _contradicts(fact: Fact, other: Fact) -> bool:
    if fact.relation == "==":
        return not _RELATIONS[other.relation](fact.constant, other.constant)
    if fact.relation in (">", ">=") and other.relation in ("<", "<="):
        is_closed = (fact.relation, other.relation) == (">=", "<=")
        return bool(
            fact.constant > other.constant if is_closed else fact.constant >= other.constant
        )
    return False
