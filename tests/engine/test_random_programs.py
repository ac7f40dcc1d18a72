"""Whatever is edited, a result is that of a run from an empty store, and no key runs twice."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import read_tree, write
from support.engine import as_json

INPUTS = ["in/0", "in/1", "in/sub/2"]
# Several lose information, so that a change upstream often yields the same bytes.
TOOLS = ["cat", "sort", "wc -l", "cut -c 9", "tr a b", "sort -u"]
SHAPES = ["pair", "list", "dir", "choice", "each"]

index = st.integers(0, 99)
nodes = st.tuples(st.sampled_from(SHAPES), st.sampled_from(TOOLS), index, index)
edits = st.one_of(
    st.tuples(st.just("input"), index, st.sampled_from(["a\nb\n", "b\na\n", "a\na\n", "", "c\n"])),
    st.tuples(st.just("node"), index, nodes),
    st.tuples(st.sampled_from(["touch", "chmod", "rename", "param", "gc"]), index, st.none()),
)


def source(program, prefix, tally):
    """Each exec notes its script and all that it was given, which is as good as its key."""
    note = f'echo "$(id)" >> {tally}'
    lines = [f"""
        param n = 0
        val dirs = make("$/dirs")
        func apply(tool string, files [file]) = exec(image := "host") (out file) {{"
            id() {{ echo apply {{{{tool}}}} $(cksum {{{{files}}}} | cut -d' ' -f1); }}; {note}
            cat {{{{files}}}} | {{{{tool}}}} > {{{{out}}}}
        "}}
        func split(tool string, d dir) = exec(image := "host", env := ["N": if n > 0 {{ "x" }} else {{ "" }}]) (out dir) {{"
            cd {{{{d}}}}; id() {{ echo split {{{{tool}}}} N=$N $(find . -type f -printf '%p %m ' -exec cksum {{}} ';' | sort); }}; {note}
            find . -type f | sort | xargs cat | {{{{tool}}}} > {{{{out}}}}/a; echo $N $(find . -type f -perm -u+x | sort) > {{{{out}}}}/b
        "}}
    """]  # fmt: skip
    names = [f'file("{path}")' for path in INPUTS]
    for number, (shape, tool, left, right) in enumerate(program):
        a, b = names[-1 - left % len(names)], names[right % len(names)]
        value = {
            "pair": f'apply("{tool}", [{a}, {b}])',
            "list": f'apply("{tool}", [{a}] + dirs.Files(split("cat", dir("in"))))',
            "dir": f'map(split("{tool}", dirs.Make(["x": {a}, "y/z": {b}])))["{"ab"[right % 2]}"]',
            "choice": f'if len({a}) % 2 == n % 2 {{ apply("{tool}", [{b}]) }} else {{ {a} }}',
            "each": f'apply("cat", [apply("{tool}", [f, {a}]) | (_, f) <- dir("in")])',
        }[shape]
        names.append(f"{prefix}{number}")
        lines.append(f"val {names[-1]} = {value}")
    return "\n".join([*lines, f"val Main = [{', '.join(names[-2:])}]"])


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(nodes, min_size=2, max_size=6), st.lists(edits, min_size=2, max_size=5))
def test_edits(cli, project, monkeypatch, program, changes):
    monkeypatch.chdir(tempfile.mkdtemp(dir=project))
    write(dict.fromkeys(INPUTS, "a\nb\n"))
    tally, prefix, n, ran = Path("tally").resolve(), "v", 0, set()

    def run(home, out):
        tally.write_text("")
        monkeypatch.setenv("DATASPACE_HOME", home)
        cli.ok("run", "main.rf", "-n", n, "-o", out)
        keys = tally.read_text().splitlines()
        assert len(keys) == len(set(keys))
        return read_tree(out), set(keys)

    for step, (kind, where, what) in enumerate([(None, 0, None), *changes]):
        path = Path(INPUTS[where % len(INPUTS)])
        if kind == "input":
            before = path.stat()
            path.write_text(what)
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        elif kind == "node":
            program[where % len(program)] = what
        elif kind == "touch":
            path.touch()
        elif kind == "chmod":
            path.chmod(path.stat().st_mode ^ 0o100)
        elif kind == "gc":
            monkeypatch.setenv("DATASPACE_HOME", "kept")
            cli.ok("gc", *[["--results-only"], ["--keep", "0"]][where % 2])
            ran.clear()
        prefix, n = prefix + "x" * (kind == "rename"), n + (kind == "param")
        write({"main.rf": source(program, prefix, tally)})
        result, keys = run("kept", f"out{step}")
        expected, all_keys = run(f"empty{step}", f"expected{step}")
        assert result == expected
        assert keys <= all_keys - ran
        assert all(line["reasons"] for line in why(cli, monkeypatch))
        ran |= keys


def why(cli, monkeypatch):
    monkeypatch.setenv("DATASPACE_HOME", "kept")
    return as_json(cli, "why") if as_json(cli, "runs") else []
