"""Neither `gc` nor `purge` removes the last copy of a version that is live on any machine."""

import shutil
from hashlib import sha256

import pytest

from support import write


@pytest.fixture
def in_bucket(shared):
    return lambda text: f"store/blobs/{sha256(text.encode()).hexdigest()}" in shared.names()


def publish(cli, name, text):
    write({"file": text})
    return cli.ok("publish", name, "file")


@pytest.mark.parametrize("kind", ["file", "prefix", "module", "served"])
def test_what_was_read_of_a_remote_object_stays_until_it_is_retired(cli, s3, home, kind):
    url = s3.put("d/x", b"the first bytes")
    unused = 'val Unused = exec(image := "host") (out file) {" echo > {{out}} "}\n'
    write({"module.rf": f'val Main = file("{url}")'})
    write({"served.rf": f'{unused}val Main = Unused ~> file("{url}")'})
    cli.ok("publish", "r", {"file": url, "prefix": url[:-1]}.get(kind, f"{kind}.rf"))
    ref = "r:Main/x" if kind == "prefix" else "r"
    assert cli.ok("get", ref, "-o", "-") == "the first bytes"
    s3.put("d/x", b"other bytes")
    cli.ok("gc", "--keep", "0")
    assert cli.ok("get", ref, "-o", "-") == "the first bytes"
    cli.ok("retire", "r@1.0")
    cli.ok("gc", "--keep", "0")
    assert b"the first bytes" not in (home / "store.db").read_bytes()


@pytest.mark.parametrize(("collector", "other"), [("home", "copy"), ("copy", "home")])
def test_a_copy_of_a_home_is_another_machine(
    cli, home, in_bucket, another_machine, collector, other
):
    publish(cli, "common", "in common")
    shutil.copytree(home, home.with_name("copy"))
    another_machine(other)
    publish(cli, "theirs", "the other's")
    another_machine(collector)
    publish(cli, "own", "its own")
    for name in ("common", "own"):
        cli.ok("retire", f"{name}@1.0")
    cli.ok("gc", "--keep", "0")
    assert list(map(in_bucket, ["in common", "the other's", "its own"])) == [True, True, False]
    cli.ok("gc", "--keep", "0", "--forget-copies")
    assert list(map(in_bucket, ["in common", "the other's"])) == [False, False]


def test_a_catalog_restored_in_place_keeps_what_it_has_forgotten(cli, home, in_bucket):
    publish(cli, "early", "early")
    backup = (home / "catalog.db").read_bytes()
    publish(cli, "late", "late")
    (home / "catalog.db").write_bytes(backup)
    cli.ok("gc", "--keep", "0")
    assert in_bucket("late")


@pytest.mark.parametrize("is_a_copy", [False, True])
def test_a_purge_spares_another_machine_until_that_purges_too(
    cli, home, in_bucket, another_machine, is_a_copy
):
    publish(cli, "first", "unrelated")
    if is_a_copy:
        shutil.copytree(home, home.with_name("other"))
    publish(cli, "a", "the same bytes")
    another_machine()
    publish(cli, "b", "the same bytes")
    another_machine("home")
    assert "another machine has published" in cli.ok("purge", "a", "--yes")
    assert b"the same bytes" not in (home / "store.db").read_bytes()
    assert in_bucket("the same bytes")
    another_machine()
    assert publish(cli, "c", "the same bytes") == "c@1.0"
    assert "another machine has" not in cli.ok("purge", "b", "c", "--yes")
    assert not in_bucket("the same bytes")


def test_a_purge_spares_another_machines_copy_of_a_reference(cli, shared, another_machine):
    url = shared.put("x", b"the first bytes")
    for machine in ("other", "home"):
        another_machine(machine)
        cli.ok("publish", "r", url)
        cli.ok("get", "r", "-o", "-")
    shared.put("x", b"other bytes")
    cli.ok("purge", "r", "--yes")
    another_machine()
    cli.ok("gc", "--keep", "0")
    assert cli.ok("get", "r", "-o", "-") == "the first bytes"


def test_homes_that_use_one_postgres_catalog_are_one_machine(
    cli, in_bucket, another_machine, new_postgres_database, monkeypatch
):
    monkeypatch.setenv("DATASPACE_DATABASE", new_postgres_database())
    for name in ("retired", "purged", "live"):
        publish(cli, name, name)
    another_machine()
    cli.ok("retire", "retired@1.0")
    cli.ok("purge", "purged", "--yes")
    cli.ok("gc", "--keep", "0")
    assert list(map(in_bucket, ["retired", "purged", "live"])) == [False, False, True]


def test_gc_and_purge_without_the_setting_for_the_shared_store(cli, shared, monkeypatch):
    cli.ok("publish", "r", shared.put("x", b"the first bytes"))
    cli.ok("get", "r", "-o", "-")
    shared.put("x", b"other bytes")
    with monkeypatch.context() as patch:
        patch.delenv("DATASPACE_REPOSITORY")
        cli.ok("gc", "--keep", "0")
        assert "set DATASPACE_REPOSITORY" in cli.ok("purge", "r", "--dry-run")
    assert cli.ok("get", "r", "-o", "-") == "the first bytes"
