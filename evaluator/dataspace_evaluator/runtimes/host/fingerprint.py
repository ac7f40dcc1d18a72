"""What a host exec's key holds in place of an image: the software that its script can reach."""

import os
import re
from collections.abc import Iterable
from functools import cache, cached_property, lru_cache

from msgspec import Struct

from ...core.digests import Digest, digest_of
from ...core.errors import UnavailableError
from ...model.artifacts import LocalPath
from ...model.execs import ExecSpec, Fingerprint
from ...storage.sources.stat_cache import StatCache, changed, is_untouched, local_file, local_place

_WORD = re.compile(rb"[\w.+/-]+")
_PACKAGE = re.compile(rb".*\.(?:dist-info|egg-info|egg-link|json)")


class _Program(Struct):
    fact: str
    """Its digest, if it can be read."""
    place: LocalPath


class HostPrograms:
    """A view of the host that is taken once, and lasts for one run."""

    def __init__(self, stat_cache: StatCache, path: bytes = b"") -> None:
        """`path` is the caller's, if that is another process."""
        self._stat_cache = stat_cache
        entries = map(os.fsencode, os.get_exec_path())
        self.path = path or b":".join(dict.fromkeys(os.path.abspath(e) for e in entries if e))
        self._listings = cache(_listings_on)
        self._packages = cache(_packages_on)
        self._find = cache(self._find_program)
        self._survey = lru_cache(1024)(self._survey_script)
        self._survey_words = cache(self._survey_candidates)
        self._names = cache(lambda path: {n for _, names in self._listings(path) for n in names})

    @cached_property
    def bash(self) -> bytes:
        if not (found := self._find(b"bash", self.path)):
            raise UnavailableError("there is no `bash` on PATH", "scripts need it; install it")
        return found.place.path

    def fingerprint(self, spec: ExecSpec) -> Fingerprint:
        return self._survey(_text_of(spec), spec.env)[0]

    def confirm(self, spec: ExecSpec) -> None:
        """Raise if a program is no longer the one in the key, lest its work be credited to that."""
        for program in self._survey(_text_of(spec), spec.env)[1]:
            if not is_untouched(program.place, os.stat(program.place.path)):
                # A new hard link, such as package managers make, changes the stamp alone.
                now = self._identify(program.place.path)
                if now.fact != program.fact:
                    raise changed(program.place)
                program.place = now.place

    def _survey_script(
        self, text: bytes, env: tuple[tuple[bytes, bytes], ...]
    ) -> tuple[Fingerprint, list[_Program]]:
        path = dict(env).get(b"PATH", self.path)
        words = set(_WORD.findall(b" ".join([text, *(value for _, value in env)])))
        words |= {word[1:] for word in words if word.startswith(b"-")}  # As in `${TOOL:-sort}`.
        # Scripts that differ only in a sample's name share what follows.
        names = self._names(path)
        return self._survey_words(frozenset(w for w in words if w in names or w[:1] == b"/"), path)

    def _survey_candidates(
        self, words: frozenset[bytes], path: bytes
    ) -> tuple[Fingerprint, list[_Program]]:
        found = {word: self._find(word, path) for word in words}
        found[b"(shell)"] = self._find(b"bash", self.path)
        programs = {os.fsdecode(w): program for w in sorted(found) if (program := found[w])}
        system = os.uname()
        facts = (
            ("platform", f"{system.sysname}/{system.machine}"),
            ("packages", self._packages(path)),
            *((f"program {word}", program.fact) for word, program in programs.items()),
        )
        return Fingerprint(facts, hermetic=False), list(programs.values())

    def _find_program(self, word: bytes, path: bytes) -> _Program | None:
        on_path = [d + b"/" + word for d, names in self._listings(path) if word in names]
        for candidate in [word] if word.startswith(b"/") else on_path:
            if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
                return self._identify(candidate)
        return None

    def _identify(self, path: bytes) -> _Program:
        status = os.stat(path)
        file = local_file(path, status)
        if not os.access(path, os.R_OK):
            return _Program(f"unreadable {status.st_size} {status.st_mtime_ns}", local_place(file))
        self._stat_cache.recall([file])
        self._stat_cache.identify(file)
        return _Program(file.identity, local_place(file))


def _text_of(spec: ExecSpec) -> bytes:
    return b" ".join([part for part in spec.script if isinstance(part, bytes)])


def _directories(path: bytes) -> list[bytes]:
    """A relative one would be looked for in the sandbox."""
    return [directory for directory in path.split(b":") if directory.startswith(b"/")]


def _listings_on(path: bytes) -> list[tuple[bytes, set[bytes]]]:
    return [(directory, set(_names_in(directory))) for directory in _directories(path)]


def _packages_on(path: bytes) -> Digest:
    return digest_of(b"\0".join(p for bin in _directories(path) for p in _packages_beside(bin)))


def _packages_beside(bin: bytes) -> Iterable[bytes]:
    """The names and versions of the Python and conda packages installed with these programs."""
    prefix, name = os.path.split(bin)
    prefixes = [prefix]
    if name == b"shims":  # pyenv's programs stand for those of its versions.
        prefixes = [b"%s/versions/%s" % (prefix, v) for v in _names_in(prefix + b"/versions")]
    for prefix in prefixes:
        pythons = [n for n in _names_in(prefix + b"/lib") if n.startswith(b"python")]
        places = [b"lib/%s/%s-packages" % (p, k) for p in pythons for k in (b"site", b"dist")]
        for place in (*places, b"conda-meta"):
            packages = filter(_PACKAGE.fullmatch, _names_in(prefix + b"/" + place))
            yield from (place + b"/" + package for package in packages)


def _names_in(directory: bytes) -> list[bytes]:
    try:
        return sorted(os.listdir(directory))
    except OSError:
        return []
