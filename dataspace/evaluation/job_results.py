"""A job's value as a blob, and its params as JSON."""

import io
from collections.abc import Callable, Mapping
from contextlib import suppress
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


class JobResult(Struct, frozen=True, array_like=True, tag="answer/1", tag_field="format"):
    type: Type
    artifacts: list[ArtifactRef]
    encoded: Raw

    def value(self, load: Callable[[ArtifactRef], Any]) -> Value:
        return decode(
            msgpack.decode(self.encoded), self.type, list(map(load, self.artifacts)), _function
        )


class _Naming(Struct):
    suffix: Suffix = ""
    name: Name = ""


def store_job_result(store: BlobStore, sources: Sources, value: Value, type: Type) -> Digest:
    artifacts: list[Artifact] = []
    encoded = Raw(msgpack.encode(encode(value, type, collect_into(artifacts))))
    answer = JobResult(type, list(map(sources.store, artifacts)), encoded)
    return store.put(io.BytesIO(msgpack.encode(answer))).identity


def read_job_result(store: BlobStore, digest: Digest) -> JobResult:
    return msgpack.decode(transfer.read_blob(store, digest), type=JobResult)


def artifacts_of_job(store: BlobStore, job: Job) -> list[ArtifactRef]:
    """Its params' and its value's, with the blob that holds the value."""
    artifacts = list(job.inputs)
    if job.answer:
        artifacts.append(ArtifactRef("file", job.answer, 0))
        with suppress(NotFoundError, DamagedError):
            artifacts += read_job_result(store, job.answer).artifacts
    return artifacts


def params_as_json(
    params: Mapping[str, Value], interface: Interface, digest_of: Callable[[Artifact], Digest]
) -> dict[str, Any]:
    def cite(artifact: Artifact, _: Type) -> dict[str, str]:
        cited = {"digest": with_algorithm(digest_of(artifact))}
        if isinstance(artifact, File) and artifact.name:
            cited["name"] = artifact.name
        elif isinstance(artifact, File) and artifact.suffix:
            cited["suffix"] = artifact.suffix
        return cited

    return {
        n: to_python(v, interface.params[n].type, cite, for_json=True) for n, v in params.items()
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


def _function(*_: object) -> Value:
    """The only holes in a complete value are its functions, which print as their types."""
    return ()


def digest_in(data: Any) -> Digest | None:
    """Return the digest that a param's JSON cites, if it is a file or a dir."""
    text = data.get("digest") if isinstance(data, Mapping) else None
    return parse_digest(text) if isinstance(text, str) else None
