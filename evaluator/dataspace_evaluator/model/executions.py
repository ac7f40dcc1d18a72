"""The executions that a version's results rest on, and the effects that a run has performed."""

from typing import Annotated

from msgspec import Meta, Struct

from ..core.digests import DIGEST_PATTERN, Digest
from .artifacts import Artifact, ArtifactRef, Dir

_Digest = Annotated[Digest, Meta(pattern=DIGEST_PATTERN)]


class Execution(Struct, frozen=True):
    """This is what one exec gave to a version. All of the version's results have to use it."""

    version: str
    bundle: Digest
    id: _Digest
    """Unlike a key, this is the same on every machine, whatever is installed there."""
    key: _Digest
    """This is the key under which the exec ran."""
    outputs: tuple[ArtifactRef, ...]
    params: str = ""
    """This is the digest of the params for which the version first used it."""
    is_kept: bool = False
    """If this is set, `gc` keeps its outputs, because a later result may need them."""
    is_trusted: bool = True
    """If this is not set, the outputs are only a claim. The exec has to give them again, since
    anyone can cite the digest of a blob that they may not read."""
    is_shared: bool = False
    """If this is set, results for other params than `params` rest on it too."""

    def gave(self, outputs: tuple[ArtifactRef, ...]) -> bool:
        return [each.digest for each in outputs] == [each.digest for each in self.outputs]


class Effect(Struct, frozen=True):
    """This is a `Copy`, or an exec with `effect := true`, that a run has begun."""

    id: Digest
    title: str
    outputs: tuple[ArtifactRef, ...] | None = None
    """This is None until it has succeeded."""


def short_forms(outputs: tuple[Artifact, ...]) -> tuple[ArtifactRef, ...]:
    """Return the short forms of an exec's outputs, which are in the repository already."""
    return tuple(
        ArtifactRef("dir", artifact.identity, 0, attributes=artifact.attributes)
        if isinstance(artifact, Dir)
        else ArtifactRef(
            "file", artifact.identity, artifact.size, suffix=artifact.suffix, name=artifact.name
        )
        for artifact in outputs
    )
