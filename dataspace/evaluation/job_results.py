"""Stores a job's value as a blob, and converts a job's params to and from JSON."""

import io
import logging
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Raw, Struct, ValidationError, convert, msgpack

from dataspace_evaluator.core.digests import Digest, parse_digest, with_algorithm
from dataspace_evaluator.core.errors import DamagedError, NotFoundError, UsageError
from dataspace_evaluator.language.eval.python_values import collect_into, to_python
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import Type
from dataspace_evaluator.language.types.modules import Interface
from dataspace_evaluator.model.artifacts import Artifact, ArtifactRef, File
from dataspace_evaluator.model.filenames import Name, Suffix
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.protocol import BlobStore
from dataspace_evaluator.storage.sources.protocol import Sources

from ..jobs.model import Job
from .encoding import decode, encode

log = logging.getLogger(__name__)


class JobResult(Struct, frozen=True, array_like=True, tag="answer/1", tag_field="format"):
    """A job's value, as it is stored in a blob."""

    type: Type
    artifacts: list[ArtifactRef]
    encoded: Raw

    def value(self, load: Callable[[ArtifactRef], Any]) -> Value:
        return decode(
            msgpack.decode(self.encoded),
            self.type,
            list(map(load, self.artifacts)),
            _function_placeholder,
        )


class _Naming(Struct):
    suffix: Suffix = ""
    name: Name = ""


def store_job_result(store: BlobStore, sources: Sources, value: Value, type: Type) -> Digest:
    """Store a value with its files and dirs, and return the digest of its `JobResult`."""
    artifacts: list[Artifact] = []
    encoded = Raw(msgpack.encode(encode(value, type, collect_into(artifacts))))
    result = JobResult(type, list(map(sources.store, artifacts)), encoded)
    return store.put(io.BytesIO(msgpack.encode(result))).identity


def read_job_result(store: BlobStore, digest: Digest) -> JobResult:
    return msgpack.decode(transfer.read_blob(store, digest), type=JobResult)


def artifacts_of_job(store: BlobStore, job: Job) -> list[ArtifactRef]:
    """Return the files and dirs of a job's params and value, and the blob of its value."""
    artifacts = list(job.inputs)
    if job.answer:
        artifacts.append(ArtifactRef("file", job.answer, 0))
        try:
            artifacts += read_job_result(store, job.answer).artifacts
        except (NotFoundError, DamagedError):
            log.debug("the result of job %s cannot be read", job.id, exc_info=True)
    return artifacts


def params_as_json(
    params: Mapping[str, Value], interface: Interface, digest_of: Callable[[Artifact], Digest]
) -> dict[str, Any]:
    """Return params as JSON data, in which each file or dir is given by its digest."""

    def as_json(artifact: Artifact, _: Type) -> dict[str, str]:
        data = {"digest": with_algorithm(digest_of(artifact))}
        if isinstance(artifact, File) and artifact.name:
            data["name"] = artifact.name
        elif isinstance(artifact, File) and artifact.suffix:
            data["suffix"] = artifact.suffix
        return data

    return {
        name: to_python(value, interface.params[name].type, as_json, for_json=True)
        for name, value in params.items()
    }


def named_as_in(data: Mapping[str, Any], artifact: Artifact) -> Artifact:
    """Give a file the `name` or `suffix` that a param's JSON has for it."""
    if not isinstance(artifact, File):
        return artifact
    try:
        given = convert(data, _Naming)
    except ValidationError:
        remedy = 'give a `suffix` such as ".csv.gz", or a `name` with no `/`'
        raise UsageError("a file's `suffix` or `name` is not valid", remedy) from None
    return artifact.with_name(given.name) if given.name else artifact.with_suffix(given.suffix)


def _function_placeholder(*_: object) -> Value:
    """Fill a hole. A complete value has holes only for functions, which print as their types."""
    return ()


def digest_in(data: Any) -> Digest | None:
    """Return the digest that a param's JSON gives, if it is a file or a dir."""
    text = data.get("digest") if isinstance(data, Mapping) else None
    return parse_digest(text) if isinstance(text, str) else None
