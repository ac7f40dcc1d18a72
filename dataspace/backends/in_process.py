"""Evaluates a request on this machine, which both backends can do."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from dataspace_evaluator.core.errors import DamagedError, NotFoundError
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.language.eval.forcing import files_in
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import Type
from dataspace_evaluator.storage.blobs import transfer

from ..evaluation.plain_data import read_plain_data
from ..evaluation.request import Request
from ..stores import Stores
from .protocol import Deliver, Evaluated

if TYPE_CHECKING:
    from ..evaluation.results.parts import WantedPart

log = logging.getLogger(__name__)


def evaluate_in_process(
    stores: Stores,
    request: Request,
    progress: Progress,
    deliver: Deliver | None,
    *,
    check_bytes: int,
    ask_server: Callable[[WantedPart], bool] | None = None,
) -> Evaluated:
    """Return the request's value. No engine is built for plain data that is intact."""

    def check_and_deliver(value: Value, type: Type) -> None:
        if check_bytes:
            transfer.check(stores.blobs, files_in(value), check_bytes)
        if deliver:
            deliver(value, type)

    try:
        if plain := _stored_plain_data(stores, request):
            check_and_deliver(*plain)
            return Evaluated(*plain)
    except (NotFoundError, DamagedError):
        log.debug("cannot read plain data directly, so the engine will try", exc_info=True)
    # This is slow to import, and plain data does not need it.
    from ..evaluation.evaluate import Evaluation

    evaluation = Evaluation(stores, request, progress)
    value, type = evaluation.evaluate(check_and_deliver, ask_server)
    return Evaluated(value, type, evaluation.is_final)


def _stored_plain_data(stores: Stores, request: Request) -> tuple[Value, Type] | None:
    """Return the request's value if it is plain data in the store, or else None.

    Remote files are left to the engine, which checks that they are allowed and unchanged.
    """
    version = request.program.version
    if not (version and version.content) or version.content.has_remote_files:
        return None
    return read_plain_data(stores, version, request.program.target)
