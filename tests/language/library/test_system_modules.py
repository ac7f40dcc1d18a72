import pytest

PRELUDE = """strings := make("$/strings"); path := make("$/path"); regexp := make("$/regexp")
dirs := make("$/dirs"); files := make("$/files"); sets := make("$/filesets"); test := make("$/test")
x := files.Create("x")
tree := dirs.FromList([("b/c", x), (".a", x), ("!", files.Create("")), ("!", x)])
"""


@pytest.mark.parametrize(
    ("expression", "printed"),
    [
        (r'(strings.Split("", ""), strings.Split("é\xff", ""))', r'([], ["é", "\xff"])'),
        ('(strings.Chunk("", 4), strings.Chunk("abcéd", 4))', '([""], ["abc", "éd"])'),
        ("[strings.FromFloat(987.6, p) | p <- [0, 2, -1]]", '["1e+03", "9.9e+02", "987.6"]'),
        ("[strings.FromFloat(f, -1) | f <- [1e5, 1e6, 1e-5]]", '["100000", "1e+06", "1e-05"]'),
        ('[strings.ToFloat(s) | s <- ["1.5p2", "-inf", "+.5", "5."]]', "[6, -Inf, 0.5, 5]"),
        ('[path.Base(p) | p <- ["", "//", "u/v//"]]', '[".", "/", "v"]'),
        ('[path.Dir(p) | p <- ["/u", "u", "u/v/"]]', '["/", "", "u/v"]'),
        ('[path.Ext(p) | p <- [".env", "a.b/c"]]', '[".env", ""]'),
        (r'regexp.Groups("É1+aa", `(?i)(é)([[:digit:]])\Q+\E(?U)(\pL+)`)', '["É", "1", "a"]'),
        ('regexp.Replace("ab", "(?P<n>a)", `${n}$n|$1a|$1é|$9|$$|$|\\1`)', r'"aa||||$|$|\\1b"'),
        ('(regexp.Replace("éé", "", "."), regexp.Replace("aaa", "^a", ""))', '(".é.é.", "aa")'),
        (r'regexp.Groups("é\xe9_1\xff", `^(.*)_(x)?(\d.)$`)', r'["é\xe9", "", "1\xff"]'),
        (r'regexp.Replace("a\xe9\xc3é\xffb", `[^[:ascii:]]`, "_")', '"a____b"'),
        (r'[regexp.Match("\xe9", re) | re <- ["^.$", "é", `\w`]]', "[true, false, false]"),
        (r'[k | (k, _) <- dirs.Groups(dirs.Make(["caf\xe9_1": x]), "^(.*)_1")]', r'["caf\xe9"]'),
        ('[p | g <- ["[!]", "[^!]*", "*/?", `\\.*`], (_, p) <- [dirs.Pick(tree, g)]]',
         '["!", ".a", "b/c", ".a"]'),
        ("(dirs.Sum([]), len(tree), dirs.Files(tree)[0] == x)", "(dir(), 3, true)"),
        ("([tree] == [tree + tree], [x: 1][files.Create(`x`)])", "(true, 1)"),
        ("(sets.Dir(dirs.Sum([])), sets.File(x), sets.Dir(tree))",
         "(val<>, val<.=2d711642 1B>, val<!=2d711642, ...3B>)"),
    ],
)  # fmt: skip
def test_value(language, expression, printed):
    assert language.prints(f"{PRELUDE}Main := {expression}") == printed


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ('strings.ToFloat("0x10")', "not a number"),
        ('strings.ToFloat("NaN")', "not a number"),
        ('strings.ToFloat("1_0")', "not a number"),
        (r'regexp.Match("a", `(a)\1`)', "not a valid regular expression"),
        ('dirs.Pick(tree, "[a")', "not a valid glob"),
        ('dirs.Pick(tree, "**c")', "no path in the dir matches"),
        ('dirs.Make(["a/../../b": x])', "cannot be a path"),
        ('files.Create(fold(func(s string, i int) => s + s, range(0, 24), "a"))', "10 MiB"),
        ("files.Fileset(sets.Dir(tree))", "not a single file"),
        ("test.Assert([false, true, true, delay(false)])", "failed assertion m.Main[0 3]"),
        ('test.AssertMap(["k2": false, "k1": false])', "failed assertion m.Main[k1, k2]"),
        ("test.All([true, false, false])", "test 1 is false"),
        ("test.ExecRepeatAndCheck(1, 2)", "needs a delayed value"),
        ("test.ExecRepeatAndCheck(delay(1), 2)", "no exec behind"),
    ],
)
def test_run_errors(language, expression, cause):
    error = language.fails(f"{PRELUDE}Main := {expression}")
    assert cause in error.cause
    assert error.span.line == 5
