"""What a type can say of a file's content, and when one such promise implies another."""

import json
import re
from collections.abc import Iterator
from typing import Literal, get_args

from msgspec import Struct

ColumnType = Literal["int", "float", "string", "bool", "date", "timestamp"]
Format = Literal["csv", "tsv", "parquet", "json", "fastq", "bam"]

COLUMN_TYPES: tuple[ColumnType, ...] = get_args(ColumnType)
FORMATS: tuple[Format, ...] = get_args(Format)
TABLE_FORMATS = ("csv", "tsv", "parquet")
MAX_COLUMNS = 25_000

_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


class Column(Struct, frozen=True, omit_defaults=True):
    name: str
    type: ColumnType
    is_nullable: bool = False

    @property
    def label(self) -> str:
        """Its name, as a module writes it."""
        is_word = _WORD.fullmatch(self.name) and self.name not in ("true", "false")
        return self.name if is_word else json.dumps(self.name, ensure_ascii=False)

    @property
    def type_text(self) -> str:
        return self.type + "?" * self.is_nullable

    def __str__(self) -> str:
        return f"{self.label} {self.type_text}"


class Shortfall(Struct, frozen=True):
    """A column that is not what is wanted of it. `found` is None if it is absent."""

    label: str
    found: str | None
    wanted: str


class Refinement(Struct, frozen=True, omit_defaults=True):
    format: Format
    columns: tuple[Column, ...] = ()
    """A table may have more: anywhere in Parquet, and otherwise after these."""
    is_sorted: bool = False
    """Of a BAM file: by coordinate."""

    @property
    def is_table(self) -> bool:
        return bool(self.columns) or self.format == "parquet"

    def __str__(self) -> str:
        inside = "sorted" if self.is_sorted else ", ".join(map(str, self.columns))
        return f"{self.format}{{{inside}}}" if inside else self.format

    def is_like(self, wanted: "Refinement") -> bool:
        """Whether it implies `wanted`, columns aside."""
        return self.format == wanted.format and self.is_sorted >= wanted.is_sorted

    def shortfalls(self, wanted: "Refinement") -> Iterator[Shortfall]:
        own = {column.name: (place, column) for place, column in enumerate(self.columns)}
        for place, column in enumerate(wanted.columns):
            if column.name not in own:
                yield Shortfall(column.label, None, column.type_text)
                continue
            own_place, found = own[column.name]
            if found.type != column.type or found.is_nullable > column.is_nullable:
                yield Shortfall(column.label, found.type_text, column.type_text)
            # Scripts count the columns of text.
            elif own_place != place and self.format != "parquet":
                yield Shortfall(column.label, f"column {own_place + 1}", f"column {place + 1}")

    def shared_with(self, other: "Refinement") -> "Refinement | None":
        """The most that is true of both."""
        if self.format != other.format:
            return None
        theirs = {column.name: (place, column) for place, column in enumerate(other.columns)}
        columns = []
        for place, column in enumerate(self.columns):
            their_place, twin = theirs.get(column.name, (None, None))
            is_placed = their_place == place or self.format == "parquet"
            if twin and twin.type == column.type and is_placed:
                columns.append(twin if twin.is_nullable else column)
            elif self.format != "parquet":
                break
        return Refinement(self.format, tuple(columns), self.is_sorted and other.is_sorted)
