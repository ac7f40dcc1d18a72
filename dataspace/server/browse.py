"""Finds the part of a value that a page shows, without evaluating it or loading a whole dir."""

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

LOOKUP_TIMEOUT_SECONDS = 5.0
"""How long a request waits for a worker to find a value in the cache."""


class ValuePart(Struct, frozen=True):
    """A part of a value, with its type.

    A file is a `File`. A dir is the `ArtifactRef` of its listing, or a `Dir` if it has remote
    files.
    """

    value: Value
    type: Type
    directory: bytes = b""
    """The path within a dir. It is empty or ends with a slash."""


class Root(Struct, frozen=True):
    """The whole value that a target names, with the version and the job that it came from."""

    version: Version
    job: Job | None
    """This is None for plain data."""
    part: ValuePart | None
    """This is None while the job has no value."""


def root_of(context: RequestContext, target: Target, job_id: str | None = None) -> Root:
    """Return the value of the given job, or else the target's cached value for default params."""
    version = context.catalog.resolve(target.ref()).available()
    if not job_id and (main := plain_main(context.stores, version, target.member)):
        content, type = main
        whole = ValuePart(_load_lazily(context, content), type)
        return Root(version, None, descend(context, whole, target.selectors))
    if version.format and target.member == "Raw" and not job_id:
        raw = context.stores.manifest(version.bundle).data[1:]
        if raw and not raw[0].content.is_index:
            whole = ValuePart(_load_lazily(context, raw[0].content), FILE)
            return Root(version, None, descend(context, whole, target.selectors))
    job = context.jobs.get(job_id) if job_id else submit_job(context, target, {}, cached_only=True)
    if job.question.version != str(version):
        raise NotFoundError(f"job {job.id} evaluated {job.question.version}, not {version}")
    deadline = time.monotonic() + LOOKUP_TIMEOUT_SECONDS
    while job.is_active and job.cached_only and time.monotonic() < deadline:
        time.sleep(0.03)
        job = context.jobs.get(job.id)
    return Root(version, redacted_job(context, job), part_of_job(context, job))


def part_of_job(context: RequestContext, job: Job) -> ValuePart | None:
    if not job.answer:
        return None
    answer = read_job_result(context.stores.blobs, job.answer)
    return ValuePart(answer.value(partial(_load_lazily, context)), answer.type)


def required_part(root: Root) -> ValuePart:
    """Return the root's value, or raise an error that says why it has none."""
    if root.part:
        return root.part
    assert root.job
    if root.job.problem:
        raise root.job.problem.error()
    kind = UnavailableError if root.job.cached_only and root.job.is_active else RunError
    remedy = "ask again later" if root.job.is_active else ""
    raise kind(f"job {root.job.id} is {root.job.state}", remedy)


def descend(context: RequestContext, part: ValuePart, steps: Sequence[str]) -> ValuePart:
    """Return the part that the steps lead to.

    Unlike a selector, a step names exactly one member, even if it has slashes, and may enter a
    variant.
    """
    for index, step in enumerate(steps):
        if kind_of(part.type) in ("dir", "fileset"):
            return _in_dir(context, part, encode_text("/".join(steps[index:])))
        members = members_in(part) or {}
        if step not in members:
            raise NotFoundError(f"there is no `{step}` in this {kind_of(part.type)}")
        part = ValuePart(*members[step])
    return part


def members_in(part: ValuePart) -> dict[str, tuple[Value, Type]] | None:
    """Return a collection's members by name. A variant has one member, named by its tag."""
    if isinstance(part.type, SumType) and (held := part.type.tags[part.value.tag]):
        return {f"#{part.value.tag}": (part.value.value, held)}
    return named_members(part.value, part.type)


def open_listing(context: RequestContext, stored: ArtifactRef | Dir) -> ListingReader:
    if isinstance(stored, Dir):
        return ListingReader(io.BytesIO(stored.remote_listing()))
    try:
        return ListingReader(
            context.streams.enter_context(context.stores.blobs.open_blob_ranged(stored.digest))
        )
    except ValueError:
        raise DamagedError("this dir's listing is damaged") from None


def _in_dir(context: RequestContext, part: ValuePart, path: bytes) -> ValuePart:
    listing, path = open_listing(context, part.value), part.directory + path
    if (entry := listing.find(path)) and entry.mark != EMPTY_DIRECTORY:
        is_loaded = isinstance(part.value, Dir)
        file = part.value.files[path] if is_loaded else File(entry.size, entry.digest)
        return ValuePart(file.with_suffix(suffix_of(path)), FILE)
    below = next(listing.entries(path + b"/"), None)
    if not (entry or (below and below.path.startswith(path + b"/"))):
        raise NotFoundError(f"there is no `{path.decode(errors='replace')}` in this dir")
    return ValuePart(part.value, part.type, path + b"/")


def _load_lazily(context: RequestContext, stored: ArtifactRef) -> Artifact | ArtifactRef:
    """Load an artifact, unless it is a dir whose listing can be searched where it is stored."""
    is_listing = stored.kind == "dir" and not stored.has_remote_files
    return stored if is_listing else transfer.load(context.stores.blobs, stored)
