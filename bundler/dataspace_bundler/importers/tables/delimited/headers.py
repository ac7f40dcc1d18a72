"""Names a table's columns, and refuses a header that may be data, a title or another table's."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count, islice, pairwise

from dataspace_evaluator.core.diagnostics import choose_from
from dataspace_evaluator.core.errors import ContentError
from dataspace_evaluator.formats.dialects import Row
from dataspace_evaluator.formats.errors import line_error, quoted

from ..context import ImportContext
from .layout import Layout
from .type_inference.parsers import NULL_MARKERS, looks_typed

_DIGITS = re.compile("[0-9]+")
_ADDRESS = re.compile(r"\S+@\S+\.\S+|[a-z0-9]+://\S+")
_COUNT = re.compile("[0-9]{1,9}")
_PERIOD = re.compile(r"(?:19|20|21)[0-9]{2}(?:-[0-9]{2}-[0-9]{2})?|[0-9]+[/.][0-9]+[/.][0-9]{2,4}")
_MEASUREMENT = re.compile(r"[0-9<>]|(?:ND|n\.d\.|BDL|BLQ|LOD|Undetermined)$")
"""The texts that a laboratory writes in place of a number."""


def name_columns(layout: Layout, kept: Sequence[int], context: ImportContext) -> list[str]:
    """Return distinct names for the columns at the `kept` indexes. A schema fills in any gaps."""
    declared = list(context.expected) if context.has_schema else []
    given = [" ".join(layout.header[index].split()) for index in kept]
    counts = Counter(given)
    names: dict[str, None] = {}
    for place, name in enumerate(given):
        is_blank_or_repeated = not name or counts[name] > 1
        if place < len(declared):
            if name != declared[place] and not is_blank_or_repeated:
                cause = f"column {place + 1} is {quoted(name)}, and not {quoted(declared[place])}"
                remedy = "`--schema` names the first columns, in their order"
                raise line_error(layout.header_line, cause, remedy)
            name = declared[place]
        elif not name or name in names:
            if name and not context.options.number_repeated_names:
                remedy = "rename one, name them with `--schema`, or pass `--number-repeated-names`"
                raise line_error(layout.header_line, f"the name {quoted(name)} is repeated", remedy)
            name = next(
                n for n in _generated_names(name, place) if n not in names and n not in counts
            )
            if layout.header_line:
                context.notes.append(f"named column {place + 1} {quoted(name)}")
        names[name] = None
    if len(declared) > len(given):
        raise ContentError(
            f"it lacks the column {quoted(declared[len(given)])}, which `--schema` names"
        )
    if unknown := sorted(context.typed_columns - names.keys()):
        cause = f"it lacks the column {quoted(unknown[0])}, which `--types` names"
        raise ContentError(cause, choose_from(unknown[0], names, "columns"))
    return list(names)


def _generated_names(name: str, place: int) -> Iterable[str]:
    return (f"{name}_{n + 2}" if name else f"column{place + 1}{'_' * n}" for n in count())


def require_plausible_header(layout: Layout, sample: list[Row], context: ImportContext) -> None:
    """Raise `ContentError` if the line that was taken for the header may not be it.

    The wrong line would lose a row, or make every column a string.
    """
    if context.options.header is not None:
        return
    line, header = layout.header_line, layout.header
    keep = f"`--header {line}` if it is right as it stands"
    typed = _typed_columns(sample[1:] or sample)
    names = _non_null(header, typed)
    is_known = any(name in context.expected for name in header)
    is_like_data = bool(names) and all(map(looks_typed, names)) and not is_known
    if is_like_data or not typed:
        _require_several_columns(layout, context, is_like_data=is_like_data)
    if not is_known:
        _require_no_table_above(layout)
    if not (is_known or names):  # No word above a column of numbers shows it to be the header.
        _require_clear_titles(layout, sample)
        if cell := _name_like_its_cells(header, sample, typed):
            remedy = f"pass `--header 0` if there is no header, or {keep}"
            raise line_error(line, f"the header looks like data: {quoted(cell)}", remedy)
    if not sample:
        return
    if is_like_data and _are_labels(layout, names, typed):
        context.notes.append(f"took line {line} for the header; `--header 0` makes it a row")
    elif is_like_data:
        above = "".join(f", `--header {at}` if that is it" for at, _ in layout.titles[-1:])
        remedy = f"pass `--header 0` if there is no header{above}, or {keep}"
        raise line_error(line, f"the header looks like data: {quoted(names[0])}", remedy)
    words = _non_null(sample[0][1], typed)
    if _are_words(words) and len(sample) > 2 and not (is_known and len(words) == 1):
        second = sample[0][0]
        remedy = f"pass `--header {second}` if it is the header, `--skip {second}`"
        remedy += f" if it holds units, or {keep}"
        raise line_error(second, f"it has {quoted(words[0])} above numbers or dates", remedy)
    if not is_known and (later := _header_after_gap(sample)):
        remedy = f"pass `--header {later}` for the table under it, `--skip {later}-`"
        remedy += f" for the one above, or {keep}"
        raise line_error(later, "it looks like the header of another table", remedy)


def _require_several_columns(layout: Layout, context: ImportContext, *, is_like_data: bool) -> None:
    """Refuse a single column whose cells hold a delimiter, which looks like a titled table."""
    delimiter = layout.dialect.delimiter
    titles = [cells for _, cells in layout.titles]
    if not titles or any(len(cells) > 1 for cells in titles) or _titles_are_set_apart(layout):
        return
    is_doubtful = is_like_data or delimiter != layout.usual_delimiter
    if is_doubtful and not (layout.is_workbook or context.options.delimiter):
        other = "," if delimiter == "\t" else "tab"
        remedy = f"pass `--header {layout.header_line}` if it is a title,"
        remedy += f" or `--delimiter {other}` if it is the header"
        cause = "this may be a title, or the name of the only column"
        raise line_error(layout.titles[0][0], cause, remedy)


def _titles_are_set_apart(layout: Layout) -> bool:
    """Tell whether the lines above the header are comments, or a title before an empty line."""
    titles = [(line, cells) for line, cells in layout.titles if not cells[0].startswith("#")]
    if not titles:
        return True
    is_list = len(titles) > 1 and not any(" " in " ".join(cells).strip() for _, cells in titles)
    return len(titles) <= 2 and not is_list and titles[-1][0] + 1 < layout.header_line


def _require_clear_titles(layout: Layout, sample: list[Row]) -> None:
    """Above a table of text, leave out only what cannot well be its header and its first rows."""
    if _titles_are_set_apart(layout):
        return
    titles = [(line, " ".join(cells).strip()) for line, cells in layout.titles]
    has_gap = titles[-1][0] + 1 < layout.header_line
    are_phrases = all(" " in text for _, text in titles) and (has_gap or len(titles) <= 2)
    may_be_header = layout.has_spaced_header or any(_may_be_names(c) for _, c in layout.titles)
    if are_phrases and len(sample) > 1 and (has_gap or not may_be_header):
        return
    first, text = titles[0]
    remedy = f"pass `--header {layout.header_line}` if it is a title, or `--header {first}`"
    if not layout.is_workbook and len(layout.titles[0][1]) == 1:
        other = "," if layout.dialect.delimiter == "\t" else "tab"
        remedy += f" and `--delimiter {other}`"
    cause = f"{quoted(text)} may be a title, or the header"
    raise line_error(first, cause, f"{remedy} if it is the header")


def _may_be_names(cells: list[str]) -> bool:
    """Tell whether a line is unlike a title, which is one capitalized cell or has a detail."""
    words = list(filter(None, cells))
    if words[0].startswith("#") or any(":" in word or _DIGITS.search(word) for word in words):
        return False
    return len(words) > 1 or words[0][0].islower()


def _require_no_table_above(layout: Layout) -> None:
    """Refuse to leave out lines that are a narrower table: a name, and numbers under it."""
    titles = [(line, cells) for line, cells in layout.titles if not cells[0].startswith("#")]
    for place, (line, names) in enumerate(titles[:2]):
        rows = [
            (at, (cells + [""] * len(names))[: len(names)]) for at, cells in titles[place + 1 :]
        ]
        typed = [index for index, cells in _typed_columns(rows).items() if len(cells) > 1]
        if _are_words(_non_null(names, typed)):
            remedy = f"pass `--header {layout.header_line}` to leave it out, or"
            remedy += f" `--header {line} --skip {layout.header_line}-` to read it"
            raise line_error(line, "it looks like the header of another table", remedy)


def _name_like_its_cells(
    header: list[str], sample: list[Row], typed: dict[int, list[str]]
) -> str | None:
    """Find a name that is a null marker above numbers, or is like the cells under it."""
    for index, name in enumerate(header):
        if index in typed and name in NULL_MARKERS:
            return name
        under = _non_null([cells[index] for _, cells in sample], range(len(sample)))
        # A list of columns may have one row for `name`, but only categories come many times.
        is_category = name in under and 2 * len(set(under)) <= len(under) + 1 and len(under) > 2
        if is_category or (len(under) > 1 and all(_shape(c) == _shape(name) for c in under[:50])):
            return name
    return None


def _shape(cell: str) -> str:
    """Return what `S1` shares with `S10`, `9:15` with `10:30`, and one address with another."""
    return "@" if _ADDRESS.fullmatch(cell) else _DIGITS.sub("0", cell)


def _header_after_gap(sample: list[Row]) -> int | None:
    """Find a second header after an empty line, as when an instrument lists its settings first."""
    gaps = (n for n in range(1, len(sample)) if sample[n][0] > sample[n - 1][0] + 1)
    for place in islice(gaps, 20):
        line, cells = sample[place]
        words = _non_null(cells, _typed_columns(sample[place + 1 :]))
        if len(words) > 1 and _are_words(words):
            return line
    return None


def _typed_columns(rows: list[Row]) -> dict[int, list[str]]:
    """Return the first values of each column in which they are all numbers, dates or the like."""
    columns = zip(*(cells for _, cells in rows[:50]), strict=True)
    values = (_non_null(column, range(len(column))) for column in columns)
    return {i: cells for i, cells in enumerate(values) if cells and all(map(looks_typed, cells))}


def _non_null(cells: Sequence[str], indexes: Iterable[int]) -> list[str]:
    return [cells[i] for i in indexes if cells[i] and cells[i] not in NULL_MARKERS]


def _are_words(cells: list[str]) -> bool:
    return bool(cells) and not any(looks_typed(c) or _MEASUREMENT.match(c) for c in cells)


def _are_labels(layout: Layout, names: list[str], typed: dict[int, list[str]]) -> bool:
    """Tell whether numeric names are years, days, wavelengths or a count, as a wide table has."""
    if len(set(names)) < len(names):
        return False
    under = [cell for index, cells in typed.items() if layout.header[index] for cell in cells]
    if all(map(_PERIOD.fullmatch, names)):
        # One year alone may be a count that happens to be near 2,000.
        is_lone = len(names) == 1 and all(map(_COUNT.fullmatch, under))
        return not (is_lone or any(map(_PERIOD.fullmatch, under)))
    may_be_under_header = any(any(cells[1:]) for _, cells in layout.titles[-1:])
    if may_be_under_header or not all(map(_COUNT.fullmatch, names)):
        return False
    numbers = list(map(int, names))
    if numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(names))):
        return len(names) > 3 or not layout.header[0]
    steps = {after - before for before, after in pairwise(numbers)}
    return len(names) > 2 and len(steps) == 1 and not any(map(_COUNT.fullmatch, under))
