"""What makes an exec run again, and what does not."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack
from msgspec.structs import replace

from dataspace_evaluator.core.digests import digest_of
from dataspace_evaluator.engine.keys import key_inputs_of
from dataspace_evaluator.model.artifacts import Dir, File, PackedAttributes, inline_file
from dataspace_evaluator.model.execs import ExecSpec, Fingerprint, Inputs, Output, Resources
from dataspace_evaluator.model.refinements import Refinement
from support import write
from support.engine import imported_image, one_exec, run_counted

A, B = inline_file(b"a"), inline_file(b"b")
SPEC = ExecSpec(
    script=(b"sort ", Inputs((A, Dir({b"b": B}))), b" > ", Output(0)), outputs=(("out", "file"),)
)
IMAGE = Fingerprint((("image", "sha256:1"),), hermetic=True)


def key(spec, environment=IMAGE):
    return digest_of(key_inputs_of(spec, environment))


def test_the_encoding_is_stable():
    """Every store depends on it: a change needs a new tag."""
    assert key(SPEC) == "c2c016c43beb795908103aa8585b4721532e1f0fa5cd87a18a4736a306b982c8"


@pytest.mark.parametrize(
    ("change", "reruns"),
    [
        ({"outputs": (("out", "dir"),)}, True),
        ({"env": ((b"A", b""),)}, True),
        ({"shell_flags": ("-e",)}, True),
        ({"login": False}, True),
        ({"workdir": "sub"}, True),
        ({"mounts": (("/data", Dir({})),)}, True),
        ({"workspace": Dir({})}, True),
        ({"roots": ("code",)}, True),
        ({"attributes": PackedAttributes("0" * 64, b"")}, True),
        ({"refinements": ((0, Refinement("bam")),)}, True),
        ({"repeat": 1}, True),
        ({"secrets": ("TOKEN",)}, True),
        ({"effect": True}, True),
        ({"timeout": 5.0}, False),
        ({"outputs": (("renamed", "file"),)}, False),
        ({"resources": Resources(8, 1 << 36, 1 << 40)}, False),
        ({"deterministic": False}, False),
    ],
)
def test_fields_of_a_spec(change, reruns):
    assert (key(replace(SPEC, **change)) != key(SPEC)) is reruns


# So few values that near misses, such as one text split in two ways, are common.
texts = st.sampled_from([b"", b"0", b"00", b"\0", msgpack.encode([0])])
paths = st.sampled_from([b"a", b"b", b"a/b"])
files = st.sampled_from([A, B, File(0, Dir({}).identity)])
dirs = st.builds(Dir, st.dictionaries(paths, files, max_size=2), st.sets(paths), st.sets(paths))


def tuples(elements):
    return st.lists(elements, max_size=2).map(tuple)


FIELDS = {
    "script": tuples(
        texts | st.builds(Output, st.integers(0, 1)) | tuples(files | dirs).map(Inputs)
    ),
    "env": tuples(st.tuples(texts, texts)),
    "shell_flags": tuples(st.sampled_from(["", "0"])),
    "mounts": tuples(st.tuples(st.sampled_from(["", "0"]), dirs)),
    "workspace": st.none() | dirs,
}


def contents(value):
    """Equal only for what no script could tell apart."""
    match value:
        case Dir():
            return tuple(value.files.items()), value.executable & value.files.keys(), value.empty
        case Inputs():
            return "inputs", contents(value.artifacts)
        case tuple():
            return tuple(map(contents, value))
    return value


def test_different_specs_never_share_a_key():
    seen = {}

    @settings(max_examples=500)
    @given(st.fixed_dictionaries({}, optional=FIELDS))
    def check(fields):
        spec = replace(SPEC, **fields)
        meaning = [contents(getattr(spec, name)) for name in FIELDS]
        assert seen.setdefault(key(spec), meaning) == meaning

    check()
    assert len(seen) > 200


MODULE = """
val input = dir("data")
val Main = exec(image := "host", mem := MiB, env := ["MODE": "a"]) (out file) {"
    tool {{input}} > {{out}}
"}
"""


def edit(old, new, name="main.rf"):
    was = os.stat(name)
    Path(name).write_text(Path(name).read_text().replace(old, new))
    os.utime(name, ns=(was.st_atime_ns, was.st_mtime_ns))


CHANGES = {
    "script": (lambda: edit("tool", "tool -v"), True),
    "env": (lambda: edit('"a"', '"b"'), True),
    "input-with-same-size-and-mtime": (lambda: edit("1", "2", "data/f"), True),
    "input-renamed": (lambda: os.rename("data/f", "data/g"), True),
    "executable-bit": (lambda: os.chmod("data/f", 0o755), True),
    "empty-dir": (lambda: os.mkdir("data/empty"), True),
    "program": (lambda: edit("1", "2", "../bin/tool"), True),
    "package": (lambda: os.makedirs("../lib/python3/site-packages/a-2.dist-info"), True),
    "touch": (lambda: (os.utime("data/f", (1, 1)), os.utime("../bin/tool", (1, 1))), False),
    "other-program": (lambda: shutil.copy("../bin/tool", "../bin/other"), False),
    "moved-project": (lambda: os.chdir(shutil.copytree(".", "../moved")), False),
    "comment": (lambda: edit("val Main", "// The result.\n\nval Main"), False),
    "renames": (lambda: (edit("input", "source"), edit("out", "result")), False),
    "resources": (lambda: edit("mem := MiB", "cpu := 999, mem := 999 * TiB"), False),
}


@pytest.fixture
def tool(tmp_path, monkeypatch):
    path = tmp_path / "bin" / "tool"
    write({path: "#!/bin/sh\necho 1\n"})
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{path.parent}:{os.environ['PATH']}")
    return path


@pytest.mark.parametrize(("change", "reruns"), CHANGES.values(), ids=CHANGES)
def test_changes_to_a_project(cli, tool, change, reruns):
    write({"main.rf": MODULE, "data/f": "1"})
    assert run_counted(cli, "main.rf") == (1, 0, 0)
    change()
    assert run_counted(cli, "main.rf") == ((1, 0, 0) if reruns else (0, 1, 0))


def test_a_program_on_the_execs_own_path_counts(cli, tool):
    own = tool.parent.rename("../own").resolve()
    write({"main.rf": one_exec("tool > {{out}}", options=f'env := ["PATH": "{own}"]')})
    assert cli.ok("run", "main.rf", "-o", "-") == "1"
    edit("1", "2", own / "tool")
    assert cli.ok("run", "main.rf", "-o", "-") == "2"


def test_the_work_of_a_program_edited_during_a_run_is_not_recorded(cli, tool):
    write({"main.rf": one_exec(f"echo echo 2 >> {tool}; tool > {{{{out}}}}")})
    assert "tool changed while it was being used" in cli.fails("run", "main.rf")


def test_a_program_that_is_only_touched_during_a_run_is_the_same(cli, tool):
    write({"main.rf": one_exec(f"touch {tool}; tool > {{{{out}}}}")})
    assert cli.ok("run", "main.rf", "-o", "-") == "1"


def test_a_moved_tag_reruns(cli, docker_engine):
    with imported_image({"version": "1"}) as name:
        write({"main.rf": one_exec("cp /version {{out}}", image=name)})
        assert cli.ok("run", "main.rf", "-o", "-") == "1"
        assert run_counted(cli, "main.rf") == (0, 1, 0)
        with imported_image({"version": "2"}, name):
            assert cli.ok("run", "main.rf", "-o", "-") == "2"


def test_equal_bytes_stop_a_change(cli):
    first = one_exec('sort {{file("data")}} > {{out}}').replace("Main", "sorted")
    write({"main.rf": first + one_exec("cat {{sorted}} > {{out}}"), "data": "a\nb\n"})
    assert run_counted(cli, "main.rf") == (2, 0, 0)
    write({"data": "b\na\n"})
    assert run_counted(cli, "main.rf") == (1, 1, 0)


def test_identical_execs_run_once(cli, project):
    write({"main.rf": f"""
        func f(n int) = exec(image := "host") (out file) {{"
            echo >> {project}/ran; echo {{{{n}}}} > {{{{out}}}}
        "}}
        val Main = (f(2), f(1 + 1), f(len(f(2))))
    """})  # fmt: skip
    assert run_counted(cli, "main.rf") == (1, 0, 0)
    assert Path("ran").read_text() == "\n"
