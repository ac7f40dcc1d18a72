"""Records the results that versions have served. The first writer wins.

A result belongs to a version and not to its bundle, since anyone can publish that bundle under
their own name.
"""

from collections.abc import Collection, Sequence
from functools import cache

from msgspec import msgpack
from sqlalchemy import select

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.model.executions import Execution

from ..protocol import Result
from ..refs import parse_ref
from . import claims, executions
from .rows import Rows
from .tables import askers, results
from .visibility import readable_params

_decode = msgpack.Decoder(Result).decode


def find(
    rows: Rows,
    version: str | None,
    params: Digest | None,
    after: str = "",
    limit: int | None = None,
    *,
    only_readable: bool = False,
) -> list[Result]:
    query = select(results.c.result).where(results.c.part > after)
    if only_readable:
        query = query.where(readable_params(rows.principal, version or "", results.c.params))
    query = query.where(results.c.version == version) if version else query
    query = query.where(results.c.params == params) if params else query
    query = query.order_by(results.c.part).limit(limit) if limit else query
    return list(map(_decode, rows.execute(query).scalars()))


def untraced(rows: Rows, version: str) -> list[Result]:
    """Return the version's results for which no executions were recorded."""
    query = select(results.c.result).filter_by(version=version, is_traced=False)
    return list(map(_decode, rows.execute(query).scalars()))


def add_asker(rows: Rows, version: str, params: Digest) -> None:
    """Let the caller see the version's results for these params."""
    row = {"version": version, "token": rows.principal.token, "params": params}
    rows.execute(askers.delete().filter_by(**row))
    rows.execute(askers.insert(), row)


def members(rows: Rows, version: str, params: Digest) -> set[str]:
    query = select(results.c.member).where(results.c.version == version, results.c.params == params)
    return set(rows.execute(query.distinct()).scalars())


def record(
    rows: Rows, offered: Sequence[Result], others: Sequence[Execution] = ()
) -> list[Result] | None:
    known: dict[tuple[str, Digest], Result] = {}

    @cache
    def is_served(version: str, bundle: Digest) -> bool:
        found = rows.find(parse_ref(version))
        return bool(found and found[1].bundle == bundle and not found[1].is_gone)

    for version, bundle, params in {(r.version, r.bundle, r.params) for r in offered}:
        if is_served(version, bundle):
            known |= {result.key: result for result in find(rows, version, params)}
    accepted = {r.key: r for r in offered if is_served(r.version, r.bundle)}
    if not all(result.agrees_with(known.get(key, result)) for key, result in accepted.items()):
        return None
    all_executions = [*others, *(each for result in offered for each in result.executions or ())]
    if not executions.record(rows, (e for e in all_executions if is_served(e.version, e.bundle))):
        return None
    accepted = {key: result.without_executions() for key, result in accepted.items()}
    if new := [result for key, result in accepted.items() if key not in known]:
        fields = "version", "params", "part", "member"
        values = [
            {f: getattr(r, f) for f in fields}
            | {"result": msgpack.encode(r), "is_traced": r.executions is not None}
            for r in new
        ]
        rows.execute(results.insert(), values)
        claims.deprecate_contradicted(rows, new)
    return list(accepted.values())


def drop(rows: Rows, dropped: Collection[Result]) -> None:
    """Delete results, with all the other parts that were served for the same params."""
    for version, params in {(result.version, result.params) for result in dropped}:
        rows.execute(results.delete().filter_by(version=version, params=params))
        rows.execute(askers.delete().filter_by(version=version, params=params))
        executions.drop(rows, version, params)
