"""What every `Catalog` must do, and say, on SQLite, on PostgreSQL and over HTTP."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from random import Random

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dataspace import NotFoundError, RefusedError, UnavailableError, UsageError
from dataspace.backends.http import connection
from dataspace.backends.wiring import open_backend
from dataspace.catalog.protocol import LineageEdge, Pin, Result
from dataspace.catalog.refs import Ref, parse_ref
from dataspace.catalog.sql.catalog import SqlCatalog
from dataspace.catalog.sql.database import CatalogDatabase, sqlite_url
from dataspace.catalog.sql.tables import SCHEMA_REVISION, metadata
from dataspace.config.settings import Settings
from dataspace.evaluation.targets import parse_target
from dataspace.principal import Principal
from support.in_process import App, submission

ZEROS, ONES = "0" * 64, "1" * 64


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.service), "http"])
def stores(request, home, tmp_path, monkeypatch):
    with ExitStack() as stack:
        settings = Settings(str(home))
        if request.param == "postgresql":
            settings = replace(
                settings, database=request.getfixturevalue("new_postgres_database")()
            )
        if request.param == "http":
            monkeypatch.setattr(connection, "_PAGE_SIZE", 2)
            app = stack.enter_context(App(tmp_path / "server"))
            url = stack.enter_context(app.listening())
            settings = replace(settings, url=url, token=app.token())
        yield stack.enter_context(closing(open_backend(settings, print, print))).stores


@pytest.fixture
def catalog(stores):
    return stores.catalog


@pytest.fixture
def publish(stores):
    return lambda *what, **how: stores.catalog.publish(submission(stores, *what, **how))


@pytest.fixture
def embedded(home):
    return SqlCatalog(
        CatalogDatabase(sqlite_url(str(home / "catalog.db"))), Principal("ada", "admin")
    )


def test_minors_are_ordered_as_numbers(catalog, publish):
    versions = [publish("a/b", b"%d" % n, message=f"no. {n}").version for n in range(11)]
    assert [version.number for version in versions] == [f"1.{n}" for n in range(11)]
    assert catalog.versions("a/b") == versions
    assert catalog.resolve(Ref("a/b")) == catalog.resolve(Ref("a/b", 1)) == versions[10]
    assert catalog.resolve(Ref("a/b", 1, 2)) == versions[2]
    assert (versions[10].message, versions[10].content.size) == ("no. 10", 2)
    assert [publish("a/b", data).is_new for data in (b"10", b"9")] == [False, True]


def test_what_is_refused_or_only_tried_leaves_nothing(catalog, publish):
    first = publish("a/b", b"0").version
    with pytest.raises(RefusedError, match=r"would break a/b@1.0(?s:.*)Main: was file, now int"):
        publish("a/b", "val Main = 1")
    with pytest.raises(RefusedError, match="published again meanwhile"):
        publish("a/b", b"1", based_on=ZEROS)
    with pytest.raises(UsageError, match="assigns version numbers"):
        publish("a/b@1.1", b"1")
    assert str(publish("a/b", b"1", dry_run=True, based_on=first.bundle).version) == "a/b@1.1"
    assert (catalog.versions("a/b"), len(catalog.history("a/b"))) == ([first], 1)


def test_a_break_starts_a_major_with_its_own_interface(stores, catalog, publish):
    publish("a/b", b"0")
    module = submission(stores, "a/b", "param n = 2\n// Twice é.\nval Main = {x: [2 * n]}")
    published = catalog.publish(replace(module, breaking=True))
    assert (str(published.version), published.version.summary) == ("a/b@2.0", "Twice é.")
    assert published.notes[0].startswith("breaks Main: was file")
    assert str(publish("a/b@1", b"1").version) == "a/b@1.1"
    assert catalog.interface(Ref("a/b")) == module.interface
    assert str(catalog.interface(Ref("a/b", 1)).exports.fields["Main"]) == "file"


def test_racing_publishers_each_get_a_version(stores, catalog):
    submissions = [submission(stores, "a/b", b"%d" % n) for n in range(16)]
    with ThreadPoolExecutor(8) as threads:
        published = [each.version for each in threads.map(catalog.publish, submissions)]
    assert sorted(published, key=lambda version: version.minor) == catalog.versions("a/b")
    assert sorted(version.minor for version in published) == list(range(16))


def test_listing_is_by_whole_segments_in_the_order_of_bytes(catalog, publish):
    names = ["a", "a-b", "a/b", "a/b/c", "a/c", "a0", "a_b", "ab"]
    for name in reversed(names):
        publish(name, b"")
    assert [version.name for version in catalog.newest()] == names
    assert [version.name for version in catalog.newest("a")] == ["a", "a/b", "a/b/c", "a/c"]
    assert catalog.newest("b") == catalog.versions("b") == []


def test_search_takes_words_as_they_are_and_puts_names_first(catalog, publish):
    publish("a/birds", "// Straße of 100% penguins.\nval Main = {bill_mm: 1}")
    for name in ("z/penguins", "z/pen-pals", "z/billxmm"):
        publish(name, b"")
    for text, found in {
        "PENGUIN": ["z/penguins", "a/birds"],
        "pe": ["z/pen-pals", "z/penguins", "a/birds"],
        "strasse guin": ["a/birds"],
        "bill_mm": ["a/birds"],
        "%": ["a/birds"],
        **{text: [] for text in ["", "penguins x", '"pen" OR *', "\\", "pen\0", "\udcff"]},
    }.items():
        assert [version.name for version in catalog.search(text)] == found, text


def test_tags_move_and_move_back(catalog, publish):
    old, new = publish("a/b", b"0").version, publish("a/b", b"1", breaking=True).version
    assert catalog.tag(old.ref, "prod", breaking=False) == old
    with pytest.raises(RefusedError, match="to another major version"):
        catalog.tag(new.ref, "prod", breaking=False)
    catalog.tag(new.ref, "prod", breaking=True)
    assert catalog.resolve(parse_ref("a/b@prod")) == new
    assert catalog.tag_back("a/b", "prod", breaking=True) == old
    assert catalog.tags("a/b") == {"prod": "1.0"}
    catalog.untag("a/b", "prod")
    assert catalog.tags("a/b") == {}
    assert [(event.action, event.version) for event in catalog.history("a/b")[1:]] == [
        ("publish", "2.0"), ("tag", "1.0"), ("tag", "2.0"), ("tag back", "1.0"), ("untag", "1.0"),
    ]  # fmt: skip


def test_importers_are_traced_and_warned_and_hold_their_imports(catalog, publish):
    base = publish("base", b"0").version
    publish("mid", 'val Main = make("dataspace://base@1").Main')
    top = publish("top", 'val Main = make("dataspace://mid").Main').version
    links = [LineageEdge("mid@1.0", "base@1.0", "base@1"), LineageEdge("top@1.0", "mid@1.0", "mid")]
    assert (catalog.lineage(top.ref), catalog.lineage(base.ref)) == ((links, []), ([], links))
    assert catalog.deprecate(base.ref, "wrong").state == "deprecated"
    warning = "base@1.0 is deprecated: wrong; top@1.0 is built on it"
    assert catalog.resolve(top.ref).warnings == (warning,)
    assert catalog.deprecate(base.ref, None) == base
    assert catalog.resolve(top.ref) == top
    with pytest.raises(RefusedError, match=r"imported by: mid@1.0, top@1.0"):
        catalog.retire(base.ref, "")


def test_a_version_retires_once_it_is_not_pinned(catalog, publish):
    old, new = (publish("a/b", data).version for data in (b"0", b"1"))
    catalog.set_pins("lock", {"a/b": new, "a/b@1.0": old, "c": replace(old, name="c")})
    assert catalog.pins() == [Pin("lock", "a/b", "a/b@1.1"), Pin("lock", "a/b@1.0", "a/b@1.0")]
    with pytest.raises(RefusedError, match="pinned by: lock"):
        catalog.retire(new.ref, "")
    catalog.set_pins("lock", {"a/b": old})
    assert (catalog.pins("a/b"), catalog.pins("c")) == ([Pin("lock", "a/b", "a/b@1.0")], [])
    assert catalog.retire(new.ref, "oops").status() == "a/b@1.1 was retired: oops"
    assert (catalog.newest(), catalog.resolve(new.ref).is_gone) == ([old], True)
    assert str(publish("a/b", b"2").version) == "a/b@1.2"


# A server does not take results from a publisher just because they are offered.
@pytest.mark.parametrize(
    "stores", ["sqlite", pytest.param("postgresql", marks=pytest.mark.service)], indirect=True
)
def test_the_first_results_stand_until_the_version_retires(stores, catalog):
    data = submission(stores, "a", b"0")
    first = [
        Result("a@1.0", data.bundle, params, f"{n:064x}", "Main", b"\xff", (data.content,))
        for n, params in enumerate([ZEROS, ZEROS, ONES])
    ]
    catalog.publish(replace(data, results=tuple(first)))
    catalog.publish(replace(data, results=(replace(first[0], value=b"other"),)))
    assert catalog.results("a@1.0", data.bundle) == first
    assert catalog.results("a@1.0", data.bundle, ONES) == first[2:]
    assert catalog.results("a@1.0", ZEROS) == []
    catalog.retire(Ref("a"), "")
    assert catalog.results("a@1.0", data.bundle) == []


def test_text_that_a_database_cannot_hold(catalog, publish):
    odd, kept = "a\0\udcff\x1b😀", "a\ufffd\ufffd\ufffd😀"
    version = publish("a", b"", message=odd).version
    catalog.set_pins(odd, {"a": version})
    reason = catalog.deprecate(version.ref, odd).reason
    assert [version.message, reason, catalog.pins()[0].holder] == [kept] * 3
    holder = "".join(map(chr, Random(0).sample(range(0x20000, 0x2A000), 1000)))
    with pytest.raises(UsageError, match="path is too long"):
        catalog.set_pins(holder, {"a": version})


def test_what_is_not_there_is_named(catalog, publish):
    publish("a/birds", b"")
    for call, message in [
        (lambda: catalog.resolve(Ref("a/bird")), "did you mean `a/birds`"),
        (lambda: catalog.interface(Ref("a/birds", 2)), "the newest is a/birds@1.0"),
        (lambda: catalog.history("b"), "nothing is published as `b`"),
        (lambda: catalog.lineage(Ref("b")), "nothing is published as `b`"),
        (lambda: catalog.retire(Ref("a/birds", 1, 1), ""), "there is no version a/birds@1.1"),
        (lambda: catalog.untag("a/birds", "prod"), "has no tag `prod`"),
        (lambda: catalog.tag_back("a/birds", "prod", breaking=False), "has no tag `prod`"),
    ]:
        with pytest.raises(NotFoundError, match=message):
            call()


@pytest.mark.parametrize(
    "stores", ["sqlite", pytest.param("postgresql", marks=pytest.mark.service)], indirect=True
)
def test_the_migrations_build_the_tables_that_the_code_uses(stores):
    with stores.catalog._database.transaction() as connection:
        context = MigrationContext.configure(
            connection, opts={"include_name": lambda name, *_: "names_text" not in (name or "")}
        )
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == SCHEMA_REVISION


def test_a_newer_catalog_is_refused(embedded, home):
    embedded.newest()
    with closing(sqlite3.connect(home / "catalog.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(RefusedError, match="format 9999"):
        embedded.newest()


def test_a_file_that_is_no_catalog_is_named(embedded, home):
    home.mkdir()
    (home / "catalog.db").write_text("not a database")
    with pytest.raises(UnavailableError, match=r"catalog\.db"):
        embedded.newest()


def test_an_error_never_shows_the_password(new_postgres_database):
    url = new_postgres_database().replace("@", ":hunter2@") + "-absent?password=hunter2"
    with pytest.raises(UnavailableError, match="does not exist") as raised:
        SqlCatalog(CatalogDatabase(url), Principal("ada", "admin")).newest()
    assert "hunter2" not in str(raised.value)


@given(st.text("aZ0_-/@.:K \n", max_size=12))
def test_a_reference_is_refused_or_prints_as_it_parses(text):
    try:
        parse_target(text)
        ref = parse_ref(text)
    except UsageError:
        return
    assert parse_ref(str(ref)) == ref
    assert ref.name == text.partition("@")[0].lower()
    assert ref.name.isascii()
