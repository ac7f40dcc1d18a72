"""What the parts of the flow evaluator hand to each other."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Literal

from msgspec import Struct

from ..attempts import Purpose
from ..digests import Digest
from ..errors import DataspaceError
from ..language.eval.effects import Exec
from ..tasks import Resources, Trait
from ..tokens import File, Token


class Policy(Struct, frozen=True):
    mode: Literal["run", "plan", "verify"] = "run"
    """A plan starts nothing. Verifying runs each exec once more, and changes nothing outside."""
    max_running: float = inf
    use_images: bool = True
    may_export: bool = True
    fail_fast: bool = False
    cached_only: bool = False
    is_frozen: bool = False
    """Whether a bundle's open inputs are errors, unless the caller chose them."""


class Task(Struct, eq=False):
    """All the nodes of this run that have one key."""

    key: Digest
    node: Exec
    hermetic: bool
    generation: int = -1
    """The last evaluation of the program that asked for it."""
    waiting: list[Exec] | None = None
    outputs: tuple[Token, ...] | None = None
    """Their blobs may be gone."""
    work: Work | None = None
    is_cached: bool = False
    has_failed: bool = False
    rebuilds: int = 0
    mends: int = 0


class Need(Struct, eq=False):
    """Something that can happen only once these tokens' bytes are at hand."""

    tokens: list[Token]
    then: Callable[[], None]
    unmet: int = 0


class Reading(Struct, frozen=True):
    """An exec's references, which an alloc has to read before the exec's key can be known."""

    files: list[File]
    then: Callable[[DataspaceError | None], None]


class Work(Struct, eq=False):
    """A reason to run a task, which lasts through its retries."""

    task: Task
    purpose: Purpose
    needed_by: list[Need] = []
    reading: Reading | None = None
    """If set, this is all the work there is. It is placed as the exec would be."""
    need: Trait = "here"
    input_size: int = 0
    retries: int = 0
    losses: int = 0
    """How often its alloc has gone from under it."""
    at_least: Resources | None = None
    """What an earlier try showed it to need."""
    killed_at: int = 0
    """The memory limit that it last went over."""
