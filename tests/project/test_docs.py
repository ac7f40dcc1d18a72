"""Runs the manual's examples beside the penguins, and notices what it leaves out."""

import re
import shutil
import subprocess
from pathlib import Path

import click
import pytest
import requests

import dataspace
from dataspace.cli.main import dataspace as group
from dataspace_evaluator.language.stdlib.registry import SYSTEM_MODULES, load_system_module
from dataspace_evaluator.language.types.builtins import BUILTIN_RULES
from dataspace_evaluator.language.types.rules import EXEC_PARAMS
from support import ROOT
from support.pages import run_page
from support.server import Server

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [
    *MANUAL,
    ROOT / "CHANGELOG.md",
    ROOT / "deploy/README.md",
    *sorted(ROOT.glob("examples/*/README.md")),
]
WITH_EXAMPLES = [page for page in MANUAL if re.search("```(console|pycon)", page.read_text())]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.name)
def test_examples_print_what_is_shown(path, tmp_path, monkeypatch, request):
    shutil.copytree(ROOT / "examples/penguins", ".", dirs_exist_ok=True)
    if path.name in ("server.md", "sharing.md"):
        with Server(tmp_path / "server") as server:
            monkeypatch.setenv("DATASPACE_HOME", str(server.home))
            run_page(path, {":8000": f":{server.url.rpartition(':')[2]}"})
    elif path.name == "serial.md":
        shutil.copytree(ROOT / "examples/words", ".", dirs_exist_ok=True)
        workflow = Path("reana.yaml")
        workflow.write_text(
            workflow.read_text().replace("debian:12", request.getfixturevalue("image"))
        )
        run_page(path)
    elif path.name in ("aws.md", "sources.md"):
        request.getfixturevalue("aws")
        run_page(path, {"lab-data": request.getfixturevalue("s3").name})
    else:
        run_page(path)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in linked.read_text().lower()


def commands_under(parent, prefix=""):
    for name in parent.list_commands(None) if isinstance(parent, click.Group) else ():
        yield prefix + name, (command := parent.get_command(None, name))
        yield from commands_under(command, f"{prefix}{name} ")


def test_nothing_is_undocumented():
    commands = dict(commands_under(group))
    params = [p for c in (group, *commands.values()) for p in c.params]
    options = [o for p in params if isinstance(p, click.Option) for o in p.opts + p.secondary_opts]
    exports = [n for m in SYSTEM_MODULES for n in load_system_module(m).interface.exports.fields]
    wanted = {
        "commands": [*commands, *options],
        "language": [*BUILTIN_RULES, *SYSTEM_MODULES, *exports],
        "execs": EXEC_PARAMS,
        "python": dataspace.__all__,
    }
    missing = [
        name
        for title, names in wanted.items()
        for name in names
        if not re.search(rf"`(dataspace )?{re.escape(name)}\b", page(title))
    ]
    assert missing == []


def test_the_demo_runs_twice_and_leaves_the_users_store_alone(home):
    shutil.copytree(ROOT / "examples/penguins", "a checkout/examples/penguins")
    for _ in range(2):
        demo = ["bash", "a checkout/examples/penguins/demo.sh"]
        printed = subprocess.run(demo, check=True, capture_output=True, text=True).stdout
        for line in (
            "'mean_mass_g': 3733.1",
            "0 executed, 1 cached",
            "body_mass_g: was int?, now removed",
        ):
            assert line in printed
    browse = ["bash", "-c", f"exec env {printed.splitlines()[-1]} --port 0"]
    with subprocess.Popen(browse, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = server.stdout.readline().strip()
            assert "penguins/summary" in requests.get(link, timeout=60).text
        finally:
            server.terminate()
    assert not home.exists()
