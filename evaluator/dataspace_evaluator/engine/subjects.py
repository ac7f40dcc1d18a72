"""Tells an exec from the others with its label, by the values that set it apart."""

from collections import defaultdict
from collections.abc import Callable, Hashable

from ..language.eval.values import Value
from ..model.artifacts import Dir, File
from ..model.attempts import ID_LENGTH
from ..model.execs import Step
from .provenance import Origins
from .tasks import Call

_MAX_PART_CHARACTERS = 40
_MAX_INHERITED_PARTS = 3

_Parts = tuple[str, ...]
_Trait = tuple[int, Value]
"""One of a call's values, after a hash of all its values up to and including that one."""


class Subjects:
    """The subjects of one evaluation's calls. No two execs with one label have the same subject.

    A subject is a text such as a sample's name. It starts with the subjects of the execs that made
    the call's inputs. The call's own values follow, as far as they are needed. Nothing is worked
    out until a subject is asked for.
    """

    def __init__(self, origins: Origins, show: Callable[[Value], str]) -> None:
        self._origins = origins
        self._show = show
        self._unnamed: list[list[Call]] = []
        self._calls: dict[str, list[Call]] = defaultdict(list)
        self._steps: dict[str, set[Step]] = defaultdict(set)
        self._counts: dict[int, int] = defaultdict(int)
        """How many calls have each trait's hash."""
        self._parts: dict[Call, _Parts] = {}
        self._subjects: dict[Call, str] = {}
        self._keys: dict[tuple[str, str], str] = {}

    def add(self, calls: list[Call]) -> None:
        """Add calls whose inputs were all made by calls that were added before."""
        self._unnamed.append(calls)

    def of(self, call: Call) -> str:
        """Return a call's subject, which is "" if its label is enough."""
        for calls in self._unnamed:
            self._name_all(calls)
        self._unnamed.clear()
        return self._subjects.get(call, "")

    def _name_all(self, calls: list[Call]) -> None:
        facts = {call: self._facts(call) for call in calls}
        for call in calls:
            step = call.node.step
            self._calls[step.label].append(call)
            self._steps[step.label].add(step)
            for prefix_hash, _ in facts[call][1]:
                self._counts[prefix_hash] += 1
        for label in dict.fromkeys(call.node.step.label for call in calls):
            # The label's first call may have been named when it had no sibling to differ from.
            first = self._calls[label][0]
            if self._subjects.get(first) == "":
                self._name(first, *self._facts(first))
        for call in calls:
            self._name(call, *facts[call])

    def _name(self, call: Call, inherited: list[_Parts], traits: list[_Trait]) -> None:
        step = call.node.step
        has_siblings = len(self._calls[step.label]) > 1
        parts = []
        if inherited and (has_siblings or len(inherited) == 1):
            parts = list(dict.fromkeys(part for each in inherited for part in each))
            del parts[_MAX_INHERITED_PARTS:]
        alike = self._counts[traits[0][0]]
        for prefix_hash, value in traits[1:]:
            if self._counts[prefix_hash] < alike:
                parts += [part for part in self._describe(value) if part not in parts]
            alike = self._counts[prefix_hash]
        self._parts[call] = tuple(parts)
        if len(self._steps[step.label]) > 1:
            parts.append(f"line {step.line}")
        key = call.node.key
        is_taken = self._keys.setdefault((step.label, ", ".join(parts)), key) != key
        if is_taken or (has_siblings and not parts):
            parts.append(f"id {key[:ID_LENGTH]}")
        self._subjects[call] = ", ".join(parts)

    def _facts(self, call: Call) -> tuple[list[_Parts], list[_Trait]]:
        """Return the subjects that a call inherits, and the values that may set it apart.

        It inherits from the execs of other steps that made its inputs. The values that a reader
        would find most telling come first.
        """
        step = call.node.step
        given: list[Value] = []
        made: list[Value] = []
        inherited: dict[_Parts, None] = {}
        for value in _values_of(call):
            if not (maker := self._maker(value)):
                given.append(value)
                continue
            made.append(value)
            if maker.node.step is not step and (parts := self._parts.get(maker)):
                inherited[parts] = None
        prefix_hash = hash((step, *inherited))
        traits: list[_Trait] = [(prefix_hash, None)]
        for value in given + made:
            prefix_hash = hash((prefix_hash, self._fingerprint(value)))
            traits.append((prefix_hash, value))
        return list(inherited), traits

    def _fingerprint(self, value: Value) -> Hashable:
        if isinstance(value, File | Dir):
            return self._origins.fingerprint(value)
        if isinstance(value, list):
            return tuple(map(self._fingerprint, value))
        return value if isinstance(value, bytes) else self._show(value)

    def _describe(self, value: Value) -> _Parts:
        if isinstance(value, list) and value and isinstance(value[0], File | Dir):
            value = value[0]
        if maker := self._maker(value):
            origin = self._origins.of(value)
            if origin and origin[2]:
                return (_shortened(self._show(origin[2])),)
            if parts := self._parts.get(maker):
                return parts[:_MAX_INHERITED_PARTS]
        if isinstance(value, Dir) and value.files and not self._show(value):
            return self._describe(next(iter(value.files.values())))
        return (text,) if (text := _shortened(self._show(value))) else ()

    def _maker(self, value: Value) -> Call | None:
        return self._origins.call(value) if isinstance(value, File | Dir) else None


def _values_of(call: Call) -> list[Value]:
    spec = call.node.spec
    values = [*call.node.values, *dict(spec.env).values(), *dict(spec.mounts).values()]
    if spec.workspace is not None:
        values.append(spec.workspace)
    if spec.image:
        values.append(spec.image.name.encode())
    return values


def _shortened(text: str) -> str:
    """Keep both ends of a long text, since paths tend to differ at the end."""
    line = " ".join(text.split())
    tail = _MAX_PART_CHARACTERS // 2
    return line if len(line) <= _MAX_PART_CHARACTERS else f"{line[: tail - 3]}...{line[-tail:]}"
