import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from support import write
from support.engine import imported_image


def manifest(path="m.dsb"):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("manifest.json"))


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """Leaves the sources and the store behind, and takes only m.dsb along."""

    def move():
        (tmp_path / "elsewhere").mkdir()
        shutil.copy("m.dsb", tmp_path / "elsewhere")
        monkeypatch.chdir(tmp_path / "elsewhere")
        monkeypatch.setenv("DATASPACE_HOME", str(tmp_path / "another-home"))

    return move


EXEC = 'exec(image := "host") (o file) {" exit 1; echo > {{o}} "}'
REACH = {
    "needed": ('val Main = file("a")', "a", False),
    "unused": ('val spare = file("a"); val Main = 1', "", False),
    "every-export": ('val Main = file("a"); val Other = file("b")', "ab", False),
    "known-condition": ('val Main = if 1 < 2 { file("a") } else { file("b") }', "a", False),
    "param-condition": ('param p = true; val Main = if p { file("a") } else { file("b") }', "ab", False),
    "chosen-path": ('param p bool; val Main = file(if p { "a" } else { "b" })', "ab", False),
    "exec-condition": (f'val Main = if len({EXEC}) > 0 {{ file("a") }} else {{ file("b") }}', "ab", False),
    "short-circuit": ('param p = false; val Main = p && len(file("a")) > 0', "a", False),
    "map-of-paths": ('param k string; val Main = file(["x": "a", "y": "b"][k])', "ab", False),
    "switch": ('param v #A | #B; val Main = switch v { case #A: file("a") case #B: file("b") }', "ab", False),
    "exported-function": ('func F(n int) = n + len(file("a"))', "a", False),
    "curried-function": ('func F(n int) = func(m int) => file("a")', "a", False),
    "private-function": ('func load(p string) = file(p); val Main = load("a")', "a", False),
    "argument-of-unknown": ('param f func(file) int; val Main = f(file("a"))', "a", False),
    "unknown-list": ('param xs [int]; val Main = [file("a") | _ <- xs]', "a", False),
    "unknown-filter": ('param k string; val Main = [file(p) | p <- ["a", "b"], if p != k]', "ab", False),
    "filtered-and-added": ('param k string; val Main = [file(p) | p <- [q | q <- ["a"], if q != k] + ["b"]]', "ab", False),
    "filtered-and-spread": ('param k string; val Main = [file(p) | p <- ["b", ...[q | q <- ["a"], if q != k]]]', "ab", False),
    "unknown-fold": ('param xs [int]; val Main = fold(func(t file, x int) => file("a"), xs, file("b"))', "ab", False),
    "joined-to-unknown": ('param xs [file]; val Main = xs + [file("a")]', "a", False),
    "after-exec": (f'val Main = {EXEC} ~> file("a")', "a", False),
    "script-input": ('param n int; val Main = exec(image := "host") (o file) {" {{n}} {{ file("a") }} "}', "a", False),
    "default-file": ('param f = file("a"); val Main = f', "a", False),
    "refused-default": ('param p = ""; val Main = if p == "" { panic("no") } else { file("a") }', "a", False),
    "exec-after-param": (f'param p = false; val Main = if p && len({EXEC}) > 0 {{ file("a") }} else {{ file("b") }}', "ab", False),
    "ignored-initial": ('param p bool; val Main = fold(func(t, x int) => x, [1], len(if p { file("a") } else { file("b") }))', "ab", False),
    "hidden-field": ('val Main {x file} = {x: file("a"), y: file("b"), z: file("z")}', "a", False),
    "unselected-field": ('param p bool; val r = {x: file("a"), y: file("b")}; val Main = (if p { r } else { r }).x', "a", False),
    "many-filtered": ('param k = 0; val ps = [["a", "b"][i % 2] | i <- range(0, 40), if i != k]; val Main = [(file(p), file(q)) | p <- ps, q <- ps]', "ab", False),
    "failing-default": ('param p string = panic("give it"); val Main = p + "" ~> file("a")', "a", False),
    "default-path": ('param p = "a"; val Main = file(p)', "a", True),
    "path-argument": ("func F(p string) = file(p)", "", True),
    "missing-in-a-guess": ('param p = true; val Main = if p { file("a") } else { file("z") }', "a", True),
}  # fmt: skip


@pytest.mark.parametrize(("source", "frozen", "is_open"), REACH.values(), ids=REACH)
def test_what_is_frozen(cli, source, frozen, is_open):
    write({"m.rf": source, "a": "A", "b": "B"})
    outcome = cli("bundle", "m.rf", "-o", "m.dsb")
    assert outcome.status == 0, outcome.err
    assert [data["url"] for data in manifest().get("data", [])] == list(frozen)
    assert ("open input: m.rf:1:" in outcome.err) is is_open
    assert ("Open inputs" in cli.ok("doc", "m.dsb")) is is_open


