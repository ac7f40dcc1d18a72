"""All of a version's results come from the same executions."""

import os
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from dataspace.evaluation import executions
from dataspace_evaluator.engine.keys import execution_id
from dataspace_evaluator.model.execs import ExecSpec, Output
from support import write
from support.engine import as_json, one_exec, started, until, wait_for
from support.store import sql

MODULE = """
PARAMS
val (a, b) = exec(image := "IMAGE") (a, b file) {"
    n=DRAW; echo $n a > {{a}}; echo $n b > {{b}}
"}
func after(f file, word string) = exec(image := "IMAGE") (out file) {"
    echo $(< {{f}}) {{word}} > {{out}}
"}
val middle = after(a, "middle")
val Train = a
val Test = b
val Left = after(middle, "left")
val Right = after(middle, "right")
val List = [after(b, word) | word <- delay(["x", "y"])]
val Map = ["x": after(b, "x"), "y": after(b, "y")]
val Hidden = if delay(true) { after(middle, "hidden") } else { a }
val Tuned = after(a, word)
func Then(word string) = after(middle, word)
"""
IMPORTER = """
val m = make("dataspace://m")
func draw(n int) = exec(image := "host") (out file) {" echo $SRANDOM own > {{out}} "}
val Train = m.Train
val Called = m.Then("called")
val Own = draw(1)
val Again = exec(image := "host") (out file) {" cat {{draw(1)}} > {{out}} "}
"""


def publish(cli, *flags, params='param word = "w"', draw="$SRANDOM", image="host"):
    source = MODULE.replace("PARAMS", params).replace("DRAW", draw).replace("IMAGE", image)
    write({"m.rf": source, "user.rf": IMPORTER})
    cli.ok("publish", "m", "m.rf", *flags)


def drawn(cli, command):
    return cli.ok(*command.split(), "-o", "-").split()[0]


@pytest.fixture
def install_a_package(tmp_path, monkeypatch):
    def install():
        write({tmp_path / "env/lib/python3/site-packages/x-1.dist-info": ""})
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tmp_path}/env/bin")

    return install


@pytest.fixture
def lose_the_cache(cli, home, install_a_package):
    def lose():
        install_a_package()
        sql(home, "DELETE FROM records")
        cli.ok("gc", "--keep", "0")

    return lose


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("get m:Train", "get m:Test"),
        ("get m:Left", "get m:Right"),
        ("get m:Left", "get m:Hidden"),
        ("get m:List/0", "get m:List/1"),
        ("get m:Map/x", "get m:Map/y"),
        ("get m:Tuned -word one", "get m:Tuned -word two"),
        ("get m:Tuned -word one", "run m:Test"),
        ("run user.rf:Train", "get m:Test"),
        ("get m:Test", "run user.rf:Called"),
        ("get user:Called", "get m:Right"),
        ("get user:Own", "get user:Again"),
    ],
)
def test_a_later_result_uses_the_executions_of_an_earlier_one(
    cli, lose_the_cache, monkeypatch, first, later
):
    if "Own" not in first:  # No declaration names that exec, so only its size keeps its output.
        monkeypatch.setattr(executions, "SPARE_BYTES", 0)
    publish(cli)
    cli.ok("publish", "user", "user.rf")
    number = drawn(cli, first)
    lose_the_cache()
    assert drawn(cli, later) == number
    cli.ok("fsck")


def test_forget_does_not_reach_a_version(cli, any_image):
    publish(cli, image=any_image)
    number = drawn(cli, "get m:Train")
    cli.ok("forget", "m.a")
    assert drawn(cli, "run m.rf:Test") != number
    assert drawn(cli, "get m:Test") == number


def test_two_versions_in_one_run_keep_their_own_executions(cli, lose_the_cache):
    publish(cli)
    first = drawn(cli, "get m:Train")
    lose_the_cache()
    publish(cli, params='param word = "changed"')
    second = drawn(cli, "get m:Train")
    tests = " ".join(f'{{{{make("dataspace://m@1.{minor}").Test}}}}' for minor in (0, 1))
    write({"both.rf": f'val Main = exec(image := "host") (o file) {{" cat {tests} > {{{{o}}}} "}}'})
    assert first != second
    assert cli.ok("run", "both.rf", "-o", "-").split() == [first, "b", second, "b"]


def test_what_a_function_returns_to_a_local_module_is_not_recorded(cli, lose_the_cache):
    write({
        "lib.rf": 'func Draw(n int) = exec(image := "host") (o file) {" echo $SRANDOM > {{o}} "}',
        "main.rf": 'val Main = make("dataspace://lib").Draw(1)',
    })  # fmt: skip
    cli.ok("publish", "lib", "lib.rf")
    cli.ok("publish", "user", "main.rf")
    served = drawn(cli, "get user")
    lose_the_cache()
    assert drawn(cli, "run main.rf") != served


