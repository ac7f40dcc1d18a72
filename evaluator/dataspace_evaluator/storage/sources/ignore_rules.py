"""Finding the files of a user's directory that are ignored or sensitive.

An *ignored* path is no part of any dir. A *sensitive* file is there for a local run, but is never
put into a bundle.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...core.errors import RunError
from ...model.artifacts import Dir, LocalPath
from .stat_cache import local_file, local_place
from .trees import Entry, Tree

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

IGNORE_FILE = ".dataspaceignore"

_ALWAYS_IGNORED = {b".git", b"__pycache__"}
# These two are compiled on first use, which most commands never come to.
_CREDENTIALS = rb"""(?x)
    (?:\A|/)(?:
        (?P<directory>\.(?:aws|azure|dataspace|docker|gnupg|kube|ssh|config/(?:gcloud|gh|rclone)))/
      | (?P<file>
            \.(?:boto|git-credentials|netrc|npmrc|pgpass|pypirc|Renviron|s3cfg)
          | \.(?:my\.cnf|vault-token|[a-z]+_history) | kaggle\.json
          | \.env(?:\.(?!example|sample|template)[^/]*)?
          | id_(?:dsa|ecdsa|ed25519|rsa)
        )\Z
      | (?P<suspect>
            dataspace\.toml | \.envrc | [^/]*\.(?:env|key|pem) | id_(?:dsa|ecdsa|ed25519|rsa)[^/]*
          | [^/]*(?i:account|credential|key|secret)[^/]*\.(?:json|toml|ya?ml)
          | [^/]*-[0-9a-f]{12}\.json  # Google Cloud names a key so.
        )\Z
    )"""
_SECRET_CONTENT = rb"""(?mx)
        PRIVATE[ ]KEY----- | ^\W*database["']?\s*=
      | (?i:password|secret|token|(?:access|api|secret)_key)["']?[ \t]*[=:]"""
_SNIFFED_SIZE = 64 << 10
_KEY_SIZES = range(200, 4096)
_ANNEXED = re.compile(rb"(?:\A|/)\.git/annex/objects/")
"""In a repository of git-annex or DataLad, every data file is a link into this directory."""


class Exclusions:
    """The rules for one directory, read as it is walked from the top. Paths are relative to it."""

    def __init__(self, root: bytes) -> None:
        self.ignored: list[bytes] = []
        self._root = self._project = os.path.realpath(root)
        self._root_prefix = b""
        """The path from the project to the root. The rules' paths are relative to the project."""
        self._rules: list[tuple[bytes, GitIgnoreSpec]] = []
        self._allowed: set[bytes] = set()
        """The names that an ignore file lists after `!`, and such paths with a slash in front."""

    def inherit(self, project: bytes, path: bytes) -> None:
        """Obey the ignore files above the directory, which is at this path in a project.

        The directory was asked for by name, so a rule that leaves out the whole of it is dropped.
        """
        self.read_ignore_files_above(path, project)
        self._project, self._root_prefix = os.path.realpath(project), path + b"/"
        for index, (prefix, rules) in enumerate(self._rules):
            name = as_matched(self._root_prefix.removeprefix(prefix))
            kept = [p for p in rules.patterns if p.include is not None and not p.match_file(name)]
            self._rules[index] = prefix, type(rules)(kept)

    def select(self, prefix: bytes, directory: bytes, names: list[bytes]) -> list[bytes]:
        """Return those of a directory's names that are not ignored."""
        if IGNORE_FILE.encode() in names:
            self._read_ignore_file(self._root_prefix + prefix, directory)
        if not self._rules and _ALWAYS_IGNORED.isdisjoint(names):
            return names
        ignored = {name for name in names if self._is_ignored(self._root_prefix + prefix + name)}
        self.ignored += [prefix + name for name in sorted(ignored)]
        return [name for name in names if name not in ignored]

    def read_ignore_files_above(self, path: bytes, project: bytes) -> None:
        """Apply the ignore files of the project, and of each directory on the way to the path."""
        for prefix in (b"", *(parent + b"/" for parent in reversed([*_parents(path)]))):
            self._read_ignore_file(prefix, os.path.join(project, prefix))

    def _read_ignore_file(self, prefix: bytes, directory: bytes) -> None:
        """Apply the directory's ignore file, if it has one, to the paths with this prefix."""
        if os.path.isfile(path := os.path.join(directory, IGNORE_FILE.encode())):
            lines, rules = parse_ignore_file(path)
            self._rules.append((prefix, rules))
            for line in (line for line in lines if line.startswith("!")):
                name = line[1:].rstrip("/ ").encode(errors="surrogateescape")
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
        if (found := _credentials_in(path, entry)) and not self._is_allowed(
            self._root_prefix + found
        ):
            return "credentials"
        if not entry.is_linked:
            return ""
        if any(self._is_allowed(self._root_prefix + each) for each in (path, *_parents(path))):
            return ""
        shared = os.path.commonpath([self._root, entry.path])
        target = os.path.relpath(entry.path, shared)
        if self._is_target_ignored(entry.path, target):
            return "a link to a file that is left out"
        if shared == self._root:
            found = _credentials_in(target, entry)
            is_secret = found and not self._is_allowed(self._root_prefix + found)
            return "a link to credentials" if is_secret else ""
        modes = (os.stat(os.path.join(shared, parent)).st_mode for parent in _parents(target))
        is_private = not entry.status.st_mode & (stat.S_IRGRP | stat.S_IROTH) or any(
            not mode & (stat.S_IXGRP | stat.S_IXOTH) for mode in modes
        )
        return "a link to a private file" if is_private or _credentials_in(target, entry) else ""

    def _is_target_ignored(self, absolute: bytes, target: bytes) -> bool:
        if _ANNEXED.search(target):
            return False
        for top, prefix in (self._root, self._root_prefix), (self._project, b""):
            if (path := absolute.removeprefix(os.path.join(top, b""))) != absolute:
                return any(self._is_ignored(prefix + each) for each in (path, *_parents(path)))
        return not _ALWAYS_IGNORED.isdisjoint(target.split(b"/"))

    def _is_ignored(self, path: bytes) -> bool:
        if os.path.basename(path) in _ALWAYS_IGNORED:
            return not self._is_allowed(path)
        is_directory = os.path.isdir(os.path.join(self._project, path))
        for prefix, rules in reversed(self._rules):
            if path.startswith(prefix):
                name = as_matched(path.removeprefix(prefix))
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


def as_matched(path: bytes) -> str:
    """Decode a path as ignore files are decoded, whatever the locale."""
    return path.decode(errors="surrogateescape")


def _credentials_in(path: bytes, entry: Entry) -> bytes | None:
    """Return the start of the path that names a file or directory of credentials, if one does."""
    if not (found := re.search(_CREDENTIALS, path)):
        return path if _is_ssh_key(path, entry) else None
    if found["suspect"] and not re.search(_SECRET_CONTENT, _start_of(entry)):
        return None
    return path[: found.end()].rstrip(b"/")


def _is_ssh_key(path: bytes, entry: Entry) -> bool:
    """Return whether a file of any name is a private key, with the mode that SSH demands."""
    if entry.status.st_mode & 0o077 or entry.status.st_size not in _KEY_SIZES:
        return False
    return b"." not in os.path.basename(path) and b"PRIVATE KEY-----" in _start_of(entry)


def _start_of(entry: Entry) -> bytes:
    with suppress(PermissionError), open(entry.path, "rb") as file:
        return file.read(_SNIFFED_SIZE)
    return b""  # What cannot be read cannot be published either.


def _parents(path: bytes) -> Iterator[bytes]:
    """Yield the parents of a relative path, from the nearest."""
    while path := path.rpartition(b"/")[0]:
        yield path
