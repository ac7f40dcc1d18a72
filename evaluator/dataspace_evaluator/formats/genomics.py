"""Checks FASTQ and BAM files."""

import gzip
import re
import zlib
from functools import partial
from itertools import zip_longest

from ..core.activity import advance
from ..core.errors import ContentError
from .errors import line_error, quoted

MAX_READ_LENGTH = 64 << 20

_BASES = re.compile(rb"[A-Za-z.*-]*")
_QUALITIES = re.compile(rb"[!-~]*")
_UNMAPPED = 1 << 32


def check_fastq(path: str) -> None:
    """Raise `ContentError` unless the file, which may be gzipped, has four valid lines a read.

    htslib is not used, since it would take FASTA too, and stop quietly at a truncated read.
    """
    line = 1
    with open(path, "rb") as plain:
        stream = gzip.GzipFile(fileobj=plain) if plain.peek(2)[:2] == b"\x1f\x8b" else plain
        lines = iter(partial(stream.readline, MAX_READ_LENGTH), b"")
        try:
            for read in zip_longest(lines, lines, lines, lines, fillvalue=b""):
                if problem := _find_fault(*read):
                    if b"".join(read).strip() or any(rest.strip() for rest in lines):
                        raise line_error(line + problem[0], problem[1], "a read is four lines")
                    return
                line += 4
                if line % 4096 == 1:
                    advance(0)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise line_error(line, "its gzip stream is damaged or cut short") from None


def _find_fault(name: bytes, bases: bytes, plus: bytes, qualities: bytes) -> tuple[int, str] | None:
    """Return the index of a read's faulty line and the cause, or None if the read is valid."""
    if not name.startswith(b"@"):
        return 0, f"a read's name starts with `@`, unlike {quoted(name.decode(errors='replace'))}"
    is_truncated = not qualities
    bases, qualities = bases.rstrip(b"\r\n"), qualities.rstrip(b"\r\n")
    if not (bases.isalpha() or _BASES.fullmatch(bases)):
        return 1, f"{quoted(bases.decode(errors='replace'))} is not a sequence"
    if is_truncated:
        return 0, "the file ends in the middle of this read"
    if not plus.startswith(b"+"):
        return 2, "the third line of a read starts with `+`"
    if len(qualities) != len(bases):
        return 3, f"the read has {len(bases):,} bases and {len(qualities):,} qualities"
    return None if _QUALITIES.fullmatch(qualities) else (3, "a quality is not from `!` to `~`")


def check_bam(path: str, *, is_sorted: bool) -> None:
    """Raise `ContentError` unless the file is a whole BAM file.

    With `is_sorted`, its records have to be in order, whatever its header says.
    """
    import pysam

    pysam.set_verbosity(0)
    number = 0
    last = (0, -1)
    try:
        with pysam.AlignmentFile(path, "rb", check_sq=False) as records:
            if not records.is_bam:
                raise ContentError(f"it is {records.format}", "convert it with `samtools view -b`")
            for number, record in enumerate(records.fetch(until_eof=True), 1):
                place = record.reference_id % _UNMAPPED, record.reference_start
                if is_sorted and place < last and record.reference_id >= 0:
                    cause = f"record {number:,} ({quoted(record.query_name or '')}) is out of order"
                    raise ContentError(cause, "sort it by coordinate, with `samtools sort`")
                last = place
                if not number % 4096:
                    advance(0)
    except (OSError, ValueError) as error:
        where = f" after record {number:,}" if number else ""
        raise ContentError(f"it is damaged, cut short or no BAM file{where} ({error})") from None
