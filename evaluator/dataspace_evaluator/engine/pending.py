"""Walks the graph of a program without evaluating any of it."""

from collections.abc import Iterable, Iterator

from ..language.eval.delayed import Continuation, Delayed
from ..language.eval.effects import Exec
from ..language.eval.values import Value, members_of
from ..model.artifacts import Artifact, Dir, File


def artifacts_awaiting_use(values: Iterable[Value]) -> Iterator[Artifact]:
    """Yield the known artifacts in these values, or that their pending parts will be given.

    What a function's body or an untaken branch will use cannot be seen from here.
    """
    stack = list(values)
    seen: dict[int, Value] = {}  # The values are kept, so that their ids are not reused.
    while stack:
        value = stack.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, File | Dir):
            yield value
        elif not isinstance(value, Delayed):
            stack += members_of(value)
        elif value.value is not None:
            stack.append(value.value)
        else:
            stack += value.needs
            if isinstance(value, Continuation):
                stack += (*value.operands, value.sequel)


def execs_behind(nodes: Iterable[Delayed]) -> Iterator[tuple[Exec, Delayed]]:
    """Yield each exec that these settled nodes came from, with the first node that came from it."""
    seen: set[int] = set()
    for node in nodes:
        stack = [node.behind]
        while stack:
            item = stack.pop()
            if id(item) not in seen:
                seen.add(id(item))
                if isinstance(item, Exec):
                    yield item, node
                elif isinstance(item, tuple):
                    stack += item
