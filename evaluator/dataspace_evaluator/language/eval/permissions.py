"""The permissions of another person's module, which never acts as the user who evaluates it.

A step needs a grant from *every* published name in the chain of imports that led to it. Otherwise a
module could hand its own code to an import that has more permissions.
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

_PLAIN_BYTES = frozenset(
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_@%+=:,./ "
)
_DASH = ord("-")
_OPTION = re.compile(rb"(?<![^ ])-")
_PURPOSES = {
    "host": "run a script with no container",
    "copy": "change the world, with a `Copy` or an `effect`",
    "aws": "use AWS credentials",
}


class _GrantHolder(Struct, frozen=True):
    """A published name in a chain of imports, with its grants and its depth in the chain."""

    name: str
    grants: frozenset[str]
    depth: int


class Permissions(Struct, frozen=True):
    """The limits on one instance of a module. A method that checks one raises DeniedError."""

    grants_of: Callable[[str], frozenset[str] | None]
    """A function that gives a published name's grants, or None if it has all of them."""
    remedy: str
    """The remedy for a missing grant, as a template that may use `{name}` and `{grant}`."""
    caller_bytes: frozenset[int] = frozenset()
    """The bytes that are not plain in the text that a remote caller gave."""
    chain: tuple[_GrantHolder, ...] = ()

    def within(self, version: str, depth: int) -> "Permissions":
        """Return the permissions inside this version, when it is imported at this depth."""
        name = version.partition("@")[0]
        if (grants := self.grants_of(name)) is None:
            return self
        return replace(self, chain=(*self.chain, _GrantHolder(name, grants, depth)))

    def withheld_at(self, grant: str) -> int | None:
        """Return the depth of the innermost name that lacks the grant, or None if all have it."""
        return max((each.depth for each in self.chain if grant not in each.grants), default=None)

    def require(self, grant: str) -> None:
        """Check that every name in the chain has the grant."""
        if lacking := [each.name for each in self.chain if grant not in each.grants]:
            name = lacking[0]
            purpose = _PURPOSES.get(grant, f"use the secret {grant.partition(':')[2]}")
            cause = f"{name} lacks the grant `{grant}`, which it needs to {purpose}"
            raise DeniedError(cause, self.remedy.format(name=name, grant=grant))

    def grantees(self, kind: str) -> tuple[Grantee, ...]:
        """Return the names in the chain whose `source:` or `image:` grants are limited."""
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
        """Check that every name in the chain may read the URL."""
        for reader in self.grantees(SOURCE):
            reader.require_source(url)

    def require_sources(self, value: Any) -> None:
        """Check the remote files in a value that the module brings with it, or claims to have made.

        From then on, reading one of them follows only the redirects that these grants cover.
        """
        if isinstance(value, File | Dir):
            if readers := self.grantees(SOURCE):
                for file in remote_files_in(value):
                    _restrict(file, readers)
        else:
            for member in _members(value):
                self.require_sources(member)

    def admit(self, pieces: Iterable[object]) -> None:
        """Check that no piece of a script may hold a remote caller's unsafe text."""
        if text := self.first_unsafe(pieces):
            shown = text[:60].decode(errors="replace")
            cause = f"a remote caller's text cannot be part of a script: {shown!r}"
            plain = "letters, digits, spaces and `_@%+=:,./-`, and start no word with a dash"
            raise DeniedError(cause, f"use only {plain}; a module can take any text in `env`")

    def first_unsafe(self, pieces: Iterable[object]) -> bytes | None:
        """Return the first untrusted piece that may hold a remote caller's unsafe text, if any.

        However a program has changed the caller's string, it is recognised by the bytes that made
        it unsafe.
        """
        if not self.caller_bytes:
            return None
        for piece in pieces:
            if not isinstance(piece, UntrustedText):
                continue
            unsafe = set(piece) - _PLAIN_BYTES
            if not _OPTION.search(piece):
                unsafe.discard(_DASH)  # A dash is harmless unless it starts a word.
            if not self.caller_bytes.isdisjoint(_classes(unsafe)):
                return piece
        return None


def _restrict(file: File, readers: tuple[Grantee, ...]) -> None:
    """Check that the readers may read a remote file, and make its redirects need their grants."""
    remote = file.remote
    assert remote
    is_on_web = not remote.url.startswith("s3:")
    for reader in readers:
        reader.require_source(remote.url)
        # If the store has the bytes, no request is made, so the earlier redirect is checked here.
        if is_on_web and remote.version:
            reader.require_redirected_path(remote.url, remote.version)
    if is_on_web:
        all_readers = tuple(dict.fromkeys((*remote.readers, *readers)))
        file.places = (replace(remote, readers=all_readers), *file.places[1:])


def caller_bytes(value: Any) -> frozenset[int]:
    """Return the bytes that are not plain in the strings and paths of a caller's value."""
    return frozenset(_classes({byte for text in _texts(value) for byte in text} - _PLAIN_BYTES))


def _classes(found: set[int]) -> set[int]:
    """Map every byte that is not ASCII to 0x80, since changing a letter's case changes its
    bytes.
    """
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
