"""Give data an API: fetch the result of a typed, frozen program by its name.

>>> import dataspace
>>> dataspace.publish("penguins/raw", "penguins.csv")
'penguins/raw@1.0'
>>> dataspace.get("penguins/raw").to_pandas()
"""

from importlib import import_module
from typing import TYPE_CHECKING

from dataspace_evaluator.core.errors import (
    CheckError,
    ContentError,
    DamagedError,
    DataspaceError,
    DeniedError,
    ExecError,
    NotCachedError,
    NotFoundError,
    RefusedError,
    RunError,
    UnavailableError,
    UsageError,
)

if TYPE_CHECKING:
    from dataspace_evaluator.language.eval.values import Variant

    from .client.api import Client, get, job, ls, open, publish, run, search, submit
    from .client.backends import DeprecatedVersionWarning
    from .client.jobs import Job
    from .client.tables import Table
    from .client.values import Dir, File

__version__ = "0.1.0"
__all__ = [
    "CheckError",
    "Client",
    "ContentError",
    "DamagedError",
    "DataspaceError",
    "DeniedError",
    "DeprecatedVersionWarning",
    "Dir",
    "ExecError",
    "File",
    "Job",
    "NotCachedError",
    "NotFoundError",
    "RefusedError",
    "RunError",
    "Table",
    "UnavailableError",
    "UsageError",
    "Variant",
    "get",
    "job",
    "ls",
    "open",
    "publish",
    "run",
    "search",
    "submit",
]

# These are imported on first use, since the command line is in this package and needs none of them.
_MODULES = {
    "Variant": "dataspace_evaluator.language.eval.values",
    **dict.fromkeys(
        ("Client", "get", "job", "ls", "open", "publish", "run", "search", "submit"), ".client.api"
    ),
    "DeprecatedVersionWarning": ".client.backends",
    "Job": ".client.jobs",
    "Table": ".client.tables",
    "Dir": ".client.values",
    "File": ".client.values",
}

# A type checker that saw `__getattr__` would accept any name, even a misspelt one.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_MODULES[name], __name__), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
