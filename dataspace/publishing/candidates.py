"""Evaluates a bundle's checks and exports before it becomes a version."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from dataspace_evaluator.core.errors import (
    DeniedError,
    NotFoundError,
    RefusedError,
    UnavailableError,
    UsageError,
)
from dataspace_evaluator.language.types.model import RecordType, kind_of
from dataspace_evaluator.language.types.modules import Interface

from ..catalog.protocol import Result
from ..evaluation.encoding import is_data
from ..evaluation.evaluate import Evaluation
from ..evaluation.request import Request
from ..evaluation.results.parts import ImportedPart
from ..evaluation.targets import Program, Target

OBSTACLES = DeniedError, NotFoundError, UnavailableError
"""These errors say that a machine lacks a grant, an image or an engine."""


class Outcome(Struct, frozen=True):
    results: tuple[Result, ...]
    """The results that the version will serve."""
    imported: tuple[ImportedPart, ...]
    """The parts of its imports that had not been served, and were evaluated for it."""


def data_of(interface: Interface) -> RecordType:
    """Return the exports that are data. A unit is left out, since it exists only to `Copy`."""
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
    """Evaluate each check, and then the checks and the members together.

    The checks' results are among the outcome's, which binds the version to the executions that
    passed them. A false check raises RefusedError, even if an earlier one cannot be computed here.
    """
    imported: dict[object, ImportedPart] = {}
    exports = request.program.loaded.interface.exports.fields

    def evaluate(names: tuple[str, ...]) -> list[Result]:
        types = RecordType({name: exports[name] for name in names})
        evaluation = start(replace(request, members=types))
        values, _ = evaluation.evaluate()
        imported.update((part.result.key, part) for part in evaluation.imported)
        for check in checks:
            if check in names and not values[check]:
                name = request.program.target.module
                raise RefusedError(f"the check `{check}` is false, so {name} was not published")
        return evaluation.offered

    results: list[Result] = []
    obstacles = []
    for check in checks:
        try:
            results = evaluate((check,))
        except OBSTACLES as error:
            obstacles.append(error)
    if obstacles:
        raise obstacles[0]
    if members or len(checks) > 1:
        results = evaluate((*members, *checks))
    return Outcome(tuple(results), tuple(imported.values()))


def require_bool_exports(program: Program, checks: tuple[str, ...]) -> None:
    for member in checks:
        type = replace(program, target=Target(program.target.module, member)).member_type()
        if kind_of(type) != "bool":
            raise UsageError(f"`--check` takes a member that is a bool, and `{member}` is {type}")
