"""Reads a Markdown page, and runs its examples in the working directory.

A block marked `file=NAME` is written to that file. `console` and `pycon` blocks are run in order,
and `...` in their output matches anything. A page's commands share their variables and functions.
A command must exit with 0, unless its output ends with the line `[exit status N]`.
"""

import doctest
import re
import subprocess
import tempfile

from support import write

BLOCK = re.compile(r"^```(\w*)(?: file=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUN_LANGUAGES = ("console", "pycon")
_EXIT_STATUS = re.compile(r"^\[exit status (\d+)\]\n\Z", re.MULTILINE)


def prose(text):
    """Return a page without its blocks of code."""
    return BLOCK.sub("", text)


def anchors(text):
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(text):
    """Return the path and the anchor of each link that stays in the repository."""
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(text))


def entries(text):
    """Return the code spans that have an entry of their own.

    An entry is a heading, or the first cell of a table's row that says something in another cell.
    """
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    first_cells = re.findall(r"^\| (.*?) \| .*\w", prose(text), re.MULTILINE)
    return {span for cell in headings + first_cells for span in re.findall(r"`([^`]+)`", cell)}


def run_console(text, state):
    before, *steps = re.split(r"^\$ ", text, flags=re.MULTILINE)
    assert not before, "a console block starts with a command"
    for step in steps:
        command, _, expected = step.partition("\n")
        status = int(match[1]) if (match := _EXIT_STATUS.search(expected)) else 0
        expected = _EXIT_STATUS.sub("", expected)
        script = f"set -a; . {state}; trap '(export -p; declare -f) >{state}' EXIT\n{command}"
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", script],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if not doctest.OutputChecker().check_output(expected, done.stdout, doctest.ELLIPSIS):
            assert done.stdout == expected, command
        assert done.returncode == status, f"`{command}` exited with {done.returncode}"


def run_page(path, stand_ins=None):
    """Run a page. `stand_ins` replace what it names and a test cannot have, such as a port."""
    page = path.read_text()
    for text, other in (stand_ins or {}).items():
        page = page.replace(text, other)
    with tempfile.NamedTemporaryFile() as state:
        _run_blocks(path, page, state.name)


def _run_blocks(path, page, state):
    blocks, names = BLOCK.findall(page), {}
    assert any(language in RUN_LANGUAGES for language, _, _ in blocks)
    for language, file, text in blocks:
        if file:
            write({file: text})
        elif language == "console":
            run_console(text, state)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(text, names, path.name, None, 0)
            assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
            names = test.globs
