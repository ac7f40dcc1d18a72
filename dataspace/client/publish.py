"""Publishes what a Python caller has: a path, a result or a data frame."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from dataspace_bundler.bundle.freeze import freeze_data
from dataspace_bundler.bundle.manifest import FrozenData
from dataspace_bundler.importers.tables.options import TableOptions
from dataspace_evaluator.core.diagnostics import choose_from
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.model.refinements import Refinement

from ..backends.protocol import Backend
from ..catalog.refs import Ref
from ..evaluation.options import RunOptions
from ..publishing.data import DataBundler
from ..publishing.publish import PublishOptions, PublishRequest, bundle, load_publishable
from .conversions import as_params, is_frame
from .notebooks import watched
from .tables import Table
from .values import File


def publish(
    backend: Backend,
    ref: Ref,
    data: Any,
    params: Mapping[str, Any],
    table: dict[str, Any],
    copy_sources: bool,
    options: PublishOptions,
    run_options: RunOptions,
) -> str:
    if isinstance(data, Table) and not table and data._refinement.format == "parquet":
        table = {"schema": str(data._refinement)}  # The table keeps its present type.

    def freeze(bundler: DataBundler) -> Digest:
        is_path = isinstance(data, str | os.PathLike)
        source = None
        if is_path:  # A result is data, even if its suffix is that of a module.
            path = os.fspath(data)
            source = path if isinstance(data, File) else load_publishable(backend.stores, path)
        if params and (source is None or isinstance(source, str)):
            raise UsageError("plain data has no params")
        if isinstance(data, File) and not table:
            return _freeze_unchanged(backend, data)
        if source is not None:
            values = {} if isinstance(source, str) else as_params(backend.stores, source, params)
            return bundle(
                backend.stores, source, values, run_options, bundler, copy_sources=copy_sources
            )
        if not is_frame(data):
            cause = f"`publish` takes a path or a data frame, not a {type(data).__name__}"
            remedy = "save it, or make it a data frame; `compute` or `collect` one that is lazy"
            raise UsageError(cause, remedy)
        return bundler.frame(data)

    report = partial(_report, backend)
    request = PublishRequest(ref, freeze, options, run_options, _table_options(table), report)
    with watched() as progress:
        return str(backend.publish(request, progress).version)


def _freeze_unchanged(backend: Backend, file: File) -> Digest:
    """Freeze a result with its present bytes and type.

    Importing it like a user's file could change its values. For example, `NA` is a string here.
    """
    sources = backend.stores.sources()
    content = sources.store(sources.look_up("file", os.fsencode(file)))
    if not isinstance(file, Table):
        return freeze_data(backend.stores.blobs, FrozenData("data", content))
    main = FrozenData("data", content, file._refinement)
    return freeze_data(backend.stores.blobs, main, FrozenData("raw", content))


def _table_options(given: dict[str, Any]) -> TableOptions:
    if unknown := given.keys() - set(TableOptions.__struct_fields__):
        name = min(unknown)
        remedy = choose_from(name, TableOptions.__struct_fields__, "options for a table")
        raise UsageError(f"`publish` has no option `{name}`", remedy)
    if isinstance(missing := given.get("missing"), str):
        given["missing"] = [missing]
    try:
        return msgspec.convert(given, TableOptions)
    except msgspec.ValidationError as error:
        raise UsageError(str(error).replace("$.", "")) from None


def _report(backend: Backend, type: Refinement, rows: int | None, notes: list[str]) -> None:
    for note in notes:
        backend.stores.notify(f"note: {note}")
