"""A workbook's cells are published as it stores and shows them."""

import datetime as dt
import random
import zipfile

import openpyxl
import pytest

import dataspace
from dataspace_bundler.importers.tables.workbooks import number_formats

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
STRICT = {
    MAIN: "http://purl.oclc.org/ooxml/spreadsheetml/main",
    LINKS: "http://purl.oclc.org/ooxml/officeDocument/relationships",
}


def by_hand(*cells, book="", after="", strings="", styles="", is_strict=False):
    """Write a sheet whose second column has those cells, with no part at its usual path."""

    def links(**targets):
        each = (
            f'<Relationship Id="{k}" Type="{LINKS}/{k}" Target="{t}"/>' for k, t in targets.items()
        )
        return f"<Relationships>{''.join(each)}</Relationships>"

    header = "".join(f'<c t="inlineStr"><is><t>{name}</t></is></c>' for name in "na")
    rows = "".join(f"<row><c><v>{n}</v></c>{cell}</row>" for n, cell in enumerate(cells))
    parts = {
        "_rels/.rels": links(officeDocument="/b/book.xml"),
        "b/_rels/book.xml.rels": links(
            worksheet="one%20sheet.xml", styles="../Look.xml", sharedStrings="/words.xml"
        ),
        "b/book.xml": f'<workbook xmlns="{MAIN}" xmlns:r="{LINKS}">{book}'
        '<sheets><sheet name="S" r:id="worksheet"/></sheets></workbook>',
        "b/one sheet.xml": f'<worksheet xmlns="{MAIN}"><sheetData><row>{header}</row>{rows}'
        f"</sheetData>{after}</worksheet>",
        "look.xml": f'<styleSheet xmlns="{MAIN}"><cellXfs><xf/>{styles}</cellXfs></styleSheet>',
        "words.xml": f'<sst xmlns="{MAIN}">{strings}</sst>',
    }
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        for name, xml in parts.items():
            for usual, strict in STRICT.items() if is_strict else ():
                xml = xml.replace(usual, strict)
            archive.writestr(name, xml)


