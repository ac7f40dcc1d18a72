"""The code that a worker runs, which has to be the client's own."""

import io
import zipfile
from functools import cache
from pathlib import Path

from ..core.digests import Digest, digest_of

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = (
    "botocore cryptography distributed docker duckdb google-re2 ijson inotify-simple msgspec "
    "obstore pathspec psutil pyarrow pysam requests s3transfer xxhash"
).split()


@cache
def archive() -> bytes:
    """Return this package as a ZIP, which is the same byte for byte wherever it is installed."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as files:
        for path in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.bash")]):
            name = path.relative_to(_PACKAGE.parent).as_posix()
            files.writestr(zipfile.ZipInfo(name), path.read_bytes())
    return data.getvalue()


@cache
def digest() -> Digest:
    """Return the digest by which a client and a worker tell that they have the same code."""
    return digest_of(archive())


def requirements() -> list[str]:
    """Return pins for the libraries that a worker needs, and theirs, as they are installed here."""
    from importlib.metadata import distribution

    from packaging.requirements import Requirement

    pinned: dict[str, str] = {}
    pending = list(_LIBRARIES)
    while pending:
        library = distribution(pending.pop())
        if library.name in pinned:
            continue
        pinned[library.name] = f"{library.name}=={library.version}"
        for requirement in map(Requirement, library.requires or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                pending.append(requirement.name)
    return sorted(pinned.values())