def paths(first, second):
    """An expression that names `ax` or `by` if the conditions agree, and otherwise `ay` or `bx`."""
    return f'file((if {first} {{ "a" }} else {{ "b" }}) + (if {second} {{ "x" }} else {{ "y" }}))'


CORRELATED = {
    "bool": (f"param p = false; val Main = {paths('p', 'p')}", "ax by"),
    "negated": (f"param p = false; val Main = {paths('p', '!p')}", "ay bx"),
    "compared-to-bool": (f"param p bool; val Main = {paths('p == true', 'p != false')}", "ax by"),
    "independent": (f"param p bool; param q bool; val Main = {paths('p', 'q')}", "ax ay bx by"),
    "conjunction": (f"param p bool; param q bool; val Main = {paths('p && q', 'q')}", "ax bx by"),
    "strings": ('param s = "u"; val Main = ' + paths('s == "u"', 's == "v"'), "ay bx by"),
    "thresholds": (f"param n = 1; val Main = {paths('n > 5', '3 < n')}", "ax bx by"),
    "arithmetic": (f"param n = 1; val Main = {paths('n % 2 == 0', 'n % 2 == 0')}", "ax by"),
    "field": (f"param r {{full bool}}; val Main = {paths('r.full', 'r.full')}", "ax by"),
    "size-of-a-param": (f"param f file; val Main = {paths('len(f) > 9', 'len(f) <= 9')}", "ay bx"),
    "exec": (f"val big = len({EXEC}) > 9; val Main = {paths('big', 'big')}", "ax by"),
    "function": (f"func F(p bool) = {paths('p', 'p')}", "ax by"),
    "two-calls": (f"param p bool; param q bool; func f(p, q bool) = {paths('p', 'q')}; val Main = (f(p, p), f(q, q))", "ax by"),
    "nested": ('param p bool; val d = if p { "a" } else { "b" }; val Main = if p { file(d + "x") } else { file(d + "y") }', "ax by"),
    "delayed": ('param p bool; val d = delay(if p { "a" } else { "b" }); val Main = if p { file(d + "x") } else { file(d + "y") }', "ax by"),
    "filter": ('param p bool; val d = if p { "a" } else { "b" }; val Main = [file(d + s) | s <- ["x", "y"], if p]', "ax ay"),
    "look-ups": ('param k string; val Main = file(["u": "a", "v": "b"][k] + ["u": "x", "v": "y"][k])', "ax by"),
    "variant": ('param v #A | #B; val Main = file((switch v { case #A: "a" case #B: "b" }) + (switch v { case #A: "x" case #B: "y" }))', "ax by"),
    "default": ('param s = "ay"; val Main = if s == "ay" { file("ax") } else { file(s) }', "ax"),
    "two-elements": (f"param ps [bool]; val qs = [p | p <- ps]; val Main = [{paths('p', 'q')} | p <- qs, q <- qs]", "ax ay bx by"),
}  # fmt: skip


@pytest.mark.parametrize(("source", "frozen"), CORRELATED.values(), ids=CORRELATED)
def test_a_path_that_needs_contradictory_conditions_is_not_frozen(cli, source, frozen):
    write({"m.rf": source} | {name: name for name in ("ax", "ay", "bx", "by")})
    cli.ok("bundle", "m.rf", "-o", "m.dsb")
    assert [data["url"] for data in manifest()["data"]] == frozen.split()


@pytest.mark.slow
def test_branching_at_every_call_takes_linear_time(cli):
    steps = (
        f"func f{i + 1}(n int) = if n > {i} {{ f{i}(n + 1) }} else {{ f{i}(n) }}" for i in range(60)
    )
    write({"m.rf": "\n".join(['func f0(n int) = file("a")', *steps, "val F = f60"]), "a": "A"})
    cli.ok("bundle", "m.rf", "-o", "m.dsb")
    assert [data["url"] for data in manifest()["data"]] == ["a"]


def test_a_bundle_carries_modules_data_and_params(cli, elsewhere):
    write({
        "m.rf": 'param n = 1\nparam extra file\nval Main = (make("./lib/a.rf").N + n, len(extra), dir("d"))',
        "lib/a.rf": 'val N = make("./../b.rf").N + make("b.rf").N',
        "b.rf": "val N = 10",
        "d/x": "x",
        "e": "extra",
    })  # fmt: skip
    cli.ok("bundle", "m.rf", "-n", "2", "-extra", "e", "-o", "m.dsb")
    assert [module["path"] for module in manifest()["modules"]] == ["b.rf", "lib/a.rf", "m.rf"]
    elsewhere()
    assert cli.ok("run", "m.dsb") == '(22, 5, dir("x": 2d711642))'
    assert cli.ok("run", "m.dsb", "-n", "3").startswith("(23, ")
    assert "val n int = 2\nval extra file = " in cli.ok("doc", "m.dsb")
    write({"user.rf": 'val (Main, _, _) = make("./m.dsb", n := 4).Main'})
    assert cli.ok("run", "user.rf") == "24"


