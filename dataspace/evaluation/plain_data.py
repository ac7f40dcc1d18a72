"""The file or dir of a version that is plain data, for readers that do not load its module."""

from msgspec.structs import replace

from dataspace_evaluator.model.artifacts import ArtifactRef, File
from dataspace_evaluator.model.filenames import may_be_gzipped
from dataspace_evaluator.model.inspections import Inspection

from ..catalog.protocol import Version
from ..session import Session


def content_of(session: Session, version: Version) -> ArtifactRef:
    """Return `Main` with the suffix that its module would give it, which the catalog may lack."""
    assert version.content
    if version.content.kind == "dir" or version.content.suffix:
        return version.content
    main = session.manifest(version.bundle).data[0]
    if not (main.refinement and may_be_gzipped(main.refinement.format)):
        return main.content
    inspection = Inspection(
        "suffix", (File(main.content.size, main.content.digest),), main.refinement
    )
    suffix = session.contents.recall([inspection])[0] or session.contents.inspect(inspection)
    return replace(main.content, suffix=suffix)
