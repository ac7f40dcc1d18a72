"""What a first day's mistakes are answered with."""

import json
import os
import pty
import subprocess

import pytest

from support import write


@pytest.mark.parametrize(("args", "message"), [
    ("publish t.csv rain", "the name comes first, and then the path\n  hint: write `rain t.csv`"),
    ("publish reads lab/reads", "the name comes first"),
    ("login", "hint: to use a server, set DATASPACE_URL and DATASPACE_TOKEN"),
    ("show rain", "hint: `dataspace doc NAME`"),
    ("ls a b", "error: got unexpected extra argument (b)\n  hint: see `dataspace ls --help`"),
])  # fmt: skip
def test_wrong_usage_says_what_to_write(cli, args, message):
    write({"t.csv": "a\n1\n", "reads/a": ""})
    assert message in cli.fails(*args.split(), status=2)


def test_a_mistyped_path_is_not_taken_for_a_name(cli):
    write({"reads/a": "", "rain.csv": "a\n1\n"})
    assert "did you mean `rain.csv`" in cli.fails("publish", "reads", "rian.csv")


@pytest.mark.parametrize("command", [(), ("get",), ("token", "create")])
def test_help_is_a_command_too(cli, command):
    assert cli.ok("help", *command) == cli.ok(*command, "--help")


def test_a_files_digest_is_explained_only_on_a_terminal(cli):
    write({"f": "abc"})
    cli.ok("publish", "f", "f")
    assert cli("get", "f").err == ""
    ours, terminal = pty.openpty()
    with os.fdopen(ours), os.fdopen(terminal):
        done = subprocess.run(["dataspace", "get", "f"], stdout=terminal, stderr=subprocess.PIPE)
    assert done.stderr == b"note: that is a file of 3 B; `-o PATH` saves it, and `-o -` prints it\n"


def test_doc_gives_the_version_and_its_message_and_a_late_message_is_not_lost_silently(cli):
    write({"f": "abc"})
    cli.ok("publish", "f", "f", "-m", "Letters")
    assert "not kept" not in cli("publish", "f", "f", "-m", "Letters").err
    assert "the message was not kept" in cli("publish", "f", "f", "-m", "Other").err
    assert cli.ok("doc", "f").startswith("f@1.0: Letters\n\nDeclarations\n")


def test_an_empty_catalog_points_to_a_server(cli):
    assert "set DATASPACE_URL" in cli("ls").err


def test_tags_are_listed_as_json(cli):
    write({"f": "abc"})
    cli.ok("publish", "f", "f")
    assert json.loads(cli.ok("tag", "f", "--json")) == {}
    assert json.loads(cli.ok("tag", "f", "prod", "--json")) == {"prod": "1.0"}
    assert json.loads(cli.ok("tag", "f", "--json")) == {"prod": "1.0"}


def test_a_pin_that_moves_to_a_new_major_warns_and_can_go_back(cli):
    def update(value, *flags):
        write({"m.rf": f"val Main = {value}"})
        cli.ok("publish", "m", "m.rf", *flags)
        cli.ok("pin", "m")
        return cli("pin", "--update").err

    update(1)
    assert update(2) == "m: 1.0 -> 1.1\n"
    warning = update("true", "--breaking")
    assert "warning: m@2.0 is a new major version" in warning
    _, compare, _, go_back, _ = warning.split("`")
    assert "was int, now bool" in cli.ok(*compare.split()[1:])
    cli.ok(*go_back.split()[1:])
    assert cli.ok("get", "m") == "2"


@pytest.mark.parametrize("trust", [False, True])
def test_refresh_needs_trust_for_host_execs_that_the_server_will_not_run(cli, server, trust):
    script = 'exec(image := "host") (out file) {" cp {{f.Main}} {{out}} "}'
    write({"f": "one", "m.rf": f'val f = make("dataspace://f")\nval Main = {script}'})
    cli.ok("publish", "f", "f")
    cli.ok("publish", "m", "m.rf")
    write({"f": "two"})
    cli.ok("publish", "f", "f")
    assert ("pass `--trust`" in cli("refresh", "m", *["--trust"] * trust).err) != trust
    assert cli("get", "m", "-o", "-").out == ("two" if trust else "one")


def test_a_token_with_no_server_does_not_pass_for_a_shared_publish(cli, monkeypatch):
    write({"notes.txt": "hello"})
    assert "DATASPACE_URL" not in cli("publish", "notes", "notes.txt").err
    monkeypatch.setenv("DATASPACE_TOKEN", "secret")
    assert "also set DATASPACE_URL" in cli("publish", "notes", "notes.txt").err
