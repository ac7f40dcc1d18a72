"""Describes what one run is asked to do.

This is separate from `evaluate`, which is slow to import and which plain data does not need.
"""

from collections.abc import Callable, Mapping
from typing import Literal

from msgspec import Struct

from dataspace_evaluator.engine.effects import EffectLog
from dataspace_evaluator.language.eval.permissions import Permissions
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import RecordType

from .options import RunOptions
from .targets import Program


class Request(Struct, frozen=True):
    """What one run is asked to do."""

    command: Literal["run", "get", "plan", "verify"]
    program: Program
    params: Mapping[str, Value] = {}
    options: RunOptions = RunOptions()
    members: RecordType | None = None
    """The type of several exports to evaluate, in place of what the program's target selects."""
    permissions: Permissions | None = None
    """What the published versions in it may do. The default depends on whose catalog is in use."""
    is_unpublished: bool = False
    """True if the program is about to be published, so that its results are to go with it."""
    arguments: Mapping[str, Value] | None = None
    """The arguments, in order, with which to call the function that the target selects."""
    effect_log: EffectLog | None = None
    """For a job, the effects that earlier attempts at the job began."""
    observe: Callable[[Value], None] | None = None
    """A function that gets what the target selects, perhaps pending, each time that it is built."""
