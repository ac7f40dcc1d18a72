"""Getting a value for Python, by the quickest way that gives the right one."""

from collections.abc import Mapping
from typing import Any

from dataspace_evaluator.language.eval.forcing import files_in
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import Type, kind_of
from dataspace_evaluator.storage.blobs import transfer

from ..backends.http import evaluate as delegating
from ..catalog.protocol import Version
from ..evaluation.evaluate import Evaluation, Request
from ..evaluation.targets import Target
from ..session import RunOptions, Session
from . import result_cache
from .conversions import as_params, as_python
from .notebooks import watched

_CHECKED_AT_ONCE = 16 << 20


def fetch(
    session: Session,
    version: Version,
    target: Target,
    params: Mapping[str, Any],
    options: RunOptions,
) -> Any:
    if not (answer := result_cache.recall(session, version, target, params)):
        program = session.describe(target, version)
        request = Request("get", program, as_params(session, program, params), options)
        answer, is_final = _evaluate(session, request)
        has_paths = any(kind_of(program.param_type(name)) in ("file", "dir") for name in params)
        if is_final and not has_paths:
            result_cache.remember(session, version, target, params, answer)
    return as_python(session, *answer)


def evaluate(session: Session, request: Request) -> Any:
    return as_python(session, *_evaluate(session, request)[0])


def _evaluate(session: Session, request: Request) -> tuple[result_cache.Answer, bool]:
    """With whether it is known that it will never change."""

    def check(value: Value, _: Type) -> None:
        transfer.check(session.repository, files_in(value), _CHECKED_AT_ONCE)

    with watched() as progress:
        if delegating.is_for_server(request):
            return delegating.evaluate(session, request, progress, lambda *_: None), False
        evaluation = Evaluation(session, request, progress)
        return evaluation.evaluate(check), evaluation.is_final and not session.settings.url
