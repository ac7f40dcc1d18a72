"""Evaluating a bundle's checks and exports before it becomes a version."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from dataspace_evaluator.errors import (
    DeniedError,
    NotFoundError,
    RefusedError,
    UnavailableError,
    UsageError,
)
from dataspace_evaluator.language.types.model import RecordType, kind_of
from dataspace_evaluator.language.types.modules import Interface

from ..catalog.protocol import Result
from .evaluation import Evaluation, Request
from .parts import is_data
from .serving import ImportedPart
from .targets import Program, Target

OBSTACLES = DeniedError, NotFoundError, UnavailableError
"""These errors say that a machine lacks a grant, an image or an engine."""


class Outcome(Struct, frozen=True):
    results: tuple[Result, ...]
    """What the version is to serve."""
    imported: tuple[ImportedPart, ...]
    """The parts of its imports that had not been served, and were evaluated for it."""


def data_of(interface: Interface) -> RecordType:
    """Return every export that is data. A unit is there only to `Copy`."""
    exports = interface.exports.fields
    return RecordType(
        {name: t for name, t in exports.items() if is_data(t) and kind_of(t) != "unit"}
    )


def evaluate_candidate(
    start: Callable[[Request], Evaluation],
    request: Request,
    checks: tuple[str, ...],
    members: tuple[str, ...],
) -> Outcome:
    """Evaluate the checks and then the members, each in an evaluation that `start` makes.

    A false check raises RefusedError, even if an earlier one cannot be computed here.
    """
    imported: dict[object, ImportedPart] = {}

    def evaluate(request: Request) -> tuple[object, Evaluation]:
        evaluation = start(request)
        value, _ = evaluation.evaluate()
        imported.update((part.result.key, part) for part in evaluation.imported)
        return value, evaluation

    obstacles = []
    for check in map(partial(_request_for_check, request), checks):
        try:
            is_true, _ = evaluate(check)
        except OBSTACLES as error:
            obstacles.append(error)
            continue
        if not is_true:
            target = check.program.target
            cause = f"the check `{target.member}` is false, so {target.module} was not published"
            raise RefusedError(cause)
    if obstacles:
        raise obstacles[0]
    results: list[Result] = []
    if members:
        exports = request.program.loaded.interface.exports.fields
        types = RecordType({member: exports[member] for member in members})
        results = evaluate(replace(request, members=types))[1].offered
    return Outcome(tuple(results), tuple(imported.values()))


def require_bool_exports(program: Program, checks: tuple[str, ...]) -> None:
    for member in checks:
        type = replace(program, target=Target(program.target.module, member)).member_type()
        if kind_of(type) != "bool":
            raise UsageError(f"`--check` takes a member that is a bool, and `{member}` is {type}")


def _request_for_check(request: Request, member: str) -> Request:
    target = Target(request.program.target.module, member)
    return replace(request, program=replace(request.program, target=target))
