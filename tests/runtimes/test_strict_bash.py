"""Failures in substitutions, `>(...)`, background jobs and here-documents that never end."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from dataspace_evaluator.core.errors import ExecError
from dataspace_evaluator.sandbox.strict_bash import guard
from support import write
from support.engine import one_exec

STRICT = ("-e", "-o", "pipefail")


def run(script, flags=STRICT):
    """Return the script's status, its output `OUT` and its log. The file `f` has `a` and `b`."""
    root = os.getcwd()
    write({"f": "a\nb\n", "return/0": ""})
    text = script.replace("OUT", f"{root}/return/0").encode()
    command = ["bash", *flags, "script.sh"]
    if guarded := guard(text, flags, f"{root}/guard.sh".encode(), [f"{root}/return".encode()]):
        text = guarded.text
        Path("guard.sh").write_bytes(guarded.library.replace(b"_ds_grace=5", b"_ds_grace=3"))
        command[1:1] = ["-p", "guard.sh"]
    Path("script.sh").write_bytes(text)
    with open("log", "w") as log:
        bash = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    try:
        return bash.wait(60), Path("return/0").read_text().strip(), Path("log").read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(bash.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("echo $(cat no)", 1),
        ("x=$(cat no; echo after)", 1),
        ("x=$(cat no) y=$(true)", 1),
        ("x=($(cat no))", 1),
        ('echo "$(cat no | wc -l)"', 1),
        ("echo $(cat no | grep -c a)", 1),
        ("echo $(grep x f | wc -l; cat no | wc -l)", 1),
        ("echo $(grep a no)", 2),
        ("echo $(diff f no | wc -l)", 2),
        ("echo `cat no`", 1),
        (r'echo "`echo \`cat no\``"', 1),
        ("echo $(echo $(echo $(exit 3)))", 3),
        ("echo $(true; exit 1)", 1),
        ("echo $(grep x f; exit 1)", 1),
        ("echo $(x=$(cat no); echo after)", 1),
        ("echo $(cd no && pwd)", 1),
        ("echo $(false)", 1),
        ("echo $(no-such-tool)", 127),
        ('echo "$(<no)"', 1),
        ("echo $(( $(cat no) + 1 ))", 1),
        ("echo ${unset:-$(cat no)}", 1),
        ("set -u; echo $(echo $unset)", 1),
        ("g() { local x=$(cat no); }; g", 1),
        ("export x=$(cat no)", 1),
        ("for x in $(cat no); do :; done", 1),
        ("case $(cat no) in *) ;; esac", 1),
        ("case a in a) echo $(case b in b) cat no;; esac);; esac", 1),
        ("cat <<EOF\n$(cat no)\nEOF", 1),
        ("cat <<< $(cat no)", 1),
        ("g() { cat no; echo after; }; x=$(g)", 1),
        ("g() { cat no; grep x f; }; echo $(g | wc -l)", 1),
        ("g() { grep -q x f || return 1; }; echo $(g | wc -l)", 1),
        ("g() { return 1; }; echo $(g)", 1),
        ("echo $(for x in no f; do cat $x; done | sort)", 1),
        ("echo $( (cat no; grep x f) )", 1),
        ("sort <(cat no)", 1),
        ("sort <(cat no) > t && mv t u", 1),
        ("echo $(cat no | wc -l) > t && mv t u", 1),
        ("while read x; do :; done < <(cat no)", 1),
        ("head -1 <(echo a; sleep 0.3; exit 4)", 4),
        ("echo a > >(cat; exit 5)", 5),
        ("exec > >(cat; sleep 0.3; exit 5); echo a", 5),
        ("trap 'exit 0' EXIT; echo $(cat no)", 1),
        ("trap : ERR TERM; echo $(cat no); exit 0", 1),
        ("set +e; set -e; echo $(cat no)", 1),
        ("(set +e); echo $(cat no)", 1),
        ("IFS=:; echo $(cat no)", 1),
        ("if true; then echo $(cat no); fi", 1),
        ("false || echo $(cat no)", 1),
        ("echo $(cat no) & wait", 1),
        ("echo $(exit 75)", 75),
        ("sort <(cat no; cat f) > t && mv t u", 1),
        ("cat no > OUT & true & wait", 1),
        ("cat no > t & cat f > u & wait; cat t u > OUT", 1),
        ("no-such-tool > t & wait", 127),
        ("sh -c 'kill -9 $$' > t & wait", 137),
        ("cat no > t & p=$!; true & wait $p $!", 1),
        ("sleep 1000 & p=$!; cat no > t & kill $p; wait $p || true; wait", 1),
        ("while read x; do cat $x; done < f > t & wait", 1),
        ("mkfifo p; cat no > p & sort p; sleep 0.2", 1),
        ("echo $(grep -c a < no | cat)", 1),
        ("echo $(echo no | xargs grep a)", 123),
        ("echo $(python3 -c 'print(1); exit(3)' | sort | head -1)", 3),
        ("g() { cat no; echo $?; }; g", 1),
        ("echo $(cat no; exit $?)", 1),
        ('c=paste; for x in f no; do c="$c <(cut -f1 $x)"; done; eval $c | sort > OUT', 1),
        ("eval 'echo $(cat no | wc -l)'", 1),
        ("eval 'echo `cat no; echo after`'", 1),
        ("eval 'paste <(grep x f) <(cat no)'", 1),
        ("set -u; g() { eval 'echo $(grep x no | wc -l)'; }; g", 2),
        ("for x in f no; do (cat $x; echo) >> OUT & done; wait", 1),
    ],
)
def test_a_failure_in_a_substitution_fails_the_script(script, status):
    assert run(script)[0] == status


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("echo $(grep x f | wc -l)", "0"),
        ("x=$(grep -c x f); echo $x", "0"),
        ("x=$(cat f | LC_ALL=C /bin/grep x | sort); echo [$x]", "[]"),
        ("echo $(gzip < f > z; zgrep -c x z)", "0"),
        (r"echo `grep 'x\\.' f | wc -l`", "0"),
        ("x=$(yes | head -1); echo $x", "y"),
        ("echo $(while :; do echo y; done | head -1)", "y"),
        ("head -1 <(yes)", "y"),
        ("head -1 <(while :; do echo y; done)", "y"),
        ("head -1 <(echo a; sleep 1000)", "a"),
        ("wc -l < <(diff f /dev/null)", "3"),
        ("echo $(cmp -s f /dev/null; echo $?)", "1"),
        ("x=$(command -v no-such-tool); echo [$x]", "[]"),
        ("x=$(test -f no && echo y); echo [$x]", "[]"),
        ("x=$([[ -f no ]] && echo y)$( ((0)) && echo y); echo [$x]", "[]"),
        ("echo $(for x in f no; do [ -f $x ] && echo $x; done | wc -l)", "1"),
        ("echo $(for x in f no; do [ -f $x ] && echo $x; done)", "f"),
        ("echo $(i=0; ((i++)); echo $i)", "1"),
        ("g() { grep x f | wc -l; }; echo $(g) $(g | cat)", "0 0"),
        ("g() { grep -c x f; }; x=$(g); echo $x", "0"),
        ("echo $( (cd .; grep -c x f) )", "0"),
        ("echo a$(cat no || true)", "a"),
        ("echo a$(cat no) || true", "a"),
        ("cat f <(cat no) || true", "a\nb"),
        ("cat <(grep x f | cat; echo $?; cat no || :; yes | head -1) && :", "1\ny"),
        ("grep x f >> OUT & [ -f no ] && cat no & wait; echo a", "a"),
        ("cat no || true & wait; cat no & wait || true; true & wait; echo a", "a"),
        ("(sleep 1; cat no) & eval wait; true & wait; echo a", "a"),
        ("cat no & wait -n || echo a; wait", "a"),
        ("sleep 1000 & kill -9 $!; sleep 1000 > t & disown; wait; echo a", "a"),
        ("mkfifo p; echo a > >(cat > p); cat p", "a"),
        ("p=false; echo a$($p && echo -p)$(false && echo -q)", "a"),
        ("g() { [ -f no ] || return 1; }; echo a$(g && echo y)", "a"),
        ("g() { cat no; if [ $? -ne 0 ]; then echo n; fi; }; echo $(g)", "n"),
        ("g() { x=$(grep x f)\n s=$?; echo $s; }; echo $(g)", "1"),
        ("echo $(cat no | cat; echo ${PIPESTATUS[@]})", "1 0"),
        ("echo $(echo f | xargs grep x | wc -l) $(find f -exec grep -c x {} +)", "0 0"),
        ("g() { x=$(echo f | xargs grep x); }; g || echo n", "n"),
        ("echo $(python3 -c 'while 1: print(1)' | cut -c1 | head -1)", "1"),
        ("head -1 <(python3 -c 'while 1: print(1)')", "1"),
        ("g() { grep -c a < $1; }; echo $(g f) $(g no || echo n)", "1 n"),
        ("cat no >> OUT & wait $! || echo a; wait", "a"),
        ("sleep 1000 >> OUT & sleep 0.2; kill $!; wait; echo a", "a"),
        ("x=$(cat no) || x=0; echo $x", "0"),
        ("x=$(grep x f) || x=none; echo $x", "none"),
        ("x=$(cat no) && echo y; echo n", "n"),
        ("if x=$(grep x f); then echo y; else echo n; fi", "n"),
        ('if [ -z "$(cat no)" ]; then echo y; fi', "y"),
        ('[ -z "$(cat no)" ] && echo y', "y"),
        ("while x=$(cat no); do :; done; echo y", "y"),
        ("g() { x=$(grep x f); }; g || echo n", "n"),
        ("g() { echo a$(cat no); cat <(cat no); }; h() { g; }; h || true", "a"),
        ("g() { echo a$(cat no) && :; }; h() { g; }; if h; then :; fi", "a"),
        ("set +e; x=$(grep x f); echo $? $(cat no) $(cat <(false))", "1"),
        ("set +o errexit; echo a$(cat no)", "a"),
        ("echo $(set +e; cat no; echo a)", "a"),
        ("set +o pipefail; echo $(cat no | wc -l)", "0"),
        ("set +e; (set -e; x=$(exit 3); echo no); echo $?", "3"),
        ("false || echo $(echo $?)", "1"),
        ("true | false || echo $(echo ${PIPESTATUS[1]})", "1"),
        ("echo $(<f) `< f` $()", "a b a b"),
        ("echo '$(cat no)' \\$\\(x\\) \"\\`\" # $(", "$(cat no) $(x) `"),
        ("cat <<'EOF'\n$(cat no)\nEOF", "$(cat no)"),
        ("echo $(cat <<EOF | grep -c x\na\nEOF\n)", "0"),
        ("echo $(cat <<EOF\na\nEOF\necho b | cat\n)", "a b"),
        ("echo $(cat <<EOF | cat && echo b | cat\na\nEOF\n) && echo c", "a b\nc"),
        ("echo $(# it's\necho a # )\n)", "a"),
        ("g() { echo $(echo $1 | cat); }; export -f g; bash -ec 'g a'", "a"),
        ("echo 'g() { false; echo a; }' > lib; . ./lib; echo $(g)", "a"),
        ("trap 'echo bye' EXIT; echo $(echo a)", "a\nbye"),
        ("set -u; echo $(grep x f | wc -l) $LINENO\necho $LINENO", "0 1\n2"),
        ("seq 3 | tee >(sleep 0.7; sort -r > t) > /dev/null; cat t", "3\n2\n1"),
        ("for x in 1 2; do n=$x; echo $x; done > >(sleep 0.2; cat > t); echo $n $(<t)", "2 1 2"),
        ("set +e; (exit 3) | tee >(cat); echo $? ${PIPESTATUS[@]}", "3 3 0"),
        ("eval 'echo $(grep x f | wc -l) $(grep -c x f) $(yes | head -1)'", "0 0 y"),
        ("eval 'echo $(cat no || echo a) $(echo $(grep -c x f))'", "a 0"),
        ("eval 'echo $(cat no) a' || true", "a"),
        ("set +e; eval 'echo $(cat no) a'", "a"),
        ("eval 'declare x=$(echo a)'; echo $x; trap -p ERR; [[ $- != *E* ]]", "a"),
        ("trap : ERR; eval 'x=$(echo a)'; trap -p ERR", "trap -- ':' ERR"),
        ("eval 'x=$(echo a); trap : ERR'; trap -p ERR", "trap -- ':' ERR"),
        ("i=0; eval x=$((i += 1)); echo $i", "1"),
        ("""eval "$(echo 'echo $(cat no) a')\"""", "a"),
        ("echo $(printenv NO) $(compgen -G '*.bam') a", "a"),
        ("exec > >(sleep 0.7; cat); echo a", "a"),
        ("exec > >(cat); sleep 1000 > /dev/null 2>&1 & echo a", "a"),
        ("bash -c 'sleep 1000 &' > >(cat > /dev/null); echo a", "a"),
    ],
)
def test_what_is_no_failure(script, printed):
    assert run(f"exec > OUT; {script}")[:2] == (0, printed)


