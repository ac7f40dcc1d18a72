"""Makes bundles of plain data: a file, a directory, a URL or a data frame."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, NamedTuple

from dataspace_bundler.bundle.freeze import freeze_data, plain_data
from dataspace_bundler.bundle.manifest import FrozenData, Manifest
from dataspace_bundler.importers.tables.options import DEFAULTS, TableOptions, kind_of_file
from dataspace_evaluator.core.activity import current_activity
from dataspace_evaluator.core.diagnostics import first_few, printable
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import NotFoundError, RefusedError, RunError, UsageError
from dataspace_evaluator.language.types.model import FILE, refinement_of
from dataspace_evaluator.model.artifacts import (
    Artifact,
    ArtifactRef,
    Dir,
    File,
    files_of,
    is_remote,
    trimmed,
)
from dataspace_evaluator.model.filenames import is_suffix_of_format
from dataspace_evaluator.model.refinements import Refinement
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.sources.ignore_rules import IGNORE_FILE, sensitive_files
from dataspace_evaluator.storage.sources.lookup import AllSources
from dataspace_evaluator.storage.sources.protocol import Sources

from ..catalog.refs import Ref
from ..stores import Stores
from .unlisted_columns import with_all_columns

_MAX_NAMED = 20

Report = Callable[[Refinement, int | None, list[str]], None]
"""A function that receives a table's type, its number of rows, and notes on how it was read."""


class _Previous(NamedTuple):
    """The type of the version that a table follows, and its file if it is plain data."""

    refinement: Refinement
    content: ArtifactRef | None


