"""What `-o`, Python's `save` and `Copy` do to the files at a user's path."""

import gzip
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import dataspace
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.outputs import write as saving
from dataspace_evaluator.storage.sources import stat_cache
from dataspace_evaluator.storage.sources.filesystems import volume_of
from support import read_tree, write

LIBRARY = 'val files = make("$/files")\nval dirs = make("$/dirs")\n'


@pytest.fixture
def save(cli):
    """Runs `-o out` on a map from paths to texts, and returns the outcome."""

    def save(tree):
        entries = ", ".join(f'"{path}": "{text}"' for path, text in tree.items())
        write({"main.rf": f"val Main [string:string] = [{entries or ':'}]"})
        return cli("run", "main.rf", "-o", "out")

    return save


def entries(root="out"):
    return sorted(str(path.relative_to(root)) for path in Path(root).rglob("*"))


def identity(path):
    status = os.stat(path)
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns


@pytest.mark.parametrize(
    ("value", "target", "expected"),
    [
        ('["a": file("d/b"), "b": file("d/a")]', "d", {"a": "B", "b": "A"}),
        ('["a": file("d/b"), "c": file("d/a")]', "d", {"a": "B", "b": "B", "c": "A"}),
        ('file("d/a")', "d/a", {"a": "A", "b": "B"}),
        ('dir("d")', "d", {"a": "A", "b": "B"}),
        ('dir("d")', "d/in", {"a": "A", "b": "B", "in/a": "A", "in/b": "B"}),
        ('{a: "new", old: dir("d")}', "d", {"a": "new", "b": "B", "old/a": "A", "old/b": "B"}),
    ],
)
def test_inputs_are_read_before_any_is_overwritten(cli, value, target, expected):
    write({"main.rf": f"val Main = {value}", "d/a": "A", "d/b": "B"})
    cli.ok("run", "main.rf", "-o", target)
    assert read_tree("d") == expected


@pytest.mark.parametrize("size", [1, 300_000])
def test_copies_can_swap_files(cli, size):
    copies = 'files.Copy(a, "localfile://b") ~> files.Copy(b, "localfile://a")'
    source = f'{LIBRARY}val (a, b) = (file("a"), file("b"))\nval Main = (a, b) ~> {copies}'
    write({"main.rf": source, "a": "A" * size, "b": "B" * size})
    cli.ok("run", "main.rf")
    assert (Path("a").read_text(), Path("b").read_text()) == ("B" * size, "A" * size)


def test_only_unedited_files_of_an_earlier_result_are_removed(save):
    write({"out/same": "1", "out/mine/note": "x"})
    save(
        {"same": "1", "kept": "1", "edited": "1", "a/b/gone": "1", "mine/gone": "1", "c/gone": "1"}
    )
    write({"out/edited": "2", "out/c/added": "y"})
    outcome = save({"kept": "1"})
    assert entries() == ["c", "c/added", "edited", "kept", "mine", "mine/note", "same"]
    assert "kept out/edited, which the result no longer has" in outcome.err


def test_the_record_follows_the_directory_and_not_its_spelling(cli, save):
    save({"a": "1"})
    os.symlink("out", "alias")
    write({"main.rf": 'val Main = {b: "2"}'})
    cli.ok("run", "main.rf", "-o", "./alias/")
    assert (entries(), os.path.islink("alias")) == (["b"], True)


def test_unchanged_files_are_neither_written_nor_read(save, monkeypatch):
    save({"a": "1", "sub/b": "2", "c": "3"})
    before = [identity("out/a"), identity("out/sub/b")]
    if volume_of(b"out", os.stat("out"), time.time_ns()) is not None:
        monkeypatch.setattr(stat_cache, "hashed", None)
    assert save({"a": "1", "sub/b": "2", "c": "4"}).status == 0
    assert [identity("out/a"), identity("out/sub/b")] == before
    assert read_tree("out") == {"a": "1", "sub/b": "2", "c": "4"}


def test_an_edit_is_seen_however_soon_it_comes(save):
    for _ in range(5):
        save({"a": "1"})
        with open("out/a", "r+") as stream:
            stream.write("2")
        assert "replaced out/a, which had been changed" in save({"a": "1"}).err
        assert read_tree("out") == {"a": "1"}


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_linked_file_is_replaced_and_not_written_through(save, project, link):
    write({"precious": "mine", "out/other": ""})
    link(project / "precious", "out/a")
    assert save({"a": "new"}).status == 0
    assert (Path("precious").read_text(), Path("out/a").read_text()) == ("mine", "new")


def test_a_link_is_not_left_to_show_a_file_that_changes(save):
    save({"a": "old"})
    os.symlink("a", "out/b")
    save({"a": "new", "b": "old"})
    assert read_tree("out") == {"a": "new", "b": "old"}


def test_nothing_is_removed_through_a_link(save):
    save({"sub/a": "1"})
    os.rename("out/sub", "moved")
    os.symlink("../moved", "out/sub")
    assert save({"b": "1"}).status == 0
    assert read_tree("moved") == {"a": "1"}


@pytest.mark.parametrize(
    ("prepare", "path", "message"),
    [
        ("ln -s ../elsewhere out/x", "x/a", "`out/x` is a link, and the result has a directory"),
        ("ln -s ../nowhere out/x", "x/a", "`out/x` is a link"),
        ("echo mine > out/x", "x/a", "`out/x` is a file, and the result has a directory"),
        ("mkdir out/x; echo mine > out/x/a", "x", "`out/x` is a directory"),
        ("echo mine > out/old/added", "old", "`out/old` is a directory"),
        ("mkfifo out/x", "x", "`out/x` is a pipe"),
    ],
)
def test_what_is_in_the_way_is_refused_before_anything_changes(save, prepare, path, message):
    save({"a": "1", "old/b": "1"})
    subprocess.run(f"mkdir elsewhere; {prepare}", shell=True, check=True)
    before = entries()
    outcome = save({"a": "2", path: "2"})
    assert outcome.status == 1
    assert message in outcome.err
    assert (entries(), Path("out/a").read_text(), os.listdir("elsewhere")) == (before, "1", [])


