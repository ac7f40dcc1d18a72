"""The code that a worker runs, which has to be the client's own."""

import io
import zipfile
from functools import cache
from pathlib import Path

from ..core.digests import Digest, digest_of

_PACKAGE = Path(__file__).parents[1]
_NEEDED = (
    "botocore cryptography distributed docker duckdb google-re2 ijson inotify-simple msgspec "
    "obstore pathspec psutil pyarrow pysam requests s3transfer xxhash"
).split()


@cache
def archive() -> bytes:
    """This package as a ZIP, the same byte for byte wherever it is installed."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as files:
        for path in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.bash")]):
            name = path.relative_to(_PACKAGE.parent).as_posix()
            files.writestr(zipfile.ZipInfo(name), path.read_bytes())
    return data.getvalue()


@cache
def digest() -> Digest:
    return digest_of(archive())


def requirements() -> list[str]:
    """The libraries that it needs, and theirs, at the versions that are installed here."""
    from importlib.metadata import distribution

    from packaging.requirements import Requirement

    pinned: dict[str, str] = {}
    for name in (waiting := list(_NEEDED)):
        if (found := distribution(name)).name not in pinned:
            pinned[found.name] = f"{found.name}=={found.version}"
            needs = map(Requirement, found.requires or ())
            waiting += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return sorted(pinned.values())
