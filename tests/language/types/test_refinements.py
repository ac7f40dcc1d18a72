"""What a refined type promises, as the checker sees it."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataspace_evaluator.language.syntax.refinements import parse_schema
from dataspace_evaluator.language.types.generics import field_names
from dataspace_evaluator.language.types.model import FileType
from dataspace_evaluator.language.types.subtyping import is_same, is_subtype, mismatches, unify
from dataspace_evaluator.model.refinements import (
    SCALAR_TYPES,
    TEXT_TYPES,
    Column,
    ListOf,
    MapOf,
    Refinement,
    StructOf,
)


def columns(names, types, least=0):
    column = st.builds(Column, names, types, st.booleans())
    return st.lists(column, min_size=least, max_size=3, unique_by=lambda c: c.name).map(tuple)


def nested(names, scalars):
    def around(inner):
        lists, maps = (
            st.builds(ListOf, inner, st.booleans()),
            st.builds(MapOf, inner, inner, st.booleans()),
        )
        return lists | maps | st.builds(StructOf, columns(names, inner, 1))

    return st.recursive(st.sampled_from(scalars), around, max_leaves=4)


def refinements(names, types=SCALAR_TYPES):
    of_text = st.sampled_from([type for type in types if type in TEXT_TYPES])
    return (
        st.builds(Refinement, st.sampled_from(["csv", "parquet"]), columns(names, of_text))
        | st.builds(Refinement, st.just("parquet"), columns(names, nested(names, types)))
        | st.builds(Refinement, st.just("bam"), st.just(()), st.booleans())
    )


def loosened(column, chance):
    """A column that this one may stand for."""
    type = column.type
    if not isinstance(type, str):
        parts = [loosened(part, chance) for part in type.parts]
        is_struct = isinstance(type, StructOf)
        type = type.with_parts(
            chance.sample(parts, chance.randint(1, len(parts))) if is_struct else parts
        )
    return Column(column.name, type, column.is_nullable or chance.random() < 0.3)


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
        ("parquet{a [int]}", "parquet{a [int?]?}", True),
        ("parquet{a [int?]}", "parquet{a [int]?}", False),
        ("parquet{a [{y time, x bytes}]}", "parquet{a [{x bytes}]}", True),
        ("parquet{a {x int}}", "parquet{a {x int, y int?}}", False),
        ("parquet{a [string:decimal]}", "parquet{a [string:decimal?]}", True),
        ("parquet{a [string:int]}", "parquet{a [bytes:int]}", False),
        ("parquet{a [int]}", "parquet{a {element int}}", False),
        ("parquet{a duration}", "parquet{a time}", False),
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


@given(columns(st.just("c"), nested(st.sampled_from("abc"), ["int"]), 1), st.randoms())
def test_nested_columns_are_ordered_and_unified_too(found, chance):
    [narrow] = found
    middle, other = loosened(narrow, chance), loosened(narrow, chance)
    a, b, c, d = (
        FileType(Refinement("parquet", (column,)))
        for column in (narrow, middle, loosened(middle, chance), other)
    )
    assert all(is_subtype(*pair) for pair in [(a, b), (b, c), (a, c), (a, d)])
    assert is_subtype(b, a) == (sorted(str(b)) == sorted(str(a)))
    assert is_same(unify(a, b), b)
    assert all(is_subtype(each, unify(b, d)) for each in (b, d))
    assert is_subtype(unify(b, d), c) == is_subtype(d, c)


@given(refinements(ANY_NAMES))
def test_a_type_reads_back_as_it_prints(language, refinement):
    assert parse_schema(str(refinement)) == refinement
    assert msgspec.json.decode(msgspec.json.encode(refinement), type=Refinement) == refinement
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


@pytest.mark.parametrize("text", ['"a b" int, r {x [time]}', '{"a b" int, r {x [time]}}'])
def test_a_schema_with_a_type_that_text_lacks_is_of_parquet(text):
    assert str(parse_schema(text)) == 'parquet{"a b" int, r {x [time]}}'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("param f file(csv{a [int]})", "a column of text cannot be [int]"),
        ("param f file(parquet{a [int?:int]})", "a map's key is never null"),
        ('param f file(parquet{a {"x y" int}})', "put a space between them"),
        ("param f file(parquet{a {x int, x int}})", "`x` appears twice"),
        ("param f file(parquet{a " + "[" * 999, "nested more than 300 levels"),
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
