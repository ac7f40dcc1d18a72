"""A job's value as a blob, and its params as JSON."""

import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Raw, Struct, ValidationError, convert, msgpack

from dataspace_evaluator.core.digests import Digest, with_algorithm
from dataspace_evaluator.core.errors import DamagedError, NotFoundError, UsageError
from dataspace_evaluator.language.eval.plain import citing, to_plain
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import Type
from dataspace_evaluator.language.types.modules import Interface
from dataspace_evaluator.model.artifacts import File, Stored, Token
from dataspace_evaluator.model.filenames import Name, Suffix
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.protocol import Repository
from dataspace_evaluator.storage.sources.protocol import Sources

from ..jobs.model import Job
from .encoding import decode, encode


class Answer(Struct, frozen=True, array_like=True, tag="answer/1", tag_field="format"):
    type: Type
    tokens: list[Stored]
    encoded: Raw

    def value(self, load: Callable[[Stored], Any]) -> Value:
        return decode(
            msgpack.decode(self.encoded), self.type, list(map(load, self.tokens)), _function
        )


class _Naming(Struct):
    suffix: Suffix = ""
    name: Name = ""


def store_answer(repository: Repository, sources: Sources, value: Value, type: Type) -> Digest:
    tokens: list[Token] = []
    encoded = Raw(msgpack.encode(encode(value, type, citing(tokens))))
    answer = Answer(type, list(map(sources.store, tokens)), encoded)
    return repository.put(io.BytesIO(msgpack.encode(answer))).identity


def read_answer(repository: Repository, digest: Digest) -> Answer:
    return msgpack.decode(transfer.read_blob(repository, digest), type=Answer)


def tokens_of_job(repository: Repository, job: Job) -> list[Stored]:
    """Its params' and its value's, with the blob that holds the value."""
    tokens = list(job.inputs)
    if job.answer:
        tokens.append(Stored("file", job.answer, 0))
        with suppress(NotFoundError, DamagedError):
            tokens += read_answer(repository, job.answer).tokens
    return tokens


def params_as_json(
    params: Mapping[str, Value], interface: Interface, digest_of: Callable[[Token], Digest]
) -> dict[str, Any]:
    def cite(token: Token, _: Type) -> dict[str, str]:
        cited = {"digest": with_algorithm(digest_of(token))}
        if isinstance(token, File) and token.name:
            cited["name"] = token.name
        elif isinstance(token, File) and token.suffix:
            cited["suffix"] = token.suffix
        return cited

    return {
        n: to_plain(v, interface.params[n].type, cite, for_json=True) for n, v in params.items()
    }


def named_as_in(data: Mapping[str, Any], token: Token) -> Token:
    """Give a file the `name` or `suffix` that a param's JSON has for it."""
    if not isinstance(token, File):
        return token
    try:
        given = convert(data, _Naming)
    except ValidationError:
        remedy = 'give a `suffix` such as ".csv.gz", or a `name` with no `/`'
        raise UsageError("a file's `suffix` or `name` is not valid", remedy) from None
    return token.with_name(given.name) if given.name else token.with_suffix(given.suffix)


def _function(*_: object) -> Value:
    """The only holes in a complete value are its functions, which print as their types."""
    return ()
