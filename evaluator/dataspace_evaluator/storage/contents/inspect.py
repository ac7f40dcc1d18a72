"""Looking inside the files of a store, and remembering the verdicts."""

import io
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from msgspec.structs import replace

from ...core import platform
from ...core.diagnostics import printable
from ...core.errors import ContentError, DeniedError
from ...model.artifacts import File, LocalPath
from ...model.filenames import GZIP_SIGNATURE, suffix_of_format
from ...model.inspections import Finding, Inspection
from ...model.refinements import Refinement
from ..action_cache import derived
from ..action_cache.derived import Derived
from ..blobs import transfer
from ..blobs.damage import require_intact
from ..blobs.tiered import TieredStore
from ..wiring import Storage

log = logging.getLogger(__name__)

_MAX_TYPE_CHARACTERS = 120


class StoredContents:
    """The `Contents` of a store, which keeps its findings in the action cache."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._store = storage.blobs
        self._action_cache = storage.action_cache

    def cached_findings(self, inspections: Sequence[Inspection]) -> list[Finding | None]:
        checks = {each: _derived(each).key for each in inspections if each.kind == "check"}
        verdicts = self._action_cache.get(set(checks.values())) if checks else {}
        joins = [each for each in inspections if each.kind == "concat"]
        found: dict[Inspection, Finding | None] = {c: True for c in checks if checks[c] in verdicts}
        made = derived.look_up(self._storage, list(map(_derived, joins)))
        found |= {join: files[0] for join, files in zip(joins, made, strict=True) if files}
        found |= self._cached_suffixes([each for each in inspections if each.kind == "suffix"])
        return [found.get(each) for each in inspections]

    def inspect(self, inspection: Inspection) -> Finding:
        store, files, refinement = self._store, inspection.files, inspection.refinement
        if not refinement:
            text = io.BytesIO()
            transfer.copy_file(store, files[0], text.write)
            return text.getvalue()
        if inspection.kind == "check":
            check_file(store, files[0], refinement, inspection.what)
            self.mark_as_validated(files[0], refinement)
            return True
        if inspection.kind == "suffix":
            with store.open_ranged(files[0]) as stream:
                is_gzipped = stream.read(2) == GZIP_SIGNATURE
            suffix = suffix_of_format(refinement.format, is_gzipped=is_gzipped)
            self._share(_has_suffix(files[0], suffix))
            return suffix
        from ...formats import tables

        if inspection.kind == "rows":
            with readable(store, files[0]) as path:
                return tables.read_rows(path, refinement)
        store.prefetch(files)
        with store.local.temporary() as joined, store.local.temporary() as scratch:
            openers = (partial(readable, store, file) for file in files)
            tables.concat(openers, refinement, os.fsdecode(joined), os.fsdecode(scratch))
            whole = store.local.adopt(joined)
            derived.keep(self._storage, _derived(inspection), whole)
        return whole

    def require(self, file: File, refinement: Refinement, what: str) -> None:
        """Raise ContentError unless the file has the type. `what` names it in the message."""
        check = Inspection("check", (file,), refinement, what)
        if not self.cached_findings([check])[0]:
            self.inspect(check)

    def mark_as_validated(self, file: File, refinement: Refinement) -> None:
        """Record that the file has the type, so that nobody checks it again."""
        self._share(_derived(Inspection("check", (file,), refinement)))

    def _share(self, finding: Derived) -> None:
        try:
            self._action_cache.put([finding.entry(is_shared=True)])
        except DeniedError as error:
            # A user who may only read the shared store will inspect the file again next time.
            log.debug("cannot cache a finding of the kind %s: %s", finding.kind, error)

    def _cached_suffixes(self, inspections: list[Inspection]) -> dict[Inspection, Finding | None]:
        """Return the cached suffixes, by which a collected file is named without being rebuilt."""
        candidates = []
        for each in inspections:
            if each.refinement:
                for is_gzipped in (False, True):
                    suffix = suffix_of_format(each.refinement.format, is_gzipped=is_gzipped)
                    candidates.append((each, suffix, _has_suffix(each.files[0], suffix).key))
        recorded = self._action_cache.get({key for *_, key in candidates}) if candidates else {}
        return {each: suffix for each, suffix, key in candidates if key in recorded}


def _has_suffix(file: File, suffix: str) -> Derived:
    return Derived("suffix/1", suffix, (file.identity,))


def _derived(inspection: Inspection) -> Derived:
    kind = "concat/2" if inspection.kind == "concat" else f"{inspection.kind}/1"
    return Derived.of(kind, inspection.refinement, *inspection.files)


def check_file(store: TieredStore, file: File, refinement: Refinement, what: str) -> None:
    """Read the file, and raise ContentError unless it has the type. Nothing is cached."""
    from ...formats.validate import check

    try:
        with readable(store, file) as path:
            check(path, refinement)
    except ContentError as error:
        if file.places and isinstance(place := file.places[0], LocalPath):
            what = printable(os.path.relpath(os.fsdecode(place.path)))
        problem = error.diagnostics[0]
        type = str(refinement)
        if len(type) > _MAX_TYPE_CHARACTERS:
            type = f"{refinement.format}{{...}}"
        cause = f"{what} is not a file({type}): {problem.cause}"
        raise ContentError.of([replace(problem, cause=cause)]) from None


@contextmanager
def readable(store: TieredStore, file: File) -> Iterator[str]:
    """Yield a path for a library to read.

    A blob is verified first, since a reader may stop early and keep what it has. A user's own file
    is verified afterwards, since it may change while it is read.
    """
    is_blob = not file.places or bool(file.remote)
    with ExitStack() as stack:
        stream = stack.enter_context(store.open_file(file))
        if is_blob:
            require_intact(store, file)
        if isinstance(stream, io.BytesIO):
            data = stream.getvalue()
            stream = stack.enter_context(open(platform.memory_file(), "wb"))
            stream.write(data)
            stream.flush()
        try:
            yield platform.path_of_descriptor(stream.fileno())
        except ContentError:
            if not is_blob:
                transfer.copy_file(store, file, len)
            raise
        if not is_blob:
            transfer.copy_file(store, file, len)
