"""What a refined type promises, as the checker sees it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataspace_evaluator.language.syntax.refinements import parse_schema
from dataspace_evaluator.language.types.generics import field_names
from dataspace_evaluator.language.types.model import FileType
from dataspace_evaluator.language.types.subtyping import is_subtype, mismatches, unify
from dataspace_evaluator.refinements import TEXT_TYPES, Column, Refinement


def refinements(names, types=TEXT_TYPES):
    column = st.builds(Column, names, st.sampled_from(types), st.booleans())
    columns = st.lists(column, max_size=3, unique_by=lambda c: c.name).map(tuple)
    tables = st.builds(Refinement, st.sampled_from(["csv", "parquet"]), columns)
    return tables | st.builds(Refinement, st.just("bam"), st.just(()), st.booleans())


FILES = st.builds(FileType, st.none() | refinements(st.sampled_from("abc"), ["int", "float"]))
ANY_NAMES = st.text(max_size=6) | st.sampled_from(["type", "true", "file", "a b", '"}', "a_b"])


@pytest.mark.parametrize(
    ("sub", "sup", "holds"),
    [
        ("csv{a int, b string}", "csv{a int}", True),
        ("csv{b string, a int}", "csv{a int}", False),
        ("parquet{b string, a int}", "parquet{a int}", True),
        ("csv{a int}", "csv{a int?}", True),
        ("csv{a int?}", "csv{a int}", False),
        ("csv{a int}", "csv{a float}", False),
        ("csv{a int}", "csv", True),
        ("csv", "csv{a int}", False),
        ("tsv{a int}", "csv{a int}", False),
        ("bam{sorted}", "bam", True),
        ("bam", "bam{sorted}", False),
        ("fastq", "json", False),
    ],
)
def test_more_columns_and_fewer_nulls_make_a_subtype(language, sub, sup, holds):
    module = f"param f file({sub})\nfunc use(x file({sup})) = x\nval Main file = use(f)"
    assert str(language.type(module)) == "file" if holds else language.rejects(module)


@given(FILES, FILES, FILES)
def test_subtyping_is_an_order_and_unifying_finds_the_least_bound(a, b, c):
    assert is_subtype(a, b) == (not any(mismatches(a, b)))
    assert is_subtype(a, c) or not (is_subtype(a, b) and is_subtype(b, c))
    assert is_subtype(a, common := unify(a, b))
    assert is_subtype(b, common)
    assert is_subtype(common, c) == (is_subtype(a, c) and is_subtype(b, c))


@given(refinements(ANY_NAMES))
def test_a_type_reads_back_as_it_prints(language, refinement):
    assert language.type(f"param f file({refinement})\nval Main = f") == FileType(refinement)


@given(refinements(ANY_NAMES).filter(lambda r: r.columns))
def test_every_column_gets_a_field_that_can_be_written(language, refinement):
    fields = ", ".join(f"r.{name}" for name in field_names(refinement.columns))
    rows = 'make("$/tables").Rows(f)'
    found = language.type(f"param f file({refinement})\nval Main = [(0, {fields}) | r <- {rows}]")
    assert len(set(field_names(refinement.columns))) == len(found.element.members) - 1


@pytest.mark.parametrize(
    "text", ["a, b int?", "{a int?, b int?}", "csv{a, b int?}", "file(csv{\n a int?,\n b int?,\n})"]
)
def test_a_schema_may_leave_out_what_is_around_its_columns(text):
    assert str(parse_schema(text)) == "csv{a int?, b int?}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("param f file(cvs)", "expected a format, found `cvs`"),
        ("param f file(csv{a integer})", "expected a column type, found `integer`"),
        ("param f file(csv{a int, a float})", "the column `a` appears twice"),
        ("param f file(csv{2019 int})", "quote one that is not a word"),
        ("param f file(json{a int})", "expected `)`"),
        ("param f int?", "only a table's column can be missing"),
        (
            "param f file(csv{a int})\nval X file(csv{b int}) = f",
            "`.b` is missing, and must be int",
        ),
        ("param f file\nfunc g(x file(bam)) = x\nval X = g(f)", "cast it first"),
        ('param f file\nval X = make("$/tables").Rows(f)', "must be a file with columns"),
        ('val X = make("$/tables").FromRows([{a: [1]}])', "which no column can hold"),
        ('val X func(f file) [int] = make("$/tables").Rows', "can only be called"),
    ],
)
def test_mistakes_are_named(language, text, message):
    assert message in str(language.rejects(text)[0])


def test_a_maps_key_is_never_refined(language):
    assert str(language.type('val Main [file(bam):int] = [file("f"): 1]')) == "[file:int]"
    assert str(language.type("param f file(bam)\nval Main = [f: 1]")) == "[file:int]"
