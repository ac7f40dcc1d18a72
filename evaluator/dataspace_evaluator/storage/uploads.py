"""A serial workflow's input, as REANA would upload it."""

import os
import re
import stat
from collections.abc import Callable

from pathspec import GitIgnoreSpec

from ..errors import RunError
from ..tokens import Dir
from .fingerprints import local_file
from .trees import Tree, examine, resolve_on_host

_IGNORE_FILES = b".gitignore", b".reanaignore"


def upload(project: bytes, name: bytes, skip: os.stat_result | None) -> Dir:
    """A dir with that file or directory at its own path. Within a directory, links, empty
    directories and what the project ignores are left out. So is the directory `skip`."""
    tree, top = Tree(), examine(os.path.join(project, name), name, resolve_on_host)
    if not stat.S_ISDIR(top.status.st_mode):
        tree.files[name] = top
    is_ignored = _ignoring(project)
    waiting = [] if tree.files else [(top.path, b"" if name == b"." else name + b"/")]
    for directory, prefix in waiting:
        with os.scandir(directory) as entries:
            for entry in (entry for entry in entries if not entry.is_symlink()):
                path = prefix + entry.name
                if entry.is_dir():
                    is_skipped = skip and os.path.samestat(entry.stat(), skip)
                    waiting += [] if is_skipped else [(entry.path, path + b"/")]
                elif not is_ignored(path):
                    tree.files[path] = examine(entry.path, path, resolve_on_host)
    return tree.to_dir({path: local_file(e.path, e.status) for path, e in tree.files.items()})


def _ignoring(project: bytes) -> Callable[[bytes], bool]:
    rules = []
    for name in (name for name in _IGNORE_FILES if os.path.isfile(os.path.join(project, name))):
        with open(
            os.path.join(project, name), encoding="utf-8-sig", errors="surrogateescape"
        ) as text:
            try:
                rules.append(GitIgnoreSpec.from_lines(text.read().splitlines()))
            except (ValueError, re.error) as error:
                raise RunError(
                    f"{name.decode()}: {error}", "write it as Git would read it"
                ) from None
    return lambda path: any(each.match_file(os.fsdecode(path)) for each in rules)
