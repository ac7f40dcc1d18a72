"""Reads the cells of an `.xlsx` file as it stores them, in the transitional or the strict format.

The libraries each hide something that decides a value: calamine the number formats, and openpyxl
a formula's saved result, the escapes in strings, and styles that are not at their usual path.
"""

import posixpath
import re
from collections.abc import Iterator
from urllib.parse import unquote
from xml.etree.ElementTree import Element, iterparse, parse
from zipfile import ZipFile

from msgspec import Struct
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.cell import column_index_from_string, range_boundaries

_MAX_ROWS = 1 << 20
_MAX_COLUMNS = 1 << 14
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_TRUE = ("1", "true")
_FORMATS: dict[int, str] = {
    # These are East Asian and Thai dates and times, whose exact form depends on the locale.
    **dict.fromkeys((*range(27, 32), 36, *range(50, 59), *range(71, 75), 81), "yyyy-mm-dd"),
    **dict.fromkeys((*range(32, 36), 75, 76, 78, 80), "h:mm:ss"),
    77: "yyyy-mm-dd h:mm",
    79: "[h]:mm:ss",
    **BUILTIN_FORMATS,
}


class Sheet(Struct, frozen=True):
    name: str
    part: str
    """The path of the sheet's XML in the archive."""
    is_visible: bool


class Cell(Struct, frozen=True):
    """A cell as it is stored, with its number format."""

    column: int
    """The index of the column, from 0."""
    type: str
    """`n` for a number, `s` for text, `b` for a bool, `d` for a date or `e` for an error."""
    value: str | None
    """The stored text, or None for a formula that has no saved result."""
    format: str
    has_formula: bool


class SheetProperties(Struct):
    """The properties of a sheet, which are complete once its rows have been read."""

    needs_calculation: bool = False
    """Set if the writer asks for the formulas to be calculated when the file is opened."""
    has_hidden_cells: bool = False
    merged: list[tuple[int, range]] = []
    """The first column, and the rows, of each cell that is merged over several rows."""


