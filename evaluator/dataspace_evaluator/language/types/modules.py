"""A checked module, and the interface that it presents to its importers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from ...core.diagnostics import Diagnostic
from ...core.digests import Digest, digest_of
from ...model.artifacts import ArtifactRef, Kind
from ...model.execs import Image
from ..syntax import tree
from ..syntax.lexer import encode_text
from .model import FuncType, ModuleType, Type


class Param(Struct, frozen=True, omit_defaults=True):
    """A module's param, as its interface describes it."""

    type: Type
    default: str | None = None
    """The default, abbreviated for reading, or None if the param is required."""
    doc: str = ""
    default_digest: str = ""
    """A digest of the default if it was abbreviated, which tells similar defaults apart."""

    def with_default(self, text: str) -> Param:
        """Return a copy whose default is described by this source text."""
        short = abbreviate(text)
        digest = digest_of(encode_text(text))[:16] if short != text else ""
        return Param(self.type, short, self.doc, digest)


class Interface(Struct, frozen=True, omit_defaults=True):
    """The params, exports and documentation of a module."""

    exports: ModuleType
    params: dict[str, Param] = {}
    doc: str = ""
    value_docs: dict[str, str] = {}
    alias_docs: dict[str, str] = {}


class FrozenInputs(Struct, frozen=True):
    """The files, dirs and images that a bundle froze, which answer its modules' look-ups."""

    data: Mapping[tuple[Kind, bytes], ArtifactRef]
    images: Mapping[str, Image]
    has_open_images: bool = False
    is_closed: bool = False
    """True if the bundle has no open input, so that no importer can choose one for it."""
    withheld: Mapping[bytes, Mapping[bytes, int]] = {}
    """For each dir's path, the paths and sizes of the files whose bytes no run can reach."""
    read_files: frozenset[Digest] | None = None
    """The files whose text freezing read, or None for format 1, which did not record them."""
    is_first_format: bool = False
    """True for a bundle of format 1, whose versions must keep giving the results they served."""


class Module(Struct, frozen=True, eq=False):
    """A module that has passed the checker, with what the evaluator needs to know about it."""

    syntax: tree.Module
    interface: Interface
    imports: dict[str, Loaded]
    """The imported modules, by the path that is given to `make`."""
    types: dict[tree.Node, Type]
    """The static types of nodes whose behaviour depends on them. A written type here is a cast."""
    builtin_calls: dict[tree.Call, tuple[str, FuncType]]
    """The name of the builtin at each call to one, and its type at that call."""
    generic_calls: dict[tree.Call, FuncType]
    """The type of the generic function at each call to one."""
    warnings: tuple[Diagnostic, ...]
    frozen: FrozenInputs | None = None


class SystemModule(Struct, frozen=True, eq=False):
    """A module that is written in Python, such as `$/files`."""

    values: dict[str, Any]


class Loaded(Struct, frozen=True, eq=False):
    """The module that a path or name resolves to, and the interface through which it is seen."""

    module: Module | SystemModule
    interface: Interface
    defaults: dict[str, Any] = {}
    """Values of params that replace the module's own defaults."""
    bundle: Digest | None = None
    """The bundle's digest, if the module is the entry point of one."""
    version: str = ""
    """The `NAME@MAJOR.MINOR` of the bundle, if it came from a catalog."""
    default_urls: dict[str, str] = {}
    """The URL that was looked up for each default that came from one."""


Importer = Callable[[str], Loaded]
"""A function that loads the module named in a `make`, or raises DataspaceError."""


def abbreviate(text: str, width: int = 60) -> str:
    """Return the text on one line, cut to this width with `...` if it is longer."""
    line = " ".join(text.split()) if "\n" in text else text
    return line if len(line) <= width else line[: width - 3] + "..."
