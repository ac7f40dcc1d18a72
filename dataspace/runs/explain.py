"""Explains why each exec of a run had to run, by finding the earlier exec that it replaced."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.model.attempts import ID_LENGTH, Attempt, CallRecord
from dataspace_evaluator.storage.blobs.protocol import BlobStore

from .differences import Differences, skeleton
from .history import History
from .journal import Run

MAX_RUNS_SEARCHED = 200

_BY_PURPOSE = {
    "rebuild": "its output was needed, and was no longer in the store",
    "effect": "it is an effect, which is never cached",
    "verify": "it was being verified",
}
_SAME_KEY = {
    "done": "nothing changed, but its result had been forgotten or lost",
    "failed": "nothing changed, but it failed last time",
}


def explain_run(
    history: History, store: BlobStore, run: Run, attempts: list[Attempt], used: Iterable[str]
) -> list[tuple[Attempt, list[str]]]:
    """Return the reasons that each exec ran. `used` has the ids of all that the run used."""
    execs = {attempt.id: attempt for attempt in attempts}
    reasons = {id: [_BY_PURPOSE[a.purpose]] for id, a in execs.items() if a.purpose != "new"}
    for id, earlier in history.last_attempts(execs.keys() - reasons.keys(), run.id).items():
        reasons[id] = [_SAME_KEY.get(earlier.state, "nothing changed, but it never finished")]
    used = {*used, *execs}
    successors = _Successors()
    for earlier_run, is_same_module in _earlier_runs(history, run):
        if not (unexplained := [a for id, a in execs.items() if id not in reasons]):
            break
        ids = history.ids_used(earlier_run)
        replaced = history.last_attempts([id for id in ids if id not in used], run.id).values()
        if not (is_same_module or used.intersection(ids)):
            # The run may be of this project in another directory, or of one with the same names.
            signatures = {each for attempt in unexplained for each in _signatures(attempt)}
            if not any(signatures.intersection(_signatures(attempt)) for attempt in replaced):
                continue
        differences = Differences(store, earlier_run.params, run.params)
        for old, new in list(_shared_predecessors(history, ids, run, unexplained)):
            reasons[new.id] = differences.between(old, new)
            used.add(old.id)
        unexplained = [attempt for attempt in unexplained if attempt.id not in reasons]
        olds = [attempt for attempt in replaced if attempt.id not in used]
        for old, new in successors.match(olds, unexplained):
            reasons[new.id] = differences.between(old, new)
            used.add(old.id)
        if is_same_module and (earlier_run.state, earlier_run.target) == ("done", run.target):
            break
    return [(a, reasons.get(id, ["it is new"])) for id, a in execs.items()]


def _shared_predecessors(
    history: History, ids: list[str], run: Run, news: list[Attempt]
) -> Iterator[tuple[Attempt, Attempt]]:
    """Pair new execs with earlier ones that served several calls, as for samples with equal files.

    The attempt of such an exec has the names of only one of those calls.
    """
    calls = history.calls_of_execs(ids)
    shared = Counter(call.key for call in calls)
    by_names = {
        (call.label, call.subject, *(item.name for item in call.inputs)): call
        for call in calls
        if shared[call.key] > 1
    }
    if not by_names:
        return
    for new in news:
        names = (item.name for hole in new.holes for item in hole.inputs)
        if call := by_names.get((new.step.label, new.subject, *names)):
            old_id = call.key[:ID_LENGTH]
            if old := history.last_attempts([old_id], run.id).get(old_id):
                yield _named_as_in(old, call), new


def _named_as_in(attempt: Attempt, call: CallRecord) -> Attempt:
    names = (item.name for item in call.inputs)
    holes = [
        replace(hole, inputs=tuple(replace(n, name=next(names, n.name)) for n in hole.inputs))
        for hole in attempt.holes
    ]
    return replace(attempt, holes=holes, subject=call.subject)


def _signatures(attempt: Attempt) -> list[str]:
    """Return an exec's script and input digests, which an unrelated project would not share."""
    return [skeleton(attempt), *(item.digest for hole in attempt.holes for item in hole.inputs)]


def _earlier_runs(history: History, run: Run) -> list[tuple[Run, bool]]:
    """Return earlier runs of the same module with True, or else a few others with False."""
    runs = [
        each for each in islice(history.runs(run.id), MAX_RUNS_SEARCHED) if each.command != "verify"
    ]
    if own := [(each, True) for each in runs if each.module == run.module]:
        return own
    return [(each, False) for each in runs[:10]]


class _Successors:
    """The matcher of new execs with the earlier ones that they replaced."""

    def __init__(self) -> None:
        self._replaced_outputs: dict[Digest, Digest] = {}

    def match(self, olds: list[Attempt], news: list[Attempt]) -> Iterator[tuple[Attempt, Attempt]]:
        """Pair the execs that alone share some trait, and then the rest of each step in order."""
        owners: dict[Hashable, list[Attempt]] = defaultdict(list)
        for old in olds:
            for trait in self._traits(old):
                owners[trait].append(old)
        shared = Counter(trait for new in news for trait in self._traits(new))
        free, left = {old.id: old for old in olds}, []
        for new in news:
            traits = (t for t in self._traits(new, is_new=True) if shared[t] <= 1)
            votes = Counter(owners[t][0].id for t in traits if len(owners[t]) == 1)
            if best := next((id for id, _ in votes.most_common() if id in free), None):
                yield self._pair(free.pop(best), new)
            else:
                left.append(new)
        for kind in (lambda attempt: attempt.step.label, skeleton):
            queues: dict[str, list[Attempt]] = defaultdict(list)
            for old in reversed(free.values()):
                queues[kind(old)].append(old)
            news, left = left, []
            for new in news:
                if queue := queues[kind(new)]:
                    yield self._pair(free.pop(queue.pop().id), new)
                else:
                    left.append(new)

    def _pair(self, old: Attempt, new: Attempt) -> tuple[Attempt, Attempt]:
        for was, now in zip(old.outputs, new.outputs, strict=False):
            self._replaced_outputs[now.digest] = was.digest
        return old, new

    def _traits(self, attempt: Attempt, *, is_new: bool = False) -> list[Hashable]:
        """Return what may identify an exec across runs.

        A new exec's input also counts as the earlier output that it replaced.
        """
        traits: list[Hashable] = [("subject", attempt.subject)]
        for hole in attempt.holes:
            traits.append((hole.expression, hole.text))
            for item in hole.inputs:
                traits += (re.sub(r"@\d+\.\d+", "", item.name), item.digest)
                if is_new:
                    traits.append(self._replaced_outputs.get(item.digest))
        return [(attempt.step.label, trait) for trait in dict.fromkeys(traits)]
