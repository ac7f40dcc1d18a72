"""The options by which a publisher says how to read a table, where its file is ambiguous."""

import re
from typing import Literal

from msgspec import Struct

from dataspace_evaluator.core.errors import UsageError

Kind = Literal["text", "workbook", "parquet"]

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("csv", "tsv", "tab"), "text"),
    **dict.fromkeys(("xlsx", "xlsm", "xls"), "workbook"),
    **dict.fromkeys(("parquet", "pq"), "parquet"),
}
_LINE_RANGE = re.compile(r"([0-9]{1,15})(-([0-9]{0,15}))?")


class TableOptions(Struct, frozen=True, kw_only=True):
    """The options for reading a table, each of which is a flag of `dataspace publish`."""

    raw: bool = False
    schema: str | None = None
    types: str | None = None
    """The types of some columns, wherever they are, as in `zip string?, price float?`."""
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    header: int | None = None
    """The line that names the columns, or 0 if none does."""
    skip: str = ""
    """The lines to leave out, as in `2,340-`."""
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["dmy", "mdy", "ymd", "text"] | None = None
    earliest_year: int | None = None
    """The first of the hundred years that a year of two digits may stand for."""
    missing: tuple[str, ...] | None = None
    """The null markers, which replace the default ones."""
    merged_cells: Literal["repeat", "once"] | None = None
    """Says whether a cell that is merged over several rows is in each, or only in the first."""
    pad_rows: bool = False
    drop_repeated_headers: bool = False
    number_repeated_names: bool = False

    def given(self) -> list[str]:
        """Return the flags of the options that differ from their defaults."""
        names = (n for n in self.__struct_fields__ if getattr(self, n) != getattr(DEFAULTS, n))
        return [f"--{name.replace('_', '-')}" for name in names]

    def validate(self) -> None:
        """Raise `UsageError` if an option is malformed, or conflicts with another."""
        if self.raw and (others := self.given()[1:]):
            raise UsageError(f"`--raw` reads nothing, so it cannot go with `{others[0]}`")
        if self.schema is not None and self.types is not None:
            raise UsageError("`--types` cannot go with `--schema`", "name the columns in one")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise UsageError("`--delimiter` is one character other than a quote, or `tab`")
        if self.earliest_year is not None and not 1000 <= self.earliest_year <= 9900:
            raise UsageError("`--earliest-year` is a year from 1000 to 9900, such as 1930")
        try:
            "a".encode(self.encoding or "ascii")
        except (LookupError, ValueError):
            remedy = "try `utf-8`, `utf-16`, `windows-1252` or `shift-jis`"
            raise UsageError(f"there is no encoding `{self.encoding}`", remedy) from None
        self.skipped()

    @property
    def separator(self) -> str | None:
        """Return the character that `--delimiter` stands for."""
        return "\t" if self.delimiter in ("tab", "\\t") else self.delimiter

    def skipped(self) -> list[range]:
        """Return the ranges of lines that `--skip` names."""
        found = []
        for part in filter(None, self.skip.replace(" ", "").split(",")):
            if not (lines := _LINE_RANGE.fullmatch(part)):
                raise UsageError(f"`--skip` takes lines such as `2`, `5-7` or `340-`, not `{part}`")
            last = int(lines[3] or 1 << 62) if lines[2] else int(lines[1])
            found.append(range(int(lines[1]), last + 1))
        return found


DEFAULTS = TableOptions()


def suffix_of(name: str) -> str:
    """Return a name's suffix in lower case, without its dot and ignoring `.gz` or `.bgz`."""
    _, dot, suffix = name.lower().removesuffix(".gz").removesuffix(".bgz").rpartition(".")
    return suffix if dot else ""


def kind_of_file(name: str) -> Kind | None:
    """Return the kind of table that a file's name stands for, if any."""
    return _KINDS.get(suffix_of(name))
