"""A bundle holds no more of a directory than it should, and never stands in for a caller's files."""

import json
import os
from contextlib import chdir
from pathlib import Path

import pytest

import dataspace
from support import write

PRELUDE = (
    'param k = "a"\nval dirs = make("$/dirs")\nval files = make("$/files")\nval d = dir("d")\n'
)
KEY = "-----BEGIN PRIVATE KEY-----\n"


def script(argument):
    return f'exec(image := "host") (o file) {{" cat $(find {{{{{argument}}}}} -type f | sort) > {{{{o}}}} "}}'


@pytest.mark.parametrize(
    ("main", "held"),
    [
        ('map(d)["a"]', "a"),
        ('dirs.Pick(d, "sub/*")', "c"),
        ('[f | (path, f) <- d, if path != "b"]', "ac"),
        ('map(d)[if k == "a" { "a" } else { "b" }]', "ab"),
        ('files.Read(map(d)["b"])', "b"),
        (script('map(d)["a"]'), "a"),
        (script('dirs.Groups(d, "^(sub)/")["sub"]'), "c"),
        ("(len(d), [(path, len(f)) | (path, f) <- d])", ""),
        ('map(d)["a"] == map(d)["b"]', "ab"),
        ("map(d)[k]", "abc"),
        ("dirs.Pick(d, k)", "abc"),
        ("d", "abc"),
        (script("d"), "abc"),
        ('exec(image := "host") (o file) {" cat {{d}}/{{k}} > {{o}} "}', "abc"),
    ],
)
def test_only_the_files_that_a_run_can_read_are_held(cli, main, held):
    write(
        {
            "m.rf": f"{PRELUDE}val Main = {main}",
            "d/a": "bytes of a",
            "d/b": "bytes of b",
            "d/sub/c": "bytes of c",
        }
    )
    cli.ok("bundle", "m.rf", "-o", "m.dsb")
    archive = Path("m.dsb").read_bytes()
    assert "".join(name for name in "abc" if f"bytes of {name}".encode() in archive) == held
    assert cli.ok("run", "m.dsb") == cli.ok("run", "m.rf")
    cli.ok("publish", "m", "m.dsb")
    assert cli.ok("get", "m") == cli.ok("run", "m.rf")
    cli.ok("gc", "--keep", "0")
    cli.ok("fsck")


def test_a_refresh_that_needs_a_withheld_file_is_refused(cli):
    write(
        {"m.rf": 'val Main = map(dir("d"))[make("dataspace://pick").Main]', "d/a": "A", "d/b": "B"}
    )
    write({"pick.rf": 'val Main = "a"'})
    cli.ok("publish", "pick", "pick.rf")
    cli.ok("publish", "m", "m.rf")
    write({"pick.rf": 'val Main = "b"'})
    cli.ok("publish", "pick", "pick.rf")
    assert "does not hold `b`" in cli("refresh", "m").err
    assert cli.ok("get", "m", "-o", "-") == "A"


def test_a_module_and_its_import_each_keep_their_own_dir_of_one_name(cli):
    write({"lib/m.rf": 'val Main = dir("d")', "lib/d/x": "1", "app/d/y": "2"})
    write({"app/m.rf": 'val Main = {lib: make("dataspace://lib").Main, own: dir("d")}'})
    for name in ("lib", "app"):
        with chdir(name):
            cli.ok("publish", name, "m.rf")
    got = [cli.ok("get", f"app:Main/{path}", "-o", "-") for path in ("lib/x", "own/y")]
    assert got == ["1", "2"]


def published(cli):
    """Publish `p`, and return the paths that it holds and the notes."""
    outcome = cli("publish", "p", "p")
    assert outcome.status == 0, outcome.err
    return list(dataspace.get("p")), outcome.err


@pytest.mark.parametrize(
    ("path", "text", "is_taken"),
    [
        (".git/config", "", False),
        ("sub/.git", "gitdir: ../elsewhere", False),
        ("code/__pycache__/a.pyc", "", False),
        ("dataspace.toml", 'url = "u"\ntoken = "t"', False),
        ("dataspace.toml", "frozen = true", True),
        ("sub/.env", "", False),
        (".env.production", "", False),
        (".env.example", "", True),
        (".aws/credentials", "", False),
        ("backup/id_ed25519", "", False),
        ("server.pem", KEY, False),
        ("prod.env", "export DB_PASSWORD=x", False),
        ("params.env", "K=19", True),
        ("service-account.json", KEY, False),
        ("keywords.json", '{"a": 1}', True),
        (".bash_history", "", False),
        ("answers.key", "1. b", True),
        (".gitignore", "data", True),
        (".hidden", "", True),
    ],
)
def test_what_publishing_a_directory_leaves_out(cli, path, text, is_taken):
    write({"p/data": "1", f"p/{path}": text})
    paths, notes = published(cli)
    assert paths == sorted(["data", path] if is_taken else ["data"])
    assert ("left out" in notes and path.split("/")[0] in notes) is not is_taken


@pytest.mark.parametrize(
    ("rules", "taken"),
    [
        ("*.log\n", "a raw/b"),
        ("\ufeff*.log\r\nraw/\r\n", "a"),
        ("*.log\n!keep.log\n/a\n", "keep.log raw/b"),
        ("!.env\n!.git\n*.log\n", ".env .git/HEAD a raw/b"),
        ("*\n!*/\n!b\n", "raw/b"),
    ],
)
def test_an_ignore_file_is_obeyed(cli, rules, taken):
    write(
        {
            f"p/{path}": ""
            for path in ("a", "keep.log", "raw/b", "raw/c.log", "raw/d", ".env", ".git/HEAD")
        }
    )
    write({"p/.dataspaceignore": rules, "p/raw/.dataspaceignore": "d\n"})
    assert [path for path in published(cli)[0] if "ignore" not in path] == taken.split()


