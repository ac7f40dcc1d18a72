"""Parses references, which have the form `NAME[@MAJOR[.MINOR] or @TAG]`."""

import re

from msgspec import Struct

from dataspace_evaluator.core.errors import UsageError

MAX_NAME_LENGTH = 255

_NAME = re.compile(r"[a-z0-9_-]+(?:/[a-z0-9_-]+)*", re.ASCII | re.IGNORECASE)
_VERSION = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?")
# A dot is followed by a digit, so that no reference looks like the name of a module's file.
_TAG = re.compile(r"(?=.{1,64}\Z)[a-z](?:[a-z0-9_-]|\.[0-9])*", re.ASCII | re.IGNORECASE)
_TAG_RULE = "a tag starts with a letter, and has up to 64 of a-z, 0-9, `_` and `-`: `prod`, `v1.2`"


class Ref(Struct, frozen=True):
    """A reference to a version. A number that is left out means the newest."""

    name: str
    major: int | None = None
    minor: int | None = None
    tag: str = ""

    def covers(self, major: int, minor: int) -> bool:
        """Return whether the reference could ever mean the version with this number."""
        return self.major in (None, major) and self.minor in (None, minor)

    def __str__(self) -> str:
        if self.major is None:
            return f"{self.name}@{self.tag}" if self.tag else self.name
        return f"{self.name}@{self.major}" + ("" if self.minor is None else f".{self.minor}")


def parse_ref(text: str) -> Ref:
    name, at, version = text.partition("@")
    if not _NAME.fullmatch(name):
        remedy = "a name is segments of a-z, 0-9, `_` and `-`, joined by `/`: `genomics/reference`"
        raise UsageError(f"{name!r} is not a name", remedy)
    if len(name) > MAX_NAME_LENGTH:
        raise UsageError(f"a name may have at most {MAX_NAME_LENGTH} characters")
    if not at:
        return Ref(name.lower())
    if match := _VERSION.fullmatch(version):
        return Ref(name.lower(), int(match[1]), int(match[2]) if match[2] else None)
    if not _TAG.fullmatch(version):
        remedy = f"write `@MAJOR`, `@MAJOR.MINOR` or `@TAG`; {_TAG_RULE}"
        raise UsageError(f"{version!r} is not a version or a tag", remedy)
    return Ref(name.lower(), tag=version.lower())


def parse_tag(text: str) -> str:
    if not _TAG.fullmatch(text):
        raise UsageError(f"{text!r} cannot be a tag", _TAG_RULE)
    return text.lower()


def parse_prefix(text: str) -> str:
    """Parse a prefix, which is whole segments of a name. The empty prefix covers every name."""
    if "@" in text:
        raise UsageError(f"{text!r} is not a prefix", "leave the version out")
    prefix = text.rstrip("/")
    return parse_ref(prefix).name if prefix else ""