@pytest.mark.parametrize("draw", ["7", "$SRANDOM"])
def test_an_output_that_was_collected_is_rebuilt_and_checked(
    cli, lose_the_cache, monkeypatch, draw
):
    monkeypatch.setattr(executions, "SPARE_BYTES", 0)
    source = f"""
        func draw(n int) = exec(image := "host") (o file) {{" echo {draw} > {{{{o}}}} "}}
        func after(f file, n int) = exec(image := "host") (o file) {{" cp {{{{f}}}} {{{{o}}}}; echo {{{{n}}}} >> {{{{o}}}} "}}
        val Left = after(draw(1), 1)
        val Right = after(draw(1), 2)
    """
    write({"m.rf": source})
    cli.ok("publish", "m", "m.rf")
    number = drawn(cli, "get m:Left")
    lose_the_cache()
    assert as_json(cli, "plan", "m:Right")["would_run"] == 2
    if draw == "7":
        assert drawn(cli, "get m:Right") == number
    else:
        assert "rest on an output of m.draw" in cli.fails("get", "m:Right")


def test_a_version_that_has_served_everything_keeps_only_its_results(cli, home):
    source = MODULE.replace("func Then", "func then").replace("PARAMS", 'val word = "w"')
    write({"m.rf": source.replace("IMAGE", "host").replace("DRAW", "7")})
    cli.ok("publish", "m", "m.rf", "--materialize")
    cli.ok("gc", "--keep", "0")
    kept = {data for (data,) in sql(home, "SELECT data FROM blobs")}
    assert b"7 a middle left\n" in kept
    assert b"7 a middle\n" not in kept


@pytest.mark.parametrize(
    ("rest", "later"),
    [
        ('param word = "w"\nval Main = after(after(middle, word), "end")', "get m -word other"),
        (
            'val Main = after(middle, "x")\nfunc Then(word string) = after(middle, word)',
            "run user.rf",
        ),
    ],
)
def test_gc_keeps_what_other_params_and_functions_go_on_from(
    cli, home, lose_the_cache, monkeypatch, rest, later
):
    monkeypatch.setattr(executions, "SPARE_BYTES", 0)
    params, _, exports = rest.partition("\n") if rest.startswith("param") else ("", "", rest)
    source = MODULE.partition("val Train")[0].replace("PARAMS", params) + exports
    write({
        "m.rf": source.replace("IMAGE", "host").replace("DRAW", "$SRANDOM"),
        "user.rf": 'val Main = make("dataspace://m").Then("y")',
    })  # fmt: skip
    cli.ok("publish", "m", "m.rf")
    number = drawn(cli, "get m")
    lose_the_cache()
    kept = {data.decode(errors="replace") for (data,) in sql(home, "SELECT data FROM blobs")}
    assert not kept & {f"{number} a\n", f"{number} a middle w\n"}
    assert drawn(cli, later) == number


def test_retiring_a_version_lets_its_executions_go(cli, home):
    publish(cli, draw="7")
    cli.ok("get", "m:Train")
    cli.ok("retire", "m@1.0")
    cli.ok("gc", "--keep", "0")
    assert (b"7 b\n",) not in sql(home, "SELECT data FROM blobs")


def test_what_was_materialized_binds_other_params(cli, lose_the_cache):
    publish(cli, "--materialize")
    lose_the_cache()
    assert drawn(cli, "get m:Tuned -word other") == drawn(cli, "get m:Test")


def test_readers_who_race_for_different_members_agree(cli, install_a_package):
    wait = f"cd {os.getcwd()}; mktemp here-XXXX; {until('[ -e go ]')}"
    publish(cli, draw=f"$SRANDOM; {wait}")
    with ExitStack() as stack:
        runs = [stack.enter_context(started("get", "m:Left", "-o", "-"))]
        install_a_package()
        runs.append(stack.enter_context(started("get", "m:Test", "-o", "-")))
        wait_for(lambda: len(list(Path().glob("here-*"))) == 2)
        write({"go": ""})
        assert len({run.communicate()[0].split()[0] for run in runs}) == 1


def test_a_run_that_loses_a_race_does_not_repeat_its_effect(cli, install_a_package):
    publish(cli)
    script = (
        f"cd {os.getcwd()}; cat {{{{m.Train}}}} >> loaded; {until('[ -e go ]')}; : > {{{{out}}}}"
    )
    before = 'val m = make("dataspace://m")'
    write({"load.rf": one_exec(script, options="effect := true", before=before)})
    with started("run", "load.rf") as run:
        wait_for(Path("loaded").exists)
        install_a_package()
        cli.ok("get", "m:Test")
        write({"go": ""})
        assert "inputs that have since come out different" in run.communicate()[1]
    assert (run.returncode, len(Path("loaded").read_text().splitlines())) == (1, 1)


def test_a_client_goes_on_from_what_the_server_has_served(cli, server):
    cli.ok("grant", "m", "host")
    publish(cli, "--no-materialize")
    number = drawn(cli, "get m:Train")
    write({"local.rf": 'val Main = make("dataspace://m").Map["y"]'})
    for command in ("get m:Test", "get m:Left", "get m:Tuned -word x", "run local.rf"):
        assert drawn(cli, f"{command} --trust") == number


