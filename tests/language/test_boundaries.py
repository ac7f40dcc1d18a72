"""Which strings are code once they have crossed into a module, as params or from an import."""

import pytest

import dataspace
from support import write
from support.engine import run_counted

SHOW = """
func show(s string) = exec(image := "host") (out file) {" printf '[%s]' {{s}} > {{out}} "}
"""
OPTIONS = f'param args = "-k 15 -M"\n{SHOW}val Main = show(args)'


def test_a_param_that_is_given_its_default_is_not_given(cli):
    write(
        {"m.rf": OPTIONS, "outer.rf": 'param a string\nval Main = make("./m.rf", args := a).Main'}
    )
    assert cli.ok("run", "m.rf", "-o", "-") == "[-k][15][-M]"
    cli.ok("bundle", "m.rf", "-args", "-k 15 -M", "-o", "same.dsb")
    cli.ok("bundle", "m.rf", "-args", "-k 19", "-o", "other.dsb")
    for words in (
        ("m.rf", "-args", "-k 15 -M"),
        ("outer.rf", "-a", "-k 15 -M"),
        ("same.dsb",),
        ("other.dsb", "-args", "-k 15 -M"),
    ):
        assert run_counted(cli, *words) == (0, 1, 0)
    assert cli.ok("run", "other.dsb", "-o", "-") == "[-k][19]"
    assert dataspace.run("m.rf", args="-k 15 -M").read_text() == "[-k][15][-M]"


def test_a_version_serves_one_result_for_a_default_however_it_is_given(cli):
    script = "echo {{args}} $RANDOM$RANDOM > {{out}}"
    write(
        {"m.rf": f'param args = "a b"\nval Main = exec(image := "host") (out file) {{"{script}"}}'}
    )
    cli.ok("publish", "t/m", "m.rf")
    served = cli.ok("get", "t/m", "-o", "-")
    cli.ok("forget", "m.Main")
    assert cli.ok("get", "t/m", "-args", "a b", "-o", "-") == served


@pytest.mark.parametrize(
    ("default", "given", "printed"),
    [
        ('"-k 15 -M"', "-k 19 -R 'a b'", "[-k][19][-R][a b]"),
        ('"-k 15 -M"', "a; echo $HOME", "[a;][echo][$HOME]"),
        ('"one"', "a b", "[a b]"),
        ('""', "a b", "[a b]"),
        ("\"'one word'\"", "a b", "[a b]"),
        ("\"'one word'\"", "'one word'", "[one word]"),
        ('"$((1+1))"', "$((1+1))", "[2]"),
        ('"$((1+1))"', "$((1+2))", "[$((1+2))]"),
    ],
)
def test_text_splits_only_if_its_default_does(cli, default, given, printed):
    write({"m.rf": f'param args = {default}\n{SHOW}val Main = show("" + args)'})
    assert cli.ok("run", "m.rf", "-args", given, "-o", "-") == printed


def test_each_member_of_a_param_follows_its_own_default():
    default = '{flags: ["-a 1"], name: "x", more: ["k": "$((1+1))"]}'
    main = 'show(strings.Join(p.flags + [p.name, p.more["k"]], " "))'
    write({"m.rf": f'param p = {default}\nval strings = make("$/strings"){SHOW}val Main = {main}'})
    given = {"flags": ["-b 2", "-c"], "name": "y z", "more": {"k": "$((1+1))"}}
    assert dataspace.run("m.rf", p=given).read_text() == "[-b][2][-c][y z][2]"


def test_a_version_tells_words_from_one_word(cli):
    write({"tool.rf": f"param args string{SHOW}val Main = show(args)"})
    cli.ok("publish", "t/tool", "tool.rf")
    write({"m.rf": 'param a = "x y"\nval Main = make("dataspace://t/tool", args := a).Main'})
    assert cli.ok("get", "t/tool", "-args", "a b", "-o", "-") == "[a b]"
    assert cli.ok("run", "m.rf", "-a", "a b", "-o", "-") == "[a][b]"


LIBRARY = """
param callback func(s string) file = func(s string) => file("x")
val text = "a; b"
val Text = text
val Nested = [{key: [text: (1, #Some(text))]}]
val Late = exec(image := "host") (out file) {" echo > {{out}} "} ~> text
func Result(n int) = text
func Curried(n int) = func(m int) => [text]
func Each(f func(s string) file) = f(text)
func Deeper(fs [func(g func(n int) string) file]) = fs[0](Result)
val Called = callback(text)
"""
USES = [
    "show(lib.Text)",
    "[show(k) | (k, _) <- lib.Nested[0].key][0]",
    '{ val (_, v) = lib.Nested[0].key["a; b"]; switch v { case #Some(s): show(s) } }',
    "show(lib.Late)",
    "show(lib.Result(1))",
    "show(lib.Curried(1)(2)[0])",
    "lib.Each(show)",
    "lib.Deeper([func(g func(n int) string) => show(g(1))])",
    "lib.Called",
]


def test_every_string_from_another_name_is_untrusted_text(cli):
    write({"lib.rf": LIBRARY, "x": ""})
    cli.ok("publish", "b/lib", "lib.rf")
    write({"m.rf": f"""{SHOW}
        val lib = make("dataspace://b/lib", callback := show)
        val files = make("$/files")
        val strings = make("$/strings")
        val Main = [files.Read(f) | f <- [{", ".join(USES)}]]
        val Code = show(strings.Shell(strings.Join(strings.Split(lib.Text, ";"), "")))
    """})  # fmt: skip
    cli.ok("bundle", "m.rf", "-o", "m.dsb")
    for program in ("m.rf", "m.dsb"):
        assert dataspace.run(program) == ["[a; b]"] * len(USES)
    assert cli.ok("run", "m.rf:Code", "-o", "-") == "[a][b]"


def test_a_string_from_a_module_of_your_own_is_still_code(cli):
    write({"lib.rf": 'val Text = "a b"', "m.rf": SHOW + 'val Main = show(make("./lib.rf").Text)'})
    assert cli.ok("run", "m.rf", "-o", "-") == "[a][b]"


def test_text_in_env_cannot_run_through_arithmetic(cli):
    main = 'exec(image := "host", env := ["N": n]) (out file) {" echo $((N + 1)) > {{out}} "}'
    write({"m.rf": f"param n string\nval Main = {main}"})
    assert cli.ok("run", "m.rf", "-n", "1 + 2", "-o", "-") == "4"
    assert "could run as code" in cli.fails("run", "m.rf", "-n", "a[$(echo 1)]")
