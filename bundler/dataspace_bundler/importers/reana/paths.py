"""Validates the paths that a workflow lists."""

import os
import posixpath

from dataspace_evaluator.core.errors import CheckError

from .model import Path
from .yaml_nodes import Item

MAX_INPUTS = 1000
_MAX_PATH_LENGTH = 4095


def path_of(item: Item, *, root: str = "") -> Path:
    """Return a relative path, or raise `CheckError`. It may be given as absolute within `root`."""
    text = item.text()
    if len(text) > _MAX_PATH_LENGTH:
        raise item.error(f"a path may have at most {_MAX_PATH_LENGTH:,} characters")
    if root and f"{text}/".startswith(root + "/"):
        text = text.removeprefix(root).lstrip("/") or "."
    if not text or text.startswith("/") or ".." in text.split("/"):
        remedy = "a path is relative to the workflow's directory, and has no `..`"
        raise item.error(f"`{text}` is not a path in the workspace", remedy)
    return Path(posixpath.normpath(text), item.span)


def inputs_of(files: list[Item], directories: list[Item], project: str) -> list[Path]:
    """Return the paths of the inputs, or raise `CheckError` if any overlap."""
    items = [*files, *directories]
    if len(items) > MAX_INPUTS:
        remedy = "list the directory that holds them"
        raise items[MAX_INPUTS].error(f"a workflow may list {MAX_INPUTS:,} inputs", remedy)
    paths: dict[str, Path] = {}
    for path in map(path_of, items):
        if paths.setdefault(path.text, path) is not path:
            raise CheckError(f"`{path.text}` is listed twice", "remove one", path.span)
    for path in paths.values():
        if outer := listed_ancestor(path.text, paths):
            cause = f"`{path.text}` is inside `{outer}`, which is listed too"
            raise CheckError(cause, "remove one", path.span)
    for path in map(path_of, directories):
        if os.path.isfile(os.path.join(project, path.text)):
            raise CheckError(f"`{path.text}` is a file", "list it under `files`", path.span)
    return list(paths.values())


def listed_ancestor(text: str, paths: dict[str, Path]) -> str | None:
    """Return the nearest of `paths` that is a directory above the path `text`, if any."""
    while text != ".":
        text = posixpath.dirname(text) or "."
        if text in paths:
            return text
    return None