class Workbook:
    """An open workbook. If it is damaged, the errors of the ZIP and XML readers pass through."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._names = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        main = dict(self._related("").values())["officeDocument"]
        book = self._parse(main)
        related = self._related(main)
        parts = {kind: part for kind, part in related.values() if part.lower() in self._names}
        self.sheets = list(_sheets(book, related))
        self.is_1904 = _attributes(book, "workbookPr").get("date1904") in _TRUE
        calculation = _attributes(book, "calcPr")
        self._needs_calculation = calculation.get("fullCalcOnLoad") in _TRUE or any(
            calculation.get(name, "1") not in _TRUE for name in ("calcOnSave", "calcCompleted")
        )
        self._formats = _formats(self._parse(parts["styles"])) if "styles" in parts else {}
        self._strings: list[str] = []
        if "sharedStrings" in parts:
            self._strings = [_text(item) for _, item in self._stream(parts["sharedStrings"], "si")]

    def rows(self, sheet: Sheet, properties: SheetProperties) -> Iterator[tuple[int, list[Cell]]]:
        """Yield the number of each stored row, and its cells that have a value or a formula."""
        properties.needs_calculation = self._needs_calculation
        number = 0
        for name, element in self._stream(sheet.part, "row", "col", "mergeCell", "sheetCalcPr"):
            properties.has_hidden_cells |= element.get("hidden") in _TRUE
            if name == "row":
                before, number = number, int(float(element.get("r") or number + 1))
                if not before < number <= _MAX_ROWS:
                    raise ValueError(f"row {number} is out of place")
                yield number, self._cells(element)
            elif name == "mergeCell":
                left, top, _, bottom = range_boundaries(element.attrib["ref"])
                if top and top < bottom:
                    properties.merged.append((left - 1, range(top, bottom + 1)))
            elif element.get("fullCalcOnLoad") in _TRUE:
                properties.needs_calculation = True

    def _cells(self, row: Element) -> list[Cell]:
        namespace = row.tag.removesuffix("row")
        column = -1
        found = []
        cell_tag, value_tag, formula_tag, inline_tag = (
            namespace + n for n in ("c", "v", "f", "is")
        )
        for cell in row.findall(cell_tag):
            letters = cell.get("r", "").rstrip("0123456789")
            column = column_index_from_string(letters) - 1 if letters else column + 1
            if column >= _MAX_COLUMNS:
                raise ValueError(f"column {column} is out of range")
            type, value = cell.get("t", "n"), cell.findtext(value_tag)
            if (inline := cell.find(inline_tag)) is not None:
                type, value = "s", _text(inline)
            elif type in ("str", "inlineStr"):
                type, value = "s", value and _unescaped(value)
            elif type == "s" and value:
                value = self._strings[int(value)]
            else:
                value = (value or "").strip() or None
            has_formula = cell.find(formula_tag) is not None
            if value or has_formula:
                format = self._formats.get(int(cell.get("s") or 0), "General")
                found.append(Cell(column, type, value, format, has_formula))
        return found

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """Return the kind and the path of each part that this one refers to, by its id."""
        directory, name = posixpath.split(part)
        found = {}
        for link in self._parse(posixpath.join(directory, "_rels", f"{name}.rels")):
            target = posixpath.join("/", directory, link.attrib["Target"].replace("\\", "/"))
            path = posixpath.normpath(target).lstrip("/")
            kind = link.attrib["Type"].rpartition("/")[2]
            found[link.attrib["Id"]] = kind, path if path.lower() in self._names else unquote(path)
        return found

    def _parse(self, part: str) -> Element:
        with self._archive.open(self._names[part.lower()]) as stream:
            return parse(stream).getroot()

    def _stream(self, part: str, *names: str) -> Iterator[tuple[str, Element]]:
        """Yield the elements that have those names, and free each one after its use."""
        with self._archive.open(self._names[part.lower()]) as stream:
            wanted: dict[str, str | None] = {}
            for _, element in iterparse(stream):
                if (tag := element.tag) not in wanted:
                    is_wanted = _local_name(tag) in names and "drawing" not in tag.lower()
                    wanted[tag] = _local_name(tag) if is_wanted else None
                if name := wanted[tag]:
                    yield name, element
                    element.clear()


def _local_name(tag: str) -> str:
    return tag.rpartition("}")[2]


def _attributes(parent: Element, name: str) -> dict[str, str]:
    found = parent.find(f"{{*}}{name}")
    return {} if found is None else found.attrib


def _sheets(book: Element, related: dict[str, tuple[str, str]]) -> Iterator[Sheet]:
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        link = next((value for key, value in sheet.items() if _local_name(key) == "id"), "")
        if link and related[link][0] == "worksheet":
            is_visible = sheet.get("state", "visible") == "visible"
            yield Sheet(_unescaped(sheet.attrib["name"]), related[link][1], is_visible)


def _formats(styles: Element) -> dict[int, str]:
    """Return the number format of each style. Text that was typed after an apostrophe has `@`."""
    codes = _FORMATS | {
        int(format.attrib["numFmtId"]): format.get("formatCode", "")
        for format in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    found = {}
    for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
        code = codes.get(int(style.get("numFmtId", 0)), "General")
        found[index] = "@" if code == "General" and style.get("quotePrefix") in _TRUE else code
    return found


def _text(string: Element) -> str:
    """Join the runs of a string, leaving out the guides to its pronunciation."""
    texts = []
    for child in string:
        if child.tag.endswith("}t"):
            texts.append(child.text or "")
        elif child.tag.endswith("}r"):
            texts.append(child.findtext(child.tag.removesuffix("r") + "t", ""))
    return "".join(map(_unescaped, texts))


def _unescaped(text: str) -> str:
    """Decode `_x000D_` and its like, each of which is a unit of UTF-16."""
    if "_x" not in text:
        return text
    units = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    try:
        return units.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:  # Half of a pair is no character, so it was meant as it is written.
        return text
