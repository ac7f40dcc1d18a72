"""A checked module, and the interface that it shows to others."""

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
    type: Type
    default: str | None = None
    """The default, abbreviated for reading; None if the param is required."""
    doc: str = ""
    default_digest: str = ""
    """Tells apart defaults that are abbreviated alike."""

    def with_default(self, text: str) -> Param:
        short = abbreviate(text)
        digest = digest_of(encode_text(text))[:16] if short != text else ""
        return Param(self.type, short, self.doc, digest)


class Interface(Struct, frozen=True, omit_defaults=True):
    exports: ModuleType
    params: dict[str, Param] = {}
    doc: str = ""
    value_docs: dict[str, str] = {}
    alias_docs: dict[str, str] = {}


class FrozenInputs(Struct, frozen=True):
    """What a bundle's modules get when they ask for a path or an image."""

    data: Mapping[tuple[Kind, bytes], ArtifactRef]
    images: Mapping[str, Image]
    has_open_images: bool = False
    is_closed: bool = False
    """Whether it has no open input, so that no importer can choose one for it."""
    withheld: Mapping[bytes, Mapping[bytes, int]] = {}
    """By a dir's path, the paths and sizes of its files whose bytes no run can reach."""
    read_files: frozenset[Digest] | None = None
    """The files whose text freezing read. It is None for format 1, which did not record them."""
    is_first_format: bool = False
    """This is set for a bundle of format 1, whose versions must go on giving what they served."""


class Module(Struct, frozen=True, eq=False):
    syntax: tree.Module
    interface: Interface
    imports: dict[str, Loaded]
    """By the text given to `make`."""
    types: dict[tree.Node, Type]
    """Static types, for the nodes whose behaviour depends on them. A written type is a cast."""
    builtin_calls: dict[tree.Call, tuple[str, FuncType]]
    """Which builtin each is, and its type at that call."""
    generic_calls: dict[tree.Call, FuncType]
    warnings: tuple[Diagnostic, ...]
    frozen: FrozenInputs | None = None


class SystemModule(Struct, frozen=True, eq=False):
    values: dict[str, Any]


class Loaded(Struct, frozen=True, eq=False):
    """What a path stands for: a module, seen at an interface."""

    module: Module | SystemModule
    interface: Interface
    defaults: dict[str, Any] = {}
    """Values of params, which replace the module's own defaults."""
    bundle: Digest | None = None
    """Set if the module is the entry point of a bundle."""
    version: str = ""
    """`NAME@MAJOR.MINOR`, if the bundle came from a catalog."""
    default_urls: dict[str, str] = {}
    """Where those of the defaults that are sources were looked up."""


Importer = Callable[[str], Loaded]
"""Loads what a module names in `make`. Raises DataspaceError."""


def abbreviate(text: str, width: int = 60) -> str:
    line = " ".join(text.split()) if "\n" in text else text
    return line if len(line) <= width else line[: width - 3] + "..."
