"""Remembers small results that never change, so that `get` need not load their modules."""

from collections.abc import Hashable, Mapping
from typing import Any

from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import Type
from dataspace_evaluator.model.artifacts import File

from ..catalog.protocol import Version
from ..evaluation.targets import Target
from ..stores import Stores

Answer = tuple[Value, Type]

MAX_REMEMBERED = 1024

_remembered: dict[Hashable, Answer] = {}


def recall(
    stores: Stores, version: Version, target: Target, params: Mapping[str, Any]
) -> Answer | None:
    """Return what was remembered for this request, unless its file has been lost since."""
    answer = _remembered.get(_question(stores, version, target, params))
    is_lost = (
        answer
        and isinstance(answer[0], File)
        and not answer[0].remote
        and stores.repository.missing([answer[0].identity])
    )
    return None if is_lost else answer


def remember(
    stores: Stores, version: Version, target: Target, params: Mapping[str, Any], answer: Answer
) -> None:
    """Of a result that will never change. A collection might be too large to keep."""
    if (question := _question(stores, version, target, params)) and isinstance(
        answer[0], File | int | float
    ):
        if len(_remembered) >= MAX_REMEMBERED:
            _remembered.clear()
        _remembered[question] = answer


def _question(
    stores: Stores, version: Version, target: Target, params: Mapping[str, Any]
) -> Hashable:
    """None if a param is more than a scalar."""
    if any(type(value) not in (str, int, float, bool) for value in params.values()):
        return None
    # Python holds 1, 1.0 and True equal, and also 0.0 and -0.0.
    given = frozenset(
        (name, type(value), value.hex() if isinstance(value, float) else value)
        for name, value in params.items()
    )
    return (
        stores.settings,
        version.ref,
        version.bundle,
        version.published,
        target.member,
        target.selectors,
        given,
    )
