"""Records the executions behind versions' results. As with results, the first writer wins."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import msgpack
from msgspec.structs import replace
from sqlalchemy import ColumnElement, bindparam, select

from dataspace_evaluator.core.batching import batched
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.model.executions import Execution

from .rows import Rows
from .tables import executions
from .visibility import readable_params

_BATCH_SIZE = 500
_decode = msgpack.Decoder(Execution).decode


def select_where(rows: Rows, *conditions: ColumnElement[bool]) -> list[Execution]:
    query = select(executions.c.execution).where(*conditions)
    return list(map(_decode, rows.execute(query).scalars()))


def find(
    rows: Rows, version: str, ids: Collection[Digest], *, only_readable: bool = False
) -> list[Execution]:
    condition = executions.c.version == version
    if only_readable:  # An id can be derived from the digests of another caller's files.
        condition &= readable_params(rows.principal, version, executions.c.params)
    batches = batched(list(ids), _BATCH_SIZE)
    return [
        e for batch in batches for e in select_where(rows, condition, executions.c.id.in_(batch))
    ]


def for_params(rows: Rows, version: str, params: Digest) -> list[Execution]:
    return select_where(rows, executions.c.version == version, executions.c.params == params)


def exist(rows: Rows, version: str) -> bool:
    return bool(rows.execute(select(executions.c.id).filter_by(version=version).limit(1)).first())


def record(rows: Rows, offered: Iterable[Execution]) -> bool:
    """Record executions, or return False if a version already has other outputs for one's exec."""
    by_version: dict[str, dict[Digest, Execution]] = defaultdict(dict)
    for execution in offered:
        by_version[execution.version][execution.id] = execution
    new: list[Execution] = []
    changed = []
    for version, unrecorded in by_version.items():
        for first in find(rows, version, unrecorded):
            again = unrecorded.pop(first.id)
            if not first.gave(again.outputs):
                return False
            if first.is_shared or first.params != again.params:
                again = replace(again, is_shared=True)
            if again != first:
                changed.append(again)
        new += unrecorded.values()
    _update(rows, changed)
    if new:
        values = [{"version": e.version, "id": e.id} | _columns(e) for e in new]
        rows.execute(executions.insert(), values)
    return True


def drop(rows: Rows, version: str, params: Digest) -> None:
    """Delete the executions for these params, except those that other results depend on."""
    own = [each.id for each in for_params(rows, version, params) if not each.is_shared]
    for batch in batched(own, _BATCH_SIZE):
        condition = executions.c.version == version, executions.c.id.in_(batch)
        rows.execute(executions.delete().where(*condition))


def _update(rows: Rows, changed: list[Execution]) -> None:
    if changed:
        condition = executions.c.version == bindparam("of"), executions.c.id == bindparam("its_id")
        values = [{"of": e.version, "its_id": e.id} | _columns(e) for e in changed]
        rows.execute(executions.update().where(*condition), values)


def _columns(execution: Execution) -> dict[str, object]:
    return {"params": execution.params, "execution": msgpack.encode(execution)}
