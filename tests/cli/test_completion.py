"""A real bash completes commands, names and params."""

import subprocess

import click
import pytest

from dataspace.cli.main import dataspace as group
from support import write


def offered(*words):
    script = """eval "$(dataspace completion bash)"; compopt() { echo "(paths)"; }
        COMP_WORDS=(dataspace "$@"); COMP_CWORD=$#; _dataspace_completion dataspace
        printf '%s\\n' "${COMPREPLY[@]}" """
    done = subprocess.run(["bash", "-c", script, "bash", *words], capture_output=True, text=True)
    assert done.stderr == ""
    return done.stdout.split()


@pytest.mark.slow
def test_what_is_offered(cli):
    write({"pipe.rf": "param island = 1\nval Main = 1\nval Mass = 2", "broken.rf": "val"})
    assert offered("get", "") == []
    cli.ok("publish", "penguins/summary", "pipe.rf")
    cli.ok("tag", "penguins/summary", "prod")
    assert offered("pu") == ["publish", "purge"]
    assert offered("run", "p") == ["penguins/summary", "pipe.rf"]
    assert offered("history", "penguins/summary@") == [
        "penguins/summary@prod",
        "penguins/summary@1.0",
    ]
    assert offered("get", "penguins/summary:Mas") == ["penguins/summary:Mass"]
    assert offered("get", "penguins/summary", "-i") == ["-island"]
    assert offered("run", "broken.rf", "--repo") == ["--report"]
    assert offered("run", "--no-such", "pipe.rf", "--repo") == ["--report"]
    assert offered("publish", "a", "") == offered("run", "./") == ["(paths)"]
    assert offered("get", "penguins/summary", "-o", "") == ["(paths)"]


@pytest.mark.slow
def test_the_tab_key_completes_past_a_colon_or_an_at_sign(cli):
    write({"pipe.rf": "param island = 1\nval Mass = 2", "out.csv": ""})
    cli.ok("publish", "a/b", "pipe.rf")
    cli.ok("tag", "a/b", "prod")
    lines = {
        "get a/b:": "get a/b:Mass",
        "get a/b@p": "get a/b@prod",
        "get a/b@1.0:M": "get a/b@1.0:Mass",
        "get --report 'x y' a/b:Mass -i": "get --report x y a/b:Mass -island",
        "get a/b -o ou": "get a/b -o out.csv",
    }
    keys = "".join(f"dataspace {typed}\t\x01echo \n" for typed in lines)  # Tab, then Ctrl-A.
    done = subprocess.run(
        ["bash", "--norc", "-i"],
        input=f'unset HISTFILE; eval "$(dataspace completion bash)"\n{keys}',
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    assert done.stdout.splitlines() == [f"dataspace {line}" for line in lines.values()]


def commands(parent=group):
    for name in parent.list_commands(None):
        command = parent.get_command(None, name)
        yield from commands(command) if isinstance(command, click.Group) else [command]


@pytest.mark.parametrize("command", list(commands()), ids=lambda command: command.name)
def test_every_commands_help_has_an_example(command):
    assert "dataspace" in command.help.partition("\b")[2]
