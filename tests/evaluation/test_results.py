"""A version's result, once served, never changes."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

import dataspace
from dataspace.evaluation.encoding import decode, encode
from dataspace_evaluator.language.eval.python_values import collect_into
from dataspace_evaluator.language.eval.strings import UntrustedText, join, runs
from dataspace_evaluator.language.eval.values import Variant
from dataspace_evaluator.language.types import model as t
from dataspace_evaluator.model.artifacts import inline_file
from support import read_tree, write
from support.engine import as_json, imported_image, one_exec, started, until, wait_for
from support.store import sql

NOISY = """
param label = "a"
func noise(name string) = exec(image := "host") (out file) {"
    echo {{name}} >> PROJECT/ran; echo {{label}} {{name}} $SRANDOM > {{out}}
"}
val Main = noise("main")
val Bams = map([(name, noise(name)) | name <- delay(["s1", "s2", "s3"])])
val Names = [name | (name, _) <- exec(image := "host") (out dir) {" touch "{{out}}/a $SRANDOM" "}]
func Again(name string) = noise(name)
val Copied = make("$/files").Copy(Main, "localfile://copy") ~> Main
"""


@pytest.fixture
def noisy(cli, project):
    write({"noisy.rf": NOISY.replace("PROJECT", str(project)), "ran": ""})
    cli.ok("publish", "noisy", "noisy.rf")


@pytest.fixture
def lose_the_cache(cli, home):
    def lose():
        sql(home, "DELETE FROM records")
        cli.ok("gc", "--keep", "0")

    return lose


def ran():
    return Path("ran").read_text().split()


@pytest.mark.usefixtures("noisy")
def test_every_reader_gets_the_first_bytes(cli, home, lose_the_cache):
    first = cli.ok("get", "noisy", "-o", "-")
    lose_the_cache()
    sql(home, "DELETE FROM served")
    write({
        "plain.rf": 'val Main = make("dataspace://noisy").Main',
        "late.rf": 'val Main = make("dataspace://noisy", label := delay("a")).Main',
    })  # fmt: skip
    cli.ok("publish", "user", "plain.rf")
    for args in (
        "get noisy",
        "get noisy@1.0 -label a",
        "run noisy",
        "run plain.rf",
        "run late.rf",
        "get user",
    ):
        assert cli.ok(*args.split(), "-o", "-") == first
    assert (dataspace.get("noisy").read_text().strip(), ran()) == (first, ["main"])
    assert cli.ok("get", "noisy", "-label", "b", "-o", "-").startswith("b main")


@pytest.mark.usefixtures("noisy")
def test_an_importer_can_be_first(cli, lose_the_cache):
    write({"user.rf": one_exec('cat {{make("dataspace://noisy").Bams["s2"]}} > {{out}}')})
    first = cli.ok("run", "user.rf", "-o", "-")
    lose_the_cache()
    assert (cli.ok("get", "noisy:Bams/s2", "-o", "-"), ran()) == (first, ["s2"])


@pytest.mark.usefixtures("noisy")
def test_a_selector_settles_its_part_alone(cli, lose_the_cache):
    part = cli.ok("get", "noisy:Bams/s2", "-o", "-")
    assert ran() == ["s2"]
    lose_the_cache()
    cli.ok("get", "noisy:Bams", "-o", "all")
    lose_the_cache()
    assert read_tree("all")["s2"].strip() == part
    assert cli.ok("get", "noisy:Bams/s3", "-o", "-") == read_tree("all")["s3"].strip()
    assert sorted(ran()) == ["s1", "s2", "s3"]


@pytest.mark.usefixtures("noisy")
def test_text_from_an_exec_is_recorded_and_stays_text(cli, lose_the_cache):
    write({"user.rf": one_exec('printf "<%s>" {{make("dataspace://noisy").Names}} > {{out}}')})
    [name] = as_json(cli, "get", "noisy:Names")
    lose_the_cache()
    assert cli.ok("run", "user.rf", "-o", "-") == f"<{name}>"


@pytest.mark.usefixtures("noisy")
def test_a_copy_is_performed_each_time_and_refused_by_get(cli):
    for _ in range(2):
        cli.ok("run", "noisy:Copied")
        os.remove("copy")
        assert "never performs a `Copy`" in cli.fails("get", "noisy:Copied")


@pytest.mark.usefixtures("noisy")
def test_verify_reruns_what_is_on_record(cli):
    cli.ok("get", "noisy")
    assert cli("verify", "noisy").status == 1
    assert as_json(cli, "plan", "noisy")["would_run"] == 0


def test_materialize(cli, project, lose_the_cache):
    write({"noisy.rf": NOISY.replace("PROJECT", str(project)).replace("~> Main", "")})
    cli.ok("publish", "noisy", "noisy.rf", "--materialize")
    lose_the_cache()
    cli.ok("get", "noisy:Bams")
    assert (sorted(ran()), os.path.exists("copy")) == (["main", "s1", "s2", "s3"], False)
    write({"bad.rf": one_exec("false {{out}}")})
    cli.fails("publish", "bad", "bad.rf", "--materialize")
    assert "bad" not in cli.ok("ls")


def test_the_first_writer_wins_a_race(cli, tmp_path):
    """Another PATH makes another key, so both run."""
    script = (
        f"echo $SRANDOM > {{{{out}}}}; cd {os.getcwd()}; mktemp here-XXXX; {until('[ -e go ]')}"
    )
    write({"m.rf": one_exec(script), tmp_path / "lib/python3/site-packages/a-1.dist-info": ""})
    cli.ok("publish", "m", "m.rf")
    with ExitStack() as stack:
        paths = [os.environ["PATH"], f"{os.environ['PATH']}:{tmp_path}/bin"]
        runs = [
            stack.enter_context(started("get", "m", "-o", "-", env=os.environ | {"PATH": p}))
            for p in paths
        ]
        wait_for(lambda: len(list(Path().glob("here-*"))) == 2)
        write({"go": ""})
        assert {run.communicate()[0] for run in runs} == {cli.ok("get", "m", "-o", "-") + "\n"}


@pytest.mark.parametrize("script", ["echo steady", "echo $SRANDOM"])
@pytest.mark.parametrize(
    "harm",
    ["DELETE FROM blobs WHERE digest = '{}'", "UPDATE blobs SET data = 'x' WHERE digest = '{}'"],
)
def test_lost_bytes_are_made_again_or_reported_but_never_replaced(cli, home, script, harm):
    write({"m.rf": one_exec(script + " > {{out}}")})
    cli.ok("publish", "m", "m.rf")
    sql(home, harm.format(as_json(cli, "get", "m")["digest"][7:]))
    assert cli("fsck").status == 1
    if "steady" in script:
        assert cli.ok("get", "m", "-o", "-") == "steady"
        cli.ok("fsck")
    else:
        assert "m@1.0 has served results that rest on an output of m.Main" in cli.fails(
            "get", "m", "-o", "-"
        )


def test_an_open_image_is_revalidated_unless_an_importer_froze_it(cli, image, lose_the_cache):
    script = "cp /version {{out}}; echo $SRANDOM >> {{out}}"
    lib = f'param image = "{image}"' + one_exec(script).replace('image := "host"', "image")
    with imported_image({"version": "1"}) as name:
        write(
            {
                "lib.rf": lib,
                "user.rf": f'val Main = make("dataspace://lib", image := "{name}").Main',
            }
        )
        cli.ok("publish", "lib", "lib.rf")
        cli.ok("publish", "user", "user.rf")
        first = cli.ok("get", "user", "-o", "-")
        assert cli.ok("get", "lib", "-image", name, "-o", "-") == first
        with imported_image({"version": "2"}, name):
            lose_the_cache()
            assert cli.ok("get", "lib", "-image", name, "-o", "-")[0] == "2"
            assert cli.ok("get", "user", "-o", "-") == first


def test_the_host_standing_in_for_an_image_settles_nothing(cli, image):
    write({"m.rf": one_exec("echo ${FROM_PROFILE-host} > {{out}}", image=image)})
    cli.ok("publish", "m", "m.rf")
    gets = (["--runtime", "host"], [], ["--runtime", "host"])
    assert [cli.ok("get", "m", *flags, "-o", "-") for flags in gets] == ["host", "yes", "yes"]


def test_a_file_param_counts_by_content_also_from_python(cli):
    write({"m.rf": one_exec("cat {{f}} > {{out}}", before="param f file")})
    cli.ok("publish", "m", "m.rf")
    for text in "121":
        write({"input": text})
        assert dataspace.get("m", f="input").read_text() == text


@pytest.mark.parametrize(
    "given",
    ['f := file("f")', 'ds := [dir("d")]', "b := 3", "a := delay(2), b := 3", "b := delay(3)"],
)
def test_a_param_that_is_given_its_default_changes_nothing(cli, lose_the_cache, given):
    params = 'param f = file("f"); param ds = [dir("d")]; param a = 2; param b = a + 1'
    write({
        "f": "f",
        "d/x": "x",
        "m.rf": one_exec("echo {{f}} {{ds}} {{b}} $SRANDOM > {{out}}", before=params),
        "user.rf": f'val Main = make("dataspace://m", {given}).Main',
    })  # fmt: skip
    cli.ok("publish", "m", "m.rf")
    first = cli.ok("get", "m")
    lose_the_cache()
    assert cli.ok("run", "user.rf") == first


def test_data_beside_a_function_is_recorded(cli, lose_the_cache):
    noise = one_exec("echo $SRANDOM > {{out}}").replace("Main", "noise")
    write({
        "m.rf": noise + "\nval Main = delay({noise, next: func(n int) => n + 1})",
        "user.rf": 'val m = make("dataspace://m").Main; val Main = (m.next(1), m.noise)',
    })  # fmt: skip
    cli.ok("publish", "m", "m.rf")
    first = cli.ok("get", "m:Main/noise")
    lose_the_cache()
    assert cli.ok("run", "user.rf") == f"(2, {first})"


def test_python_tells_apart_params_that_it_holds_equal(cli):
    write({"m.rf": "param x = 1.0; val Main = x"})
    cli.ok("publish", "m", "m.rf")
    assert [repr(dataspace.get("m", x=x)) for x in (0.0, -0.0)] == ["0.0", "-0.0"]


texts = st.lists(st.binary(max_size=2) | st.binary(max_size=2).map(UntrustedText), max_size=3).map(
    join
)
scalars = st.sampled_from([
    (t.INT, st.integers() | st.just(1 << 200)),
    (t.FLOAT, st.floats(allow_nan=False)),
    (t.BOOL, st.booleans()),
    (t.STRING, texts),
    (t.FILE, st.binary(max_size=1).map(inline_file)),
])  # fmt: skip


def containers(inner):
    return st.one_of(
        inner.map(lambda a: (t.ListType(a[0]), st.lists(a[1], max_size=2))),
        inner.map(lambda a: (t.SumType({"A": a[0], "B": None}), st.just(Variant("B")) | a[1].map(lambda v: Variant("A", v)))),
        st.tuples(inner, inner).map(lambda p: (t.TupleType((p[0][0], p[1][0])), st.tuples(p[0][1], p[1][1]))),
        st.tuples(inner, inner).map(lambda p: (t.RecordType({"z": p[0][0], "a": p[1][0]}), st.fixed_dictionaries({"z": p[0][1], "a": p[1][1]}))),
        st.tuples(scalars, inner).map(lambda p: (t.MapType(p[0][0], p[1][0]), st.dictionaries(p[0][1], p[1][1], max_size=2))),
    )  # fmt: skip


@given(st.recursive(scalars | st.just((t.UNIT, st.just(()))), containers, max_leaves=5), st.data())
def test_a_part_comes_back_as_it_was(kind, data):
    type, value, tokens = kind[0], data.draw(kind[1]), []
    encoded = msgpack.encode(encode(value, type, collect_into(tokens)))
    decoded = decode(msgpack.decode(encoded), type, tokens, None)
    assert decoded == value
    assert msgpack.encode(encode(decoded, type, collect_into([]))) == encoded
    if type == t.STRING:
        assert list(runs(decoded)) == list(runs(value))
