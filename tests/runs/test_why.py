"""`why` and `plan` name what changed as the user knows it."""

import os
import shutil
from pathlib import Path

import pytest

from support import write
from support.engine import as_json, imported_image, module, one_exec

MODULE = """param (
    width = 10
    mode = "fast"
    reference = file("ref.txt")
)
val dirs = make("$/dirs")
func trim(reads file) = exec(image := "host", env := ["MODE": "-" + mode]) (trimmed file) {"
    set -u
    cat {{reads}} {{reference}} > {{trimmed}}
"}
func pad(f file) = exec(image := "host") (out file) {" cat {{f}} > {{out}}; echo {{width * 2}} >> {{out}} "}
val padded = [pad(trim(f)) | (_, f) <- dir("reads")]
val Main = exec(image := "host") (out file) {" cat {{padded}} {{dir("notes")}}/n > {{out}} "}
"""


def edit(old, new):
    Path("main.rf").write_text(Path("main.rf").read_text().replace(old, new))


def reasons(listed):
    """By step, with the subject where only some of its execs ran."""
    found = {}
    for each in listed:
        found.setdefault(each["label"].removeprefix("main."), []).append(
            (each["subject"], each["reasons"])
        )
    return {
        f"{label} {execs[0][0]}".strip() if len(execs) == 1 else label: {
            r for _, why in execs for r in why
        }
        for label, execs in found.items()
    }


CHANGES = {
    "file": (
        lambda: write({"reads/b": "new"}),
        [],
        {
            "trim reads/b": {"reads/b changed"},
            "pad reads/b": {"main.trim's output trimmed changed"},
            "Main": {"main.pad's output out for reads/b changed"},
        },
    ),
    "new-file": (
        lambda: write({"reads/aa": "new"}),
        [],
        {
            "trim reads/aa": {"it is new"},
            "pad reads/aa": {"it is new"},
            "Main": {"main.pad's output out for reads/aa was added to {{padded}}"},
        },
    ),
    "removed-file": (
        lambda: os.remove("reads/c"),
        [],
        {"Main": {"main.pad's output out for reads/c was removed from {{padded}}"}},
    ),
    "dir": (
        lambda: (write({"notes/more": ""}), os.remove("notes/old"), os.chmod("notes/n", 0o755)),
        [],
        {"Main": {"notes/more was added", "notes/old was removed", "notes/n is now executable"}},
    ),
    "variable": (
        lambda: None,
        ["-mode", "slow"],
        {"trim": {"the variable MODE, from the param -mode, was `-fast`, and is now `-slow`"}},
    ),
    "script": (
        lambda: (
            edit("set -u", "set -eu"),
            edit("reads file", "r file"),
            edit("{{reads}}", "{{r}}"),
        ),
        [],
        {"trim": {"the script line at main.rf:8 was `set -u`, and is now `set -eu`"}},
    ),
    "script-of-a-renamed-step": (
        lambda: (edit("trim(", "cut("), edit('"MODE"', '"HOW"')),
        [],
        {"cut": {"the variable HOW was added", "the variable MODE was removed"}},
    ),
    "added-line-in-a-moved-project": (
        lambda: (os.chdir(shutil.copytree(".", "../moved")), edit("set -u", "set -u\n    : more")),
        [],
        {"trim": {"the script line at main.rf:9 is new: `: more`"}},
    ),
}


@pytest.fixture
def first_run(cli):
    write({"main.rf": MODULE, "ref.txt": "r", "other.txt": "o", "notes/n": "", "notes/old": ""})
    write({f"reads/{name}": name for name in "abc"})
    cli.ok("run", "main.rf")


@pytest.mark.usefixtures("first_run")
@pytest.mark.parametrize(("change", "flags", "expected"), CHANGES.values(), ids=CHANGES)
def test_changes(cli, change, flags, expected):
    change()
    planned = reasons(as_json(cli, "plan", "main.rf", *flags)["execs"])
    assert list(planned.items()) == list(expected.items())[:1]
    cli.ok("run", "main.rf", *flags)
    assert reasons(as_json(cli, "why")) == expected


@pytest.mark.usefixtures("first_run")
def test_params_are_compared_with_the_last_run_even_if_it_ran_nothing(cli):
    for flags in (["-width", 11], [], ["-width", 12, "-reference", "other.txt"]):
        cli.ok("run", "main.rf", *flags)
    found = reasons(as_json(cli, "why"))
    assert found["trim"] == {
        "{{reference}}, from the param -reference, was ref.txt, and is now other.txt"
    }
    assert "{{width * 2}}, from the param -width, was `20`, and is now `24`" in found["pad"]
    assert cli.ok("why", 3) == "run 3 of main.rf ran nothing: 7 execs cached"
    assert "main.trim, 3 execs (reads/a, reads/b, reads/c)\n  it is new" in cli.ok("why", 1)


def test_an_image(cli, docker_engine):
    with imported_image({"version": "1"}) as name:
        write({"main.rf": one_exec("cp /version {{out}}", image=name)})
        cli.ok("run", "main.rf")
        with imported_image({"version": "2"}, name):
            cli.ok("run", "main.rf")
            assert f"the image `{name}` was `" in cli.ok("why")
    cli.fails("run", "main.rf", "--runtime", "host")
    assert "and is now `host`" in cli.ok("why")


def test_a_program_on_the_host(cli, tmp_path):
    write({"main.rf": one_exec(f"{tmp_path}/tool > {{{{out}}}}")})
    for version in "12":
        write({tmp_path / "tool": f"#!/bin/sh\necho {version}"})
        os.chmod(tmp_path / "tool", 0o755)
        cli.ok("run", "main.rf")
    assert cli.ok("why") == f"main.Main\n  the program {tmp_path}/tool changed"


def test_reasons_that_are_no_change(cli):
    module('sh("test -e fixed")')
    cli.fails("run", "main.rf")
    write({"fixed": ""})
    for before, reason in [
        (["runs"], "it failed last time"),
        (["forget", "sh"], "forgotten"),
        (["gc", "--keep", "0"], "no longer in the store"),
    ]:
        cli.ok(*before)
        cli.ok("run", "main.rf")
        assert reason in cli.ok("why")


def test_another_project_with_the_same_names_is_no_predecessor(cli):
    write({"a/main.rf": one_exec("echo a > {{out}}"), "b/main.rf": one_exec("date > {{out}}")})
    for project in "ab":
        cli.ok("run", f"{project}/main.rf")
    assert cli.ok("why") == "main.Main\n  it is new"


def test_a_plan_runs_nothing_and_says_what_it_cannot_know(cli):
    copy = 'make("$/files").Copy(file("main.rf"), "localfile://copy")'
    module(f'({copy}, if len(sh("touch ran")) > 0 {{ sh(": a") }} else {{ sh(": b") }})')
    printed = cli.ok("plan", "main.rf")
    assert "would copy to:\n  localfile://copy" in printed
    assert "whatever main.rf:3:" in printed
    assert printed.endswith("execs: 0 cached, 1 would run, and perhaps more")
    assert (os.listdir("."), as_json(cli, "runs")) == (["main.rf"], [])


def test_a_param_is_not_blamed_for_text_that_only_resembles_it(cli):
    for build, flags in (("hg19", []), ("hg38", ["-threads", 8])):
        before = f'param threads = 1\nval build = "{build}"'
        write({"main.rf": one_exec("echo {{build}} > {{out}}", before=before)})
        cli.ok("run", "main.rf", *flags)
    assert reasons(as_json(cli, "why")) == {"Main": {"{{build}} was `hg19`, and is now `hg38`"}}
