"""The parts of versions' exports, at each stage from being wanted to being recorded."""

from msgspec import Struct

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.language.eval.delayed import Delayed
from dataspace_evaluator.language.eval.permissions import Permissions
from dataspace_evaluator.language.eval.read_sets import ReadSet
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import Type
from dataspace_evaluator.model.artifacts import Artifact

from ...catalog.protocol import Result
from ..encoding import Path
from ..executions import Owner
from .scopes import Scope

PartKey = tuple[str, Digest]
"""A version, and the id of one of its parts."""


class Instance(Struct, eq=False, kw_only=True):
    """One instance of a version, as the target of a run or as an import."""

    scope: Delayed
    """A node that settles with the instance's `Scope`, once its params are known."""
    owner: Owner
    permissions: Permissions | None
    exports: dict[str, Value]
    type: Type
    replay: Delayed | None = None
    """A node that settles once the parts that release 0.1 served have been evaluated again."""


class Part(Struct, frozen=True):
    """A pending part of an export."""

    instance: Instance
    path: Path
    computed: Delayed
    """The node that evaluates the part."""
    served: Delayed
    """The node that readers get. It uses `computed` only if no result is recorded."""


class EvaluatedPart(Struct, frozen=True, kw_only=True):
    """A part that was evaluated in this run, and has yet to be recorded."""

    scope: Scope
    path: Path
    computed: Delayed
    value: bytes
    """The encoded value, which refers to `artifacts` by their positions."""
    artifacts: list[Artifact]
    maker: str
    """A text that is equal for the parts that one exec gave."""
    reads: ReadSet


class WantedPart(Struct, frozen=True):
    """A part that could not be made here, and that a server may be able to record."""

    version: str
    path: Path
    params: dict[str, Value]


class ImportedPart(Struct, frozen=True):
    """A part of an import that was evaluated in this run, because it had no recorded result."""

    result: Result
    path: Path
    params: dict[str, Value]
