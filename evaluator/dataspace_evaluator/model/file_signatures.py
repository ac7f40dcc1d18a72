"""A check that a file is not saved under the suffix of another format."""

import os
import re

from ..core.errors import RunError
from .filenames import suffix_of

SIGNATURE_SIZE = 16
"""The number of bytes at the start of a file that are needed to tell its format."""

_FORMATS: dict[str, tuple[bytes, str]] = {
    # Each format has the pattern that its files start with, if any, and its extensions.
    "PNG": (rb"\x89PNG\r\n", "png"),
    "JPEG": (rb"\xff\xd8\xff", "jpg jpeg"),
    "GIF": (rb"GIF8[79]a", "gif"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "tif tiff"),
    "WebP": (rb"RIFF....WEBP", "webp"),
    "PDF": (rb"%PDF-[12]\.", "pdf"),
    "Parquet": (rb"PAR1\x15", "parquet pq"),
    "gzip": (rb"\x1f\x8b\x08", "gz bgz tgz bam"),
    "CRAM": (rb"CRAM[\x01-\x04]", "cram"),
    "bzip2": (rb"BZh[1-9]1AY&SY", "bz2"),
    "xz": (rb"\xfd7zXZ\0", "xz"),
    "Zstandard": (rb"\x28\xb5\x2f\xfd", "zst"),
    "ZIP": (rb"PK\x03\x04", "zip xlsx"),
    "CSV": (b"", "csv"),
    "TSV": (b"", "tsv"),
    "JSON": (b"", "json"),
    "SVG": (b"", "svg"),
    "FASTQ": (b"", "fastq fq"),
    "FASTA": (b"", "fasta fa fna"),
    "SAM": (b"", "sam"),
    "VCF": (b"", "vcf"),
    "tar": (b"", "tar"),
}
_BY_EXTENSION = {
    extension: format for format, (_, names) in _FORMATS.items() for extension in names.split()
}


def require_same_format(suffix: str, start: bytes, path: bytes) -> None:
    """Refuse a path whose suffix is of one known format, for a file that is of another.

    The file's format is told by its first bytes, or else by its own suffix.
    """
    own = _extension(suffix)
    wanted = _extension(suffix_of(path))
    if wanted == own or wanted not in _BY_EXTENSION:
        return
    found = _format_by_signature(start) or _BY_EXTENSION.get(own)
    if found and found != _BY_EXTENSION[wanted]:
        ending = suffix if _BY_EXTENSION.get(own) == found else f".{_FORMATS[found][1].split()[0]}"
        raise RunError(
            f"this is a {found} file, and `{os.fsdecode(path)}` would say that it is not",
            f"saving converts nothing, so end the path in `{ending}`, or have the exec write"
            f' this format, with `names := ["out": "out.{wanted}"]`; `-o - > PATH` checks nothing',
        )


def _format_by_signature(start: bytes) -> str | None:
    for format, (signature, _) in _FORMATS.items():
        if signature and re.match(signature, start, re.DOTALL):
            return format
    return None


def _extension(suffix: str) -> str:
    return suffix.rpartition(".")[2].lower()
