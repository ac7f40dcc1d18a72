"""The lock file."""

import os
import shutil
from pathlib import Path

import pytest

import dataspace
from support import write
from support.engine import as_json, one_exec
from support.store import sql


@pytest.fixture(autouse=True)
def pinned(cli):
    """`data` is pinned to 1.0, and 1.1 is out."""
    for text in ("one", "two"):
        write({"f": text})
        cli.ok("publish", "data", "f")
        cli.ok("pin", "data")


def lock():
    return Path("dataspace.lock").read_text()


def test_every_way_of_reading_obeys_it_from_any_depth(cli, monkeypatch):
    write({"sub/deep/m.rf": 'val Main = make("dataspace://DATA").Main'})
    monkeypatch.chdir("sub/deep")
    cli.ok("publish", "user", "m.rf")
    for command in ("get data", "run data", "run m.rf", "get user"):
        assert cli.ok(*command.split(), "-o", "-") == "one"
    assert (dataspace.get("data").read_text(), as_json(cli, "doc", "data")["version"]) == (
        "one",
        "data@1.0",
    )
    assert cli.ok("get", "data@1", "-o", "-") == "two"
    cli.ok("pin", "--update")
    assert (dataspace.get("data").read_text(), os.listdir(".")) == ("two", ["m.rf"])


def test_the_file_is_stable_and_a_move_changes_two_lines(cli):
    cli.ok("pin", "data@1.1", "data@1:Main")
    first = lock()
    os.remove("dataspace.lock")
    cli.ok("pin", "data@1", "DATA@1.1")
    cli.ok("pin", "data", "--to", "1.0")
    assert lock() == first
    assert "data: 1.0 -> 1.1" in cli("pin", "--update", "data").err
    assert sum(a != b for a, b in zip(first.splitlines(), lock().splitlines(), strict=True)) == 2


def test_a_module_stands_for_its_imports(cli):
    write(
        {
            "m.rf": 'val Main = make("./lib.rf").Main',
            "lib.rf": 'val Main = make("dataspace://data@1").Main',
        }
    )
    assert cli.ok("pin", "m.rf") == "data@1  data@1.1"


def test_frozen(cli, image, monkeypatch):
    write(
        {
            "m.rf": f'param image = "host"{one_exec("touch {{out}}")}'.replace(
                'image := "host"', "image"
            )
        }
    )
    write(
        {
            "open.rf": one_exec("touch {{out}}", image=image),
            "user.rf": 'val Main = make("dataspace://m").Main',
        }
    )
    cli.ok("publish", "m", "m.rf")
    cli.ok("publish", "open", "open.rf", "--runtime", "host")
    assert "open input: open.rf:2:12: image" in cli("pin", "open").err
    monkeypatch.setenv("DATASPACE_FROZEN", "1")
    assert cli.ok("get", "data", "-o", "-") == "one"
    for command in ("get data@1.1", "get m", "run user.rf", "check user.rf"):
        assert "is not pinned" in cli.fails(*command.split())
    with pytest.raises(dataspace.RefusedError):
        dataspace.get("m")
    assert "is an open input" in cli.fails("get", "open")
    cli.ok("pin", "m")
    cli.ok("get", "m", "-image", image)


def test_a_pin_holds_a_version_until_it_is_removed_or_released(cli):
    assert "pinned by" in cli.fails("publish", "data", ".")
    assert "dataspace.lock" in cli.fails("retire", "data@1.0")
    os.chdir(shutil.copytree(".", "../clone"))
    cli.ok("pin")
    cli.ok("pin", "--remove", "data")
    assert "`data` is not pinned" in cli.fails("pin", "--remove", "data")
    [holder] = as_json(cli, "history", "data")[0]["pins"]
    cli.ok("pin", "--release", holder)
    cli.ok("retire", "data@1.0")
    assert "data@1.0 was retired" in cli.fails("-C", "../project", "get", "data")


def test_check(cli):
    assert "now means 1.1" in cli("pin", "--check").err
    before = lock()
    cli.ok("deprecate", "data@1.0", "-m", "wrong units")
    assert "wrong units" in cli.fails("pin", "--check")
    cli.ok("deprecate", "data@1.0", "--undo")
    cli.ok("pin", "--check")
    assert lock() == before


