"""The Python representation of the language's values. No value is changed once it is made.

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
    """The place in a module where something is evaluated."""

    span: Span | None = None
    label: str = ""
    """The module's name and those of the enclosing declarations, as in `qc.Main.counts`."""
    leads_to_execs: bool = False
    """True if a continuation here makes an exec, or decides what else is evaluated."""
    step: Step | None = None
    """The exec's step, if this is the site of an exec."""


class Origin(Struct, frozen=True, eq=False):
    """One instance of a module, and the chain of instances that made it."""

    frozen: FrozenInputs | None
    importer: "Origin | None" = None
    depth: int = 0
    given: Mapping[str, Value] = {}
    """The params that were passed to the instance."""
    permissions: Permissions | None = None
    """The limits on the instance, or None if it may do all that its user may."""
    images: dict[bytes, Value] = {}
    """The image look-ups that its execs have made so far, which later execs share."""
    barriers: dict[tree.Step, tuple[Value, Value]] = {}
    """The last left operand of each `~>`, and the result of forcing it with `deep`."""


class Variant(Struct, frozen=True):
    """A value of a sum type: `#Some(4)` is `Variant("Some", 4)`."""

    tag: str
    value: Value = None


class Function(Struct, frozen=True, eq=False):
    """A function value. `call` takes the site of the call, and arguments that may be pending."""

    arity: int
    call: Callable[[Site, Sequence[Value]], Value]


class Bound(Struct, frozen=True):
    """A system function that depends on the origin that instantiated its module."""

    to: Callable[[Origin], Function]


def members_of(value: Value) -> Sequence[Value]:
    """Return the values directly inside a value, without a map's keys. A scalar has none."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return list(value.values())
    return (value.value,) if isinstance(value, Variant) and value.value is not None else ()


def sorted_items(entries: dict[Value, Value]) -> list[tuple[Value, Value]]:
    """Return a map's entries in order of key."""
    return [(key, entries[key]) for key in sorted(entries)]


def elements_of(source: Value) -> list[Value]:
    """Return the elements that iterating over a list, map or dir yields."""
    if isinstance(source, Dir):
        note_reads([source])
        return [(UntrustedText(path), source.file_at(path)) for path in source.files]
    return sorted_items(source) if isinstance(source, dict) else source
