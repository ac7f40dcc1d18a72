"""What a host exec's key holds in place of an image: the software that its script can reach."""

import os
import re
from collections.abc import Iterable
from functools import cached_property

from ..digests import digest_of
from ..errors import UnavailableError
from ..storage.fingerprints import Fingerprints, local_file
from ..tasks import Environment, ExecSpec

_WORD = re.compile(rb"[\w.+/-]+")
_PACKAGE = re.compile(rb".*\.(?:dist-info|egg-info|egg-link|json)")


class HostPrograms:
    """A view of the host that is taken once, and lasts for one run."""

    def __init__(self, fingerprints: Fingerprints) -> None:
        self._fingerprints = fingerprints
        entries = map(os.fsencode, os.get_exec_path())
        self._directories = list(dict.fromkeys(os.path.abspath(e) for e in entries if e))
        self.path = b":".join(self._directories)
        self._digests: dict[bytes, str] = {}
        self._environments: dict[tuple[bytes, ...], Environment] = {}

    @cached_property
    def bash(self) -> bytes:
        if not (found := self._locate(b"bash")):
            raise UnavailableError("there is no `bash` on PATH", "scripts need it; install it")
        return found

    def environment(self, spec: ExecSpec) -> Environment:
        texts = (*[p for p in spec.script if isinstance(p, bytes)], *[v for _, v in spec.env])
        if texts not in self._environments:
            words = {b"bash", *_WORD.findall(b" ".join(texts))}
            # As in `${TOOL:-sort}`.
            words |= {word[1:] for word in words if word.startswith(b"-")}
            programs = [(os.fsdecode(w), d) for w in sorted(words) if (d := self._digest(w))]
            facts = (*self._common_facts, *((f"program {w}", d) for w, d in programs))
            self._environments[texts] = Environment(facts, hermetic=False)
        return self._environments[texts]

    @cached_property
    def _common_facts(self) -> tuple[tuple[str, str], ...]:
        system = os.uname()
        listing = b"\0".join(p for bin in self._directories for p in _packages_beside(bin))
        return ("platform", f"{system.sysname}/{system.machine}"), ("packages", digest_of(listing))

    @cached_property
    def _listings(self) -> list[tuple[bytes, set[bytes]]]:
        return [(directory, set(_names_in(directory))) for directory in self._directories]

    def _locate(self, word: bytes) -> bytes | None:
        paths = [d + b"/" + word for d, names in self._listings if word in names]
        for path in [word] if word.startswith(b"/") else paths:
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return path
        return None

    def _digest(self, word: bytes) -> str:
        """Empty if the word names no program."""
        if word not in self._digests:
            path = self._locate(word)
            self._digests[word] = self._identify(path) if path else ""
        return self._digests[word]

    def _identify(self, path: bytes) -> str:
        status = os.stat(path)
        if not os.access(path, os.R_OK):
            return f"unreadable {status.st_size} {status.st_mtime_ns}"
        file = local_file(path, status)
        self._fingerprints.recall([file])
        self._fingerprints.identify(file)
        return file.identity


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
