"""`check`, `doc`, `bundle` and `convert`."""

import os
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from dataspace_bundler.bundle.manifest import FrozenData
from dataspace_bundler.modules.registry import BUNDLE_SUFFIX, WORKFLOW_SUFFIXES, module_suffix
from dataspace_evaluator.core.diagnostics import Diagnostic, counted, printable
from dataspace_evaluator.core.digests import Digest, with_algorithm
from dataspace_evaluator.core.errors import DataspaceError, UsageError
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.stdlib.registry import SYSTEM_MODULES, load_system_module
from dataspace_evaluator.language.types.modules import Loaded, Module
from dataspace_evaluator.model.artifacts import INPUT_SCHEME
from dataspace_evaluator.storage.gc.tombstones import note_copy

from ..api_types import Documentation
from ..backends.protocol import Backend
from ..evaluation.options import RunOptions
from ..evaluation.targets import Program, Target, load_program, parse_target
from ..publishing import publish
from ..publishing.data import DataBundler
from . import options
from .describe import bundle_as_json, documentation
from .flags import ModuleCommand
from .output import emit, emit_json, notify

_MAX_LISTED = 20


@click.command(short_help="Type-check modules.")
@options.argument("files", "paths", metavar="FILE...", nargs=-1, required=True)
@click.option("-w", "strict", is_flag=True, help="Fail on warnings too.")
@click.pass_context
def check(context: click.Context, files: tuple[str, ...], strict: bool) -> None:
    """Type-check modules and all that they import, running nothing.

    \b
    dataspace check summary.rf lib/*.rf
    """
    found: list[Diagnostic] = []
    for path in files:
        try:
            found += _warnings(load_program(context.obj.stores, Target(path)).loaded, set())
        except DataspaceError as error:
            found += error.diagnostics
    for text in dict.fromkeys(map(str, found)):
        notify(text)
    if any(strict or diagnostic.severity == "error" for diagnostic in found):
        context.exit(1)


def _warnings(loaded: Loaded, seen: set[Module]) -> Iterator[Diagnostic]:
    """Those of the user's own files; what is frozen is past mending."""
    module = loaded.module
    if isinstance(module, Module) and not module.frozen and module not in seen:
        seen.add(module)
        for imported in module.imports.values():
            yield from _warnings(imported, seen)
        yield from module.warnings


@click.command(short_help="Show a module's params, exports and comments.")
@options.argument("target", "targets", required=False)
@options.as_json
@click.pass_obj
def doc(backend: Backend, target: str | None, wants_json: bool) -> None:
    """Show a module's params and exports, with their types and comments.

    With no TARGET, list the system modules.

    \b
    dataspace doc summary.rf
    dataspace doc penguins/summary@1
    dataspace doc '$/strings'
    """
    if target is None:
        docs = {path: load_system_module(path).interface.doc for path in SYSTEM_MODULES}
        if wants_json:
            emit_json(docs)
        else:
            emit("\n".join(f"{path:<12}{text}" for path, text in docs.items()))
        return
    parsed = parse_target(target)
    version = backend.resolve(parsed.ref()) if parsed.is_published else None
    program = backend.describe(parsed, version)
    interface, digest = program.loaded.interface, program.loaded.bundle
    if program.target.member and program.member not in interface.exports.aliases:
        program.member_type()
    manifest = backend.stores.manifest(digest) if digest else None
    if wants_json:
        emit_json(
            msgspec.to_builtins(Documentation.of(interface))
            | (bundle_as_json(program.loaded, manifest) if manifest else {})
            | ({"claims": msgspec.to_builtins(version.claims)} if version else {})
        )
    else:
        if version:
            emit(printable(f"{version}{': ' * bool(version.message)}{version.message}\n"))
            for note in version.claim_notes():
                emit(printable(f"Note: {note}.\n"))
        emit(documentation(interface, program.target.member, manifest))


@click.command(cls=ModuleCommand, short_help="Freeze a module into a .dsb file.")
@options.argument("file", "paths", expose_value=False)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="X.dsb",
    required=True,
    help="Where to write the bundle.",
)
@options.runtime
@options.pull
@options.copy_sources
@click.pass_obj
def bundle(
    backend: Backend,
    /,
    program: Program,
    params: dict[str, Value],
    output: str,
    copy_sources: bool,
    **given: Any,
) -> None:
    """Freeze a module with its imports, params, files, sources and images, and print the digest.

    FILE may also be a published name, to send to someone who has no catalog.

    \b
    dataspace bundle summary.rf -island Dream -o summary.dsb
    dataspace bundle penguins/raw@1 -o penguins.dsb
    """
    from dataspace_bundler.bundle.archive import write_archive

    if module_suffix(output) != BUNDLE_SUFFIX:
        raise UsageError("a bundle's name ends in `.dsb`", "write `-o NAME.dsb`")
    digest = freeze_and_report(backend, program, params, RunOptions(**given), copy_sources)
    blobs = write_archive(backend.stores.repository, digest, output)
    note_copy(backend.stores.database, os.fsencode(output), blobs)
    emit(with_algorithm(digest))


@click.command(short_help="Print a reana.yaml as a module.")
@options.argument("file", "paths", default="reana.yaml")
@click.pass_obj
def convert(backend: Backend, file: str) -> None:
    """Print a serial workflow as a module that gives the same result, from the same cache.

    \b
    dataspace convert reana.yaml > workflow.rf
    """
    if module_suffix(file) not in WORKFLOW_SUFFIXES:
        raise UsageError(f"{file} is not a workflow", "its name ends in `.yaml` or `.yml`")
    module = load_program(backend.stores, Target(file)).loaded.module
    assert isinstance(module, Module)
    for warning in module.warnings:
        notify(str(warning))
    emit(module.syntax.source.text.removesuffix("\n"))


def freeze_and_report(
    backend: Backend,
    what: Program | str,
    params: dict[str, Value],
    run_options: RunOptions,
    copy_sources: bool,
    data: DataBundler | None = None,
) -> Digest:
    for warning in () if isinstance(what, str) else _warnings(what.loaded, set()):
        notify(str(warning))
    digest = publish.bundle(
        backend.stores, what, params, run_options, data, copy_sources=copy_sources
    )
    manifest = backend.stores.manifest(digest)
    if manifest.data and not isinstance(what, str):
        paths = list(map(_frozen_path, manifest.data))
        more = f", and {len(paths) - _MAX_LISTED:,} more" * (len(paths) > _MAX_LISTED)
        notify(printable(f"froze {', '.join(paths[:_MAX_LISTED])}{more}"))
    for image in manifest.images:
        where = ", which will not travel: it runs only where it is loaded" * (not image.locator)
        notify(f"froze the image {image.name} as {image.digest}{where}")
    for line in manifest.open_input_lines():
        notify(f"open input: {line}")
    return digest


def _frozen_path(data: FrozenData) -> str:
    path = data.url.removeprefix(INPUT_SCHEME.decode())
    if data.withheld:
        return f"{path} (without {counted(len(data.withheld), 'file')} that no run reads)"
    return f"{path} (by reference)" if data.content.has_remote_files else path
