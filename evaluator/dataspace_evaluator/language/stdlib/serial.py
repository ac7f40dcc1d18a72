"""`$/serial`."""

import re

from ...core.diagnostics import did_you_mean
from ...core.errors import RunError
from ...model.artifacts import INPUT_SCHEME, Dir
from ..eval.effects import Import
from ..eval.values import Origin, Site, Value
from ..syntax.lexer import decode_text
from ..types.model import BOOL, DIR, FLOAT, STRING, func
from .module_builder import export, system_module

SERIAL = system_module("What a module that `dataspace convert` made of a `reana.yaml` needs.")


@export(SERIAL, "Input", func(DIR, path=STRING), takes_origin=True)
def _input(origin: Origin, site: Site, path: bytes) -> Value:
    """A dir with this local file or directory at its own path, or at the part of that after `/./`.
    In a directory, links and what `.gitignore` and `.reanaignore` name are left out."""
    return Import(site, origin, "dir", INPUT_SCHEME + path)


@export(SERIAL, "Output", func(DIR, workspace=DIR, path=STRING))
def _output(site: Site, workspace: Dir, path: bytes) -> Dir:
    """Only this file or directory of the workspace, at its own path, or the files that match it
    as a pattern. There must be some."""
    if not ((found := _part(site, workspace, path)).files or found.empty):
        text, advice = decode_text(path), "make it in a command, or take it out of `outputs`"
        remedy = did_you_mean(text, map(decode_text, workspace.files), advice)
        remedy = "parameters are replaced in commands only" if "$" in text else remedy
        raise RunError(f"the output `{text}` was never made", remedy)
    return found


@export(SERIAL, "Part", func(DIR, workspace=DIR, path=STRING))
def _part(_: Site, workspace: Dir, path: bytes) -> Dir:
    """The same, but an empty dir if it is not there."""
    if file := workspace.files.get(path):
        return Dir({bytes(path): file}, workspace.executable & {path})
    if path in workspace.empty:
        return Dir({}, empty=[bytes(path)])
    found = workspace if path == b"." else workspace.moved(path + b"/", path + b"/")
    return found if found.files or found.empty else _matching(workspace, decode_text(path))


def _matching(workspace: Dir, pattern: str) -> Dir:
    from pathspec import GitIgnoreSpec

    try:
        rule = GitIgnoreSpec.from_lines([f"/{pattern}"])
    except (ValueError, re.error):
        return Dir({})
    files = {p: file for p, file in workspace.files.items() if rule.match_file(decode_text(p))}
    return Dir(files, workspace.executable & files.keys())


@export(SERIAL, "Inside", func(DIR, workspace=DIR, path=STRING))
def _inside(_: Site, workspace: Dir, path: bytes) -> Dir:
    """What is in this directory of the workspace."""
    return workspace.moved(path + b"/", b"")


@export(SERIAL, "Bool", func(STRING, value=BOOL))
@export(SERIAL, "Float", func(STRING, value=FLOAT))
def _as_python_writes(_: Site, value: bool | float) -> bytes:
    """As Python writes it, which is how REANA puts it into a command."""
    return str(value).encode()
