"""The `check` command."""

from collections.abc import Iterator

import click

from dataspace_evaluator.core.diagnostics import Diagnostic
from dataspace_evaluator.core.errors import DataspaceError
from dataspace_evaluator.language.types.modules import Loaded, Module

from ..evaluation.targets import Target, load_program
from . import options
from .output import notify


@click.command(short_help="Type-check modules.")
@options.argument("files", "paths", metavar="FILE...", nargs=-1, required=True)
@click.option("-w", "strict", is_flag=True, help="Fail on warnings too.")
@click.pass_context
def check(context: click.Context, files: tuple[str, ...], strict: bool) -> None:
    """Type-check modules and everything that they import, without running anything.

    \b
    dataspace check summary.rf lib/*.rf
    """
    found: list[Diagnostic] = []
    for path in files:
        try:
            found += own_warnings(load_program(context.obj.stores, Target(path)).loaded, set())
        except DataspaceError as error:
            found += error.diagnostics
    for text in dict.fromkeys(map(str, found)):
        notify(text)
    if any(strict or diagnostic.severity == "error" for diagnostic in found):
        context.exit(1)


def own_warnings(loaded: Loaded, seen: set[Module]) -> Iterator[Diagnostic]:
    """Yield the warnings about the user's own files. A frozen module cannot be changed."""
    module = loaded.module
    if isinstance(module, Module) and not module.frozen and module not in seen:
        seen.add(module)
        for imported in module.imports.values():
            yield from own_warnings(imported, seen)
        yield from module.warnings
