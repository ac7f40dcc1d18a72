"""What another person's module may do. It never acts as whoever evaluates it.

A step needs a grant from *every* published name in the chain of imports that led to it. Otherwise
a module could hand code of its own to an import that has more rights.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ...core.errors import DeniedError
from ...model.artifacts import Dir, File, remote_files_in
from ...model.grants import SOURCE, Grantee
from .strings import UntrustedText

_PLAIN = frozenset(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_@%+=:,./ ")
_DASH = ord("-")
_OPTION = re.compile(rb"(?<![^ ])-")
_WANTS = {
    "host": "run a script with no container",
    "copy": "change the world, with a `Copy` or an `effect`",
    "aws": "use AWS credentials",
}


class _Holder(Struct, frozen=True):
    name: str
    grants: frozenset[str]
    depth: int


class Permissions(Struct, frozen=True):
    grants_of: Callable[[str], frozenset[str] | None]
    """None for a name that has them all."""
    remedy: str
    """For a grant that is lacking. It may use `{name}` and `{grant}`."""
    caller_bytes: frozenset[int] = frozenset()
    """Those that are not plain, in the text that a remote caller gave."""
    chain: tuple[_Holder, ...] = ()

    def within(self, version: str, depth: int) -> "Permissions":
        name = version.partition("@")[0]
        if (grants := self.grants_of(name)) is None:
            return self
        return replace(self, chain=(*self.chain, _Holder(name, grants, depth)))

    def withheld_at(self, grant: str) -> int | None:
        """The depth of the innermost import that lacks it, if any does."""
        return max((each.depth for each in self.chain if grant not in each.grants), default=None)

    def require(self, grant: str) -> None:
        for name in (each.name for each in self.chain if grant not in each.grants):
            wants = _WANTS.get(grant, f"use the secret {grant.partition(':')[2]}")
            cause = f"{name} lacks the grant `{grant}`, which it needs to {wants}"
            raise DeniedError(cause, self.remedy.format(name=name, grant=grant))

    def grantees(self, kind: str) -> tuple[Grantee, ...]:
        """Return the names in the chain that have less than all of `source:` or of `image:`."""
        return tuple(
            Grantee(
                each.name,
                tuple(sorted(g.removeprefix(kind) for g in each.grants if g.startswith(kind))),
                self.remedy,
            )
            for each in self.chain
            if f"{kind}*" not in each.grants
        )

    def require_source(self, url: str) -> None:
        for reader in self.grantees(SOURCE):
            reader.require_source(url)

    def require_sources(self, value: Any) -> None:
        """Of the references in a value that the module brings with it, or claims to have made.

        From then on, reading one of them follows only the redirects that these grants cover.
        """
        if isinstance(value, File | Dir):
            readers = self.grantees(SOURCE)
            for file in remote_files_in(value) if readers else ():
                _restrict(file, readers)
        else:
            for member in _members(value):
                self.require_sources(member)

    def admit(self, pieces: Iterable[object]) -> None:
        """The pieces of a script."""
        if text := self.first_unsafe(pieces):
            shown = text[:60].decode(errors="replace")
            cause = f"a remote caller's text cannot be part of a script: {shown!r}"
            plain = "letters, digits, spaces and `_@%+=:,./-`, and start no word with a dash"
            raise DeniedError(cause, f"use only {plain}; a module can take any text in `env`")

    def first_unsafe(self, pieces: Iterable[object]) -> bytes | None:
        """Whatever a program has made of a remote caller's string, it is still known by the bytes
        that made that string unsafe."""
        for text in (
            (p for p in pieces if isinstance(p, UntrustedText)) if self.caller_bytes else ()
        ):
            unsafe = set(text) - _PLAIN - (set() if _OPTION.search(text) else {_DASH})
            if not self.caller_bytes.isdisjoint(_classes(unsafe)):
                return text
        return None


def _restrict(file: File, readers: tuple[Grantee, ...]) -> None:
    source = file.remote
    assert source
    is_on_web = not source.url.startswith("s3:")
    for reader in readers:
        reader.require_source(source.url)
        if is_on_web and source.version:  # The store may have its bytes, and then nobody is asked.
            reader.require_redirected_path(source.url, source.version)
    if is_on_web:
        all_readers = tuple(dict.fromkeys((*source.readers, *readers)))
        file.places = (replace(source, readers=all_readers), *file.places[1:])


def caller_bytes(value: Any) -> frozenset[int]:
    return frozenset(_classes({byte for text in _texts(value) for byte in text} - _PLAIN))


def _classes(found: set[int]) -> set[int]:
    """Changing a letter's case changes its bytes, so all that are not ASCII count as one."""
    return {min(byte, 0x80) for byte in found}


def _texts(value: Any) -> Iterator[bytes]:
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, Dir):
        yield from value.files
    else:
        for member in _members(value):
            yield from _texts(member)


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return *value, *value.values()
    if isinstance(value, list | tuple):
        return value
    return (value.value,) if hasattr(value, "tag") else ()