def test_a_failure_stops_the_script_and_names_its_line():
    status, _, log = run("\n\nrm f$(cat no)\nno-such-tool")
    assert (status, os.path.exists("f")) == (1, True)
    assert "script.sh: line 3: a command in a substitution failed with status 1" in log


def test_an_unset_variable_in_an_eval_is_named():
    status, _, log = run('set -u; eval "a\nb"\\\n $unset')
    assert (status, "unset: unbound variable" in log) == (1, True)


def test_tracing_shows_only_the_scripts_own_commands():
    log = run("set -x; x=$(grep x f | wc -l); echo a > >(cat > t)")[2]
    assert "grep x f" in log
    assert "_ds" not in log


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("sleep 1000 & echo a > OUT", "a"),
        ("while :; do sleep 0.1; done & echo a > OUT", "a"),
        ("sleep 1000 & echo a > OUT & wait $!", "a"),
        ("sleep 1000 >> OUT & echo a >> OUT; kill $!", "a"),
        ("(sleep 0.3; echo a > OUT) &", "a"),
        ("(sleep 1000; echo a > OUT) &", None),
        ("o=OUT; g() { sleep 1000; echo b >> $o; }; echo a > $o; g &", None),
        ("exec > OUT; (echo a; sleep 1000; echo b) &", None),
        ("cd $(dirname OUT); (sleep 1000; echo b > 1) &", None),
    ],
)
def test_a_background_job_never_leaves_a_partial_output(script, printed):
    status, output, log = run(script)
    if printed:
        assert (status, output) == (0, printed)
    else:
        assert status == 1
        assert "a background job could still write to an output" in log


