"""Every file that is given a refined type is checked, all of it and only once."""

import gzip
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pysam
import pytest

import dataspace
from dataspace_evaluator.formats import validate
from support import write

COLUMNS = "id int, name string, score float?, ok bool?, day date?, at timestamp?"
HEADER = "id,name,score,ok,day,at\n"
GOOD = '1,"two\nlines",1e-3,TRUE,2024-02-29,2024-01-31 14:30:00+02:00\n+02,"",,,,\n'
READ = "@r\nACGT\n+\nIIII\n"


def cast(cli, type, content=None):
    write(
        {"m.rf": f'val Main file({type}) = file("f")'} | ({} if content is None else {"f": content})
    )
    return cli("run", "m.rf")


@pytest.fixture
def checked(monkeypatch):
    """The types that files have really been read for."""
    found, check = [], validate.check
    monkeypatch.setattr(validate, "check", lambda path, r: found.append(str(r)) or check(path, r))
    return found


@pytest.mark.parametrize(
    ("type", "content"),
    [
        (f"csv{{{COLUMNS}}}", HEADER + GOOD),
        (f"csv{{{COLUMNS}}}", "\ufeff" + (HEADER + GOOD + "\n").replace("\n", "\r\n")),
        (f"csv{{{COLUMNS}}}", HEADER.strip()),
        ("csv{id int}", HEADER + GOOD),
        ("csv{a int?}", "a\n1\n\n2\n"),
        ('tsv{"a b" string, c int}', 'a b\tc\n"5 inch\t1\n'),
        ("json", '\ufeff{"a": [1, 2.5e400, null, 123456789012345678901234567890]}\n'),
        ("fastq", READ * 2 + "\n"),
        ("fastq", gzip.compress(READ.replace("\n", "\r\n").encode(), mtime=0) * 2),
        ("fastq", ""),
    ],
)
def test_a_file_of_its_type_passes(cli, type, content):
    assert (outcome := cast(cli, type, content)).status == 0, outcome.err


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1.5,a,,,,", "line 5, column 1 (`id`): `1.5` is not an int"),
        ("9223372036854775808,a,,,,", "is not an int"),
        (" 1,a,,,,", "` 1` is not an int"),
        ("1,,,,,", "line 5, column 2 (`name`): the cell is empty"),
        ("1,a,NA,,,", "line 5, column 3 (`score`): `NA` is not a float"),
        ("1,a,1_0,,,", "is not a float"),
        ("1,a,,1,,", "`1` is not a bool"),
        ("1,a,,,2023-02-29,", "`2023-02-29` is not a date"),
        ("1,a,,,2023-2-1,", "is not a date"),
        ("1,a,,,,2024-01-01T25:00", "is not a timestamp"),
        ("1,a", "line 5: it has 2 cells, and the header has 6"),
        ("1,a,,,,,x", "line 5: it has 7 cells"),
        ('1,"a,,,,', "line 5: a quote that opens a cell does not close it"),
        ("1,\udce9,,,,", "line 5: it is not UTF-8 text"),
    ],
)
def test_an_error_gives_the_line_column_and_cell(cli, row, message):
    content = f"{HEADER}{GOOD}{row}\n".encode(errors="surrogateescape")
    outcome = cast(cli, f"csv{{{COLUMNS}}}", content)
    assert outcome.status == 1
    assert outcome.err.startswith("m.rf:1:")
    assert message in outcome.err