def test_a_link_does_not_bring_back_what_is_left_out(cli):
    targets = ".env", ".git/config", "private/a", "../raw/b", ".git/annex/objects/c", "deploy"
    write({f"p/{path}": KEY * 10 for path in targets})
    write({".dataspaceignore": "raw/", "p/.dataspaceignore": "private/\n!wanted"})
    os.chmod("p/deploy", 0o600)
    for number, target in enumerate([*targets, "private"]):
        os.symlink(target, f"p/link{number}")
    os.symlink("private", "p/wanted")
    assert published(cli)[0] == [".dataspaceignore", "link4", "wanted/a"]


@pytest.mark.parametrize(
    ("rules", "taken"),
    [
        ("*.phi\n/p/raw/", "a"),
        ("p/\n*.phi", "a raw/c"),
        ("/a\n/raw\n!p/.env", ".env a b.phi raw/c"),
    ],
)
def test_the_working_directorys_ignore_file_is_obeyed(cli, rules, taken):
    write({f"p/{path}": "" for path in (".env", "a", "b.phi", "raw/c")})
    write({".dataspaceignore": rules})
    assert published(cli)[0] == taken.split()


@pytest.mark.parametrize(
    ("directory_mode", "file_mode", "rules", "is_taken"),
    [(0o755, 0o644, "", True), (0o750, 0o640, "", True), (0o755, 0o600, "", False), (0o700, 0o644, "", False), (0o700, 0o600, "!link", True)],
)  # fmt: skip
@pytest.mark.parametrize("target", ["../other", "../other/f"])
def test_a_link_to_a_private_file_is_not_followed(
    cli, target, directory_mode, file_mode, rules, is_taken
):
    write({"p/.dataspaceignore": rules, "p/own": "", "other/f": "private"})
    os.chmod("p/own", 0o600)
    os.chmod("other/f", file_mode)
    os.chmod("other", directory_mode)
    os.symlink(target, "p/link")
    os.symlink("own", "p/alias")
    paths, notes = published(cli)
    assert {"own", "alias"} <= set(paths)
    assert any(path.startswith("link") for path in paths) is is_taken
    assert ("a link to a private file" in notes) is not is_taken


@pytest.mark.parametrize(
    ("module", "text", "args"),
    [
        ("m.rf", 'val Main = dir("p")', ()),
        ("m.rf", "param Main dir\nval Other = Main", ("-Main", "p")),
        ("reana.yaml", json.dumps({"inputs": {"directories": ["p"]}, "workflow": {"type": "serial", "specification": {"steps": [{"environment": "host", "commands": ["true"]}]}}}), ()),
    ],
)  # fmt: skip
def test_a_module_that_reads_credentials_is_not_bundled(cli, module, text, args):
    write({module: text, "p/.env": "SECRET", "p/.git/config": "SECRET", "p/data": ""})
    assert ".env (credentials)" in cli.fails("bundle", module, *args, "-o", "m.dsb")
    write({"p/.dataspaceignore": ".env"})
    cli.ok("bundle", module, *args, "-o", "m.dsb")
    assert b"SECRET" not in Path("m.dsb").read_bytes()


SHEETS = """
param sheet file(csv{path string}) = file("samples.csv")
param reference = "ref"
val files = make("$/files")
val tables = make("$/tables")
func Load(table file(csv{path string})) = [files.Read(file("reads/" + r.path)) | r <- tables.Rows(table)]
val Main = Load(sheet)
val Own = [files.Read(file(reference)) + files.Read(file(o.path)) | _ <- tables.Rows(sheet), o <- tables.Rows(own)]
"""


@pytest.fixture
def sheets(cli):
    own = 'val own file(csv{path string}) = file("own.csv")\nfunc'
    write(
        {"p.rf": SHEETS.replace("func", own), "samples.csv": "path\nS1\n", "own.csv": "path\nref\n"}
    )
    write({"reads/S1": "author's", "ref": "R", "mine.csv": "path,note\nS1,mine\n"})
    cli.ok("publish", "p", "p.rf")


@pytest.mark.parametrize(
    "use",
    [
        'make("dataspace://p", sheet := mine).Main',
        'make("dataspace://p").Load(mine)',
        '[make("dataspace://p", reference := "reads/" + r.path).Own | r <- make("$/tables").Rows(mine)]',
    ],
)
def test_an_importers_sheet_never_names_the_publishers_file(cli, sheets, use):
    write({"use.rf": f'val mine file(csv{{path string}}) = file("mine.csv")\nval Main = {use}'})
    assert "`reads/S1` comes from a file that is not this bundle's" in cli.fails("run", "use.rf")


def test_a_callers_sheet_never_names_the_publishers_file(cli, sheets):
    assert "is not this bundle's" in cli.fails("get", "p", "-sheet", "mine.csv")
    assert cli.ok("get", "p") == cli.ok("get", "p", "-sheet", "samples.csv") == '["author\'s"]'
    assert cli.ok("get", "p:Own", "-sheet", "mine.csv", "-reference", "ref") == '["RR"]'
