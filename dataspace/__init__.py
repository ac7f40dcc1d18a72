"""Give data an API: fetch the result of a typed, frozen program by its name.

>>> import dataspace
>>> dataspace.publish("penguins/raw", "penguins.csv")
'penguins/raw@1.0'
>>> dataspace.get("penguins/raw").to_pandas()
"""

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