def save(rows, formats=None, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for letter, format in (formats or {}).items():
        for cell in book.active[letter]:
            cell.number_format = format
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("t.xlsx")


def read(**options):
    dataspace.publish("t", "t.xlsx", **{"breaking": True} | options)
    return dataspace.get("t").to_arrow().to_pydict()


@pytest.mark.parametrize("is_strict", [False, True])
def test_parts_are_found_wherever_they_are(is_strict):
    styles = '<xf numFmtId="14"/><xf numFmtId="31"/>'
    cells = ['<c s="1"><v>45292</v></c>', '<c s="2"><v>45293</v></c>']
    by_hand(
        *cells, '<c s="1" t="d"><v>2024-01-03T00:00:00</v></c>', styles=styles, is_strict=is_strict
    )
    assert read()["a"] == [dt.date(2024, 1, day) for day in (1, 2, 3)]


def test_days_may_count_from_1904():
    cells = ['<c s="1"><v>0</v></c>', '<c s="1"><v>43830</v></c>']
    by_hand(*cells, styles='<xf numFmtId="14"/>', book='<workbookPr date1904="1"/>')
    assert read()["a"] == [dt.date(1904, 1, 1), dt.date(2024, 1, 1)]


@pytest.mark.parametrize(
    ("stored", "text"),
    [
        ("a_x0009_b_x000d_c", "a\tb\rc"),
        ("a_x005F_x000D_b", "a_x000D_b"),
        ("box005F_1", "box005F_1"),
        ("a_xD83D__xDE00_", "a\N{GRINNING FACE}"),
        ("a_xD83D_", "a_xD83D_"),
    ],
)
def test_escapes_are_decoded_in_every_kind_of_string(stored, text):
    by_hand(
        '<c t="s"><v>0</v></c>',
        '<c t="s"><v>1</v></c>',
        f'<c t="inlineStr"><is><t>{stored}</t></is></c>',
        f'<c t="str"><f>B2</f><v>{stored}</v></c>',
        strings=f"<si><t>{stored}</t></si>"
        f"<si><r><t>{stored}</t></r><r><rPr><b/></rPr><t>!</t></r><rPh><t>no</t></rPh></si>",
    )
    assert read()["a"] == [text, f"{text}!", text, text]


ON_LOAD = {"book": '<calcPr fullCalcOnLoad="1"/>'}


@pytest.mark.parametrize(
    ("cell", "parts"),
    [
        ("<c><f>A2</f></c>", {}),
        ("<c><f>A2</f><v/></c>", {}),
        ('<c t="str"><f>A2</f></c>', {}),
        ("<c><f>A2</f><v>0</v></c>", ON_LOAD),
        ('<c t="str"><f>A2</f><v></v></c>', ON_LOAD),
        ('<c t="b"><f t="shared" si="0"/><v>0</v></c>', ON_LOAD),
        ("<c><f>A2</f><v>0</v></c>", {"book": '<calcPr calcMode="manual" calcOnSave="0"/>'}),
        ("<c><f>A2</f><v>0</v></c>", {"after": '<sheetCalcPr fullCalcOnLoad="1"/>'}),
    ],
)
def test_a_formula_with_no_result_is_refused_unless_it_is_left_out(cli, cell, parts):
    by_hand("<c><v>5</v></c>", cell, **parts)
    assert "the formula in B3 has never been worked out" in cli.fails("publish", "t", "t.xlsx")
    assert read(skip="3")["a"] == [5]


def test_the_saved_results_of_formulas_are_read():
    by_hand(
        "<c><f>A2</f><v>0</v></c>",
        '<c t="str"><f>""</f><v></v></c>',
        '<c t="e"><f>NA()</f><v>#N/A</v></c>',
    )
    assert read()["a"] == [0, None, None]
    by_hand("<c><f>A2+7</f><v>7</v></c>", "<c><v>0</v></c>", **ON_LOAD)
    assert read()["a"] == [7, 0]
    by_hand("<c><v>1</v></c>", '<c t="e"><f>1/0</f><v>#DIV/0!</v></c>')
    assert read()["a"] == ["1", "#DIV/0!"]


@pytest.mark.parametrize(
    ("format", "stored", "shown"),
    [
        ("00000", "501", "00501"),
        ("00000;@", "123456", "123456"),
        ("[$-409]00000_)", "501", "00501"),
        ("000\\-00\\-0000", "1234567", "001-23-4567"),
        ('"ID-"0000', "7", "ID-0007"),
        ('"0"#', "612", "0612"),
        ("0#\\ ##\\ ##", "61234", "06 12 34"),
        ("00\\.00\\.00", "10203", "01.02.03"),
        ("000.0", "8.25", "008.25"),
        ("000.00", "8", "008.00"),
        ("[<=99999]00000;00000\\-0000", "501", "00501"),
        ("[<=99999]00000;00000\\-0000", "5011234", "00501-1234"),
        ("00000", "-5", None),
        *((format, "5", None) for format in ("0", "0.00", "#,##0", "00%", "00.0E+00", "# ??/00")),
        *((format, "5", None) for format in ("General", '0.0" m2"', '"$"#,##0.00_);\\(0\\)', "@")),
    ],
)
def test_a_format_with_leading_zeros_makes_a_code(format, stored, shown):
    assert number_formats.as_code(stored, format) == shown


MOMENT = dt.datetime(2024, 1, 2, 15, 30, 5, 250000)


@pytest.mark.parametrize(
    ("values", "format", "expected"),
    [
        ([20351234, 123456789], "00000\\-0000", ["02035-1234", "12345-6789"]),
        ([0.125, 1], "0%", [0.125, 1.0]),
        ([1.1, 1234.567], "#,##0.00", [1.1, 1234.567]),
        (["12", "34"], "@", ["12", "34"]),
        (["12", "34"], "General", ["12", "34"]),
        (["1.10", "2.20"], "General", ["1.10", "2.20"]),
        ([1.2, "1.10"], "General", ["1.2", "1.10"]),
        (["100,200,300", "7"], "General", ["100,200,300", "7"]),
        (["01/02/03"], "@", ["01/02/03"]),
        ([12, "34"], "General", [12, 34]),
        ([12, 34], "@", [12, 34]),
        (["2024-01-02"], "General", [MOMENT.date()]),
        ([MOMENT], "yyyy-mm-dd", [MOMENT]),
        ([MOMENT.time()], "h:mm", ["15:30:05.250000"]),
        ([1.25], "h:mm", ["30:00:00"]),
        ([-1.25, 1 / 86400_000], "[h]:mm", ["-30:00:00", "0:00:00.001000"]),
        ([59, 61], "d-mmm-yy", [dt.date(1900, 2, 28), dt.date(1900, 3, 1)]),
        ([45292, 20240102], "yyyy-mm-dd", ["2024-01-01", "20240102"]),
        ([45292.60416667], "yyyy-mm-dd h:mm", [dt.datetime(2024, 1, 1, 14, 30)]),
    ],
    ids=str,
)
def test_a_column_keeps_its_values(values, format, expected):
    save([["n", "a"], *enumerate(values)], {"B": format})
    assert read()["a"] == expected


def test_numbers_stored_as_text_keep_a_type_that_they_were_given():
    save([["n", "a"], [1, "12"]], {"B": "@"})
    assert read(types="a int?")["a"] == read(breaking=False)["a"] == [12]


def test_a_merged_cell_is_in_each_of_its_rows(cli):
    rows = [
        ["Sites"],
        ["site", "year", "n"],
        ["North", 2024, 1],
        [None, None, 2],
        ["South", 2025, 3],
    ]
    save(rows, merged=["A1:C1", "A3:A4"])
    assert read()["site"] == ["North", "North", "South"]
    save(rows, merged=["B3:B4"])
    assert "`2024` in B3 is merged over 2 rows" in cli.fails("publish", "t", "t.xlsx")
    assert read(merged_cells="repeat")["year"] == [2024, 2024, 2025]
    assert read(merged_cells="once")["year"] == [2024, None, 2025]


def test_hidden_rows_are_kept(cli):
    save([["#", "a", "b"], [1, "x", "y"], [2, "z"]])
    book = openpyxl.load_workbook("t.xlsx")
    book.active.row_dimensions[2].hidden = True
    book.save("t.xlsx")
    assert "kept the rows and columns that are hidden" in cli("publish", "t", "t.xlsx").err
    assert read() == {"#": [1, 2], "a": ["x", "z"], "b": ["y", None]}


def test_the_rows_of_a_list_are_not_taken_for_titles(cli):
    save([["tag"], ["red"], ["blue", "a note"]])
    assert "`tag` may be a title, or the header" in cli.fails("publish", "t", "t.xlsx")


@pytest.mark.parametrize("seed", range(3))
def test_random_workbooks_go_round(seed):
    numbers = random.Random(seed)

    def moment(step):
        steps = numbers.randrange(10**15 // step)
        return dt.datetime(2001, 1, 1) + dt.timedelta(microseconds=steps * step)

    makers = {
        "int": lambda: numbers.randrange(-(10**15), 10**15),
        "float": lambda: round(numbers.uniform(-1000, 1000), numbers.randrange(10)),
        "code": lambda: f"{numbers.randrange(20)}.{numbers.randrange(20)}",
        "text": lambda: numbers.choice(["NA", "null", 'a,"b"', "é\n<&>", "007"]),
        "second": lambda: moment(10**6),
        "milli": lambda: moment(1000),
        "micro": lambda: moment(1),
    }
    made = {name: [make() for _ in range(200)] for name, make in makers.items()}
    save([list(made), *zip(*made.values(), strict=True)])
    found = read()
    errors = [abs(a - b) for a, b in zip(found.pop("micro"), made.pop("micro"), strict=True)]
    assert max(errors) <= dt.timedelta(microseconds=5)  # A workbook's number holds no more.
    assert found == made
