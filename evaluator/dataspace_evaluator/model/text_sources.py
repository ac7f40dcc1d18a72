"""The record, for `purge`, of the data from which a program took text or numbers."""

from msgspec import Struct

from ..core.digests import Digest
from .artifacts import ArtifactRef


class TextSources(Struct, frozen=True, omit_defaults=True):
    """The data that a program had read by the time it made an exec, or a version's params.

    A record that has None instead of one of these was stored by release 0.1, or had too many
    sources to list. It may hold text from any data.
    """

    read: tuple[ArtifactRef, ...] = ()
    """The files whose contents were read, dirs whose paths were, and bundles whose results were."""
    has_text: bool = False
    """False if the exec was given only existing files, which `purge` follows as inputs."""
    built: tuple[Digest, ...] = ()
    """The inputs that the program may have built itself, as `files.Create` does."""


NO_TEXT = TextSources()
