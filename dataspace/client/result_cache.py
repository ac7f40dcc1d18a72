"""Caches small results that never change, so that `get` need not load their modules."""

import threading
from collections.abc import Hashable, Mapping
from typing import Any

from cachetools import FIFOCache

from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import Type
from dataspace_evaluator.model.artifacts import File

from ..catalog.protocol import Version
from ..evaluation.targets import Target
from ..stores import Stores

Answer = tuple[Value, Type]

MAX_ENTRIES = 1024

_cache: FIFOCache[Hashable, Answer] = FIFOCache(MAX_ENTRIES)
_lock = threading.Lock()


def get(
    stores: Stores, version: Version, target: Target, params: Mapping[str, Any]
) -> Answer | None:
    """Return the cached result of this request, unless its file has been lost since."""
    try:
        answer = _cache[_key(stores, version, target, params)]
    except KeyError:
        return None
    value = answer[0]
    if isinstance(value, File) and not value.remote and stores.blobs.missing([value.identity]):
        return None
    return answer


def put(
    stores: Stores, version: Version, target: Target, params: Mapping[str, Any], answer: Answer
) -> None:
    """Keep a result that will never change, unless it is a collection, which may be large."""
    key = _key(stores, version, target, params)
    if not (key and isinstance(answer[0], File | int | float)):
        return
    if _lock.acquire(blocking=False):  # A fork may inherit a held lock, so nothing waits for it.
        try:
            _cache[key] = answer
        finally:
            _lock.release()


def _key(stores: Stores, version: Version, target: Target, params: Mapping[str, Any]) -> Hashable:
    """Return the key of a request, or None if a param is more than a scalar."""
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
