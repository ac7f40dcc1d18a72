"""Decides whether a new interface can replace an old one."""

from collections.abc import Iterator

from dataspace_evaluator.language.types.model import BOTTOM, Type
from dataspace_evaluator.language.types.modules import Interface
from dataspace_evaluator.language.types.subtyping import mismatches


def breaks(old: Interface, new: Interface) -> Iterator[str]:
    """Yield each way in which a program that used `old` might not type-check against `new`."""
    for found in mismatches(new.exports, old.exports, aliases=True):
        yield _describe(found.path.replace(".", "", 1), found.wanted, found.found)
    for name, param in old.params.items():
        if name not in new.params:
            yield _describe(f"param {name}", param.type, None)
            continue
        for found in mismatches(param.type, new.params[name].type, f"param {name}"):
            yield _describe(found.path, found.found, found.wanted)
    for name, param in new.params.items():
        if param.default is None and (name not in old.params or old.params[name].default):
            yield f"param {name}: newly required"


def changed_defaults(old: Interface, new: Interface) -> Iterator[str]:
    """Yield each changed default. Such a change breaks no program, but may change its result."""
    for name, param in new.params.items():
        was = old.params.get(name)
        if not (was and was.default and param.default):
            continue
        if (was.default, was.default_digest) != (param.default, param.default_digest):
            yield f"the default of `{name}` was {was.default}, and is now {param.default}"


def _describe(path: str, was: Type | str | None, now: Type | str | None) -> str:
    if was is None:
        return f"{path}: newly required"
    if was == BOTTOM and now:
        return f"{path}: had no type, as in a bare `[]`, now {now}"
    return f"{path}: was {was}, now {now or 'removed'}"
