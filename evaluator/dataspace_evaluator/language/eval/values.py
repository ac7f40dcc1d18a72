"""How the language's values are held. None is ever changed once it is made.

| Type                | Held as                                  |
|---------------------|------------------------------------------|
| int, float, bool    | the same                                 |
| string              | `bytes`; see `strings`                   |
| file; dir, fileset  | `File`; `Dir`                            |
| list; tuple, unit   | `list`; `tuple`                          |
| map; record, module | `dict`; `dict` with `str` keys           |
| sum; function       | `Variant`; `Function`                    |

Any value or member may instead be `Pending`. A record may hold fields that its static type hides.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from ...core.diagnostics import Span
from ...model.artifacts import Dir
from ...model.execs import Step
from ..syntax import tree
from ..types.modules import FrozenInputs
from .permissions import Permissions
from .read_sets import note_reads
from .strings import UntrustedText

Value = Any

MAX_LIST_LENGTH = 20_000_000
MAX_STRING_LENGTH = 1 << 30


class Site(Struct, frozen=True, gc=False):
    """Where in which module something happens."""

    span: Span | None = None
    label: str = ""
    """The module's name, then those of the enclosing declarations: `qc.Main.counts`."""
    leads_to_execs: bool = False
    """Whether a continuation here makes an exec, or decides what else is evaluated."""
    step: Step | None = None
    """That of the exec, if it makes one."""


class Origin(Struct, frozen=True, eq=False):
    """One instance of a module, and the chain of instances that made it."""

    frozen: FrozenInputs | None
    importer: "Origin | None" = None
    depth: int = 0
    given: Mapping[str, Value] = {}
    """The params that were passed to it."""
    permissions: Permissions | None = None
    """None if it may do all that its user may."""
    images: dict[bytes, Value] = {}
    """The look-ups that its execs have asked for so far, so that they share them."""
    barriers: dict[tree.Step, tuple[Value, Value]] = {}
    """What each `~>` last had on its left, and that value made deep."""


class Variant(Struct, frozen=True):
    """A value of a sum type: `#Some(4)` is `Variant("Some", 4)`."""

    tag: str
    value: Value = None


class Function(Struct, frozen=True, eq=False):
    arity: int
    call: Callable[[Site, Sequence[Value]], Value]


class Bound(Struct, frozen=True):
    """A system function that depends on which module made its module."""

    to: Callable[[Origin], Function]


def members_of(value: Value) -> Sequence[Value]:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return list(value.values())
    return (value.value,) if isinstance(value, Variant) and value.value is not None else ()


def sorted_items(entries: dict[Value, Value]) -> list[tuple[Value, Value]]:
    return [(key, entries[key]) for key in sorted(entries)]


def elements_of(source: Value) -> list[Value]:
    """What iterating over a list, map or dir yields."""
    if isinstance(source, Dir):
        note_reads([source])
        return [(UntrustedText(path), source.file_at(path)) for path in source.files]
    return sorted_items(source) if isinstance(source, dict) else source
