"""The `purge` command. It changes the catalog, so no lock file applies."""

import os
import sys
from collections.abc import Iterator

import click
from msgspec.structs import replace

from dataspace_evaluator.core.digests import Digest, parse_digest
from dataspace_evaluator.core.errors import NotFoundError, RefusedError, UsageError
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.language.eval.forcing import files_in
from dataspace_evaluator.model.artifacts import files_of
from dataspace_evaluator.storage.sources.stat_cache import local_place
from dataspace_evaluator.storage.streams import hashed

from ..api_requests import PurgeBody
from ..api_types import PurgeReport
from ..backends.protocol import Backend
from ..evaluation.request import Request
from ..evaluation.targets import Target, parse_target
from . import options
from .output import emit, notify


@click.command(short_help="Delete data and everything that was derived from it.")
@options.argument("targets", "references", metavar="[REF or DIGEST]...", nargs=-1)
@click.option(
    "--file",
    "paths",
    multiple=True,
    metavar="PATH",
    help="Purge the data that has the same bytes as the files at PATH.",
)
@options.reason
@click.option("--dry-run", is_flag=True, help="Show what would be deleted, and delete nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@click.option(
    "--allow", is_flag=True, help="Allow purged files to be stored again, and delete nothing."
)
@click.pass_obj
def purge(
    backend: Backend,
    targets: tuple[str, ...],
    paths: tuple[str, ...],
    reason: str,
    dry_run: bool,
    yes: bool,
    allow: bool,
) -> None:
    """Delete data and everything derived from it, even if pinned, and ban it from the store.

    NAME purges every version of the name, and NAME@VERSION purges one version. A file of those
    versions stays if an independent version has it too.

    NAME:Member/PATH, sha256:DIGEST and --file name files, which are deleted from everywhere.

    \b
    dataspace purge cohort/reads@1.0 -m "consent withdrawn"
    dataspace purge cohort/reads:Main/donor17.fq.gz
    """
    if not (targets or paths):
        raise UsageError("say what to purge")
    body = PurgeBody(*_refs_and_digests(backend, targets, paths), reason, allow=allow)
    found = backend.purge(body)
    emit("\n".join(_report_sections(found, is_ban_lifted=allow)))
    if allow:
        return
    if dry_run:
        notify("dry run: nothing was removed")
        return
    if not yes:
        notify("This cannot be undone. Go ahead? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise RefusedError("nothing was removed", "answer `y`, or pass `--yes`")
    backend.purge(replace(body, confirmed=found.versions))
    notify("purged")


def _refs_and_digests(
    backend: Backend, targets: tuple[str, ...], paths: tuple[str, ...]
) -> tuple[list[str], list[Digest]]:
    refs: list[str] = []
    files: set[Digest] = set()
    for text in targets:
        if text.startswith("sha256:"):
            files.add(_whole_digest(text))
        elif (target := parse_target(text)).member:
            files |= _files_of_member(backend, target, text)
        else:
            refs.append(str(target.ref()))
    for path in paths:
        files.update(_files_at(backend, path))
    return refs, sorted(files)


def _whole_digest(text: str) -> Digest:
    if not (digest := parse_digest(text)):
        raise UsageError(f"{text} is not a whole digest", "`--json` prints all 64 digits")
    return digest


def _files_of_member(backend: Backend, target: Target, text: str) -> set[Digest]:
    ref = target.ref()
    program = backend.describe(target, backend.catalog.resolve(ref).available())
    value = backend.evaluate(Request("get", program), Progress()).value
    backend.stores.blobs.prefetch([file for file in files_in(value) if file.remote])
    if not (files := {file.identity for file in files_in(value)}):
        raise NotFoundError(f"{text} holds no file", f"to purge the version, name {ref}")
    return files


def _files_at(backend: Backend, path: str) -> Iterator[Digest]:
    """Yield the digests of the files at a path.

    The files are hashed here, because the store refuses to identify a file that has been purged.
    """
    artifact = backend.stores.sources().look_up(
        "dir" if os.path.isdir(path) else "file", os.fsencode(path)
    )
    for file in files_of(artifact):
        with open(local_place(file).path, "rb", buffering=0) as stream:
            yield hashed(stream).identity


def _report_sections(found: PurgeReport, *, is_ban_lifted: bool) -> list[str]:
    unknown = [] if is_ban_lifted else ["backups, and copies that Dataspace did not write"]
    sections = {
        "withdraws, each as a whole": found.versions,
        "removes": found.removes,
        "leaves in independent versions; purge such a file as NAME:Member/PATH": found.leaves,
        "cannot reach": found.cannot_reach + unknown,
    }
    return [f"{title}:\n  " + "\n  ".join(lines) for title, lines in sections.items() if lines]
