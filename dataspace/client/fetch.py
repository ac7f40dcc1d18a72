"""Gets a value for Python: from plain data, from the result cache, or by evaluating it."""

from collections.abc import Mapping
from typing import Any

from dataspace_evaluator.language.types.model import kind_of

from ..backends.protocol import Backend, Evaluated
from ..catalog.protocol import Version
from ..evaluation.options import RunOptions
from ..evaluation.plain_data import read_plain_data
from ..evaluation.request import Request
from ..evaluation.targets import Target
from . import result_cache
from .conversions import as_params, as_python
from .notebooks import watched

_CHECKED_BYTES = 16 << 20


def fetch(
    backend: Backend,
    version: Version,
    target: Target,
    params: Mapping[str, Any],
    options: RunOptions,
) -> Any:
    """Return a published target's value for Python, without loading its module if possible."""
    stores = backend.stores
    answer = None if params else read_plain_data(stores, version, target)
    answer = answer or result_cache.get(stores, version, target, params)
    if not answer:
        program = backend.describe(target, version)
        request = Request("get", program, as_params(stores, program, params), options)
        found = _evaluate(backend, request)
        answer = found.value, found.type
        has_paths = any(kind_of(program.param_type(name)) in ("file", "dir") for name in params)
        if found.is_final and not has_paths:
            result_cache.put(stores, version, target, params, answer)
    return as_python(stores, *answer)


def evaluate(backend: Backend, request: Request) -> Any:
    """Return a request's value for Python."""
    found = _evaluate(backend, request)
    return as_python(backend.stores, found.value, found.type)


def _evaluate(backend: Backend, request: Request) -> Evaluated:
    with watched() as progress:
        return backend.evaluate(request, progress, check_bytes=_CHECKED_BYTES)