def test_any_result_can_follow_any_other(save):
    """Among them, files become directories and directories become files."""
    generator = random.Random(7)
    for _ in range(25):
        tree = {}
        for _ in range(generator.randrange(5)):
            path = "/".join(generator.choices("ab", k=generator.randint(1, 3)))
            if not any(f"{path}/".startswith(f"{p}/") or p.startswith(f"{path}/") for p in tree):
                tree[path] = generator.choice("12")
        assert save(tree).status == 0
        directories = {str(parent) for path in tree for parent in Path(path).parents} - {"."}
        assert (read_tree("out"), entries()) == (tree, sorted({*tree, *directories}))


def test_a_saved_file_gives_way_to_a_directory(cli, save):
    write({"one.rf": 'val Main = "text"'})
    cli.ok("run", "one.rf", "-o", "out")
    save({"a": "1"})
    assert "is a directory, and the value is one file" in cli.fails("run", "one.rf", "-o", "out")
    assert read_tree("out") == {"a": "1"}


def test_a_failed_write_changes_nothing(save, monkeypatch):
    def fill_the_disk(store, file, path, mode, write_file=transfer.write_file):
        if file.size > 1:
            raise OSError(28, "No space left on device")
        write_file(store, file, path, mode)

    save({"a": "1", "b": "1"})
    monkeypatch.setattr(transfer, "write_file", fill_the_disk)
    assert save({"a": "2", "new/c": "22"}).status != 0
    assert (entries(), read_tree("out")) == (["a", "b"], {"a": "1", "b": "1"})


def test_the_next_save_tidies_up_after_one_that_was_killed(save):
    die_at_second_rename = """if True:
        import os, sys
        from dataspace.cli.main import invoke
        from dataspace_evaluator.storage.outputs import write as saving
        steps = iter([saving._rename_and_stamp, lambda *_: os._exit(9)])
        saving._rename_and_stamp = lambda *paths: next(steps)(*paths)
        invoke(["run", "main.rf", "-o", "out"])
    """
    save({"old": "1"})
    write({"main.rf": 'val Main = ["new/a": "1", "new/b": "2"]'})
    assert subprocess.run([sys.executable, "-c", die_at_second_rename]).returncode == 9
    assert "new/a" in entries()
    save({"last": "1"})
    assert entries() == ["last"]


def test_ctrl_c_leaves_no_half_of_a_swap(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    steps = iter([saving._rename_and_stamp, interrupt, saving._rename_and_stamp])
    monkeypatch.setattr(saving, "_rename_and_stamp", lambda *paths: next(steps)(*paths))
    write({"main.rf": 'val Main = {a: file("d/b"), b: file("d/a")}', "d/a": "A", "d/b": "B"})
    assert cli("run", "main.rf", "-o", "d").status != 0
    assert read_tree("d") == {"a": "B", "b": "A"}


def test_python_saves_as_the_command_does():
    write({"in/a": "1", "in/b": "2", "out/mine": "3"})
    dataspace.publish("cohort", "in")
    dataspace.get("cohort").save("out")
    os.unlink("in/b")
    os.chmod("in/a", 0o755)
    dataspace.publish("cohort", "in")
    dataspace.get("cohort").save("out")
    assert (entries(), os.access("out/a", os.X_OK)) == (["a", "mine"], True)


def test_gc_forgets_a_directory_that_is_gone(cli, save, home, project):
    save({"a": "1"})
    cli.ok("run", "main.rf", "-o", "stays")
    shutil.rmtree("out")
    cli.ok("gc")
    with closing(sqlite3.connect(home / "store.db")) as database:
        assert database.execute("SELECT path FROM outputs").fetchall() == [
            (bytes(project / "stays"),)
        ]


# These bytes are in test ids, which must be the same in every worker, so they hold no time.
JPEG, GZIP = b"\xff\xd8\xff\xe0 picture", gzip.compress(b"@r\nA\n+\nI\n", mtime=0)


@pytest.mark.parametrize(
    ("name", "data", "target", "refused_as"),
    [
        ("picture", JPEG, "thumb.png", "JPEG"),
        ("picture.jpg", JPEG, "thumb.png", "JPEG"),
        ("reads.fastq.gz", GZIP, "reads.fastq", "gzip"),
        ("table.csv", b"a,b\n", "copy.parquet", "CSV"),
        ("table.csv", b"a,b\n", "copy.csv.gz", "CSV"),
        ("picture.jpg", JPEG, "thumb.JPEG", None),
        ("picture.png", JPEG, "thumb.png", None),
        ("reads.fastq.gz", GZIP, "r.fq.gz", None),
        ("reads", GZIP, "r.bam", None),
        ("table.csv", b"a,b\n", "copy.txt", None),
        ("table.txt", b"a,b\n", "copy.csv", None),
        ("table.csv", b"a,b\n", "copy", None),
    ],
)
def test_a_file_is_not_saved_under_another_formats_suffix(cli, name, data, target, refused_as):
    write({"main.rf": f'val Main = file("{name}")'})
    Path(name).write_bytes(data)
    if refused_as:
        assert f"this is a {refused_as} file" in cli.fails("run", "main.rf", "-o", target)
        assert sorted(os.listdir()) == sorted(["main.rf", name])
    else:
        cli.ok("run", "main.rf", "-o", target)
        assert Path(target).read_bytes() == data
