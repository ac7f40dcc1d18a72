"""The JSON bodies of requests to a server.

The client sends these structs, and the server derives its validation and its OpenAPI document from
their annotations.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from dataspace_evaluator.core.digests import Digest

from .catalog.protocol import Assumption, Result
from .principal import Role

VERBATIM = "verbatim"
"""This marks text that the server neither limits nor cleans, since it is stored only as JSON."""

_Names = Annotated[tuple[str, ...], Meta(max_length=100)]
_Through = Annotated[
    _Names,
    Meta(description="Versions that hold the blobs that the request uses but did not upload."),
]


class RequestBody(Struct, frozen=True):
    """A struct whose fields the server validates one by one."""


class BundleBody(RequestBody, frozen=True):
    """The fields that say which version a bundle would become."""

    bundle: Digest
    breaking: bool = False
    checks: _Names = ()
    dropped_checks: _Names = ()
    based_on: Digest | None = None
    through: _Through = ()


class PublishBody(BundleBody, frozen=True):
    message: str = ""
    dry_run: bool = False
    job: Annotated[
        str,
        Meta(description="The id of a job from `/candidates`. The server starts one if needed."),
    ] = ""
    results: Annotated[
        tuple[Result, ...],
        Meta(description="The publisher's results, used only if the server cannot compute them."),
    ] = ()
    assumptions: tuple[Assumption, ...] = ()


class CandidateBody(BundleBody, frozen=True):
    members: tuple[str, ...] = ()
    cached_only: bool = False
    is_probe: Annotated[
        bool, Meta(description="Run no exec, and also check that the server can get the images.")
    ] = False


class TagBody(RequestBody, frozen=True):
    tag: str
    breaking: bool = False
    back: bool = False


class ReasonBody(RequestBody, frozen=True):
    reason: str = ""


class PinBody(RequestBody, frozen=True):
    asked: str
    version: str
    bundle: Digest


class PinsBody(RequestBody, frozen=True):
    holder: Annotated[str, Meta(max_length=1000)]
    pins: Annotated[tuple[PinBody, ...], Meta(max_length=10_000)]


class ExecutionsBody(RequestBody, frozen=True):
    bundle: Digest
    ids: Annotated[tuple[Digest, ...], Meta(max_length=10_000)] | None = None


class SupplyBody(RequestBody, frozen=True):
    params: Digest
    encoded: bytes | None = None
    through: _Through = ()


class MissingBody(RequestBody, frozen=True):
    digests: Annotated[tuple[Digest, ...], Meta(max_length=100_000)]
    through: _Through = ()
    name: (
        Annotated[str, Meta(description="The name that the blobs will be published under.")] | None
    ) = None


class JobBody(RequestBody, frozen=True):
    ref: Annotated[
        str, Meta(description="The name to evaluate. It may end with `:Member/SELECTOR`.")
    ]
    member: str = ""
    selectors: Annotated[tuple[Annotated[str, VERBATIM], ...], Meta(max_length=200)] = ()
    params: Annotated[
        dict[str, Any],
        Meta(
            description='A file or dir is `{"digest": "sha256:..."}`. '
            "A file may also have a `suffix`, such as `.csv.gz`, or a whole `name`."
        ),
    ] = {}
    command: Literal["get", "run"] = "get"
    through: _Through = ()
    cached_only: bool = False
    frozen: Annotated[bool, Meta(description="Refuse open inputs, as DATASPACE_FROZEN does.")] = (
        False
    )


class TokenBody(RequestBody, frozen=True, kw_only=True):
    label: Annotated[str, Meta(max_length=200)] = ""
    role: Role
    prefixes: _Names = ()
    lifetime: (
        Annotated[float, Meta(ge=0, description="Seconds until the token expires.")] | None
    ) = None


class PurgeBody(RequestBody, frozen=True):
    refs: list[str] = []
    digests: list[Digest] = []
    reason: str = ""
    confirmed: (
        Annotated[
            list[str],
            Meta(
                description="The `versions` of an earlier report. Without them, nothing is deleted."
            ),
        ]
        | None
    ) = None
    allow: bool = False
    """If true, the ban on the data is lifted, and nothing is deleted."""
