"""The summary of a table, which is worked out once. A large table's is not waited for."""

import io
import logging
import threading
from contextlib import closing, suppress
from functools import partial

from msgspec import json

from dataspace_evaluator.core.errors import DamagedError, DataspaceError, NotFoundError
from dataspace_evaluator.formats.profiles import Summary
from dataspace_evaluator.model.artifacts import File
from dataspace_evaluator.model.refinements import Refinement
from dataspace_evaluator.storage.action_cache import derived
from dataspace_evaluator.storage.action_cache.derived import SUMMARY, Derived
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.locks import LocalClaims
from dataspace_evaluator.storage.wiring import Storage

from .context import RequestContext

log = logging.getLogger(__name__)

QUICK_SIZE = 4 << 20

_ONE_AT_A_TIME = threading.Lock()


def summary_of(
    context: RequestContext, file: File, refinement: Refinement, names: list[str] | None
) -> Summary | None:
    """Of those columns or all, which is always the same for one table. None until it is ready."""
    storage, key = context.stores.storage, Derived.of(SUMMARY, refinement, file)
    if not derived.look_up(storage, [key])[0]:
        if file.size <= QUICK_SIZE:
            _make(storage, key, file, refinement, names)
        elif _ONE_AT_A_TIME.acquire(blocking=False):
            own = RequestContext(context.service, context.principal)
            work = partial(_make_alone, own, key, file, refinement, names)
            threading.Thread(target=work, name="summary", daemon=True).start()
    with suppress(NotFoundError, DamagedError):
        if found := derived.look_up(storage, [key])[0]:
            return json.decode(transfer.read_blob(storage.blobs, found[0].identity), type=Summary)
    return None


def _make_alone(
    context: RequestContext,
    key: Derived,
    file: File,
    refinement: Refinement,
    names: list[str] | None,
) -> None:
    """Unless another of the server's processes is at it."""
    try:
        with closing(context), closing(LocalClaims(context.service.settings.home)) as claims:
            storage = context.stores.storage
            if claims.claim(key.key) and not derived.look_up(storage, [key])[0]:
                _make(storage, key, file, refinement, names)
    except (DataspaceError, OSError) as error:
        log.warning("cannot summarise a table: %s", error)
    finally:
        _ONE_AT_A_TIME.release()


def _make(
    storage: Storage, key: Derived, file: File, refinement: Refinement, names: list[str] | None
) -> None:
    from dataspace_evaluator.formats.summaries import summarise
    from dataspace_evaluator.storage.contents.stored_table import StoredTable

    summary = summarise(partial(StoredTable(storage, file, refinement).stream, names))
    derived.keep(storage, key, storage.blobs.put(io.BytesIO(json.encode(summary))))
