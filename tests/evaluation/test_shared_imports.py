"""A version that is imported along many paths."""

import pytest

from support import write
from support.engine import one_exec

LAYERS = 3


def publish(cli, name, source):
    write({"m.rf": source})
    cli.ok("publish", name, "m.rf", "--no-materialize")


def both(first, second):
    return f'val Main = make("dataspace://{first}").Main + make("dataspace://{second}").Main'


@pytest.mark.parametrize(
    ("rest", "is_shared"), [("", True), ("func Read(path string) = file(path)", False)]
)
def test_it_is_made_once_unless_an_importer_could_choose_an_input(cli, rest, is_shared):
    publish(cli, "base", f'val Main = len(trace("made"))\n{rest}')
    below = "base", "base"
    for layer in range(LAYERS):
        for name in (names := (f"left{layer}", f"right{layer}")):
            publish(cli, name, both(*below))
        below = names
    write({"top.rf": both(*below)})
    outcome = cli("run", "top.rf")
    assert outcome.out == f"{4 * 2 ** (LAYERS + 1)}\n"
    assert (outcome.err.count('"made"') == 1) is is_shared


def test_other_params_make_another_instance(cli):
    publish(cli, "base", "param n = 1\nval Main = n")
    made = (f'make("dataspace://base"{args}).Main' for args in ("", ", n := 2", ""))
    write({"top.rf": f"val Main = [{', '.join(made)}]"})
    assert cli.ok("run", "top.rf") == "[1, 2, 1]"


def test_an_importer_does_not_gain_the_grants_of_another(cli, server):
    publish(cli, "base", one_exec("echo > {{out}}"))
    for name in ("trusted", "other"):
        publish(cli, name, 'val Main = make("dataspace://base").Main')
    made = 'make("dataspace://trusted"), make("dataspace://other")'
    publish(cli, "top", f"val (_, other) = ({made})\nval Main = other.Main")
    for name in ("base", "trusted", "top"):
        cli.ok("grant", name, "host")
    assert "other lacks the grant `host`" in cli.fails("get", "top")
