"""Describes an exec in its program's own terms, for `why`, `shell` and progress to show."""

import posixpath

from msgspec.structs import replace

from ..core.diagnostics import printable
from ..core.digests import digest_of
from ..language.eval.effects import Exec, Import
from ..language.eval.printing import show_scalar
from ..language.eval.strings import join
from ..language.eval.values import Value
from ..language.syntax.lexer import decode_text
from ..model.artifacts import Artifact, Dir, File, Inline, files_of
from ..model.attempts import Attempt, Hole, HoleInput
from ..storage.sources.protocol import Sources
from .provenance import Origins
from .read_records import ReadRecorder
from .subjects import Subjects
from .tasks import Call, WorkItem

MAX_TEXT_BYTES = 4096
"""An attempt keeps this much of each string in its script, and a digest of a longer one."""


class AttemptBuilder:
    """The maker of `Attempt` records, which also names the inputs of execs."""

    def __init__(self, origins: Origins, sources: Sources) -> None:
        self._origins = origins
        self._sources = sources
        self._reads = ReadRecorder(sources)
        self._dirs: dict[int, tuple[Dir, HoleInput]] = {}

    def begin(self) -> None:
        """Start on a new evaluation of the program."""
        self._subjects = Subjects(self._origins, self._text)
        self._without_subjects: dict[str, list[tuple[Attempt, Call]]] = {}

    def add_calls(self, calls: list[Call]) -> list[Attempt]:
        """Add new calls, and return the earlier attempts that gain a subject from them."""
        self._subjects.add(calls)
        if not self._without_subjects:
            return []
        changed = []
        for label in {call.node.step.label for call in calls}:
            for attempt, call in self._without_subjects.pop(label, ()):
                attempt.subject = self.subject(call)
                changed.append(attempt)
        return changed

    def subject(self, call: Call) -> str:
        return self._subjects.of(call)

    def attempt(self, work: WorkItem, key_inputs: bytes) -> Attempt:
        """Return the record of an attempt that has yet to start."""
        task, node, spec = work.task, work.task.node, work.task.node.spec
        holes = [self._hole(*pair) for pair in zip(node.expressions, node.values, strict=True)]
        for path, mounted in spec.mounts:
            holes.append(self._hole(f'mounts["{path}"]', mounted))
        if spec.workspace is not None:
            holes.append(self._hole("workspace", spec.workspace))
        call = next(iter(task.calls.values()))
        subject = self.subject(call)
        attempt = Attempt(
            key=task.key,
            purpose=work.purpose,
            step=node.step,
            subject=subject,
            key_inputs=key_inputs,
            holes=holes,
            output_names=[name for name, _ in spec.outputs],
            image=spec.image,
            aws=spec.aws,
            workspace_attributes=spec.attributes,
            text_sources=self._reads.of_exec(node, self._origins),
        )
        if not subject and work.purpose != "verify":
            self._without_subjects.setdefault(node.step.label, []).append((attempt, call))
        return attempt

    def _text(self, value: Value) -> str:
        if isinstance(value, File | Dir):
            return self.name(value)
        if isinstance(value, list):
            value = join(value, b" ")
        if not isinstance(value, bytes):
            return show_scalar(value)
        rest = f"... ({digest_of(value)[:8]})" if len(value) > MAX_TEXT_BYTES else ""
        return printable(decode_text(value[:MAX_TEXT_BYTES])) + rest

    def _hole(self, expression: str, value: Value) -> Hole:
        if isinstance(value, File | Dir) and not _is_link(value):
            return Hole(expression, inputs=(self._describe(value),))
        if isinstance(value, list) and value and isinstance(value[0], File | Dir):
            inputs = tuple(self._element(each) for each in value if not _is_link(each))
            return Hole(expression, inputs=inputs)
        return Hole(expression, self._text(value))

    def _element(self, artifact: Artifact) -> HoleInput:
        item, maker = self._describe(artifact), self._origins.call(artifact)
        return replace(item, subject=self.subject(maker)) if maker else item

    def _describe(self, artifact: Artifact) -> HoleInput:
        """Describe an input, and store its listing or inline bytes for `why` and `shell`.

        Those commands could find them nowhere else.
        """
        if id(artifact) in self._dirs:
            return self._dirs[id(artifact)][1]
        paths: dict[bytes, None] = {}
        for file in files_of(artifact):
            if file.places and isinstance(file.places[0], Inline):
                self._sources.store(file)
            elif file.places and (origin := self._origins.of(file)):
                assert isinstance(origin[0], Import)
                paths[origin[0].url] = None
        if isinstance(artifact, File):
            return HoleInput(
                "file", artifact.identity, artifact.size, self.name(artifact), tuple(paths)
            )
        self._sources.store_listing(artifact)
        item = HoleInput("dir", artifact.identity, 0, self.name(artifact), tuple(paths))
        self._dirs[id(artifact)] = artifact, item
        return item

    def name(self, artifact: Artifact) -> str:
        """Return the URL, path or output that an artifact came from, or "" if it has no origin."""
        if isinstance(artifact, File) and artifact.remote:
            return printable(artifact.remote.url)
        if not (origin := self._origins.of(artifact)):
            return self._origins.served(artifact)
        source, number, path = origin
        if isinstance(source, Call):
            name = f"{source.node.step.label}'s output {source.node.spec.outputs[number][0]}"
        else:
            name = decode_text(source.url)
            if source.frozen() and source.site.span:
                name = f"{posixpath.dirname(source.site.span.source.path)}'s {name}"
        return printable(f"{name}/{decode_text(path)}" if path else name)


def _is_link(artifact: Artifact) -> bool:
    """Return whether a script is given the artifact's URL in place of its bytes."""
    return isinstance(artifact, File) and bool(artifact.remote and artifact.remote.as_url)


def artifacts_in_holes(node: Exec) -> list[Artifact]:
    """Return an exec's inputs, in the order that its attempts' holes have them."""
    artifacts = [
        member
        for value in node.values
        for member in (value if isinstance(value, list) else [value])
        if isinstance(member, File | Dir) and not (node.spec.links and _is_link(member))
    ]
    for _, mounted in node.spec.mounts:
        artifacts.append(mounted)
    return artifacts if node.spec.workspace is None else [*artifacts, node.spec.workspace]
