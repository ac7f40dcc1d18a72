"""Finds the table in a text: its delimiter, its header, and the rows that belong to it."""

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
"""The characters that are trimmed from both ends of a cell."""
DELIMITERS = ",;\t|"

_SAMPLED_ROWS = 1000
_SAMPLED_CELLS = 200_000
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\r?\n')


class Layout:
    """The dialect, header and rows of a UTF-8 file. Rows are numbered by line, or as in a sheet."""

    def __init__(
        self, path: str, suffix: str, context: ImportContext, *, is_workbook: bool = False
    ) -> None:
        self.path = path
        self.is_workbook = is_workbook
        self._options = context.options
        self._skipped = context.options.skipped()
        self.usual_delimiter = "," if suffix == "csv" or is_workbook else "\t"
        self.dialect = CSV if is_workbook else self._sniff_dialect()
        start = list(_take_sample(self._rows_near_header(self.dialect)))
        if any("\0" in cell for _, cells in start for cell in cells):
            remedy = "if it is UTF-16 with no byte-order mark, pass `--encoding utf-16-le`"
            raise ContentError("it holds NUL bytes, which no text does", remedy)
        self.header_line, self.header = self._find_header(start)
        self.titles = [row for row in start if row[0] < self.header_line]
        """The rows above the header."""
        self.has_row_names = self._has_row_names([c for at, c in start if at > self.header_line])
        if self.has_row_names:
            self.header.insert(0, "")
        if len(self.header) > MAX_COLUMNS:
            cause = f"a table may have {MAX_COLUMNS:,} columns, and it has {len(self.header):,}"
            raise line_error(self.header_line or 1, cause)
        self.left_out: Counter[str] = Counter()
        """The number of rows that the last call of `rows` left out, by reason."""

    @property
    def is_regular(self) -> bool:
        """Tell whether each line under the header is a row, as far as the sample shows."""
        if self.is_workbook or self._skipped or self.left_out or len(self.header) == 1:
            return False
        with open_text(self.path) as text:
            lines = islice(lines_of(text), max(self.header_line, 1))
            return bool(self.header_line) and not any(
                line.endswith("\r") or line.count('"') % 2 for line in lines
            )

    @property
    def has_spaced_header(self) -> bool:
        """Tell whether a space follows a delimiter in the header's line, as it does in prose."""
        with open_text(self.path) as text:
            line = next(islice(lines_of(text), self.header_line - 1, None), "")
        return f"{self.dialect.delimiter} " in line and not self.is_workbook

    def sample(self) -> list[Row]:
        """Return the first rows, of which there are fewer if they are wide."""
        return list(_take_sample(self.rows()))

    def rows(self) -> Iterator[Row]:
        """Yield the rows under the header, each with a trimmed cell for every column."""
        options = self._options
        width = len(self.header)
        self.left_out = Counter()
        follows_gap = False
        footer: tuple[int, str] | None = None
        for line, cells in self._all_rows():
            if line <= self.header_line:
                continue
            if not (any(cells) or (width == len(cells) == 1 and not self.is_workbook)):
                self.left_out["empty row"] += 1
                follows_gap = True
                continue
            if cells[:width] == self.header and any(self.header) and width > 1:
                if not options.drop_repeated_headers:
                    remedy = "pass `--drop-repeated-headers`, if several files were joined"
                    raise line_error(line, "the header comes again", remedy)
                self.left_out["repeated header"] += 1
                continue
            is_footnote = width > 2 and (follows_gap or footer) and not any(cells[1:])
            footer = (footer or (line, cells[0])) if is_footnote else None
            follows_gap = False
            if len(cells) != width:
                cells = self._fit_to_width(line, cells)
            yield line, cells
        if footer and not options.pad_rows:
            cause = f"{quoted(footer[1])} looks like a note under the table"
            remedy = (
                f"leave it out with `--skip {footer[0]}-`, or keep it as a row with `--pad-rows`"
            )
            raise line_error(footer[0], cause, remedy)

    def line_of(self, index: int, texts: set[str], *, is_last: bool = False) -> int:
        """Return the first or last line at which the column holds one of the texts, or else 0."""
        lines = (line for line, cells in self.rows() if cells[index] in texts)
        return max(lines, default=0) if is_last else next(lines, 0)

    def describe(self) -> Iterator[str]:
        """Yield a note for each thing about the layout that the publisher may not expect."""
        if self.dialect.delimiter != self.usual_delimiter and len(self.header) > 1:
            yield f"its cells are separated by {quoted(self.dialect.delimiter)}"
        if titles := [quoted(" ".join(filter(None, cells))) for _, cells in self.titles]:
            yield f"the header is line {self.header_line}; left out {first_few(titles, 3)} above it"
        if self.has_row_names:
            yield "the header is one cell short, as R writes it over the names of rows"
        yield from (f"left out {counted(n, reason)}" for reason, n in self.left_out.items())

    def _fit_to_width(self, line: int, cells: list[str]) -> list[str]:
        """Give a row one cell for each column, or raise `ContentError` if that is not safe."""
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

    def _all_rows(self, dialect: Dialect | None = None) -> Iterator[Row]:
        dialect = dialect or self.dialect
        with open_text(self.path) as text:
            rows = dialect.rows(text, is_padded=dialect.has_quotes and dialect.delimiter != " ")
            for number, (line, cells) in enumerate(rows, 1):
                line = number if self.is_workbook else line
                if not (self._skipped and any(line in lines for lines in self._skipped)):
                    yield line, [cell.strip(PADDING) for cell in cells]

    def _rows_near_header(self, dialect: Dialect, above: int = 100) -> Iterator[Row]:
        """Yield the rows that are not empty, from a little above any line that `--header` names."""
        first = (self._options.header or 0) - above
        return (
            (line, cells) for line, cells in self._all_rows(dialect) if line >= first and any(cells)
        )

    def _has_row_names(self, rows: list[list[str]]) -> bool:
        """Tell whether each row starts with a name that the header has no cell for.

        Between commas, an extra cell is more likely to come from a cell that lacks its quotes.
        """
        return (
            self.dialect.delimiter in "\t "
            and {len(cells) for cells in rows} == {len(self.header) + 1}
            and any(cells[-1] for cells in rows)
            and len({cells[0] for cells in rows}) == len(rows) > 1
        )

    def _sniff_dialect(self) -> Dialect:
        with open_text(self.path) as text:
            declared = _DECLARED_DELIMITER.fullmatch(text.readline(12))
        chosen = self._options.separator
        if declared:
            self._skipped.append(range(1, 2))
            chosen = chosen or declared[1]
        # The usual delimiter comes first, so that it wins a tie.
        delimiters = [chosen] if chosen else dict.fromkeys(self.usual_delimiter + DELIMITERS)
        dialect = max(map(Dialect, delimiters), key=self._consistency)
        return Dialect("\t", self._tsv_has_quotes()) if dialect.delimiter == "\t" else dialect

    def _tsv_has_quotes(self) -> bool:
        """Tell whether quotes enclose cells, as spreadsheets mean them, or are ordinary text."""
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
        # Lines within one cell have unequal tabs. Equal ones are rows, as with ditto marks.
        with open_text(self.path) as text:
            tabs = {line.count("\t") for line in lines_of(text) if "\t" in line or '"' in line}
        return len(tabs) > 1 or tabs == {0}

    def _consistency(self, dialect: Dialect) -> float:
        """Return the share of the first rows that have the usual width, or 0 if that width is 1."""
        rows: list[Row] = []
        try:
            start = self._rows_near_header(dialect, above=0)
            rows += islice((row for row in start if not row[1][0].startswith("##")), 50)
        except QuoteError:
            with suppress(QuoteError):
                return self._consistency(Dialect(dialect.delimiter, has_quotes=False)) * 0.9
        widths = [len(cells) for _, cells in rows]
        usual = median_high(widths[len(widths) // 2 :] or [0])
        is_titled = usual > 1 and widths[0] != usual
        if is_titled and widths.count(usual) == 1:  # It is one cell that holds the character.
            return 0
        penalty = 0.5 if is_titled else 0
        return (widths.count(usual) - penalty) / len(widths) if usual > 1 else 0

    def _find_header(self, start: list[Row]) -> tuple[int, list[str]]:
        """Return the line and cells of the first row that is neither a title nor a comment."""
        if not start:
            raise ContentError("it is empty", "a table has at least a header")
        later = [cells for _, cells in start[len(start) // 2 :]]
        width = median_high(map(_filled_width, later))
        margin = min(next(i for i, cell in enumerate(cells) if cell) for cells in later)
        if (wanted := self._options.header) == 0:
            return 0, [""] * max(len(cells) for _, cells in start)
        usual_length = median_high(map(len, later))
        for line, cells in start:
            is_narrow = 2 * sum(map(bool, cells)) <= width - margin and _filled_width(cells) < width
            # A header may start with `#` too, and a workbook's rows may differ in length.
            is_uneven = len(cells) != usual_length and not self.is_workbook
            is_comment = cells[0].startswith("#") and (
                is_uneven or (cells[0].startswith(("# ", "##")) and _filled_width(cells) < width)
            )
            if line == wanted or not (wanted or is_narrow or is_comment):
                if not self.is_workbook:
                    return line, list(cells)
                widest = max(len(row) for at, row in start if at >= line)
                return line, cells + [""] * (widest - len(cells))
        remedy = "`--header` takes the number of the line that names the columns"
        raise line_error(wanted or 1, "there is no header here", remedy)


def _filled_width(cells: list[str]) -> int:
    """Return the number of cells up to the last one that is not empty."""
    return max((index for index, cell in enumerate(cells, 1) if cell), default=0)


def _take_sample(rows: Iterator[Row]) -> Iterator[Row]:
    budget = _SAMPLED_CELLS
    for count, row in enumerate(islice(rows, _SAMPLED_ROWS)):
        yield row
        budget -= len(row[1]) + sum(map(len, row[1])) // 100
        if budget < 0 and count > 10:
            return
