"""Computes and caches the summaries of tables. A large table is summarised in the background."""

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
from dataspace_evaluator.storage.locks import LocalExecLocks
from dataspace_evaluator.storage.wiring import Storage

from .context import RequestContext

log = logging.getLogger(__name__)

MAX_FOREGROUND_BYTES = 4 << 20

_BACKGROUND_SLOT = threading.Lock()


def summary_of(
    context: RequestContext, file: File, refinement: Refinement, names: list[str] | None
) -> Summary | None:
    """Return the summary of the named columns or of all, or None until it is ready.

    `names` is not part of the cache key, so it must always be the same for one table.
    """
    storage, key = context.stores.storage, Derived.of(SUMMARY, refinement, file)
    if not derived.look_up(storage, [key])[0]:
        if file.size <= MAX_FOREGROUND_BYTES:
            _summarise(storage, key, file, refinement, names)
        elif _BACKGROUND_SLOT.acquire(blocking=False):
            own = RequestContext(context.service, context.principal)
            work = partial(_summarise_in_background, own, key, file, refinement, names)
            threading.Thread(target=work, name="summary", daemon=True).start()
    with suppress(NotFoundError, DamagedError):
        if found := derived.look_up(storage, [key])[0]:
            return json.decode(transfer.read_blob(storage.blobs, found[0].identity), type=Summary)
    return None


def _summarise_in_background(
    context: RequestContext,
    key: Derived,
    file: File,
    refinement: Refinement,
    names: list[str] | None,
) -> None:
    """Summarise a table, unless another of the server's processes is already doing so."""
    try:
        with closing(context), closing(LocalExecLocks(context.service.settings.home)) as locks:
            storage = context.stores.storage
            if locks.acquire(key.key) and not derived.look_up(storage, [key])[0]:
                _summarise(storage, key, file, refinement, names)
    except (DataspaceError, OSError) as error:
        log.warning("cannot summarise a table: %s", error)
    finally:
        _BACKGROUND_SLOT.release()


def _summarise(
    storage: Storage, key: Derived, file: File, refinement: Refinement, names: list[str] | None
) -> None:
    from dataspace_evaluator.formats.summaries import summarise
    from dataspace_evaluator.storage.contents.stored_table import StoredTable

    summary = summarise(partial(StoredTable(storage, file, refinement).stream, names))
    derived.keep(storage, key, storage.blobs.put(io.BytesIO(json.encode(summary))))
