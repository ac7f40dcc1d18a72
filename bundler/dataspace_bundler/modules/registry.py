"""The kinds of module file, by suffix. Each is imported when a file of that kind is first read."""

import os
from pkgutil import resolve_name
from typing import cast

from msgspec import Struct

from .kinds.rf import RF
from .protocol import Language, ModuleKind

BUNDLE_SUFFIX = ".dsb"
WORKFLOW_SUFFIXES = (".yaml", ".yml")


class Registration(Struct, frozen=True):
    """A kind of module, which can be recognized by suffix without importing it."""

    suffixes: tuple[str, ...]
    """The suffixes of its files, in lower case and with the usual one first."""
    implementation: str
    """The location of its `ModuleKind`, as `MODULE:NAME`."""
    is_suggested: bool = True
    """Whether errors name it among the suffixes that a module may have."""


KINDS = [
    Registration((".rf",), f"{__package__}.kinds.rf:RF"),
    Registration((BUNDLE_SUFFIX,), f"{__package__}.kinds.dsb:DSB"),
    Registration(WORKFLOW_SUFFIXES, f"{__package__}.kinds.reana:REANA"),
    Registration((".rfx",), f"{__package__}.kinds.reflow:RFX", is_suggested=False),
    Registration((".reflow",), f"{__package__}.kinds.reflow:OLD_LANGUAGE", is_suggested=False),
]


def module_suffixes() -> list[str]:
    """Return the suffixes of every kind of module."""
    return [suffix for kind in KINDS for suffix in kind.suffixes]


def module_suffix(path: str) -> str:
    """Return the path's suffix in lower case, or "" if no kind of module has that suffix."""
    return next(filter(path.lower().endswith, module_suffixes()), "")


def suggested_suffixes() -> list[str]:
    """Return the suffixes to name to a user whose path is not a module's."""
    return [kind.suffixes[0] for kind in KINDS if kind.is_suggested]


def kind_of(path: str) -> ModuleKind | None:
    """Return the kind of module that the path's suffix stands for, if any."""
    for kind in KINDS:
        if path.lower().endswith(kind.suffixes):
            return cast(ModuleKind, resolve_name(kind.implementation))
    return None


def is_module(path: str) -> bool:
    """Tell whether a path is a module or plain data. That may depend on the file's content."""
    kind = kind_of(path)
    return kind is not None and not os.path.isdir(path) and kind.is_module(path)


def frozen_language(path: str) -> Language:
    """Return the language of the source that a bundle holds under this path."""
    kind = kind_of(path)
    return kind if isinstance(kind, Language) else RF
