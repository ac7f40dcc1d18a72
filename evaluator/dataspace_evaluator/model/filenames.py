"""The suffixes and whole names that files carry, which tell programs what format a file is in."""

import os
import re
from typing import Annotated
from urllib.parse import unquote

from msgspec import Meta

from ..core.errors import RunError
from .refinements import Format

MAX_NAME_BYTES = 255
GZIP_SIGNATURE = b"\x1f\x8b"

Suffix = Annotated[str, Meta(pattern=r"\A(\.[A-Za-z0-9]{1,16}){0,6}\Z")]
"""A file's suffix, which has no character that a shell, a URL or a header treats specially."""
Name = Annotated[str, Meta(pattern=r"\A(?!\.\.?\Z)[^/\x00-\x1f\x7f]{0,255}\Z")]

_CONTAINERS = (
    "gz|bgz|bz2|xz|zst|zstd|lz4|lzma|lz|lzo|br|sz|z|zip|7z"  # Compression
    "|tbi|csi|bai|crai|fai|gzi|idx|md5|sha256|gpg"  # Indexes, checksums and encryption
)
_QUALIFIERS = "ome|g|dscalar|dlabel|dtseries|dconn"
_PART = r"\.(?![0-9]+(?![^.]))[a-z0-9]{1,16}"
_SUFFIX = re.compile(
    rf"(?<=[^/])(?:\.(?:{_QUALIFIERS}))?{_PART}(?:\.(?:{_CONTAINERS})){{0,4}}\Z".encode(),
    re.IGNORECASE,
)
_SUFFIXES_OF_FORMATS: dict[Format, str] = {
    "csv": r"\.csv",
    "tsv": r"\.tsv",
    "parquet": r"\.parquet",
    "json": r"\.([a-z]*json|ipynb)",
    "fastq": r"\.(fastq|fq)(\.b?gz)?",
    "bam": r"\.bam",
}


def suffix_of(path: bytes) -> str:
    """Return the last extension of a path, with those that it wraps, as in `.vcf.gz.tbi`.

    Digits alone, as in `v1.2`, are no extension, and neither is a name such as `.bashrc`.
    """
    match = _SUFFIX.search(path, path.rfind(b"/") + 1)
    return match[0].decode() if match and match.start() else ""


def suffix_of_url(url: bytes) -> str:
    """Return the suffix of a path or URL. The host and query of a web address are left out."""
    if url.startswith((b"http://", b"https://")):
        address = re.split(rb"[?#]", url, maxsplit=1)[0]
        url = os.fsencode(unquote(b"/".join(address.split(b"/")[3:])))
    return suffix_of(url)


def suffix_of_format(format: Format, *, is_gzipped: bool = False) -> str:
    return f".{format}.gz" if is_gzipped else f".{format}"


def is_suffix_of_format(suffix: str, format: Format) -> bool:
    return bool(re.fullmatch(_SUFFIXES_OF_FORMATS[format], suffix, re.IGNORECASE))


def may_be_gzipped(format: Format) -> bool:
    """Return whether only a file's bytes can tell which suffix this format gives it."""
    return format == "fastq"


def parse_name(text: bytes) -> str:
    """Return the text as a file's whole name, or raise RunError if it cannot be one."""
    name = os.fsdecode(text)
    if name in ("", ".", "..") or "/" in name or not name.isprintable():
        remedy = "give one name with no `/` or control character, such as `ref.fa`"
        raise RunError(f"{name[:80]!r} cannot be the name of a file", remedy)
    if len(text) > MAX_NAME_BYTES:
        raise RunError(f"the name {name[:40]!r}... is longer than {MAX_NAME_BYTES} bytes")
    return name