class DataBundler:
    """Freezes plain data, and infers the type of a table.

    A table is read against the columns of the version `follows`. Only the suffix of a local file's
    name is kept, so renaming the file does not change the bundle.
    """

    def __init__(
        self,
        stores: Stores,
        options: TableOptions = DEFAULTS,
        follows: Ref | None = None,
        report: Report = lambda *_: None,
    ) -> None:
        options.validate()
        self._stores, self.options, self._follows, self._report = stores, options, follows, report

    def path(self, path: str, *, copy_sources: bool) -> Digest:
        store, sources = self._stores.blobs, self._stores.sources()
        if is_remote(os.fsencode(path)):
            refuse_table_options(self.options, "a URL, which is kept by reference")
            content = sources.store(_at_url(sources, path), copy_sources=copy_sources)
            return freeze_data(
                store,
                FrozenData(os.fsdecode(trimmed(os.fsencode(path))), content),
                copy_sources=copy_sources,
            )
        artifact = sources.look_up("dir" if os.path.isdir(path) else "file", os.fsencode(path))
        if not isinstance(artifact, File):
            refuse_table_options(self.options, "a directory")
            artifact = self._without_sensitive(artifact)
            note_ignored(self._stores, sources)
        current_activity().begin("storing", sum(file.size for file in files_of(artifact)))
        is_typed = (kind_of_file(path) or self.options.given()) and not self.options.raw
        with ThreadPoolExecutor(1) as pool:  # Opening the catalog takes as long as a large copy.
            previous = pool.submit(copy_context().run, self._previous) if is_typed else None
            content = sources.store(artifact)
        sources.note_copy(artifact, os.fsencode(path))
        if content.kind == "file" and previous:
            return self._typed(
                File(content.size, content.digest, suffix=content.suffix), path, previous.result()
            )
        return freeze_data(store, FrozenData("data", content))

    def frame(self, frame: Any) -> Digest:
        from dataspace_bundler.importers.tables.frames.write import write_frame
        from dataspace_evaluator.formats.pandas_metadata import UNNAMED_INDEX

        store, previous = self._stores.blobs, self._previous()
        # A filter that happens to keep every row must not take a column away.
        has_index = previous and any(c.name == UNNAMED_INDEX for c in previous.refinement.columns)
        with store.local.temporary() as path:
            notes = write_frame(
                frame, os.fsdecode(path), "always" if has_index else "unless default"
            )
            file = store.local.adopt(path)
        if self.options.raw:
            return freeze_data(store, FrozenData("data", transfer.shorten(store, file)))
        return self._typed(file, "the data frame", previous, notes)

    def _without_sensitive(self, listed: Dir) -> Dir:
        if not (sensitive := sensitive_files(listed)):
            return listed
        named = [f"{os.fsdecode(path)} ({reason})" for path, reason in sensitive.items()]
        remedy = f"to publish one, put `!PATH` in the directory's {IGNORE_FILE}"
        self._stores.notify(printable(f"note: left out {first_few(named, _MAX_NAMED)}; {remedy}"))
        files = {path: file for path, file in listed.files.items() if path not in sensitive}
        return Dir(files, listed.executable - sensitive.keys(), listed.empty)

    def _typed(
        self, raw: File, name: str, previous: _Previous | None, notes: Sequence[str] = ()
    ) -> Digest:
        from dataspace_bundler.importers.tables.convert import import_file

        store, listed = self._stores.blobs, previous.refinement if previous else None
        current_activity().begin("checking every row")
        found = import_file(self._stores.storage, raw, name, self.options, listed)
        if previous and any(previous.refinement.shortfalls(found.refinement)):
            # A column that seems new may be one that the previous type left out.
            whole = with_all_columns(store, previous.content, previous.refinement, {})
            if whole != listed and any(found.refinement.shortfalls(whole)):
                found = import_file(self._stores.storage, raw, name, self.options, whole)
        self._report(found.refinement, found.rows, [*notes, *found.notes])
        main, original = (transfer.shorten(store, file) for file in (found.main, raw))
        if not is_suffix_of_format(main.suffix, found.refinement.format):
            main = main.unnamed  # It gets its type's suffix when it is read.
        typed = FrozenData("data", main, found.refinement)
        return freeze_data(store, typed, FrozenData("raw", original))

    def _previous(self) -> _Previous | None:
        with suppress(NotFoundError):
            if self._follows:
                catalog = self._stores.catalog
                version = catalog.resolve(self._follows)
                main = catalog.interface(version.ref).exports.fields.get("Main", FILE)
                if refinement := refinement_of(main):
                    return _Previous(refinement, None if version.is_gone else version.content)
        return None


def note_ignored(stores: Stores, sources: AllSources) -> None:
    """Tell the user which paths were left out of the directories that are being bundled."""
    if sources.ignored:
        stores.notify(printable(f"note: left out {first_few(sorted(sources.ignored), _MAX_NAMED)}"))


def refuse_table_options(options: TableOptions, what: str) -> None:
    if given := [option for option in options.given() if option != "--raw"]:
        raise UsageError(f"`{given[0]}` is for a local file, and this is {what}")


def _at_url(sources: Sources, url: str) -> Artifact:
    """Return the file at a URL. In S3, a URL that names no object is tried as a prefix."""
    plain, is_s3 = trimmed(os.fsencode(url)), url.startswith("s3:")
    if not (is_s3 and url.endswith("/")):
        try:
            return sources.look_up("file", plain)
        except (NotFoundError, RunError):
            if not is_s3:
                raise
    listed = sources.look_up("dir", plain)
    if not files_of(listed):
        raise NotFoundError(f"there is nothing at {url}")
    return listed


def checked_content(stores: Stores, manifest: Manifest) -> ArtifactRef | None:
    """Return the artifact of `Main` if the bundle is plain data, or else None.

    Plain data is served without a cast, so its content is checked against its type here.
    """
    if (data := plain_data(manifest)) and data.refinement:
        if data.content.is_index:
            raise RefusedError("only a file that is in the store can be published with a type")
        file = File(data.content.size, data.content.digest)
        stores.contents.require(file, data.refinement, "`Main`")
    return data.content if data else None
