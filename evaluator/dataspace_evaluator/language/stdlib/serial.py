"""The system module `$/serial`, which converted REANA workflows use."""

import logging
import re

from ...core.diagnostics import did_you_mean
from ...core.errors import RunError
from ...model.artifacts import INPUT_SCHEME, Dir
from ..eval.effects import Import
from ..eval.values import Origin, Site, Value
from ..syntax.lexer import decode_text
from ..types.model import BOOL, DIR, FLOAT, STRING, func
from .module_builder import export, system_module

log = logging.getLogger(__name__)

SERIAL = system_module("What a module that `dataspace convert` made of a `reana.yaml` needs.")


@export(SERIAL, "Input", func(DIR, path=STRING), takes_origin=True)
def _input(origin: Origin, site: Site, path: bytes) -> Value:
    """Return a dir with this local file or directory at its own path, or at the part of the path
    after `/./`. In a directory, links and the files that `.gitignore` or `.reanaignore` name are
    left out.
    """
    return Import(site, origin, "dir", INPUT_SCHEME + path)


@export(SERIAL, "Output", func(DIR, workspace=DIR, path=STRING))
def _output(site: Site, workspace: Dir, path: bytes) -> Dir:
    """Return a dir with only this file or directory of the workspace, at its own path, or with the
    files that match the path as a pattern. It is an error if there are none.
    """
    found = _part(site, workspace, path)
    if not (found.files or found.empty):
        text = decode_text(path)
        if "$" in text:
            remedy = "parameters are replaced in commands only"
        else:
            advice = "make it in a command, or take it out of `outputs`"
            remedy = did_you_mean(text, map(decode_text, workspace.files), advice)
        raise RunError(f"the output `{text}` was never made", remedy)
    return found


@export(SERIAL, "Part", func(DIR, workspace=DIR, path=STRING))
def _part(_: Site, workspace: Dir, path: bytes) -> Dir:
    """Return what `Output` does, or an empty dir if nothing matches the path."""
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
        log.debug("the path of an output is not a valid pattern", exc_info=True)
        return Dir({})
    files = {p: file for p, file in workspace.files.items() if rule.match_file(decode_text(p))}
    return Dir(files, workspace.executable & files.keys())


@export(SERIAL, "Inside", func(DIR, workspace=DIR, path=STRING))
def _inside(_: Site, workspace: Dir, path: bytes) -> Dir:
    """Return the contents of this directory of the workspace."""
    return workspace.moved(path + b"/", b"")


@export(SERIAL, "Bool", func(STRING, value=BOOL))
@export(SERIAL, "Float", func(STRING, value=FLOAT))
def _as_python_writes(_: Site, value: bool | float) -> bytes:
    """Return the value as Python writes it, which is how REANA puts it into a command."""
    return str(value).encode()
