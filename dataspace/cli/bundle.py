"""The `bundle` command, and the report of what was frozen, which `publish` prints too."""

import os
from typing import Any

import click

from dataspace_bundler.bundle.manifest import FrozenData
from dataspace_bundler.modules.registry import BUNDLE_SUFFIX, module_suffix
from dataspace_evaluator.core.diagnostics import counted, printable
from dataspace_evaluator.core.digests import Digest, with_algorithm
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.model.artifacts import INPUT_SCHEME
from dataspace_evaluator.storage.outputs.copies import note_copy

from ..backends.protocol import Backend
from ..evaluation.options import RunOptions
from ..evaluation.targets import Program
from ..publishing import publish
from ..publishing.data import DataBundler
from . import options
from .check import own_warnings
from .flags import ModuleCommand
from .output import emit, notify

_MAX_LISTED = 20


@click.command(cls=ModuleCommand, short_help="Freeze a module into a .dsb file.")
@options.argument("file", "paths", expose_value=False)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="X.dsb",
    required=True,
    help="Write the bundle to this file.",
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
    """Freeze a module into a bundle file, and print the bundle's digest.

    The bundle holds the module's imports, params and files, and the identities of its sources and
    images. FILE may also be a published name, which lets you send a version to someone who has no
    catalog.

    \b
    dataspace bundle summary.rf -island Dream -o summary.dsb
    dataspace bundle penguins/raw@1 -o penguins.dsb
    """
    from dataspace_bundler.bundle.archive import write_archive

    if module_suffix(output) != BUNDLE_SUFFIX:
        raise UsageError("a bundle's name ends in `.dsb`", "write `-o NAME.dsb`")
    digest = freeze_and_report(backend, program, params, RunOptions(**given), copy_sources)
    blobs = write_archive(backend.stores.blobs, digest, output)
    note_copy(backend.stores.database, os.fsencode(output), blobs)
    emit(with_algorithm(digest))


def freeze_and_report(
    backend: Backend,
    source: Program | str,
    params: dict[str, Value],
    run_options: RunOptions,
    copy_sources: bool,
    data: DataBundler | None = None,
) -> Digest:
    """Freeze a program or the data at a path, say what was frozen, and return the digest."""
    if not isinstance(source, str):
        for warning in own_warnings(source.loaded, set()):
            notify(str(warning))
    digest = publish.bundle(
        backend.stores, source, params, run_options, data, copy_sources=copy_sources
    )
    manifest = backend.stores.manifest(digest)
    if manifest.data and not isinstance(source, str):
        paths = list(map(_frozen_path, manifest.data))
        more = f", and {len(paths) - _MAX_LISTED:,} more" if len(paths) > _MAX_LISTED else ""
        notify(printable(f"froze {', '.join(paths[:_MAX_LISTED])}{more}"))
    for image in manifest.images:
        where = "" if image.locator else ", which will not travel: it runs only where it is loaded"
        notify(f"froze the image {image.name} as {image.digest}{where}")
    for line in manifest.open_input_lines():
        notify(f"open input: {line}")
    return digest


def _frozen_path(data: FrozenData) -> str:
    path = data.url.removeprefix(INPUT_SCHEME.decode())
    if data.withheld:
        return f"{path} (without {counted(len(data.withheld), 'file')} that no run reads)"
    return f"{path} (by reference)" if data.content.has_remote_files else path
