"""What a user's directory holds that is not its data.

An *ignored* path is no part of any dir. A *sensitive* file is there for a local run, but is never
put into a bundle.
"""

import os
import re
import stat
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..errors import RunError
from ..tokens import Dir, LocalPath
from .fingerprints import local_file, local_place
from .trees import Entry, Tree

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

IGNORE_FILE = ".dataspaceignore"

_ALWAYS_IGNORED = {b".git", b"__pycache__"}
_CREDENTIALS = re.compile(
    rb"""(?:\A|/)(?:
        (?P<directory>\.(?:aws|azure|dataspace|docker|gnupg|kube|ssh))/
      | (?P<file>
            \.(?:boto|git-credentials|netrc|npmrc|pgpass|pypirc|Renviron|s3cfg)
          | \.env(?:\.(?!example|sample|template)[^/]*)?
          | id_(?:dsa|ecdsa|ed25519|rsa)
        )\Z
      | (?P<suspect>dataspace\.toml|[^/]*\.(?:key|pem))\Z
    )""",
    re.VERBOSE,
)
_SECRET_CONTENT = re.compile(rb"""PRIVATE KEY-----|^\W*(token|database)["']?\s*=""", re.MULTILINE)
_SNIFFED_SIZE = 64 << 10


class Exclusions:
    """Decides for one directory, as it is walked from the top down. Paths are relative to it."""

    def __init__(self, root: bytes) -> None:
        self.ignored: list[bytes] = []
        self._root = os.path.realpath(root)
        self._rules: list[tuple[bytes, GitIgnoreSpec]] = []
        self._allowed: set[bytes] = set()
        """The names that an ignore file lists after `!`, and such paths with a slash in front."""

    def select(self, prefix: bytes, directory: bytes, names: list[bytes]) -> list[bytes]:
        """Return those of a directory's names that are not ignored."""
        if IGNORE_FILE.encode() in names:
            self.read_ignore_file(prefix, directory)
        if not self._rules and _ALWAYS_IGNORED.isdisjoint(names):
            return names
        ignored = {name for name in names if self._is_ignored(prefix + name)}
        self.ignored += [prefix + name for name in sorted(ignored)]
        return [name for name in names if name not in ignored]

    def read_ignore_file(self, prefix: bytes, directory: bytes) -> None:
        """Apply the directory's ignore file, if it has one, to the paths with this prefix."""
        if os.path.isfile(path := os.path.join(directory, IGNORE_FILE.encode())):
            lines, rules = parse_ignore_file(path)
            self._rules.append((prefix, rules))
            for name in (os.fsencode(line[1:].rstrip("/ ")) for line in lines if line[:1] == "!"):
                self._allowed.add(b"/" + prefix + name.lstrip(b"/") if b"/" in name else name)

    def to_dir(self, tree: Tree) -> Dir:
        """Return the dir of a tree of local files, with the sensitive ones marked."""
        files = {}
        for path, entry in tree.files.items():
            files[path] = file = local_file(entry.path, entry.status)
            if reason := self._sensitivity(path, entry):
                file.places = (replace(local_place(file), sensitivity=reason),)
        return tree.to_dir(files)

    def _sensitivity(self, path: bytes, entry: Entry) -> str:
        """Return why the file must not be shared, or an empty string if it may be."""
        if (found := _credentials_in(path, entry)) and not self._is_allowed(found):
            return "credentials"
        if not entry.is_linked or entry.path.startswith(os.path.join(self._root, b"")):
            return ""
        if any(map(self._is_allowed, (path, *_parents(path)))):
            return ""
        shared = os.path.commonpath([self._root, entry.path])
        target = os.path.relpath(entry.path, shared)
        modes = (os.stat(os.path.join(shared, parent)).st_mode for parent in _parents(target))
        is_private = not entry.status.st_mode & (stat.S_IRGRP | stat.S_IROTH) or any(
            not mode & (stat.S_IXGRP | stat.S_IXOTH) for mode in modes
        )
        return "a link to a private file" if is_private or _credentials_in(target, entry) else ""

    def _is_ignored(self, path: bytes) -> bool:
        if os.path.basename(path) in _ALWAYS_IGNORED:
            return not self._is_allowed(path)
        is_directory = os.path.isdir(os.path.join(self._root, path))
        for prefix, rules in reversed(self._rules):
            if path.startswith(prefix):
                name = os.fsdecode(path.removeprefix(prefix))
                if is_directory:  # `check_file` would let `*` win over a later `!*/`.
                    matching = (p for p in reversed(rules.patterns) if p.match_file(f"{name}/"))
                    verdict = next((pattern.include for pattern in matching), None)
                else:
                    verdict = rules.check_file(name).include
                if verdict is not None:
                    return verdict
        return False

    def _is_allowed(self, path: bytes) -> bool:
        return not self._allowed.isdisjoint([os.path.basename(path), b"/" + path])


def sensitive_files(listed: Dir) -> dict[bytes, str]:
    """Return the paths of the dir's sensitive files, each with the reason."""
    places = ((path, place) for path, file in listed.files.items() for place in file.places)
    return {p: at.sensitivity for p, at in places if isinstance(at, LocalPath) and at.sensitivity}


def parse_ignore_file(path: bytes) -> tuple[list[str], "GitIgnoreSpec"]:
    """Return the lines of a file that is written like `.gitignore`, and its rules."""
    from pathspec import GitIgnoreSpec

    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        text = file.read()
    name = os.fsdecode(os.path.basename(path))
    if "\0" in text:
        raise RunError(f"{name} is not UTF-8 text", "save it as UTF-8")
    try:
        return text.splitlines(), GitIgnoreSpec.from_lines(text.splitlines())
    except (ValueError, re.error) as error:
        raise RunError(f"{name}: {error}", "write it as Git would read it") from None


def _credentials_in(path: bytes, entry: Entry) -> bytes | None:
    """Return the start of the path that names a file or directory of credentials, if one does."""
    if not (found := _CREDENTIALS.search(path)):
        return None
    if found["suspect"]:
        with open(entry.path, "rb") as file:
            if not _SECRET_CONTENT.search(file.read(_SNIFFED_SIZE)):
                return None
    return path[: found.end()].rstrip(b"/")


def _parents(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path
