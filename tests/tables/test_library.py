"""`$/tables` and `files.Read`."""

import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import dataspace
from dataspace import Variant
from support import write

TABLES = 'val tables = make("$/tables")\n'
COHORT = (
    TABLES
    + """
val sheet file(csv{id string, file string}) = file("samples.csv")
func count(id string, reads file) = exec(image := "host") (out file(csv{id string, lines int})) {"
    printf 'id,lines\\n%s,%d\\n' {{id}} $(wc -l < {{reads}}) > {{out}}
"}
val Main = tables.Concat([count(row.id, file(row.file_)) | row <- tables.Rows(sheet)])
"""
)


def run(cli, *args):
    """What it prints, and how many execs ran."""
    printed = cli.ok(*args, "-o", "-", "--report", "report.json")
    return printed, json.loads(Path("report.json").read_text())["executed"]


@pytest.fixture
def cohort():
    write(
        {
            "m.rf": COHORT,
            "a": "1\n",
            "b": "1\n2\n",
            "samples.csv": "id,file\nA,a\n$(touch pwned),b\n",
        }
    )


def test_adding_a_row_runs_only_that_sample(cli, cohort):
    assert run(cli, "run", "m.rf") == ("id,lines\nA,1\n$(touch pwned),2", 2)
    write({"samples.csv": "id,file\nC,b\n" + Path("samples.csv").read_text().partition("\n")[2]})
    assert "2 cached, 1 would run" in (plan := cli("plan", "m.rf")).out + plan.err
    assert run(cli, "run", "m.rf") == ("id,lines\nC,2\nA,1\n$(touch pwned),2", 1)


def test_a_bundle_holds_the_files_that_its_sheet_names(cli, cohort, another_machine):
    assert "open input" not in cli("bundle", "m.rf", "-o", "m.dsb").err
    for name in ("a", "b", "samples.csv"):
        Path(name).unlink()
    another_machine()
    assert run(cli, "run", "m.dsb")[0].endswith("A,1\n$(touch pwned),2")


def test_a_collected_table_is_made_again_when_its_rows_are_needed(cli, cohort):
    expected, _ = run(cli, "run", "m.rf")
    cli.ok("gc", "--keep", "0")
    assert run(cli, "run", "m.rf") == (expected, 2)


def test_rows_are_typed_records():
    columns = '"Mass (g)" float?, n int, ok bool, day date, at timestamp, s string'
    text = 'Mass (g),n,ok,day,at,s,more\n,7,True,2024-01-31,2024-01-31T02:00+02:00,"",x\n2,-1,false,2024-02-01,2024-02-01,"a,b",\n'
    write(
        {
            "t": text,
            "m.rf": f'{TABLES}val t file(csv{{{columns}}}) = file("t")\nval Main = tables.Rows(t)',
        }
    )
    assert dataspace.run("m.rf") == [
        {
            "Mass_g": Variant("None"),
            "n": 7,
            "ok": True,
            "day": "2024-01-31",
            "at": "2024-01-31T00:00:00",
            "s": "",
        },
        {
            "Mass_g": Variant("Some", 2.0),
            "n": -1,
            "ok": False,
            "day": "2024-02-01",
            "at": "2024-02-01T00:00:00",
            "s": "a,b",
        },
    ]


def test_rows_undo_from_rows():
    rows = (
        '[{s: "a,\\"b\\n", n: #Some(1), x: 0.1, ok: true}, {s: "", n: #None, x: 1e300, ok: false}]'
    )
    write(
        {
            "m.rf": f"{TABLES}val rows = {rows}\nval Table = tables.FromRows(rows)\nval Main = tables.Rows(Table) == rows"
        }
    )
    assert dataspace.run("m.rf") is True
    assert dataspace.run("m.rf:Table").columns == {
        "s": "string",
        "n": "int?",
        "x": "float",
        "ok": "bool",
    }


@pytest.mark.parametrize("format", ["csv", "tsv", "parquet"])
def test_concat_keeps_the_columns_that_all_have(format):
    for name, columns in {
        "a": {"n": [1, None], "x": ["p", "q"]},
        "b": {"n": [3], "y": [4], "z": [5]},
    }.items():
        if format == "parquet":
            pyarrow.parquet.write_table(pyarrow.table(columns), name)
        else:
            rows = [columns, *zip(*columns.values(), strict=True)]
            write(
                {
                    name: "\r\n".join(
                        ",\t"[format == "tsv"].join(str(c or "") for c in row) for row in rows
                    )
                }
            )
    casts = f'val a file({format}{{n int?, x string}}) = file("a")\nval b file({format}{{n, y int}}) = file("b")\n'
    write({"m.rf": f"{TABLES}{casts}val Main = tables.Concat([a, b, a])"})
    assert dataspace.run("m.rf").to_arrow().to_pydict() == {"n": [1, None, 3, 1, None]}


def test_read_gives_text_that_stays_text(cli):
    echo = 'exec(image := "host") (out file) {" printf %s {{files.Read(file("f"))}} > {{out}} "}'
    write(
        {
            "f": "a  b; $(exit 1)",
            "m.rf": f'val files = make("$/files")\nval Main = files.Read({echo})',
        }
    )
    assert dataspace.run("m.rf") == "a  b; $(exit 1)"
    write({"f": ""})
    assert dataspace.run("m.rf") == ""
    write({"f": bytes(11 << 20)})
    assert "at most 10 MiB" in cli.fails("run", "m.rf")


def test_a_remote_callers_cell_cannot_enter_a_script(cli, server):
    echo = 'exec(image := "host") (out file) {" echo {{r.id}} > {{out}} "}'
    module = (
        f"param sheet file(csv{{id string}})\n{TABLES}val Main = [{echo} | r <- tables.Rows(sheet)]"
    )
    write({"m.rf": module, "good": "id\nS1\n", "bad": "id\n--delete\n"})
    cli.ok("publish", "p", "m.rf")
    cli.ok("grant", "p", "host")
    assert cli.ok("get", "p:Main/0", "-sheet", "good", "-o", "-") == "S1"
    assert "a remote caller's text cannot be part of a script" in cli.fails(
        "get", "p", "-sheet", "bad"
    )


def test_concat_tidies_what_it_joins():
    texts = [
        "a,b\n1,x\n",
        "a,b\n2,y",
        'a,b\n3,"z"\n',
        "a,b\r\n4,\r\n",
        "a,b\n\n5,v\n",
        "a,b,c\n6,w,\n",
    ]
    write({str(n): text for n, text in enumerate(texts)})
    cast = "func cast(f file) = {\n val t file(csv{a int, b string?}) = f\n t\n}\n"
    files = ", ".join(f'cast(file("{n}"))' for n in range(len(texts)))
    write({"m.rf": f"{TABLES}{cast}val Main = tables.Concat([{files}])"})
    assert dataspace.run("m.rf").read_bytes() == b"a,b\n1,x\n2,y\n3,z\n4,\n5,v\n6,w\n"


def test_doc_gives_each_column_of_a_wide_table_a_line(cli):
    names = [f"column_{n}" for n in range(8)]
    write({"t.csv": ",".join(names) + "\n" + ",".join("1" * 8)})
    cli.ok("publish", "t", "t.csv")
    type = "file(csv{\n" + "".join(f"  {name} int?,\n" for name in names) + "})"
    assert f"val Main {type}\n" in cli.ok("doc", "t")
    write({"m.rf": f'val Main {type} = file("t.csv")'})
    assert "file(csv{column_0 int?, column_1 int?," in cli.ok("doc", "m.rf")