def test_a_bundle_never_reads_the_disk(cli):
    write({"m.rf": 'param p = "a"\nval Main = len(file(p))', "a": "1", "secret": "123"})
    cli.ok("bundle", "m.rf", "-o", "m.dsb")
    write({"a": "changed"})
    assert cli.ok("run", "m.dsb") == "1"
    for path in ("secret", f"localfile://{os.getcwd()}/secret"):
        assert "is not in this bundle" in cli.fails("run", "m.dsb", "-p", path)
    assert "is not in this bundle" in cli.fails("bundle", "m.dsb", "-p", "secret", "-o", "n.dsb")


def test_a_frozen_flag_stays_text(cli, elsewhere):
    script = 'exec(image := "host") (o file) {" printf %s {{ "<" + name }} > {{o}} "}'
    write({"m.rf": f"param name string\nval Main = {script}".replace('"<"', '"to:"')})
    text = "a  b; $(echo ran) '\udcff"
    cli.ok("bundle", "m.rf", "-name", text, "-o", "m.dsb")
    elsewhere()
    assert cli.ok("run", "m.dsb", "-o", "-") == f"to:{text}"


def test_equal_sources_give_equal_bytes(cli, monkeypatch):
    for place, newline in (("one", "\n"), ("two/deeper", "\r\n")):
        source = f'val a = make("./a.rf"){newline}val Main = (a.A, dir("d"))'
        write({f"{place}/m.rf": source, f"{place}/a.rf": "val A = 1", f"{place}/d/x": "x"})
    os.utime("one/d/x", (0, 0))
    first = cli.ok("-C", "one", "bundle", "m.rf", "-o", "../1.dsb")
    monkeypatch.chdir("..")
    second = cli.ok(
        "-C", "two/deeper", "bundle", Path("two/deeper/m.rf").resolve(), "-o", "../../2.dsb"
    )
    monkeypatch.chdir("../..")
    assert first == second
    assert Path("1.dsb").read_bytes() == Path("2.dsb").read_bytes()


def test_a_catalog_import_travels_as_a_bundle_of_its_own(cli, elsewhere):
    write({"t": "one", "m.rf": 'val Main = len(make("dataspace://Data/t@1").Main)'})
    cli.ok("publish", "data/t", "t")
    [published] = json.loads(cli.ok("ls", "--json"))
    cli.ok("bundle", "m.rf", "-o", "m.dsb")
    [module] = manifest()["modules"]
    entry = module["imports"]["dataspace://Data/t@1"]
    assert (entry["version"], f"sha256:{entry['bundle']}") == ("data/t@1.0", published["digest"])
    assert entry["interface"]["exports"]["fields"] == {"Main": {"kind": "file"}}
    elsewhere()
    assert cli.ok("run", "m.dsb") == "3"
    assert not Path(os.environ["DATASPACE_HOME"], "catalog.db").exists()


READS_EDITION = 'exec(image := IMAGE) (o file) {" cat /edition > {{o}} "}'


def test_a_bundle_keeps_its_image_after_the_tag_moves(cli, docker_engine):
    with imported_image({"edition": "first"}) as name:
        write({"m.rf": "val Main = " + READS_EDITION.replace("IMAGE", f'"{name}"')})
        assert "froze the image" in cli("bundle", "m.rf", "-o", "m.dsb").err
        with imported_image({"edition": "second"}, name):
            assert cli.ok("run", "m.rf", "-o", "-") == "second"
            assert cli.ok("run", "m.dsb", "-o", "-") == "first"


def test_an_importer_freezes_the_image_that_it_passes_to_a_bundle(cli, docker_engine):
    write({"lib.rf": "param image string\nval Main = " + READS_EDITION.replace("IMAGE", "image")})
    assert "open input: lib.rf:2:12: image" in cli("publish", "lib", "lib.rf").err
    with imported_image({"edition": "first"}) as name:
        write({"m.rf": f'val Main = make("dataspace://lib", image := "{name}").Main'})
        cli.ok("publish", "user", "m.rf")
        with imported_image({"edition": "second"}, name):
            assert cli.ok("get", "user", "-o", "-") == "first"


def test_a_cached_result_of_a_bundle_needs_no_engine(cli, image, monkeypatch, tmp_path):
    write({"m.rf": f'val Main = exec(image := "{image}") (o file) {{" echo hi > {{{{o}}}} "}}'})
    cli.ok("publish", "m", "m.rf")
    assert cli.ok("get", "m", "-o", "-") == "hi"
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    assert cli.ok("get", "m", "-o", "-") == "hi"
