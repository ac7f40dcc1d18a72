"""What an earlier release stored on a machine opens whole. `make_sample.py` says what a sample holds.

That a newer format is refused is tested beside each format's reader.
"""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

import dataspace
from dataspace.config.settings import read_settings
from dataspace.server.context import Service
from support import read_tree
from support.engine import as_json

SAMPLES = sorted(Path(__file__).parent.glob("local-*.tar.xz"))
LARGE = "".join(f"{n}\n" for n in range(20_000))


@pytest.fixture(autouse=True, params=SAMPLES, ids=lambda path: path.name)
def sample(request, home, monkeypatch):
    subprocess.run([sys.executable, "-m", "tarfile", "-e", request.param], check=True)
    shutil.move("home", home)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{home}/no-engine")


def test_the_store_is_sound_and_keeps_its_data_from_collection(cli):
    assert "5 records and 6 versions" in cli.ok("fsck")
    cli.ok("gc", "--keep", "0")
    cli.ok("fsck")
    cli.ok("get", "sample/large", "-o", "large")
    assert Path("large").read_text() == LARGE
    assert dataspace.get("sample/table").to_arrow().to_pylist() == [{"id": 1, "mass": 2.5}]
    cli.ok("get", "sample/tree", "-o", "tree")
    assert read_tree("tree") == {"a.txt": "a\n", "deep/b.txt": "b\n"}
    assert Path("tree/empty").is_dir()


def test_the_catalog_has_its_versions_tags_and_history(cli):
    assert cli.ok("get", "sample/note@stable", "-o", "-") == "first"
    assert "mistaken" in cli("get", "sample/note@1.1").err
    assert "ada@example:" in cli.ok("history", "sample/note")
    assert "sample/tail@1.0" in cli.ok("lineage", "sample/large")
    assert "sample/tail" in cli.ok("search", "last", "lines")
    assert cli.ok("publish", "sample/note", "token") == "sample/note@1.2"


def test_a_served_result_is_read_from_the_catalog_with_no_exec(cli, home):
    with closing(sqlite3.connect(home / "store.db")) as store:
        store.executescript("DELETE FROM served; DELETE FROM records")
    assert cli.ok("get", "sample/tail", "--cached-only", "-o", "-") == "19998\n19999"
    assert "cached" in cli.fails("run", "tail.dsb", "--cached-only")


def test_the_token_and_the_grant_hold(cli):
    with closing(Service(read_settings())) as service:
        principal = service.authenticate(Path("token").read_text().strip())
    assert (principal.role, principal.prefixes) == ("run", ("sample",))
    assert as_json(cli, "grant") == [{"prefix": "sample", "grant": "network"}]


def test_past_runs_are_listed_and_their_results_are_traced(cli):
    assert [run["executed"] for run in as_json(cli, "runs")] == [2, 2]
    digest = sha256(b"19997\n19998\n19999\n").hexdigest()
    assert "tail.Parts" in cli.ok("lineage", f"sha256:{digest}")


def test_an_exec_that_the_first_release_cached_runs_again(cli):
    assert "would run:\n  tail.Parts" in cli.ok("plan", "tail.dsb", "-lines", "3")


def test_the_bundle_runs_with_no_store_and_no_catalog(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DATASPACE_HOME", str(tmp_path / "empty"))
    assert cli.ok("run", "tail.dsb", "--runtime", "host", "-o", "-") == "19998\n19999"


def test_the_lock_pins(cli):
    assert cli.ok("get", "sample/note", "-o", "-") == "first"
    cli.ok("pin", "--check")
    Path("dataspace.lock").unlink()
    assert cli.ok("get", "sample/note", "-o", "-") == "second"
