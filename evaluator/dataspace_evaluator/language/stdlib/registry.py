"""The registry of system modules. Each is imported only when a program asks for it."""

from importlib import import_module

from ...core.diagnostics import choose_from
from ...core.errors import NotFoundError
from ..types.modules import Loaded

SYSTEM_MODULES = {
    "$/dirs": ("files", "DIRS"),
    "$/files": ("files", "FILES"),
    "$/filesets": ("files", "FILESETS"),
    "$/path": ("text", "PATH"),
    "$/refs": ("files", "REFS"),
    "$/regexp": ("regexp", "REGEXP"),
    "$/serial": ("serial", "SERIAL"),
    "$/strings": ("text", "STRINGS"),
    "$/tables": ("tables", "TABLES"),
    "$/test": ("assertions", "TEST"),
}
"""The Python module in this package that defines each, and its variable there."""


def load_system_module(path: str) -> Loaded:
    if path not in SYSTEM_MODULES:
        remedy = choose_from(path, SYSTEM_MODULES, "system modules")
        raise NotFoundError(f"there is no system module `{path}`", remedy)
    file, attribute = SYSTEM_MODULES[path]
    loaded: Loaded = getattr(import_module(f".{file}", __package__), attribute)
    return loaded
