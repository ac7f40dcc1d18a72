"""Finding a part of a value to show, without evaluating anything and without loading a dir."""

import io
import time
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from dataspace_evaluator.core.errors import DamagedError, NotFoundError, RunError, UnavailableError
from dataspace_evaluator.language.eval.selectors import named_members
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.syntax.lexer import encode_text
from dataspace_evaluator.language.types.model import FILE, SumType, Type, kind_of
from dataspace_evaluator.model.artifacts import Artifact, ArtifactRef, Dir, File
from dataspace_evaluator.model.filenames import suffix_of
from dataspace_evaluator.model.listings import EMPTY_DIRECTORY, ListingReader
from dataspace_evaluator.storage.blobs import transfer

from ..catalog.protocol import Version
from ..evaluation.job_results import read_job_result
from ..evaluation.plain_data import plain_main
from ..evaluation.targets import Target
from ..jobs.model import Job
from .context import RequestContext
from .jobs import redacted_job, submit_job

PATIENCE = 5.0
"""Seconds to wait for a worker to look a value up."""


class Place(Struct, frozen=True):
    """A file is a `File`. A dir is its `ArtifactRef` listing, or a `Dir` if it holds references."""

    value: Value
    type: Type
    directory: bytes = b""
    """Within a dir; if it is not empty, it ends with a slash."""


class Root(Struct, frozen=True):
    version: Version
    job: Job | None
    """None for plain data."""
    place: Place | None
    """None while the job has no value."""


def root_of(context: RequestContext, target: Target, job_id: str | None = None) -> Root:
    """The value of that job, or else of the target with its default params, if it is cached."""
    version = context.catalog.resolve(target.ref()).available()
    if not job_id and (main := plain_main(context.stores, version, target.member)):
        content, type = main
        whole = Place(_light(context, content), type)
        return Root(version, None, descend(context, whole, target.selectors))
    if version.format and target.member == "Raw" and not job_id:
        raw = context.stores.manifest(version.bundle).data[1:]
        if raw and not raw[0].content.is_index:
            whole = Place(_light(context, raw[0].content), FILE)
            return Root(version, None, descend(context, whole, target.selectors))
    job = context.jobs.get(job_id) if job_id else submit_job(context, target, {}, cached_only=True)
    if job.question.version != str(version):
        raise NotFoundError(f"job {job.id} is not of {version}")
    deadline = time.monotonic() + PATIENCE
    while job.is_active and job.cached_only and time.monotonic() < deadline:
        time.sleep(0.03)
        job = context.jobs.get(job.id)
    return Root(version, redacted_job(context, job), place_of(context, job))


def place_of(context: RequestContext, job: Job) -> Place | None:
    if not job.answer:
        return None
    answer = read_job_result(context.stores.blobs, job.answer)
    return Place(answer.value(partial(_light, context)), answer.type)


def required(root: Root) -> Place:
    if root.place:
        return root.place
    assert root.job
    if root.job.problem:
        raise root.job.problem.error()
    kind = UnavailableError if root.job.cached_only and root.job.is_active else RunError
    raise kind(f"job {root.job.id} is {root.job.state}", "ask again later" * root.job.is_active)


def descend(context: RequestContext, place: Place, steps: Sequence[str]) -> Place:
    for index, step in enumerate(steps):
        if kind_of(place.type) in ("dir", "fileset"):
            return _in_dir(context, place, encode_text("/".join(steps[index:])))
        if step not in (members := members_in(place) or {}):
            raise NotFoundError(f"there is no `{step}` in this {kind_of(place.type)}")
        place = Place(*members[step])
    return place


def members_in(place: Place) -> dict[str, tuple[Value, Type]] | None:
    """A variant's one member is what it holds, under its tag."""
    if isinstance(place.type, SumType) and (held := place.type.tags[place.value.tag]):
        return {f"#{place.value.tag}": (place.value.value, held)}
    return named_members(place.value, place.type)


def open_listing(context: RequestContext, stored: ArtifactRef | Dir) -> ListingReader:
    if isinstance(stored, Dir):
        return ListingReader(io.BytesIO(stored.remote_listing()))
    try:
        return ListingReader(
            context.streams.enter_context(context.stores.blobs.open_blob_ranged(stored.digest))
        )
    except ValueError:
        raise DamagedError("this dir's listing is damaged") from None


def _in_dir(context: RequestContext, place: Place, path: bytes) -> Place:
    listing, path = open_listing(context, place.value), place.directory + path
    if (entry := listing.find(path)) and entry.mark != EMPTY_DIRECTORY:
        is_loaded = isinstance(place.value, Dir)
        file = place.value.files[path] if is_loaded else File(entry.size, entry.digest)
        return Place(file.with_suffix(suffix_of(path)), FILE)
    below = next(listing.entries(path + b"/"), None)
    if not (entry or (below and below.path.startswith(path + b"/"))):
        raise NotFoundError(f"there is no `{path.decode(errors='replace')}` in this dir")
    return Place(place.value, place.type, path + b"/")


def _light(context: RequestContext, stored: ArtifactRef) -> Artifact | ArtifactRef:
    is_listing = stored.kind == "dir" and not stored.has_remote_files
    return stored if is_listing else transfer.load(context.stores.blobs, stored)