def test_what_a_server_materialized_binds_other_params(cli, server, image):
    publish(cli, "--materialize", image=image)
    sql(server.home, "DELETE FROM records")
    assert drawn(cli, "get m:Tuned -word other") == drawn(cli, "get m:Test")


def test_a_publishers_claim_binds_other_params(cli, server, install_a_package):
    publish(cli)
    install_a_package()
    assert drawn(cli, "get m:Tuned -word other --trust") == drawn(cli, "get m:Test")


def test_another_worker_goes_on_from_a_shared_store(
    cli, shared, another_machine, new_postgres_database, monkeypatch
):
    monkeypatch.setenv("DATASPACE_DATABASE", new_postgres_database())
    publish(cli)
    number = drawn(cli, "get m:Left")
    cli.ok("gc", "--keep", "0")
    another_machine()
    assert [drawn(cli, f"get m:{member}") for member in ("Right", "Test")] == [number] * 2


def test_a_fetched_pin_keeps_to_its_executions_with_no_catalog(cli, server, lose_the_cache):
    cli.ok("grant", "m", "host")
    publish(cli, "--no-materialize")
    number = drawn(cli, "get m:Train")
    cli.ok("pin", "m")
    cli.ok("pin", "--fetch")
    server.stop()
    assert drawn(cli, "get m:Left --trust") == number
    assert "rest on an output of m.a" in cli.fails("get", "m:Test", "--trust")


def test_the_id_of_an_execution_never_changes():
    spec = ExecSpec(script=(b"date > ", Output(0)), outputs=(("out", "file"),))
    assert execution_id(spec) == "be3de2c23a8cc51564272ba8b9e48623daf32be9adac8501cb0faeedcd3e0115"


@pytest.mark.parametrize("flags", ["", "--check Fine", "--materialize"])
def test_readers_get_the_execution_that_passed_the_check(cli, lose_the_cache, tmp_path, flags):
    look = f'exec(image := "host") (o file) {{" tee {{{{o}}}} {tmp_path}/seen < {{{{a}}}} "}}'
    source = (
        MODULE.replace("PARAMS", 'val word = "w"')
        .replace("DRAW", "$SRANDOM")
        .replace("IMAGE", "host")
    )
    write({"m.rf": f"{source}val Ok = len({look}) > 0\nval Fine = true"})
    cli.ok("publish", "m", "m.rf", "--check", "Ok", *flags.split())
    lose_the_cache()
    assert drawn(cli, "get m:Test") == (tmp_path / "seen").read_text().split()[0]


TOOL = """
param f file
val seed = exec(image := "host") (o file) {" echo $SRANDOM seed > {{o}} "}
val mixed = exec(image := "host") (o file) {" echo $(cat {{seed}} {{f}}) $SRANDOM > {{o}} "}
val Main = exec(image := "host") (o file) {" cat {{mixed}} {{mixed}} > {{o}} "}
val Seed = exec(image := "host") (o file) {" cat {{seed}} {{f}} > {{o}} "}
"""


@pytest.mark.parametrize("order", [("gone", "kept"), ("kept", "gone")])
def test_a_purge_drops_the_executions_that_only_its_params_used(cli, home, lose_the_cache, order):
    write({"tool.rf": TOOL, "gone": "a donor", "kept": "another donor"})
    cli.ok("publish", "tool", "tool.rf")
    [seed] = {drawn(cli, f"get tool -f {name}") for name in order}
    cli.ok("purge", "--file", "gone", "-m", "asked", "--yes")
    with closing(sqlite3.connect(home / "catalog.db")) as catalog:
        assert catalog.execute("SELECT count(*) FROM executions").fetchone() == (3,)
    lose_the_cache()
    assert drawn(cli, "get tool:Seed -f kept") == seed
    cli.ok("purge", "--allow", "--file", "gone")
    assert drawn(cli, "get tool -f gone") == seed


@pytest.mark.parametrize("first", ["user.rf:Called", "m:Export"])
def test_what_leaves_no_result_still_binds_the_version(
    cli, lose_the_cache, monkeypatch, tmp_path, first
):
    monkeypatch.setattr(executions, "SPARE_BYTES", 0)
    source = MODULE.replace("PARAMS", 'val word = "w"').replace("DRAW", "$SRANDOM")
    export = f'val Export = make("$/files").Copy(middle, "localfile://{tmp_path}/out")'
    write({"m.rf": source.replace("IMAGE", "host") + export, "user.rf": IMPORTER})
    cli.ok("publish", "m", "m.rf")

    def use():
        cli.ok("run", first, *["-o", str(tmp_path / "out")] * (first != "m:Export"))
        return (tmp_path / "out").read_text().split()[0]

    number = use()
    lose_the_cache()
    assert (use(), drawn(cli, "get m:Test")) == (number, number)
