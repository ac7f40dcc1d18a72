"""A serial workflow's input, as REANA would upload it."""

import os
import stat
from collections.abc import Callable

from ...model.artifacts import Dir
from .ignore_rules import Exclusions, as_matched, parse_ignore_file
from .stat_cache import local_file
from .trees import Tree, examine, resolve_on_host

_IGNORE_FILES = b".gitignore", b".reanaignore"


def input_dir(
    project: bytes, name: bytes, skip: os.stat_result | None, exclusions: Exclusions
) -> Dir:
    """Return a dir that has the project's file or directory `name`, at that same path.

    Within a directory, links, empty directories and what the project ignores are left out. So is
    the directory `skip`.
    """
    tree = Tree()
    top = examine(os.path.join(project, name), name, resolve_on_host)
    if not stat.S_ISDIR(top.status.st_mode):
        return Tree({name: top}).to_dir({name: local_file(top.path, top.status)})
    is_ignored = _ignoring(project)
    if name != b".":
        exclusions.read_ignore_files_above(name, project)
    waiting = [(top.path, b"" if name == b"." else name + b"/")]
    for directory, prefix in waiting:
        wanted = set(exclusions.select(prefix, directory, os.listdir(directory)))
        with os.scandir(directory) as entries:
            for entry in (e for e in entries if e.name in wanted and not e.is_symlink()):
                path = prefix + entry.name
                if entry.is_dir():
                    if not (skip and os.path.samestat(entry.stat(), skip)):
                        waiting.append((entry.path, path + b"/"))
                elif not is_ignored(path):
                    tree.files[path] = examine(entry.path, path, resolve_on_host)
    return exclusions.to_dir(tree)


def _ignoring(project: bytes) -> Callable[[bytes], bool]:
    """Return a test of whether the project's `.gitignore` or `.reanaignore` matches a path."""
    paths = (os.path.join(project, name) for name in _IGNORE_FILES)
    rules = [parse_ignore_file(path)[1] for path in paths if os.path.isfile(path)]
    return lambda path: any(each.match_file(as_matched(path)) for each in rules)
