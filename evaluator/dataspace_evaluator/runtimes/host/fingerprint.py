"""Fingerprinting the software that a host script can reach, which stands in for an image."""

import os
import re
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache

from msgspec import Struct

from ...core.digests import Digest, digest_of
from ...core.errors import UnavailableError
from ...model.artifacts import LocalPath
from ...model.execs import ExecSpec, Facts
from ...storage.sources.stat_cache import StatCache, changed, is_untouched, local_file, local_place

_WORD = re.compile(rb"[\w.+/-]+")
_PACKAGE = re.compile(rb".*\.(?:dist-info|egg-info|egg-link|json)")
_CACHED_SCRIPTS = 1024


class _Program(Struct):
    fact: str
    """The program's digest, or its size and time if it cannot be read."""
    place: LocalPath


class _Software(Struct, frozen=True):
    """The programs and packages that one script may use."""

    facts: Facts
    programs: list[_Program]


def own_search_path() -> bytes:
    """Return this process's `PATH`, with absolute directories and no repeats."""
    entries = map(os.fsencode, os.get_exec_path())
    return b":".join(dict.fromkeys(os.path.abspath(entry) for entry in entries if entry))


class HostPrograms:
    """The host's programs and packages. Each is looked at once, and remembered for one run."""

    def __init__(self, stat_cache: StatCache, path: bytes = b"") -> None:
        """`path` is the `PATH` of the scripts. By default it is this process's."""
        self._stat_cache = stat_cache
        self.path = path or own_search_path()
        self._listings = cache(_listings_on)
        self._packages = cache(_packages_on)
        self._names = cache(self._names_on)
        self._find = cache(self._find_program)
        self._for_script = lru_cache(_CACHED_SCRIPTS)(self._software_for_script)
        self._for_words = cache(self._software_for_words)

    @cached_property
    def bash(self) -> bytes:
        """Return the path of the bash that runs scripts."""
        if not (found := self._find(b"bash", self.path)):
            raise UnavailableError("there is no `bash` on PATH", "scripts need it; install it")
        return found.place.path

    def facts(self, spec: ExecSpec) -> Facts:
        """Return the platform, the installed packages, and every program that the script names."""
        return self._for_script(_text_of(spec), spec.env).facts

    def require_unchanged(self, spec: ExecSpec) -> None:
        """Raise if a program has changed since the key was made, so the key no longer fits."""
        for program in self._for_script(_text_of(spec), spec.env).programs:
            if not is_untouched(program.place, os.stat(program.place.path)):
                # A new hard link, such as package managers make, changes the stamp alone.
                now = self._identify(program.place.path)
                if now.fact != program.fact:
                    raise changed(program.place)
                program.place = now.place

    def _software_for_script(self, text: bytes, env: tuple[tuple[bytes, bytes], ...]) -> _Software:
        path = dict(env).get(b"PATH", self.path)
        words = set(_WORD.findall(b" ".join([text, *(value for _, value in env)])))
        words |= {word[1:] for word in words if word.startswith(b"-")}  # As in `${TOOL:-sort}`.
        # Other words are dropped, so that scripts which differ in a sample's name share the rest.
        names = self._names(path)
        candidates = frozenset(word for word in words if word in names or word[:1] == b"/")
        return self._for_words(candidates, path)

    def _software_for_words(self, words: frozenset[bytes], path: bytes) -> _Software:
        found = {word: self._find(word, path) for word in words}
        found[b"(shell)"] = self._find(b"bash", self.path)
        programs = {os.fsdecode(word): each for word in sorted(found) if (each := found[word])}
        system = os.uname()
        facts = (
            ("platform", f"{system.sysname}/{system.machine}"),
            ("packages", self._packages(path)),
            *((f"program {word}", program.fact) for word, program in programs.items()),
        )
        return _Software(facts, list(programs.values()))

    def _names_on(self, path: bytes) -> set[bytes]:
        return {name for _, names in self._listings(path) for name in names}

    def _find_program(self, word: bytes, path: bytes) -> _Program | None:
        if word.startswith(b"/"):
            candidates = [word]
        else:
            listings = self._listings(path)
            candidates = [directory + b"/" + word for directory, names in listings if word in names]
        for candidate in candidates:
            if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
                return self._identify(candidate)
        return None

    def _identify(self, path: bytes) -> _Program:
        status = os.stat(path)
        file = local_file(path, status)
        if not os.access(path, os.R_OK):
            return _Program(f"unreadable {status.st_size} {status.st_mtime_ns}", local_place(file))
        self._stat_cache.fill_known_digests([file])
        self._stat_cache.identify(file)
        return _Program(file.identity, local_place(file))


def _text_of(spec: ExecSpec) -> bytes:
    return b" ".join([part for part in spec.script if isinstance(part, bytes)])


def _directories(path: bytes) -> list[bytes]:
    """Return the absolute directories of a `PATH`. A relative one would be in the sandbox."""
    return [directory for directory in path.split(b":") if directory.startswith(b"/")]


def _listings_on(path: bytes) -> list[tuple[bytes, set[bytes]]]:
    return [(directory, set(_names_in(directory))) for directory in _directories(path)]


def _packages_on(path: bytes) -> Digest:
    packages = (each for directory in _directories(path) for each in _packages_beside(directory))
    return digest_of(b"\0".join(packages))


def _packages_beside(directory: bytes) -> Iterator[bytes]:
    """Yield the name and version of each Python or Conda package installed with these programs."""
    parent, name = os.path.split(directory)
    prefixes = [parent]
    if name == b"shims":  # pyenv's programs stand for those of its versions.
        prefixes = [b"%s/versions/%s" % (parent, each) for each in _names_in(parent + b"/versions")]
    for prefix in prefixes:
        pythons = [each for each in _names_in(prefix + b"/lib") if each.startswith(b"python")]
        sites = [
            b"lib/%s/%s-packages" % (python, kind)
            for python in pythons
            for kind in (b"site", b"dist")
        ]
        for site in (*sites, b"conda-meta"):
            packages = filter(_PACKAGE.fullmatch, _names_in(prefix + b"/" + site))
            yield from (site + b"/" + package for package in packages)


def _names_in(directory: bytes) -> list[bytes]:
    try:
        return sorted(os.listdir(directory))
    except OSError:
        return []
