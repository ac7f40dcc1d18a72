"""Runs the manual's examples beside the penguins, and notices what it leaves out."""

import inspect
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import click
import pytest
import requests

import dataspace
from dataspace.cli.main import dataspace as group
from dataspace.config import settings
from dataspace_evaluator.language.stdlib.registry import SYSTEM_MODULES, load_system_module
from dataspace_evaluator.language.types.builtins import BUILTIN_RULES
from dataspace_evaluator.language.types.rules import EXEC_PARAMS
from support import ROOT
from support.pages import BLOCK, RUN_LANGUAGES, anchors, entries, links, prose, run_page
from support.server import Server

DOCS = ROOT / "docs"
MANUAL = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
PAGES = [
    *MANUAL,
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "deploy/README.md",
    *sorted(ROOT.glob("examples/*/README.md")),
]
WITH_SERVER = [DOCS / "how-to/run-a-server.md", DOCS / "how-to/share.md"]
WITH_AWS = [DOCS / "how-to/use-a-cluster.md", DOCS / "how-to/use-remote-files.md"]
WITH_DOCKER = DOCS / "how-to/from-reana.md"
WITH_NO_SERVICE = [
    path
    for path in MANUAL
    if path not in [*WITH_SERVER, *WITH_AWS, WITH_DOCKER]
    and any(language in RUN_LANGUAGES for language, _, _ in BLOCK.findall(path.read_text()))
]
GENERATOR = runpy.run_path(str(DOCS / "generate_commands.py"))


def each_page(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(ROOT)))


def reference(name):
    return (DOCS / "reference" / f"{name}.md").read_text()


@pytest.fixture
def penguins():
    shutil.copytree(ROOT / "examples/penguins", ".", dirs_exist_ok=True)


@pytest.fixture(scope="module")
def commands():
    """Each command, by the words that run it."""
    contexts = GENERATOR["walk_commands"](click.Context(group, info_name="dataspace"))
    return {context.command_path: context.command for context in contexts}


def options_of(command):
    options = [param for param in command.params if isinstance(param, click.Option)]
    return {name for option in options for name in option.opts + option.secondary_opts}


@pytest.mark.slow
@each_page(WITH_NO_SERVICE)
def test_examples_do_what_is_shown(path, penguins):
    run_page(path)


@pytest.mark.service
@each_page(WITH_SERVER)
def test_examples_with_a_server(path, penguins, tmp_path, monkeypatch):
    with Server(tmp_path / "server") as server:
        monkeypatch.setenv("DATASPACE_HOME", str(server.home))
        run_page(path, {":8000": f":{server.url.rpartition(':')[2]}"})


@each_page(WITH_AWS)
def test_examples_with_aws(path, penguins, aws, s3):
    run_page(path, {"lab-data": s3.name})


def test_examples_with_docker(image):
    shutil.copytree(ROOT / "examples/words", ".", dirs_exist_ok=True)
    workflow = Path("reana.yaml")
    workflow.write_text(workflow.read_text().replace("debian:12", image))
    run_page(WITH_DOCKER)


@pytest.mark.parametrize(
    ("example", "complaint"),
    [
        ("$ false", "exited with 1"),
        ("$ false | cat", "exited with 1"),
        ("$ echo a; false\n...", "exited with 1"),
        ("$ true\n[exit status 1]", "exited with 0"),
        ("$ exit 2\n[exit status 1]", "exited with 2"),
        ("$ echo a\nb", "echo a"),
    ],
)
def test_a_wrong_example_fails(example, complaint):
    (page := Path("page.md")).write_text(f"```console\n{example}\n```\n")
    with pytest.raises(AssertionError, match=complaint):
        run_page(page)


@each_page(MANUAL)
def test_no_example_is_in_a_block_that_is_not_run(path):
    for language, file, text in BLOCK.findall(path.read_text()):
        assert file or language != "rf", text
        assert language in RUN_LANGUAGES or not re.search(r"^(\$|>>>) ", text, re.MULTILINE), text
    assert "```" not in prose(path.read_text())


@each_page(PAGES)
def test_the_commands_and_options_that_a_page_names_exist(path, commands):
    """This covers the commands that no test runs: those in sentences and in `sh` blocks."""
    text = path.read_text()
    code = re.findall(r"`([^`]+)`", prose(text))
    code += [block for language, _, block in BLOCK.findall(text) if language == "sh"]
    pattern = r"(?:^|[ (])(dataspace (?:cluster |token )?[a-z]+)([^|;&#\n]*)"
    for name, arguments in re.findall(pattern, "\n".join(code), re.MULTILINE):
        if name != "dataspace help":
            assert name in commands
            assert set(re.findall(r" (--[a-z-]+)", arguments)) <= options_of(commands[name]), name


@each_page(PAGES)
def test_links_lead_to_files_and_headings(path):
    broken = []
    for target, anchor in links(path.read_text()):
        linked = path.parent / target if target else path
        if not linked.exists() or (anchor and anchor not in anchors(linked.read_text())):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def test_the_contents_list_every_page():
    listed = {(DOCS / target).resolve() for target, _ in links((DOCS / "README.md").read_text())}
    assert set(DOCS.rglob("*.md")) - listed == {DOCS / "README.md"}


def test_the_command_reference_is_current():
    assert reference("commands") == GENERATOR["format_page"](), "run `make docs`"


def test_every_command_and_option_has_help_and_an_entry(commands):
    sections = re.findall(r"(?ms)^## `(.*?)`$(.*?)(?=^## |\Z)", reference("commands"))
    documented = {name: {span.split()[0] for span in entries(text)} for name, text in sections}
    assert documented == {name: options_of(command) for name, command in commands.items()}
    for name, command in commands.items():
        assert command.help, name
        assert all(p.help for p in command.params if isinstance(p, click.Option)), name


def system_functions():
    return [
        f"{module.removeprefix('$/')}.{name}"
        for module in SYSTEM_MODULES
        for name in load_system_module(module).interface.exports.fields
    ]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("settings", [f"DATASPACE_{key.upper()}" for key in settings._File.__struct_fields__]),
        ("language", BUILTIN_RULES),
        ("system-modules", [*SYSTEM_MODULES, *system_functions()]),
        ("execs", EXEC_PARAMS),
        ("python", dataspace.__all__),
    ],
    ids=lambda value: value if isinstance(value, str) else "all",
)
def test_every_public_name_has_an_entry(page, names):
    documented = {span.partition("(")[0] for span in entries(reference(page))}
    assert [name for name in names if name not in documented] == []


def test_a_mention_is_not_an_entry():
    page = "## `a`\n\nSee `b`.\n\n| `c`, `d` | Like `e` |\n| `f` | |\n\n```sh\n# `g`\n```\n"
    assert entries(page) == {"a", "c", "d"}


def test_the_reference_has_the_clients_keywords():
    [shown] = [text for language, _, text in BLOCK.findall(reference("python")) if language]
    parameters = inspect.signature(dataspace.Client).parameters.values()
    expected = [(p.name, repr(p.default).replace("'", '"')) for p in parameters]
    assert re.findall(r"(\w+)=(.*),", shown) == expected


@pytest.mark.service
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
