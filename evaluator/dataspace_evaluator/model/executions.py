"""The executions that a version's results depend on, and the effects that a run has performed."""

from typing import Annotated

from msgspec import Meta, Struct

from ..core.digests import DIGEST_PATTERN, Digest
from .artifacts import Artifact, ArtifactRef, Dir

_Digest = Annotated[Digest, Meta(pattern=DIGEST_PATTERN)]


class Execution(Struct, frozen=True):
    """The outputs that one exec gave to a version. All the version's results must use them."""

    version: str
    bundle: Digest
    id: _Digest
    """The exec's id. Unlike a key, it is the same on every machine, whatever is installed."""
    key: _Digest
    """The key under which the exec ran."""
    outputs: tuple[ArtifactRef, ...]
    params: str = ""
    """The digest of the params for which the version first used the exec."""
    is_kept: bool = False
    """True if `gc` keeps the outputs, because a later result may need them."""
    is_trusted: bool = True
    """False if the outputs are only a claim, so that the exec has to produce them again.

    Anyone can name the digest of a blob that they may not read.
    """
    is_shared: bool = False
    """True if results for params other than `params` depend on the exec too."""

    def gave(self, outputs: tuple[ArtifactRef, ...]) -> bool:
        """Return whether these outputs have the same digests as the recorded ones."""
        return [each.digest for each in outputs] == [each.digest for each in self.outputs]


class Effect(Struct, frozen=True):
    """A `Copy`, or an exec with `effect := true`, that a run has begun."""

    id: Digest
    title: str
    outputs: tuple[ArtifactRef, ...] | None = None
    """The effect's outputs, or None until it has succeeded."""


def short_forms(outputs: tuple[Artifact, ...]) -> tuple[ArtifactRef, ...]:
    """Return an `ArtifactRef` for each of an exec's outputs, which must be stored already."""
    return tuple(
        ArtifactRef("dir", artifact.identity, 0, attributes=artifact.attributes)
        if isinstance(artifact, Dir)
        else ArtifactRef(
            "file", artifact.identity, artifact.size, suffix=artifact.suffix, name=artifact.name
        )
        for artifact in outputs
    )
