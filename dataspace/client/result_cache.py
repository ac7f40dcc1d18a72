"""What `get` can answer without loading a module: plain data, and what it has answered before."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.syntax.lexer import encode_text
from dataspace_evaluator.language.types.model import FILE, Type
from dataspace_evaluator.model.artifacts import ArtifactRef, Dir, File
from dataspace_evaluator.storage.ranges import PART_SIZE

from ..catalog.protocol import Version
from ..evaluation.plain_data import content_of
from ..evaluation.targets import Target
from ..session import Session

Answer = tuple[Value, Type]

MAX_REMEMBERED = 1024

_remembered: dict[Hashable, Answer] = {}


def recall(
    session: Session, version: Version, target: Target, params: Mapping[str, Any]
) -> Answer | None:
    if (content := version.content) and target.member in ("", "Main") and not params:
        if not target.selectors:
            return session.sources().load(content_of(session, version)), session.content_type(
                version
            )
        # Of a long listing, a server's job finds one file sooner than all of it could be fetched.
        is_near = content.size <= PART_SIZE or not session.settings.url
        if content.kind == "dir" and is_near:
            path = encode_text("/".join(target.selectors))
            if path in (directory := _load_dir(session, content)).files:
                return directory.file_at(path), FILE
    answer = _remembered.get(_question(session, version, target, params))
    is_lost = (
        answer
        and isinstance(answer[0], File)
        and not answer[0].remote
        and session.repository.missing([answer[0].identity])
    )
    return None if is_lost else answer


@lru_cache(maxsize=2)
def _load_dir(session: Session, listing: ArtifactRef) -> Dir:
    directory = session.sources().load(listing)
    assert isinstance(directory, Dir)
    return directory


def remember(
    session: Session, version: Version, target: Target, params: Mapping[str, Any], answer: Answer
) -> None:
    """Of a result that will never change. A collection might be too large to keep."""
    if (question := _question(session, version, target, params)) and isinstance(
        answer[0], File | int | float
    ):
        if len(_remembered) >= MAX_REMEMBERED:
            _remembered.clear()
        _remembered[question] = answer


def _question(
    session: Session, version: Version, target: Target, params: Mapping[str, Any]
) -> Hashable:
    """None if a param is more than a scalar."""
    if any(type(value) not in (str, int, float, bool) for value in params.values()):
        return None
    # Python holds 1, 1.0 and True equal, and also 0.0 and -0.0.
    given = frozenset(
        (name, type(value), value.hex() if isinstance(value, float) else value)
        for name, value in params.items()
    )
    return (
        session.settings,
        version.ref,
        version.bundle,
        version.published,
        target.member,
        target.selectors,
        given,
    )