@pytest.mark.parametrize("catalog", [None, b"junk" * 100])
def test_fetched_names_work_with_no_catalog(cli, home, catalog):
    write(
        {
            "m.rf": one_exec('cat {{make("dataspace://data").Main}} - <<< $SRANDOM > {{out}}')
            + "\nval Later = len(Main) > 0"
        }
    )
    cli.ok("publish", "m", "m.rf")
    first = cli.ok("get", "m", "-o", "-")
    cli.ok("pin", "m")
    cli.ok("pin", "--fetch")
    (home / "catalog.db").unlink()
    if catalog:
        write({home / "catalog.db": catalog})
    else:
        cli.ok("gc", "--keep", "0", "--forget-catalogs")
    assert [cli.ok("get", name, "-o", "-") for name in ("m", "m:Later", "data")] == [
        first,
        "true",
        "one",
    ]


@pytest.mark.parametrize("is_served_before", [True, False])
def test_a_fetched_result_outlasts_the_catalog(cli, home, is_served_before):
    write({"m.rf": one_exec("echo $SRANDOM > {{out}}")})
    cli.ok("publish", "m", "m.rf", *["--materialize"] * is_served_before)
    cli.ok("pin", "m")
    cli.ok("pin", "--fetch")
    (home / "catalog.db").unlink()
    first = cli.ok("get", "m", "-o", "-")
    cli.ok("publish", "other", "f")
    sql(home, "DELETE FROM records")
    cli.ok("gc", "--keep", "0", "--forget-catalogs")
    assert cli.ok("get", "m", "-o", "-") == first


def test_another_catalogs_version_of_that_number_is_never_served(cli, monkeypatch):
    monkeypatch.setenv("DATASPACE_HOME", "elsewhere")
    cli.ok("publish", "data", "f")
    assert "this catalog's data@1.0 is sha256:" in cli.fails("get", "data")
    assert "is not the bundle that was pinned" in cli.fails("pin", "--check")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "\ufeff" + text.replace("\n", " \r\n"), None),
        (lambda text: text.replace('"data"', "DATA").rstrip(), None),
        (lambda text: text.encode("utf-16"), "is not UTF-8"),
        (lambda text: text.replace("format = 1", "format = 2"), "dataspace.lock has format 2"),
        (
            lambda text: text.replace("version", "<<<<<<< HEAD\nversion"),
            "dataspace.lock:5 has a merge conflict",
        ),
        (lambda text: text[:-30], "is not a lock file"),
        (lambda text: "", "is not a lock file"),
        (lambda text: text.replace("[pins.", "[pin."), "unknown field `pin`"),
        (lambda text: text.replace('"data"', '"data@2"'), "cannot mean version 1.0"),
        (lambda text: text.replace('"1.0"', "1.0"), "Expected `str`"),
    ],
)
def test_a_lock_file_is_obeyed_or_refused_but_never_ignored(cli, change, message):
    write({"dataspace.lock": change(lock())})
    if message:
        assert message in cli.fails("get", "data")
        assert message in cli.fails("pin", "data@1")
    else:
        assert cli.ok("get", "data", "-o", "-") == "one"


@pytest.mark.service
def test_a_strangers_lock_in_a_public_directory_chooses_no_version(cli):
    if os.getuid():
        pytest.skip("needs the right to give a file away")
    write({"old": "old", "new": "new", "mine/README": ""})
    cli.ok("publish", "shared", "old")
    cli.ok("pin", "shared")
    cli.ok("publish", "shared", "new")
    os.chown("dataspace.lock", 4242, 4242)
    assert cli.ok("get", "shared", "-o", "-") == "old"  # As a colleague's would.
    os.chmod(".", 0o1777)
    os.chdir("mine")
    assert "another user's" in cli.fails("get", "shared", status=2)
    write({"dataspace.lock": "format = 1\n"})
    assert cli.ok("get", "shared", "-o", "-") == "new"
