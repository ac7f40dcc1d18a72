"""Checks that a file has a refined type. Each format's reader is imported when it is needed."""

from typing import assert_never

from ..model.refinements import Refinement


def check(path: str, refinement: Refinement) -> None:
    """Read the whole file in bounded memory, and raise `ContentError` if it lacks the type."""
    match refinement.format:
        case "csv" | "tsv" | "parquet":
            from .tables import open_table

            open_table(path, refinement).check()
        case "json":
            from .json_syntax import check_json

            check_json(path)
        case "fastq":
            from .genomics import check_fastq

            check_fastq(path)
        case "bam":
            from .genomics import check_bam

            check_bam(path, is_sorted=refinement.is_sorted)
        case _:
            assert_never(refinement.format)