def test_a_serial_command_ignores_failures_but_waits():
    script = "false; echo a$(cat no) > >(sleep 0.3; cat > OUT); set -e; : $(false)"
    assert run(script, flags=())[:2] == (0, "a")


@pytest.mark.parametrize("flags", [STRICT, ()])
@pytest.mark.parametrize(
    "script",
    [
        ":\ncat <<EOF\n\ta\n\tEOF\n",
        ":\ncat <<-EOF\n  a\n  EOF\n",
        ":\ncat <<'EOF'\na\nEOF \n",
        ":\ncat <<EOF",
        ":\nx=$(cat <<EOF\n  a\n  EOF\n)\n",
    ],
)
def test_a_here_document_must_end(script, flags):
    with pytest.raises(ExecError, match="the here-document on line 2 of the script never ends"):
        run(script, flags)


@pytest.mark.parametrize(
    "script", ["echo $((1 << 2)) 2>&1 && cat <<< a", "cat <<-EOF\n\ta\n\tEOF", "echo '$(a) &'"]
)
def test_a_script_with_nothing_to_check_is_left_alone(script):
    assert guard(script.encode(), STRICT, b"/guard.sh", [b"/return"]) is None


def test_the_checks_hold_in_a_run_and_in_its_shell(cli, any_image):
    script = """sleep 1000 &
        printf "%s\\n" 1 2 3 > >(sleep 0.3; sort -r > {{out}})
        echo $(test -f /no | wc -l) $(cat {{name}}) $(ls -A $tmp) >> {{out}}"""
    write({"main.rf": one_exec(script, image=any_image, before='param name = "/dev/null"')})
    assert cli.ok("run", "main.rf", "-o", "-") == "3\n2\n1\n0"
    message = "a command in a substitution failed with status 1"
    assert message in cli.fails("run", "main.rf", "-name", "/no")
    assert cli("shell", "main.Main", "-c", "bash $script > /dev/null 2>&1; exit $?").status == 1
