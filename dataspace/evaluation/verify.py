"""Runs a target's execs again, and compares its value with what its version has served."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.engine.driver import Comparison
from dataspace_evaluator.engine.pending import execs_behind
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.language.eval.delayed import Delayed
from dataspace_evaluator.language.eval.python_values import to_python
from dataspace_evaluator.language.eval.selectors import named_members
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import Type

from ..stores import Stores
from .encoding import is_data
from .evaluate import Evaluation
from .request import Request


class Verification(Struct, frozen=True):
    comparisons: list[Comparison]
    not_as_served: list[str] = []
    """The parts of the target that differ from what was served."""
    may_vary: bool = False
    """True if the value depends on an exec that is marked nondeterministic."""


def verify_target(stores: Stores, request: Request, progress: Progress) -> Verification:
    """Run each of the target's execs once more, and return what came out different."""
    program = request.program
    roots: list[Value] = []
    request = replace(request, observe=roots.append)
    comparisons = Evaluation(stores, request, progress).verify()
    root = roots[-1]
    # No effect is performed, so a value that needs one stays unknown. No such value is recorded.
    fresh = _settled(root)
    if not (program.loaded.version and fresh):
        return Verification(comparisons)
    # A plan reads what was served, and neither runs nor records anything.
    Evaluation(stores, replace(request, command="plan"), Progress()).plan()
    if not (served := _settled(roots[-1])):
        return Verification(comparisons)
    name = "/".join([f"{program.name}:{program.member}", *program.target.selectors])
    differences = list(_differences(name, fresh[0], served[0], fresh[1]))
    return Verification(comparisons, differences, bool(_marked_as_varying(root)))


def varying_execs(stores: Stores, request: Request, progress: Progress) -> set[Digest]:
    """Return the keys of the execs that are not deterministic, after running each once more."""
    roots: list[Value] = []
    request = replace(request, command="verify", observe=roots.append)
    changed = {
        each.attempt.key
        for each in Evaluation(stores, request, progress).verify()
        for before, again in zip(each.before, each.again, strict=True)
        if before.identity != again.identity
    }
    return changed | _marked_as_varying(roots[-1])


def _marked_as_varying(root: Value) -> set[Digest]:
    execs = execs_behind([root] if isinstance(root, Delayed) else [])
    return {node.key for node, _ in execs if not node.spec.deterministic}


def _settled(root: Value) -> tuple[Value, Type] | None:
    found: tuple[Value, Type] | None = root.value if isinstance(root, Delayed) else root
    return found


def _differences(name: str, fresh: Value, served: Value, type: Type) -> Iterator[str]:
    ours, theirs = named_members(fresh, type), named_members(served, type)
    if ours is not None and theirs is not None and ours.keys() == theirs.keys():
        for step, (member, member_type) in ours.items():
            yield from _differences(f"{name}/{step}", member, theirs[step][0], member_type)
    elif is_data(type) and _as_text(fresh, type) != _as_text(served, type):
        yield printable(name)


def _as_text(value: Value, type: Type) -> str:
    plain: Any = to_python(value, type, lambda artifact, _: artifact.remote_identity, for_json=True)
    return json.dumps(plain)