@pytest.mark.parametrize(
    ("type", "content", "message"),
    [
        ("csv{a int, b int}", "b,a\n", "`a` is column 2, not column 1"),
        ("csv{a int, b int}", "a\n", "column 2 is missing"),
        ("csv{a int}", "a;b\n1;2\n", "`dataspace publish` turns"),
        ("csv", "", "it has no header"),
        ("csv{a int}", "a\n" + "1\n" * 600_000 + "x\n", "line 600,002, column 1"),
        ("json", '{"a": 1,\n "b": oops}', "line 2, column 7"),
        ("json", "{}\n{}", "line 2, column 1"),
        ("json", "[1, 2", "line 1, column 6"),
        ("json", "", "line 1"),
        ("fastq", READ + "@r\nACGT\n+\nIII\n", "line 8: the read has 4 bases and 3 qualities"),
        ("fastq", READ + "@r\nACGT\n", "line 5: the file ends in the middle"),
        ("fastq", ">r\nACGT\n", "line 1: a read's name starts with `@`"),
        ("fastq", gzip.compress(READ.encode() * 99, mtime=0)[:-9], "damaged or cut short"),
        ("bam", "not one", "no BAM file"),
        ("parquet", "PAR1", "not a whole Parquet file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_lacks_its_type_is_refused(cli, type, content, message):
    assert message in cast(cli, type, content).err


def test_a_bam_is_sorted_only_if_its_records_are(cli):
    def bam(*places):
        header = {"HD": {"SO": "coordinate"}, "SQ": [{"SN": n, "LN": 99} for n in "ab"]}
        with pysam.AlignmentFile("f", "wb", header=header) as out:
            for number, place in enumerate(places):
                record = pysam.AlignedSegment()
                record.query_name, (record.reference_id, record.reference_start) = (
                    f"r{number}",
                    place,
                )
                out.write(record)

    bam((0, 5), (0, 5), (1, 0), (-1, -1))
    assert cast(cli, "bam{sorted}").status == 0
    bam((0, 5), (-1, -1), (1, 0))
    assert "record 3 (`r2`) is out of order" in cast(cli, "bam{sorted}").err
    assert cast(cli, "bam").status == 0
    assert "cut short" in cast(cli, "bam", Path("f").read_bytes()[:-28]).err


def test_parquet_is_checked_by_name(cli):
    pyarrow.parquet.write_table(
        pyarrow.table({"tags": [[1], []], "n": [1, None], "A": ["x", "y"]}), "f"
    )
    assert cast(cli, "parquet{A string, n int?}").status == 0
    assert "row 2, column `n`: the cell is null" in cast(cli, "parquet{n int}").err
    assert "`n` is int, not float" in cast(cli, "parquet{n float?}").err
    assert "no column `a`" in cast(cli, "parquet{a string}").err


def test_a_cast_is_checked_when_it_is_needed_and_its_verdict_is_kept(cli, checked):
    write(
        {
            "f": "a\n1\n",
            "m.rf": 'val Main file(csv{a int}) = file("f")\nval Bad file(bam) = file("f")',
        }
    )
    for _ in range(2):
        cli.ok("run", "m.rf")
    assert checked == ["csv{a int}"]
    write({"f": "a\nx\n"})
    assert "f is not a file(csv{a int}): line 2" in cli.fails("run", "m.rf")


def test_an_output_that_lacks_its_type_is_never_cached(cli, any_image):
    def module(type):
        script = "printf 'a\\\\n1.5\\\\n' > {{out}}".replace("\\\\", "\\")
        write({"m.rf": f'val Main = exec(image := "{any_image}") (out {type}) {{"{script}"}}'})

    module("file")
    cli.ok("run", "m.rf")
    module("file(csv{a int})")
    for _ in range(2):
        message = cli.fails("run", "m.rf")
        assert "its output `out` is not a file(csv{a int}): line 2, column 1 (`a`)" in message
    module("file(csv{a float})")
    assert dataspace.run("m.rf").to_arrow().to_pydict() == {"a": [1.5]}
    assert "the type of an output changed" in cli.ok("why")
    assert "0 executed" in cli("run", "m.rf").err


def test_every_way_of_giving_a_param_is_checked(cli):
    module = (
        'param (\nt file(csv{a int}) = file("good")\nts [file(json)] = []\n)\nval Main = (t, ts)'
    )
    write({"good": "a\n1\n", "bad": "a\nx\n", "m.rf": module})
    cli.ok("run", "m.rf")
    assert "`x` is not an int" in cli.fails("run", "m.rf", "-t", "bad")
    assert "`x` is not an int" in cli.fails("publish", "p", "m.rf", "-t", "bad")
    with pytest.raises(dataspace.ContentError, match=r"bad is not a file\(json"):
        dataspace.run("m.rf", ts=["bad"])
    write({"good": "b\n"})
    assert "should be `a`" in cli.fails("run", "m.rf")


def test_a_server_checks_what_it_is_told_is_a_table(cli, server, monkeypatch):
    write({"t.csv": "a\nx\n"})
    from dataspace_bundler.importers.tables import convert

    lie = convert.parse_schema("a int")

    def import_file(store, raw, *_):
        convert.StoredContents(store).mark_as_validated(raw, lie)
        return convert.Imported(raw, lie)

    monkeypatch.setattr(convert, "import_file", import_file)
    assert "`Main` is not a file(csv{a int})" in cli.fails("publish", "t", "t.csv")
    assert json.loads(cli.ok("ls", "--json")) == []
