"""The `fsck` command."""

import click
import msgspec

from dataspace_evaluator.core.diagnostics import counted, show_size
from dataspace_evaluator.core.errors import DamagedError
from dataspace_evaluator.storage.blobs.disk import QUARANTINE

from ..maintenance.fsck import check_store
from ..maintenance.owner_stores import OwnerStores
from . import options
from .gc import pass_owner_stores
from .output import emit, emit_json


@click.command(short_help="Check the store for damage.")
@click.option(
    "--repair", is_flag=True, help="Set damaged entries aside, so that runs rebuild them."
)
@options.as_json
@pass_owner_stores
def fsck(stores: OwnerStores, repair: bool, wants_json: bool) -> None:
    """Check the store for damaged or missing data.

    Every blob and record is read, and every result and version is checked for its bytes.

    \b
    dataspace fsck
    """
    found = check_store(stores, repair=repair)
    if wants_json:
        emit_json(msgspec.to_builtins(found))
    else:
        blobs = f"{counted(found.blobs, 'blob')} ({show_size(found.bytes)})"
        rest = f"{counted(found.records, 'record')} and {counted(found.versions, 'version')}"
        problems = [f"{problem}; set aside" if repair else problem for problem in found.problems]
        kept = [f"a damaged copy is kept as {QUARANTINE}/{digest}" for digest in found.quarantined]
        emit("\n".join([*problems, *found.losses, *kept, f"checked {blobs}, {rest}"]))
    remaining = len(found.losses) + (0 if repair else len(found.problems))
    if remaining:
        can_repair = found.problems and not repair
        remedy = (
            "`--repair` sets aside what is damaged, and runs then rebuild it" if can_repair else ""
        )
        raise DamagedError(f"the store has {counted(remaining, 'problem')}", remedy)
