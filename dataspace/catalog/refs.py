"""References: `NAME[@MAJOR[.MINOR]]`."""

import re

from msgspec import Struct

from dataspace_evaluator.errors import UsageError

MAX_NAME_LENGTH = 255

_NAME = re.compile(r"[a-z0-9_-]+(?:/[a-z0-9_-]+)*", re.ASCII | re.IGNORECASE)
_VERSION = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?")


class Ref(Struct, frozen=True):
    """What is left out means the newest."""

    name: str
    major: int | None = None
    minor: int | None = None

    def __str__(self) -> str:
        version = ".".join(str(part) for part in (self.major, self.minor) if part is not None)
        return f"{self.name}@{version}" if version else self.name


def parse_ref(text: str) -> Ref:
    name, at, version = text.partition("@")
    if not _NAME.fullmatch(name):
        remedy = "a name is segments of a-z, 0-9, `_` and `-`, joined by `/`: `genomics/reference`"
        raise UsageError(f"{name!r} is not a name", remedy)
    if len(name) > MAX_NAME_LENGTH:
        raise UsageError(f"a name may have at most {MAX_NAME_LENGTH} characters")
    if not at:
        return Ref(name.lower())
    if not (match := _VERSION.fullmatch(version)):
        raise UsageError(f"{version!r} is not a version", "write `@MAJOR` or `@MAJOR.MINOR`")
    return Ref(name.lower(), int(match[1]), int(match[2]) if match[2] else None)
