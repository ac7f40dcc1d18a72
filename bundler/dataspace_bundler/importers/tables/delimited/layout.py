"""Finding the table in a text: its delimiter, its header, and the rows that belong to it."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from statistics import median_high

from dataspace_evaluator.core.diagnostics import counted, first_few
from dataspace_evaluator.core.errors import ContentError
from dataspace_evaluator.formats.delimited import ragged_row_error
from dataspace_evaluator.formats.dialects import CSV, Dialect, QuoteError, Row, lines_of, open_text
from dataspace_evaluator.formats.errors import line_error, quoted
from dataspace_evaluator.model.refinements import MAX_COLUMNS

from ..context import ImportContext

PADDING = " \t\xa0\ufeff"
DELIMITERS = ",;\t|"

_SAMPLED_ROWS, _SAMPLED_CELLS = 1000, 200_000
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\r?\n')


class Layout:
    """Its rows are numbered by line, or for a workbook by row."""

    def __init__(
        self, path: str, suffix: str, work: ImportContext, *, is_workbook: bool = False
    ) -> None:
        self.path, self.is_workbook = path, is_workbook
        self._work, self._options = work, work.options
        self._skipped = work.options.skipped()
        self.usual_delimiter = "," if suffix == "csv" or is_workbook else "\t"
        self.dialect = CSV if is_workbook else self._sniff()
        start = list(_some(self._from_near_header(self.dialect)))
        if any("\0" in cell for _, cells in start for cell in cells):
            remedy = "if it is UTF-16 with no byte-order mark, pass `--encoding utf-16-le`"
            raise ContentError("it holds NUL bytes, which no text does", remedy)
        self.header_line, self.header = self._find_header(start)
        self.titles = [row for row in start if row[0] < self.header_line]
        self.has_row_names = self._has_row_names([c for at, c in start if at > self.header_line])
        if self.has_row_names:
            self.header.insert(0, "")
        if len(self.header) > MAX_COLUMNS:
            cause = f"a table may have {MAX_COLUMNS:,} columns, and it has {len(self.header):,}"
            raise line_error(self.header_line or 1, cause)
        self.left_out: Counter[str] = Counter()
        """Of the rows that were last read, by reason."""

    @property
    def is_plain(self) -> bool:
        """Whether, as far as its sample shows, each line under the header is one of its rows."""
        if self.is_workbook or self._skipped or self.left_out or len(self.header) == 1:
            return False
        with open_text(self.path) as text:
            lines = islice(lines_of(text), max(self.header_line, 1))
            return bool(self.header_line) and not any(
                line.endswith("\r") or line.count('"') % 2 for line in lines
            )

    @property
    def has_spaced_header(self) -> bool:
        """Whether a space follows a delimiter in the header's line, as it does in prose."""
        with open_text(self.path) as text:
            line = next(islice(lines_of(text), self.header_line - 1, None), "")
        return f"{self.dialect.delimiter} " in line and not self.is_workbook

    def sample(self) -> list[Row]:
        return list(_some(self.rows()))

    def rows(self) -> Iterator[Row]:
        """With a trimmed cell for each column."""
        options, width = self._options, len(self.header)
        self.left_out, gap, footer = Counter(), False, None
        for line, cells in self._all():
            if line <= self.header_line:
                continue
            if not (any(cells) or (width == len(cells) == 1 and not self.is_workbook)):
                self.left_out["empty row"] += 1
                gap = True
                continue
            if cells[:width] == self.header and any(self.header) and width > 1:
                if not options.drop_repeated_headers:
                    remedy = "pass `--drop-repeated-headers`, if several files were joined"
                    raise line_error(line, "the header comes again", remedy)
                self.left_out["repeated header"] += 1
                continue
            is_remark = width > 2 and (gap or footer) and not any(cells[1:])
            footer, gap = (footer or (line, cells[0])) if is_remark else None, False
            if len(cells) != width:
                cells = self._fitted(line, cells)
            yield line, cells
        if footer and not options.pad_rows:
            cause = f"{quoted(footer[1])} looks like a note under the table"
            remedy = (
                f"leave it out with `--skip {footer[0]}-`, or keep it as a row with `--pad-rows`"
            )
            raise line_error(footer[0], cause, remedy)

    def line_of(self, index: int, texts: set[str], *, is_last: bool = False) -> int:
        """The first, or last, at which that column holds one of these."""
        lines = (line for line, cells in self.rows() if cells[index] in texts)
        return max(lines, default=0) if is_last else next(lines, 0)

    def describe(self) -> Iterator[str]:
        if self.dialect.delimiter != self.usual_delimiter and len(self.header) > 1:
            yield f"its cells are separated by {quoted(self.dialect.delimiter)}"
        if titles := [quoted(" ".join(filter(None, cells))) for _, cells in self.titles]:
            yield f"the header is line {self.header_line}; left out {first_few(titles, 3)} above it"
        if self.has_row_names:
            yield "the header is one cell short, as R writes it over the names of rows"
        yield from (f"left out {counted(n, reason)}" for reason, n in self.left_out.items())

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        width, skip = len(self.header), f"leave the line out with `--skip {line}`"
        if any(cells[width:]):
            fix = f"quote each cell that holds {quoted(self.dialect.delimiter)}"
            fix = "name its column" if self.is_workbook else fix
            remedy = f"{fix}, {skip}, or pass `--header {line}` if it is the header"
            raise ragged_row_error(line, len(cells), width, remedy)
        if len(cells) < width and not (self._options.pad_rows or self.is_workbook):
            remedy = f"pass `--pad-rows` if its last cells are missing, or {skip}"
            raise ragged_row_error(line, len(cells), width, remedy)
        return (cells + [""] * width)[:width]

    def _all(self, dialect: Dialect | None = None) -> Iterator[Row]:
        dialect = dialect or self.dialect
        with open_text(self.path) as text:
            rows = dialect.rows(text, is_padded=dialect.has_quotes and dialect.delimiter != " ")
            for number, (line, cells) in enumerate(rows, 1):
                line = number if self.is_workbook else line
                if not (self._skipped and any(line in lines for lines in self._skipped)):
                    yield line, [cell.strip(PADDING) for cell in cells]

    def _from_near_header(self, dialect: Dialect, above: int = 100) -> Iterator[Row]:
        """The rows that are not empty. `--header` may name a line far down."""
        first = (self._options.header or 0) - above
        return ((line, cells) for line, cells in self._all(dialect) if line >= first and any(cells))

    def _has_row_names(self, rows: list[list[str]]) -> bool:
        """Between commas, a cell too many is more likely to be one that lacks its quotes."""
        return (
            self.dialect.delimiter in "\t "
            and {len(cells) for cells in rows} == {len(self.header) + 1}
            and any(cells[-1] for cells in rows)
            and len({cells[0] for cells in rows}) == len(rows) > 1
        )

    def _sniff(self) -> Dialect:
        with open_text(self.path) as text:
            declared = _DECLARED_DELIMITER.fullmatch(text.readline(12))
        self._skipped += [range(1, 2)] * bool(declared)
        chosen = self._options.separator or (declared and declared[1])
        # The first of equals wins.
        delimiters = [chosen] if chosen else dict.fromkeys(self.usual_delimiter + DELIMITERS)
        dialect = max(map(Dialect, delimiters), key=self._evenness)
        return Dialect("\t", self._quotes_between_tabs()) if dialect.delimiter == "\t" else dialect

    def _quotes_between_tabs(self) -> bool:
        """A spreadsheet quotes cells between tabs, and most other programs mean a quote as such."""
        with open(self.path, "rb") as stream:
            if not any(b'"' in part for part in iter(lambda: stream.read(1 << 20), b"")):
                return False
        try:
            with open_text(self.path) as text:
                rows = Dialect("\t").rows(text, is_padded=True)
                joins_lines = sum("\n" in "".join(cells) for _, cells in rows)
        except QuoteError:
            return False
        if not joins_lines:
            return True
        # Cells of several lines would leave those uneven. Even ones are rows, as with ditto marks.
        with open_text(self.path) as text:
            tabs = {line.count("\t") for line in lines_of(text) if "\t" in line or '"' in line}
        return len(tabs) > 1 or tabs == {0}

    def _evenness(self, dialect: Dialect) -> float:
        """The share of its first rows that have the usual number of cells, if that is several."""
        rows: list[Row] = []
        try:
            start = self._from_near_header(dialect, above=0)
            rows += islice((row for row in start if not row[1][0].startswith("##")), 50)
        except QuoteError:
            with suppress(QuoteError):
                return self._evenness(Dialect(dialect.delimiter, has_quotes=False)) * 0.9
        widths = [len(cells) for _, cells in rows]
        usual = median_high(widths[len(widths) // 2 :] or [0])
        is_titled = usual > 1 and widths[0] != usual
        if is_titled and widths.count(usual) == 1:  # It is one cell that holds the character.
            return 0
        return (widths.count(usual) - 0.5 * is_titled) / len(widths) if usual > 1 else 0

    def _find_header(self, start: list[Row]) -> tuple[int, list[str]]:
        if not start:
            raise ContentError("it is empty", "a table has at least a header")
        later = [cells for _, cells in start[len(start) // 2 :]]
        width = median_high(map(_extent, later))
        margin = min(next(i for i, cell in enumerate(cells) if cell) for cells in later)
        if (wanted := self._options.header) == 0:
            return 0, [""] * max(len(cells) for _, cells in start)
        usual_length = median_high(map(len, later))
        for line, cells in start:
            is_narrow = 2 * sum(map(bool, cells)) <= width - margin and _extent(cells) < width
            # A header may start with `#` too, and a workbook's rows may differ in length.
            is_uneven = len(cells) != usual_length and not self.is_workbook
            is_comment = cells[0].startswith("#") and (
                is_uneven or (cells[0].startswith(("# ", "##")) and _extent(cells) < width)
            )
            if line == wanted or not (wanted or is_narrow or is_comment):
                widest = max(len(row) for at, row in start if at >= line) * self.is_workbook
                return line, cells + [""] * (widest - len(cells))
        remedy = "`--header` takes the number of the line that names the columns"
        raise line_error(wanted or 1, "there is no header here", remedy)


def _extent(cells: list[str]) -> int:
    return max((index for index, cell in enumerate(cells, 1) if cell), default=0)


def _some(rows: Iterator[Row]) -> Iterator[Row]:
    budget = _SAMPLED_CELLS
    for count, row in enumerate(islice(rows, _SAMPLED_ROWS)):
        yield row
        if (budget := budget - len(row[1]) - sum(map(len, row[1])) // 100) < 0 and count > 10:
            return
