"""The `doc` command."""

import click
import msgspec

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.language.stdlib.registry import SYSTEM_MODULES, load_system_module

from ..api_types import Documentation
from ..backends.protocol import Backend
from ..evaluation.targets import parse_target
from . import options
from .interface_text import bundle_as_json, documentation
from .output import emit, emit_json


@click.command(short_help="Show a module's params, exports and comments.")
@options.argument("target", "targets", required=False)
@options.as_json
@click.pass_obj
def doc(backend: Backend, target: str | None, wants_json: bool) -> None:
    """Show a module's params and exports, with their types and comments.

    TARGET is a module, a bundle or a published name. With no TARGET, list the system modules.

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
        program.member_type()  # This raises if there is no such member.
    manifest = backend.stores.manifest(digest) if digest else None
    if wants_json:
        emit_json(
            msgspec.to_builtins(Documentation.of(interface))
            | (bundle_as_json(program.loaded, manifest) if manifest else {})
            | ({"claims": msgspec.to_builtins(version.claims)} if version else {})
        )
    else:
        if version:
            title = f"{version}: {version.message}" if version.message else str(version)
            emit(printable(f"{title}\n"))
            for note in version.claim_notes():
                emit(printable(f"Note: {note}.\n"))
        emit(documentation(interface, program.target.member, manifest))
