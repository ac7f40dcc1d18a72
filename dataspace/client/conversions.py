"""Converts between Dataspace's values and Python's."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.language.eval.effects import Import
from dataspace_evaluator.language.eval.python_values import from_python, to_python
from dataspace_evaluator.language.eval.values import Site, Value
from dataspace_evaluator.language.types.model import Type, refinement_of
from dataspace_evaluator.model import artifacts

from ..evaluation.targets import Program
from ..stores import Stores
from .tables import Table
from .values import Content, Dir, File

_NOT_PARAMS = {
    "version": "a version or a tag follows the name, as in `NAME@1.0`",
    **{
        option: f"it is an option of a client: `dataspace.Client({option}=...).get(...)`"
        for option in ("url", "token", "here", "trust", "cached_only", "runtime", "jobs")
    },
}
"""Hints for the keywords that users often pass where a param is expected."""


def as_python(stores: Stores, value: Value, type: Type) -> Any:
    """Convert a value to Python's, with each file or dir as a `File`, `Table` or `Dir`."""

    def wrap(artifact: artifacts.Artifact, type: Type) -> Content:
        # A result must not change with a local file that the program only passed along.
        if any(file.places and not file.remote for file in artifacts.files_of(artifact)):
            sources = stores.sources()
            artifact = sources.load(sources.store(artifact))
        if isinstance(artifact, artifacts.Dir):
            return Dir(stores.settings, artifact)
        if (refinement := refinement_of(type)) and refinement.is_table:
            return Table(stores.settings, artifact, refinement)
        return File(stores.settings, artifact)

    result = to_python(value, type, wrap)
    stores.blobs.sync()
    return result


def as_params(stores: Stores, program: Program, params: Mapping[str, Any]) -> dict[str, Value]:
    misplaced = (params.keys() & _NOT_PARAMS.keys()) - program.loaded.interface.params.keys()
    if misplaced:
        name = min(misplaced)
        raise UsageError(f"{program.name} has no param `{name}`", _NOT_PARAMS[name])
    return {name: as_value(stores, v, program.param_type(name), name) for name, v in params.items()}


def as_value(stores: Stores, data: Any, type: Type, name: str) -> Value:
    refinement = refinement_of(type) if is_frame(data) else None
    if refinement and refinement.format in ("csv", "parquet"):
        from .frames import store_frame

        return store_frame(stores.blobs, data, refinement, name)
    return from_python(data, type, name, partial(_artifact, stores))


def is_frame(data: Any) -> bool:
    """Return whether an object is a data frame. Older pandas lacks the Arrow stream interface."""
    is_pandas = data.__class__.__module__.startswith("pandas.") and hasattr(data, "reset_index")
    return is_pandas or (hasattr(data, "__arrow_c_stream__") and not isinstance(data, Content))


def _artifact(stores: Stores, data: Any, kind: artifacts.Kind) -> Value:
    if isinstance(data, Content):
        if isinstance(data, File) != (kind == "file"):
            return None
        if data._settings == stores.settings:
            return data._artifact
    is_path = isinstance(data, str | os.PathLike)
    return Import(Site(), None, kind, os.fsencode(data)) if is_path else None
