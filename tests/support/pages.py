"""Runs the examples in a Markdown page, in the working directory.

A block marked `file=NAME` is written to that file. `console` and `pycon` blocks are run in order,
and `...` in their output matches anything. A page's commands share their variables and functions.
"""

import doctest
import re
import subprocess
import tempfile

from support import write

BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_console(text, state):
    for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        command, _, expected = step.partition("\n")
        script = f"set -a; . {state}; trap '(export -p; declare -f) >{state}' EXIT\n{command}"
        printed = subprocess.run(
            ["bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ).stdout
        if not doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS):
            assert printed == expected, command


def run_page(path, stand_ins=None):
    """`stand_ins` replace what the page names and a test cannot have, such as a port."""
    page = path.read_text()
    for text, other in (stand_ins or {}).items():
        page = page.replace(text, other)
    with tempfile.NamedTemporaryFile() as state:
        _run_blocks(path, page, state.name)


def _run_blocks(path, page, state):
    names, ran = {}, 0
    for language, file, text in BLOCK.findall(page):
        if file:
            write({file: text})
        elif language == "console":
            run_console(text, state)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(text, names, path.name, None, 0)
            assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
            names = test.globs
        ran += language in ("console", "pycon")
    assert ran
