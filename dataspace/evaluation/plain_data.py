"""Reads the file or dir of a version that is plain data, without loading its module."""

from functools import lru_cache

from msgspec.structs import replace

from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.syntax.lexer import encode_text
from dataspace_evaluator.language.types.model import DIR, FILE, FileType, Type
from dataspace_evaluator.model.artifacts import ArtifactRef, Dir, File
from dataspace_evaluator.model.filenames import may_be_gzipped
from dataspace_evaluator.model.inspections import Inspection

from ..catalog.protocol import Version
from ..stores import Stores
from .targets import Target


def read_plain_data(stores: Stores, version: Version, target: Target) -> tuple[Value, Type] | None:
    """Return the value and type of plain data's `Main`, or of a file in it, or else None."""
    if not (whole := plain_main(stores, version, target.member)):
        return None
    content, type = whole
    if not target.selectors:
        return stores.sources().load(content), type
    if content.kind == "dir":
        path = encode_text("/".join(target.selectors))
        directory = _load_dir(stores, content)
        if path in directory.files:
            return directory.file_at(path), FILE
    return None


def plain_main(stores: Stores, version: Version, member: str) -> tuple[ArtifactRef, Type] | None:
    """Return the artifact and type of a member, or None unless it is the `Main` of plain data."""
    if not version.content or member not in ("", "Main"):
        return None
    type: Type = DIR if version.content.kind == "dir" else FILE
    if version.format:
        type = FileType(stores.manifest(version.bundle).data[0].refinement)
    return _content_of(stores, version), type


@lru_cache(maxsize=2)
def _load_dir(stores: Stores, listing: ArtifactRef) -> Dir:
    directory = stores.sources().load(listing)
    assert isinstance(directory, Dir)
    return directory


def _content_of(stores: Stores, version: Version) -> ArtifactRef:
    """Return `Main` with the suffix that its module would give it, which the catalog may lack."""
    assert version.content
    if version.content.kind == "dir" or version.content.suffix:
        return version.content
    main = stores.manifest(version.bundle).data[0]
    if not (main.refinement and may_be_gzipped(main.refinement.format)):
        return main.content
    inspection = Inspection(
        "suffix", (File(main.content.size, main.content.digest),), main.refinement
    )
    suffix = stores.contents.cached_findings([inspection])[0] or stores.contents.inspect(inspection)
    return replace(main.content, suffix=suffix)
