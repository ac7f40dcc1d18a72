"""Follows a file back through the execs that made it."""

from collections import defaultdict
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import NotFoundError, UsageError
from dataspace_evaluator.model.attempts import ID_LENGTH, Attempt, CallInput, CallRecord

from .history import History


class Source(Struct, frozen=True):
    """Where one input of an exec came from."""

    text: str
    maker: CallRecord | None = None


class FileLineage:
    """The lineage of the files that the runs in one history have made."""

    def __init__(self, history: History) -> None:
        self._history = history

    def makers(self, digits: str) -> list[CallRecord]:
        """Return every way in which the file whose digest starts with these digits was made."""
        digests = [digest for digest in self._outputs if digest.startswith(digits)]
        if not digests:
            remedy = "`dataspace runs RUN` lists the execs of a run"
            raise NotFoundError(f"no exec has the output `sha256:{digits}`", remedy)
        if len(digests) > 1:
            cause = f"several outputs have digests that start with {digits}"
            raise UsageError(cause, "give more digits")
        return _distinct(self._makers_of(Digest(digests[0])))

    def sources(self, call: CallRecord) -> list[Source]:
        """Return where each of a call's inputs came from, and then each text that it read."""
        inputs = (part for item in call.inputs for part in item.parts or [item])
        files = [source for item in inputs for source in self._sources_of(item, call)]
        texts = (source for item in call.texts for source in self._sources_of(item, call))
        return [*files, *(replace(each, text=f"text from {each.text}") for each in texts)]

    def _sources_of(self, item: CallInput, consumer: CallRecord) -> list[Source]:
        makers = self._history.calls([item.maker]) if item.maker else []
        if not makers and (label := item.name.partition("'s output ")[0]) != item.name:
            makers = [each for each in self._makers_of(item.digest) if each.label == label]
        elif item.version:
            makers = self._makers_of(item.digest)
            makers = [each for each in makers if each.version == item.version] or makers
        makers = _distinct([each for each in makers if each.key != consumer.key])
        if len(makers) > 1:
            return [Source(f"perhaps {maker.title}", maker) for maker in makers]
        if makers:
            return [Source(makers[0].title, makers[0])]
        return [Source(f"{item.name or 'a ' + item.kind} ({item.digest[:8]})")]

    def _makers_of(self, digest: Digest) -> list[CallRecord]:
        """Return the calls that gave a digest.

        An exec with no recorded call, as in release 0.1, is described from its attempt.
        """
        calls, execs = self._outputs.get(digest, ([], []))
        found = self._history.calls(calls)
        others = set(execs) - {each.key[:ID_LENGTH] for each in found}
        attempts = self._history.attempts_with_output(others, digest)
        return [*found, *map(_record_of, attempts)]

    @cached_property
    def _outputs(self) -> dict[str, tuple[list[str], list[str]]]:
        """Return the ids of the calls, and of the attempts, that gave each digest."""
        found: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for position, table in enumerate(("calls", "attempts")):
            for id, outputs in self._history.outputs(table):
                for digest in outputs:
                    found[digest][position].append(id)
        return dict(found)


def _distinct(calls: list[CallRecord]) -> list[CallRecord]:
    """Drop the calls that differ only in their version, as before and after publishing."""
    ways = {
        (c.key, c.label, *(replace(item, version="") for item in (*c.inputs, *c.texts))): c
        for c in calls
    }
    return list(ways.values())


def _record_of(attempt: Attempt) -> CallRecord:
    items = (item for hole in attempt.holes for item in hole.inputs)
    inputs = [CallInput(item.kind, item.digest, item.name) for item in items]
    outputs = [stored.digest for stored in attempt.outputs]
    return CallRecord(
        id=attempt.key,
        key=attempt.key,
        label=attempt.step.label,
        version="",
        inputs=inputs,
        outputs=outputs,
        subject=attempt.subject,
    )
