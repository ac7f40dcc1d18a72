"""Untrusted text stays text. Bash itself is the judge."""

import os
import re
import subprocess

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from dataspace_evaluator.core.errors import RunError
from dataspace_evaluator.language.eval.quoting import quote_untrusted
from dataspace_evaluator.language.eval.strings import UntrustedText, UntrustedWords, is_plain
from support import write

# None uses `;`, which bash 5.2 loses after a here-document in `$(...)`.
# Each prints `<`, the text that stands at `§`, and `>`.
QUOTABLE = {
    "bare": "printf '<%s>' §",
    "in-a-word": "printf %s '<'§'>'",
    "single": "printf %s '<§>'",
    "double": 'printf %s "<§>"',
    "after-a-variable": "v='<'\nprintf %s \"$v§>\"",
    "assigned": "v=§\nprintf '<%s>' \"$v\"",
    "array": "v=(a §)\nprintf '<%s>' \"${v[1]}\"",
    "quoted-array": 'v=("<§>")\nprintf %s "${v[0]}"',
    "here-string": "cat <<< '<'§'>'",
    "case": "case § in §) printf '<%s>' §;; esac",
    "regex": "[[ x§ =~ ^(#|x)§$ ]] && printf '<%s>' §",
    "test": "[[ -n x§ && 1 -eq 1 ]] && printf '<%s>' §",
    "counted": "n=$(($(printf '<%s>' § > out && echo 4) / 4)) && cat out",
    "compared": "[[ $(printf '<%s>' § > out && wc -c <<< §) -gt 0 ]] && cat out",
    "default": 'v=${unset:-$(printf \'<%s>\' "§")} && printf %s "$v"',
    "after-a-hash": "v=$(echo '<')#§\nprintf '<%s>' \"${v#<#}\"",
    "comment": "# it's §\nprintf '<%s>' § # and §\n:",
}
DOCUMENTS = {
    "document": "cat <<EOF\n<§>\nEOF",
    "literal-document": "cat <<'EOF'\n<§>\nEOF",
    "escaped-delimiter": "cat <<\\EOF | cat\n<§>\nEOF",
    "indented-document": "cat <<-EOF\n\t<§>\n\tEOF",
    "indented-literal-document": 'cat <<-"EOF"\n\t<§>\n\tEOF',
    "own-lines": "printf '<%s' \"$(cat <<'EOF'\n§\n>\nEOF\n)\" | head -c -2\nprintf '>'",
    "second-document": ": <<A && cat <<'EOF'\nit's\nA\n<§>\nEOF",
    "code-in-document": "cat <<EOF\n$(printf '<%s>' §)\nEOF",
}
PLACES = QUOTABLE | DOCUMENTS
WRAPPERS = ["¶", 'printf %s "$(¶\n)"', 'v=$(\n¶\n); printf %s "$v"', "cat <(¶\n)", "f() {\n¶\n}; f"]
# Each prints nothing.
ORDINARY = [
    "",
    "case $- in a|b) :;; (c) :;; *) : ')';; esac",
    'v="$(case x in x) echo "it\'s";; esac)"',
    "n=$((1 << 3)); ((n += (2 << 1))); for ((i = 0; i < 2; i++)); do :; done",
    'v=${unset:-y}; v="${unset:-"a }"}"; v=${#v}; v=${v#\\\'}; v=$#; v=${v//\\"/}',
    "a=(one 'two )' [5]=three); a[1<<1]=x; : \"${a[@]}\" ${#a[@]}",
    "g() { local v=$1; }; function h { g 'a\"'; }; h",
    "# don't \"do` this\n: a#b # or $(this",
    ": <<EOF\nit's \"odd ( $HOME\nEOF",
    ": <<-'END'\n\tit's `odd $(\n\tEND",
    ": <<EOF\na & b \\\\\nEOF",
    ": <<EOF\ncontinued \\\nEOF\nit's\nEOF",
    "while read -r v; do :; done < <(echo \"it's\" # isn't\n)",
    "awk -F'\\t' '$1 == \"#\" { print \"(\" } # it\n' /dev/null",
    ": it\\'s \\\" $'a\\'b' `echo \"'\"` \\\n  more 2>&1",
    "[[ a =~ ^(#|$) ]] || [[ 1 -eq 1 ]]",
    "[[ a == @(#|b) ]] || : file[0-9]* {a,b}",
]
FRAGMENTS = [
    *(bytes([byte]) for byte in b" \t\n\r'\"\\$`(){}[]#!*;&|<>~a\x02\xc3\xff"),
    *(b"EOF", b"\nEOF\n", b"\nEOF)", b"\n\tEOF\n", b"\\\n", "é".encode(), b"$HOME"),
    *(b"$(touch marker)", b"`touch marker`", b"\ntouch marker\n", b"; touch marker #"),
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map(b"".join)


def fill(template, text, mark=UntrustedText):
    """The text is also in the variable E."""
    pieces = [p for code in template.split("§") for p in (mark(text), code.encode())]
    return b"".join(
        quote_untrusted(
            pieces[1:], {b"E": UntrustedText(text)} if re.search(r"\bE\b", template) else {}
        )
    )


def assert_arrives(template, text):
    with open("script.sh", "wb") as script:
        script.write(fill(template, text))
    done = subprocess.run(
        ["bash", "-e", "script.sh"],
        env={"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    assert (done.stdout.removesuffix(b"\n"), done.stderr) == (b"<%s>" % text, b"")
    assert not os.path.exists("marker")


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
@settings(max_examples=40)
@given(before=st.sampled_from(ORDINARY), wrapper=st.sampled_from(WRAPPERS), text=texts)
@example(before="", wrapper=WRAPPERS[1], text=b"\nEOF)\ntouch marker\n")
@example(before="", wrapper="¶", text=b"a\\\nb")
@example(before="", wrapper=WRAPPERS[1], text=b"it's")
def test_text_arrives_exactly_or_is_refused(place, before, wrapper, text):
    assume(not (is_plain(text) and place == "after-a-variable"))  # Plain text is never quoted.
    try:
        assert_arrives(wrapper.replace("¶", f"{before}\n{PLACES[place]}"), text)
    except RunError:
        assert place in DOCUMENTS
        assert any(cause in text for cause in (b"EOF", b"\t", b"\\"))


@pytest.mark.parametrize("before", ORDINARY)
def test_ordinary_scripts_are_not_refused(before):
    for place in ("bare", "single", "double", "document"):
        for wrapper in WRAPPERS[:2]:
            template = wrapper.replace("¶", f"{before}\n{PLACES[place]}")
            assert_arrives(template, b'it\'s "a" $(touch marker) \\ (b)')


@pytest.mark.parametrize(
    ("template", "text", "where"),
    [
        ("echo `echo §`", b"a b", "between backquotes"),
        ("echo $'§'", b"a b", "in `$'...'`"),
        ("echo ${v:-§}", b"a b", "inside `${`"),
        ("echo $((§))", b"a b", "inside `$((`"),
        ("v[§]=1", b"a b", "inside `v[`"),
        ("echo $§", b"a b", "right after `$`"),
        ('echo "\\§"', b"a b", "right after `\\`"),
        ("echo >&§", b"a b", "after `>&`"),
        ('[[ "§" -gt 1 ]]', b"a b", "as arithmetic"),
        ('v=$([[ "§" -gt 1 ]])', b"a b", "as arithmetic"),
        ("echo $(($(echo $((§)))))", b"a b", "inside `$((`"),
        ("cat <<EOF\n$v§\nEOF", b"a b", "right after `$v`"),
        ("cat <<EOF\n§\nEOF", b"EOF", "that it would end"),
        ("cat <<EOF\nE§\nEOF", b"OF\n", "that it would end"),
        ("cat <<-EOF\n\t§\nEOF", b"\ta", "drop its tabs"),
        ("cat <<§\na\n", b"a b", "hard to follow"),
        ("v=$(cat <<EOF\na\nEOF)\necho §", b"a b", "hard to follow"),
        ("echo §", b"a\x01b", "0x01"),
        ("echo §", b"a\0b", "NUL"),
    ],
)
def test_where_text_is_refused(template, text, where):
    with pytest.raises(RunError) as refusal:
        fill(template, text)
    assert where in str(refusal.value)


EVALUATING = [
    "n=§; echo $((n + 1))",
    "n=§; m=$n; ((m > 1))",
    'n="§"; m=n; echo $[m]',
    "n=§; for ((i = 0; i < n; i++)); do :; done",
    "for n in 1 §; do echo $((n)); done",
    "g() { local k=$1; echo $((k)); }; g §",
    "set -- §; echo $(($1))",
    "n=$(echo §); echo $((n))",
    "n=§; echo `echo $((n))`",
    "n=§; cat <<END\n$((n))\nEND",
    ": ${n:=$(echo §)}; echo $((n))",
    "echo § > f; read -r n < f; echo $((n))",
    "cat > f <<END\n§\nEND\necho $(($(cat f)))",
    "printf -v n %s §; echo $((n))",
    'let "n = § + 1"',
    "n=§; let n++",
    "declare -i n=§",
    "declare -i n; n=§",
    "declare -n r=§; echo $r",
    "declare §=1",
    'n=§; declare -a b="($n)"',
    "n=§; [[ $n -gt 1 ]]",
    "n=§; [[ 1 -le n ]]",
    '[[ "§ + 1" -gt 1 ]]',
    "n=§; b=(1); echo ${b[n]}",
    "n=§; b[$n]=1",
    "n=§; b=([n]=1)",
    "n=§; s=abc; echo ${s:n}",
    'n=§; s=abc; echo "${s:0:$n}"',
    "n=§; echo ${!n}",
    "n=§; echo ${n@P}",
    "printf -v § %s 1",
    "read § <<< 1",
    "a=(1); unset §",
    "test -v §",
    'n=§; [[ -v "$n" ]]',
    "OPTIND=§",
    "n=§; b=(x); echo ${!b[n]}",
    'n=§; b=(); declare b="($n)"',
    "n=§; command declare -i k=n",
    'n=§; "let" n',
    "n=$(echo § > /dev/stdout); echo $((n))",
    "echo $((E + 1))",
    "n=$E; echo $((n))",
    'let "$E"',
]


@pytest.mark.parametrize("template", EVALUATING)
@pytest.mark.parametrize("text", [b"a[$(touch marker)]", b"a[`touch marker`]"])
def test_text_that_bash_would_evaluate_is_refused(template, text):
    with pytest.raises(RunError, match="could run as code"):
        fill(template, text)
    for harmless in (b"a b", b"it's", b"x[1]", b"^[a-z]+$", b"1 + 2"):
        fill(template, harmless)


@pytest.mark.parametrize(
    "template",
    [
        "v=§; i=0; i=$((i + 1)); printf '<%s>' \"$v\"",
        "v=§; n=$((${#v} + 1)); printf '<%s>' \"${v:0:n}\"",
        'v=§; n=$(echo "$v" | wc -c); ((n > 0)); printf \'<%s>\' "$v"',
        "declare -A m; k=§; m[$k]=$k; printf '<%s>' \"${m[$k]}\"",
        'g() { local v=$1; printf -v w \'<%s>\' "$v"; unset v; }; g §; printf %s "$w"',
        'read -r v <<< §; export v; [ -n "$v" ] && [[ $v != x ]] && printf \'<%s>\' "$v"',
    ],
)
def test_such_text_arrives_where_it_is_not_evaluated(template):
    assert_arrives(template, b"a[$(touch marker)]")


def test_texts_that_only_run_together_are_refused():
    pieces = [b"n=", UntrustedText(b"a[$"), UntrustedText(b"(touch marker)]"), b"; echo $((n))"]
    with pytest.raises(RunError, match="could run as code"):
        quote_untrusted(pieces)


@pytest.mark.parametrize(
    "env", [{UntrustedText(b"BASH_ENV"): b"x"}, {b"PS4": UntrustedText(b"$(x)")}]
)
def test_untrusted_text_cannot_choose_what_bash_loads(env):
    with pytest.raises(RunError, match="code"):
        quote_untrusted([b"true"], env)


@pytest.mark.parametrize(
    ("template", "text", "printed"),
    [
        ("p §", "-k 19  -M", "<-k><19><-M>"),
        ("p a §", "", "<a>"),
        ("p a§b", " x ", "<a><x><b>"),
        ("p §", "-k 1; touch marker $HOME *", "<-k><1;><touch><marker><$HOME><*>"),
        ("p §", r"""-R '@RG\tID:a b' --x="c \"d" e\ f ''""", r'<-R><@RG\tID:a b><--x=c "d><e f><>'),
        ("p §", "it's Jo's", "<it's><Jo's>"),
        ("p a §#'b\n'", "", "<a><#b\n>"),
        ('v=(§); p "${v[@]}"', "a b", "<a><b>"),
        ('for v in §; do p "$v"; done', "a b", "<a><b>"),
        ('v=$(p §); echo "$v"', "a b", "<a><b>"),
        ("p \"§\" '§'", "a  b", "<a  b><a  b>"),
        ('v=§; export w=§; p "$v" "$w"', "a b", "<a b><a b>"),
        ('p "$(cat <<< §)"', "a b", "<a b>"),
        ("[[ § == a* ]] && case § in a?b) p y;; esac", "a b", "<y>"),
    ],
)
def test_words_are_split_only_where_the_same_code_would_be(template, text, printed):
    script = b"p() { printf '<%s>' \"$@\"; }; " + fill(template, text.encode(), UntrustedWords)
    assert subprocess.check_output(["bash", "-ec", script], text=True).strip() == printed


def test_plain_text_is_written_as_it_is_anywhere():
    template = "echo § $((§)) `§` ${v:-§} <<EOF\n§\nEOF"
    assert fill(template, b"a-1.5") == template.replace("§", "a-1.5").encode()


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        ("{{text}}", "<a  $HOME>"),
        ('{{"x y" + text}}', "<x><ya  $HOME>"),
        ("{{[text, text]}}", "<a  $HOME><a  $HOME>"),
        ("{{strings.Shell(text)}}", "<a></home>"),
        ('a {{[file(p) | p <- [""], if false]}}#{{text + "\\n" }}', "<a>"),
    ],
)
def test_a_flag_reaches_a_script_as_text(cli, words, printed):
    write({"main.rf": """
        param text string
        val strings = make("$/strings")
        val Main = exec(image := "host") (out file) {"
            HOME=/home; exec > {{out}}; printf '<%s>' WORDS
        "}
    """.replace("WORDS", words)})  # fmt: skip
    assert cli.ok("run", "main.rf", "-text", "a  $HOME", "-o", "-") == printed
