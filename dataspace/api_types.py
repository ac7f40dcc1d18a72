"""The JSON that a server answers with, and that listing commands print."""

import json
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from dataspace_evaluator.core.digests import Digest, with_algorithm
from dataspace_evaluator.core.errors import ErrorInfo
from dataspace_evaluator.language.numbers import parse_digits
from dataspace_evaluator.language.types.model import Type
from dataspace_evaluator.language.types.modules import Interface
from dataspace_evaluator.model.artifacts import ArtifactRef
from dataspace_evaluator.model.executions import Execution

from .catalog.protocol import Claim, LineageEdge, State, Version

Item = TypeVar("Item")

PROTOCOL = 2
"""This number goes up whenever a client or a server could misread what a newer one sends."""
PROTOCOL_HEADER = "Dataspace-Protocol"


def dumps(value: object) -> str:
    """Encode a value as JSON.

    msgspec cannot write the escapes that stand for non-UTF-8 bytes, so the standard library does
    it.
    """
    return json.dumps(msgspec.to_builtins(value))


def loads(text: bytes, type: type[Item]) -> Item:
    return msgspec.convert(json.loads(text, parse_int=parse_digits), type)


class Failure(Struct):
    error: ErrorInfo


class Page(Struct, Generic[Item]):
    items: list[Item]
    next: str | None = None
    """The `cursor` of the next page, if there is one."""


class Executions(Struct):
    executions: list[Execution]


class VersionInfo(Struct):
    name: str
    version: str
    digest: str
    published: str
    summary: str
    message: str
    state: State
    reason: str
    checks: tuple[str, ...]
    content: ArtifactRef | None
    format: str
    warnings: tuple[str, ...]
    claims: tuple[Claim, ...]

    @classmethod
    def of(cls, version: Version) -> "VersionInfo":
        shared = (getattr(version, field) for field in VersionInfo.__struct_fields__[3:])
        return VersionInfo(version.name, version.number, with_algorithm(version.bundle), *shared)

    def to_version(self) -> Version:
        major, minor = map(int, self.version.split("."))
        shared = {field: getattr(self, field) for field in VersionInfo.__struct_fields__[3:]}
        return Version(
            self.name, major, minor, Digest(self.digest.removeprefix("sha256:")), **shared
        )


class Member(Struct):
    type: str
    doc: str


class ParamInfo(Member):
    default: str | None


class Documentation(Struct):
    doc: str
    params: dict[str, ParamInfo]
    types: dict[str, Member]
    exports: dict[str, Member]

    @classmethod
    def of(cls, interface: Interface) -> "Documentation":
        def members(types: Mapping[str, Type], docs: Mapping[str, str]) -> dict[str, Member]:
            return {name: Member(str(type), docs.get(name, "")) for name, type in types.items()}

        params = {n: ParamInfo(str(p.type), p.doc, p.default) for n, p in interface.params.items()}
        types = members(interface.exports.aliases, interface.alias_docs)
        return cls(
            interface.doc, params, types, members(interface.exports.fields, interface.value_docs)
        )


class Described(VersionInfo):
    documentation: Documentation
    interface: Any
    """The information in `documentation`, with types as trees instead of text."""


class Published(Struct):
    version: VersionInfo
    is_new: bool
    notes: tuple[str, ...]


class Supplied(Struct):
    has_results: bool
    """True if there are results for these params, and the caller has the files among the params."""


class Lineage(Struct):
    version: str
    upstream: list[LineageEdge]
    downstream: list[LineageEdge]


class Overview(Struct):
    names: int
    namespaces: dict[str, int]
    """The largest namespaces, with the number of names in each."""
    recent: list[VersionInfo]


SIGNED_URL_SECONDS = 300


class Signed(Struct):
    url: str | None
    """A URL that is signed for five minutes, or null if the blob is not in a bucket."""


class Digests(Struct):
    digests: list[Digest]


class IssuerProof(Struct):
    proof: str


class NewToken(Struct):
    token: str


class PurgeReport(Struct):
    versions: list[str]
    """The versions that are withdrawn."""
    removes: list[str]
    leaves: list[str]
    cannot_reach: list[str]
