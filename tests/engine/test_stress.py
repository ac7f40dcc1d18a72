"""Execs that never give the same bytes twice, in runs that share a store which keeps losing blobs."""

import os
import random
import re
from contextlib import ExitStack

import pytest

from support import read_tree, write
from support.engine import started, wait_for
from support.store import sql

# Each output lists what every exec above it drew, so two generations of one would show.
PRELUDE = """
param n = 0
val dirs = make("$/dirs")
func draw(name string, above [file]) = exec(image := "host") (out file) {"
    ((RANDOM % 30)) || { mkdir PROJECT/flaked-{{name}} && exit 75; } || true
    sleep 0.0$((RANDOM % 5)); { echo {{name}}=$SRANDOM; cat {{above}}; } | sort -u > {{out}}
"}
func gather(name string, above [file]) = exec(image := "host") (out dir) {"
    sort -u {{above}} < /dev/null > {{out}}/all; echo {{name}} > {{out}}/name
"}
func load(name string, above [file]) = exec(image := "host", effect := true) (out file) {"
    sleep 0.0$((RANDOM % 9)); sort -u {{above}} < /dev/null | tee {{out}} > PROJECT/side{{n}}/{{name}}
"}
func copy(name string, f file) = make("$/files").Copy(f, "localfile://side" + name) ~> f
"""


def program(random):
    lines = [PRELUDE.replace("PROJECT", os.getcwd()), 'val text = make("$/strings").FromInt(n)']
    for i in range(14):
        above = [f"v{j}" for j in random.sample(range(i), min(i, random.randint(1, 2)))]
        listed = f"[{', '.join(above)}]" if above else '[file("empty")]'
        first, last = (above[0], above[-1]) if above else ('file("empty")',) * 2
        shapes = [
            *[f'draw("v{i}", {listed})'] * 3,
            f'map(gather("v{i}", {listed}))["all"]',
            f'draw("v{i}_" + text, {listed})',
            f'if len({first}) % 2 == 0 {{ draw("v{i}", [{last}]) }} else {{ {last} }}',
            f'load("v{i}", {listed}) ~> {last}',  # Nothing could rebuild its own output.
            f'copy(text + "/v{i}", {last})',
        ]
        lines.append(f"val v{i} = {random.choice(shapes)}")
    return "\n".join([*lines, "val Main = [v9, v10, v11, v12, v13]"])


def harm(home, random):
    digits = "".join(random.sample("0123456789abcdef", 8))
    sql(home, f"DELETE FROM blobs WHERE digest GLOB '[{digits[:5]}]*'")
    sql(home, f"UPDATE blobs SET data = x'00' WHERE digest GLOB '[{digits[5:]}]*'")


def assert_one_generation(*roots):
    drawn = {line for root in roots for text in read_tree(root).values() for line in text.split()}
    names = [re.fullmatch(r"(\w+)=\d+", line)[1] for line in drawn]
    assert len(names) == len(set(names)), sorted(drawn)


def run_until_no_effect_is_stale(cli, *arguments):
    for _ in range(15):  # Each failure has rebuilt at least one of the program's values.
        if (outcome := cli("run", "main.rf", *arguments)).status == 0:
            return
        assert "an effect is never repeated" in outcome.err
    pytest.fail(outcome.err)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("STRESS_SEEDS", "4"))))
def test_no_result_mixes_generations(cli, home, seed):
    choices = random.Random(seed)
    write({"main.rf": program(choices), "empty": ""})
    for round in range(3):
        with ExitStack() as stack:
            numbers = range(round, round + 3)
            for n in numbers:
                write({f"side{n}/empty": ""})
            runs = {
                n: stack.enter_context(
                    started("run", "main.rf", "-n", n, "-j", 4, "-o", f"out{round}-{n}")
                )
                for n in numbers
            }
            wait_for(lambda earlier=3 * round: cli.ok("runs").count("\n") > earlier)
            cli.ok("gc", "--keep", "0" if round == 2 else "1d")
            harm(home, choices)
            for n, run in runs.items():
                errors = run.communicate(timeout=60)[1]
                if run.returncode:  # An effect's input was lost, and then came out different.
                    assert "an effect is never repeated" in errors
                    run_until_no_effect_is_stale(cli, "-n", n, "-o", f"out{round}-{n}")
                assert_one_generation(f"out{round}-{n}")
        harm(home, choices)
