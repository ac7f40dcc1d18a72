"""Records which exec's output fed which exec, since digests cannot tell equal files apart."""

from collections import defaultdict

from msgspec import msgpack

from ..core.digests import Digest, digest_of
from ..language.eval.effects import Import
from ..language.eval.read_sets import files_read
from ..model.artifacts import Artifact, Dir
from ..model.attempts import CallInput, CallRecord
from .attempts import AttemptBuilder, artifacts_in_holes
from .protocols import Journal
from .provenance import Origins
from .read_records import stored_files
from .tasks import Call

_MAX_FILES = 20
"""More files than this from one directory are recorded as the directory."""


class LineageRecorder:
    """The recorder of the calls that ran or depend on one that ran, and of all that fed them.

    A run that finds everything cached records nothing.
    """

    def __init__(self, origins: Origins, attempts: AttemptBuilder, journal: Journal) -> None:
        self._origins = origins
        self._attempts = attempts
        self._journal = journal
        self._new: set[Call] = set()
        self._ids: dict[Call, Digest] = {}
        self._makers: dict[int, tuple[Artifact, list[Call]]] = {}
        self._inputs: dict[int, CallInput] = {}

    def settled(self, call: Call) -> None:
        """Record a call that has its outputs, if it is new, after the calls that fed it."""
        if call.task.source != "run" and not self._has_new_input(call):
            return
        self._new.add(call)
        stack = [call]
        while stack:
            if stack[-1] in self._ids:
                stack.pop()
            elif makers := [each for each in self._makers_for(stack[-1]) if each not in self._ids]:
                stack += makers
            else:
                self._record(stack.pop())

    def _has_new_input(self, call: Call) -> bool:
        return bool(self._new) and not self._new.isdisjoint(self._makers_for(call))

    def _makers_for(self, call: Call) -> list[Call]:
        artifacts = artifacts_in_holes(call.node)
        if call.node.reads:
            artifacts += [each.file for each in files_read(call.node.reads)]
        return [maker for artifact in artifacts for maker in self._makers_of(artifact)]

    def _makers_of(self, artifact: Artifact) -> list[Call]:
        if id(artifact) not in self._makers:
            makers = dict.fromkeys(map(self._origins.call, self._parts(artifact) or [artifact]))
            self._makers[id(artifact)] = artifact, [maker for maker in makers if maker]
        return self._makers[id(artifact)][1]

    def _parts(self, artifact: Artifact) -> list[Artifact]:
        """If the program put this dir together, return what it was put together from."""
        if (
            not isinstance(artifact, Dir)
            or self._origins.of(artifact)
            or self._origins.served(artifact)
        ):
            return []
        sources: dict[object, list[Artifact]] = defaultdict(list)
        for file in artifact.files.values():
            origin = self._origins.of(file)
            sources[origin[0] if origin else self._origins.served(file)].append(file)
        parts = []
        for source, files in sources.items():
            if not isinstance(source, Import):
                parts.append(files[0])
            else:
                parts += files if len(files) <= _MAX_FILES else [self._origins.imported[source]]
        return parts

    def _record(self, call: Call) -> None:
        node = call.node
        assert call.outputs is not None
        inputs = [self._describe(artifact) for artifact in artifacts_in_holes(node)]
        outputs = [artifact.identity for artifact in call.outputs]
        version = node.instance.loaded.version if node.instance else ""
        made = node.key, node.step.label, version, inputs, outputs
        read = tuple(each.digest for each in stored_files(node.reads)) if node.reads else ()
        texts = self._texts(call) if node.reads else ()
        id = self._ids[call] = digest_of(msgpack.encode((made, texts)))
        record = CallRecord(
            id=id,
            key=node.key,
            label=node.step.label,
            version=version,
            inputs=inputs,
            outputs=outputs,
            subject=self._attempts.subject(call),
            read=read,
            texts=texts,
        )
        self._journal.note_call(record)

    def _texts(self, call: Call) -> tuple[CallInput, ...]:
        """Return the files that were read to arrive at the call, but not at a call that fed it."""
        upstream = {maker.node.reads for maker in self._makers_for(call)}
        own = files_read(call.node.reads).difference(*filter(None, upstream))
        return tuple(sorted((self._describe(each.file) for each in own), key=msgpack.encode))

    def _describe(self, artifact: Artifact) -> CallInput:
        if id(artifact) not in self._inputs:
            maker = self._origins.call(artifact)
            self._inputs[id(artifact)] = CallInput(
                "dir" if isinstance(artifact, Dir) else "file",
                artifact.identity,
                self._attempts.name(artifact),
                self._ids[maker] if maker else "",
                self._origins.served(artifact).partition(":")[0],
                tuple(map(self._describe, self._parts(artifact))),
            )
        return self._inputs[id(artifact)]
