"""Evaluates again the parts that release 0.1 served, to find the execs behind them.

That release recorded results without their executions. Its cache entries stand in for the execs,
so usually nothing runs.
"""

from functools import partial

from msgspec import msgpack

from dataspace_evaluator.language.eval.delayed import ALWAYS, Continuation, Delayed, when
from dataspace_evaluator.language.eval.forcing import map_members
from dataspace_evaluator.language.eval.python_values import collect_into
from dataspace_evaluator.language.eval.values import Site, Value
from dataspace_evaluator.language.types.model import FuncType, Type
from dataspace_evaluator.model.artifacts import Artifact, files_of

from ...catalog.protocol import Result
from ..encoding import Path, encode
from ..executions import Executions
from .parts import Instance
from .scopes import Scope

_SITE = Site()


class Replays:
    """The replays of one evaluation."""

    def __init__(self, executions: Executions) -> None:
        self.matching: list[Delayed] = []
        """The parts that came out as they were served."""
        self.differing: dict[Delayed, str] = {}
        """The parts that came out different, each with its `VERSION:MEMBER`."""
        self._executions = executions

    def start(self, instance: Instance, scope: Scope) -> Delayed:
        """Return a node that settles once the scope's old results have been evaluated again."""

        def finish(_: object) -> Value:
            self._executions.replaying.discard(scope.version)
            # The parts that wait for the replay are not computed from what it evaluated.
            replay.behind = None
            replay.fixed_to = ALWAYS
            return ()

        replayed = ()
        if any(result.executions is None for result in scope.recorded.values()):
            self._executions.replaying.add(scope.version)
            replayed = self._replay(scope, (), instance.exports, instance.type)
        replay = Continuation(_SITE, (replayed,), finish)
        return replay

    def _replay(self, scope: Scope, path: Path, value: Value, type: Type) -> Value:
        if isinstance(type, FuncType):
            return ()
        if not isinstance(value, Delayed):
            members: list[Value] = []

            def replay_member(step: Value, member: Value, member_type: Type) -> None:
                members.append(self._replay(scope, (*path, step), member, member_type))

            map_members(value, type, replay_member)
            return when(_SITE, members, lambda *_: ())
        result = scope.recorded.get(scope.part_id(path))
        if not result or result.executions is not None:
            return ()
        return when(_SITE, (value,), partial(self._compare, scope, path, value, type, result))

    def _compare(
        self, scope: Scope, path: Path, computed: Delayed, type: Type, result: Result, head: Value
    ) -> Value:
        if _matches(head, type, result):
            self.matching.append(computed)
            return self._replay(scope, path, head, type)
        self.differing[computed] = f"{scope.version}:{path[0]}"
        return ()


def _matches(head: Value, type: Type, result: Result) -> bool:
    """Return whether a value is the recorded one. Only files that execs made are compared."""
    artifacts: list[Artifact] = []
    if msgpack.encode(encode(head, type, collect_into(artifacts))) != result.value:
        return False
    return all(
        any(file.places for file in files_of(artifact)) or artifact.identity == stored.digest
        for artifact, stored in zip(artifacts, result.artifacts, strict=True)
    )
