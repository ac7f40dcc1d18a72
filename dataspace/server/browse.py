"""Finding a part of a value to show, without evaluating anything and without loading a dir."""

import io
import time
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from dataspace_evaluator.core.errors import DamagedError, NotFoundError, RunError, UnavailableError
from dataspace_evaluator.language.eval.selecting import named_members
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.syntax.lexer import encode_text
from dataspace_evaluator.language.types.model import FILE, SumType, Type, kind_of
from dataspace_evaluator.model.artifacts import Dir, File, Stored, Token
from dataspace_evaluator.model.filenames import suffix_of
from dataspace_evaluator.model.listings import EMPTY_DIRECTORY, Listing
from dataspace_evaluator.storage.blobs import transfer

from ..catalog.protocol import Version
from ..evaluation.job_results import read_answer
from ..evaluation.plain_data import content_of
from ..evaluation.targets import Target
from ..jobs.model import Job
from ..jobs.submit import ask, shown
from .context import Visit

PATIENCE = 5.0
"""Seconds to wait for a worker to look a value up."""


class Place(Struct, frozen=True):
    """A file is a `File`. A dir is its `Stored` listing, or a `Dir` if it holds references."""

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


def root_of(visit: Visit, target: Target, job_id: str | None = None) -> Root:
    """The value of that job, or else of the target with its default params, if it is cached."""
    version = visit.catalog.resolve(target.ref()).available()
    if version.content and target.member in ("", "Main") and not job_id:
        content = content_of(visit.session, version)
        whole = Place(_light(visit, content), visit.session.content_type(version))
        return Root(version, None, descend(visit, whole, target.selectors))
    if version.format and target.member == "Raw" and not job_id:
        raw = visit.session.manifest(version.bundle).data[1:]
        if raw and not raw[0].content.is_index:
            whole = Place(_light(visit, raw[0].content), FILE)
            return Root(version, None, descend(visit, whole, target.selectors))
    job = visit.jobs.get(job_id) if job_id else ask(visit, target, {}, cached_only=True)
    if job.question.version != str(version):
        raise NotFoundError(f"job {job.id} is not of {version}")
    deadline = time.monotonic() + PATIENCE
    while job.is_active and job.cached_only and time.monotonic() < deadline:
        time.sleep(0.03)
        job = visit.jobs.get(job.id)
    return Root(version, shown(visit, job), place_of(visit, job))


def place_of(visit: Visit, job: Job) -> Place | None:
    if not job.answer:
        return None
    answer = read_answer(visit.session.repository, job.answer)
    return Place(answer.value(partial(_light, visit)), answer.type)


def required(root: Root) -> Place:
    if root.place:
        return root.place
    assert root.job
    if root.job.problem:
        raise root.job.problem.error()
    kind = UnavailableError if root.job.cached_only and root.job.is_active else RunError
    raise kind(f"job {root.job.id} is {root.job.state}", "ask again later" * root.job.is_active)


def descend(visit: Visit, place: Place, steps: Sequence[str]) -> Place:
    for index, step in enumerate(steps):
        if kind_of(place.type) in ("dir", "fileset"):
            return _in_dir(visit, place, encode_text("/".join(steps[index:])))
        if step not in (members := members_in(place) or {}):
            raise NotFoundError(f"there is no `{step}` in this {kind_of(place.type)}")
        place = Place(*members[step])
    return place


def members_in(place: Place) -> dict[str, tuple[Value, Type]] | None:
    """A variant's one member is what it holds, under its tag."""
    if isinstance(place.type, SumType) and (held := place.type.tags[place.value.tag]):
        return {f"#{place.value.tag}": (place.value.value, held)}
    return named_members(place.value, place.type)


def open_listing(visit: Visit, stored: Stored | Dir) -> Listing:
    if isinstance(stored, Dir):
        return Listing(io.BytesIO(stored.cited_listing()))
    try:
        return Listing(
            visit.streams.enter_context(visit.session.repository.peek_blob(stored.digest))
        )
    except ValueError:
        raise DamagedError("this dir's listing is damaged") from None


def _in_dir(visit: Visit, place: Place, path: bytes) -> Place:
    listing, path = open_listing(visit, place.value), place.directory + path
    if (entry := listing.find(path)) and entry.mark != EMPTY_DIRECTORY:
        is_loaded = isinstance(place.value, Dir)
        file = place.value.files[path] if is_loaded else File(entry.size, entry.digest)
        return Place(file.with_suffix(suffix_of(path)), FILE)
    below = next(listing.entries(path + b"/"), None)
    if not (entry or (below and below.path.startswith(path + b"/"))):
        raise NotFoundError(f"there is no `{path.decode(errors='replace')}` in this dir")
    return Place(place.value, place.type, path + b"/")


def _light(visit: Visit, stored: Stored) -> Token | Stored:
    is_listing = stored.kind == "dir" and not stored.by_reference
    return stored if is_listing else transfer.load(visit.session.repository, stored)
