"""Random programs of noisy execs give every reader the same, whatever is read first."""

import random

import pytest

import dataspace
from support import write
from support.store import sql

PRELUDE = """
param n = 1
param m = n + 1
func noise(name string) = exec(image := "host") (out file) {" echo {{name}} {{m}} $SRANDOM > {{out}} "}
"""
SAME_PARAMS = ["", ", n := 1", ", n := delay(1)", ", m := 2", ", n := delay(1), m := delay(2)"]


def expression(draw, depth):
    """With the selectors of each of its files, and the same in the language."""
    if not depth:
        return f'noise("{draw.randrange(4)}")', [("", "")]
    inner, leaves = expression(draw, depth - 1)
    other, other_leaves = expression(draw, draw.randrange(depth))

    def under(selector, suffix, leaves=leaves):
        return [(f"/{selector}{s}", suffix + e) for s, e in leaves]

    return draw.choice([
        (f"delay({inner})", leaves),
        (f"(if m > 0 {{ {inner} }} else {{ {inner} }})", leaves),
        (f'(noise("first") ~> {inner})', leaves),
        (f"[{inner} | _ <- range(0, m)]", under(0, "[0]") + under(1, "[1]")),
        (f'map([(k, {inner}) | k <- delay(["x"])])', under("x", '["x"]')),
        (f"{{a: {inner}, b: {other}}}", under("a", ".a") + under("b", ".b", other_leaves)),
    ])  # fmt: skip


def files_in(value, selector=""):
    if isinstance(value, dataspace.File):
        return {selector: value.read_text()}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {s: text for k, v in members for s, text in files_in(v, f"{selector}/{k}").items()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_all_readers_agree(cli, home, seed):
    draw = random.Random(seed)
    source, leaves = expression(draw, 3)
    write({"m.rf": f"{PRELUDE}val Main = {source}"})
    dataspace.publish("m", "m.rf")
    served = {}
    for turn in range(6):
        selector, suffix = draw.choice([*leaves, ("", "")])
        write(
            {"user.rf": f'val Main = make("dataspace://m"{draw.choice(SAME_PARAMS)}).Main{suffix}'}
        )
        match draw.choice(["get", "import", "published import"]):
            case "get":
                value = dataspace.get(f"m:Main{selector}", **draw.choice([{}, {"m": 2}]))
            case "import":
                value = dataspace.run("user.rf")
            case _:
                value = dataspace.get(dataspace.publish(f"user{turn}", "user.rf"))
        for path, text in files_in(value, selector).items():
            assert served.setdefault(path, text) == text
        sql(home, f"DELETE FROM {draw.choice(['records', 'records', 'served'])}")
        cli.ok("gc", "--keep", "0")
    assert files_in(dataspace.get("m")).items() >= served.items()
