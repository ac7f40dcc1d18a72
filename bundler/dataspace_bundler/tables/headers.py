"""Naming a table's columns, and noticing when its header is not what it seems."""

import re
from collections import Counter
from collections.abc import Sequence

from dataspace_evaluator.errors import ContentError
from dataspace_evaluator.formats.lines import Row
from dataspace_evaluator.formats.problems import at_line, quoted

from .layout import Layout
from .readings import MARKERS, looks_typed
from .work import Work


def name_columns(layout: Layout, kept: Sequence[int], work: Work) -> list[str]:
    """Of those at these indexes. A schema gives the names that the header does not."""
    stated = list(work.expected) if work.is_stated else []
    given = [" ".join(layout.header[index].split()) for index in kept]
    counts, names = Counter(given), dict[str, None]()
    for place, name in enumerate(given):
        is_unsettled = not name or counts[name] > 1
        if place < len(stated):
            if name != stated[place] and not is_unsettled:
                cause = f"column {place + 1} is {quoted(name)}, and not {quoted(stated[place])}"
                remedy = "`--schema` names the first columns, in their order"
                raise at_line(layout.header_line, cause, remedy)
            name = stated[place]
        elif not name or name in names:
            if name and not work.options.number_repeated_names:
                remedy = "rename one, name them with `--schema`, or pass `--number-repeated-names`"
                raise at_line(layout.header_line, f"the name {quoted(name)} is repeated", remedy)
            tries = (
                f"{name}_{n}" if name else f"column{place + 1}{'_' * (n - 2)}"
                for n in range(2, 1 << 20)
            )
            name = next(each for each in tries if each not in names and each not in counts)
            work.notes.extend(
                [f"named column {place + 1} {quoted(name)}"] * bool(layout.header_line)
            )
        names[name] = None
    if len(stated) > len(given):
        raise ContentError(
            f"it lacks the column {quoted(stated[len(given)])}, which `--schema` names"
        )
    return list(names)


def require_plausible(layout: Layout, sample: list[Row], work: Work) -> None:
    """Taking the wrong line for the header would lose a row, or make every column a string."""
    if work.options.header is not None or not sample:
        return
    line, header, (second_line, second) = layout.header_line, layout.header, sample[0]
    columns = zip(*(cells for _, cells in (sample[1:] or sample)[:50]), strict=True)
    filled = ({cell for cell in column if cell and cell not in MARKERS} for column in columns)
    typed = [i for i, cells in enumerate(filled) if cells and all(map(looks_typed, cells))]
    keep = f"`--header {line}` if it is right as it stands"
    named = [header[i] for i in typed if header[i] and header[i] not in MARKERS]
    is_known = any(name in work.expected for name in header)
    if named and all(map(looks_typed, named)) and not (is_known or _is_series(named)):
        remedy = f"pass `--header 0` if there is no header, or {keep}"
        raise at_line(line, f"the header looks like data: {quoted(named[0])}", remedy)
    words = [second[i] for i in typed if second[i] and second[i] not in MARKERS]
    is_wordy = words and not any(looks_typed(word) or word[0].isdigit() for word in words)
    if is_wordy and len(sample) > 2 and not (is_known and len(words) == 1):
        remedy = f"pass `--header {second_line}` if it is the header, `--skip {second_line}`"
        remedy += f" if it holds units, or {keep}"
        raise at_line(second_line, f"it has {quoted(words[0])} above numbers or dates", remedy)
    title = layout.titles[-1] if layout.titles else None
    is_one_column = title and title[0] == line - 1 == 1 and " " not in title[1][0]
    if is_one_column and not typed and layout.dialect.delimiter != layout.usual_delimiter:
        remedy = f"pass `--header {line}` if it is a title, or `--delimiter ,` if it is the header"
        raise at_line(1, "this may be a title, or the name of the only column", remedy)


def _is_series(names: list[str]) -> bool:
    """Years, days or a count of the columns, as a wide table has."""
    if all(re.fullmatch(r"(?:19|20|21)[0-9]{2}(?:-[0-9]{2}-[0-9]{2})?", name) for name in names):
        return len(names) > 1 and names == sorted(set(names))
    counts = ([str(n) for n in range(first, first + len(names))] for first in (0, 1))
    return len(names) > 3 and names in counts
