"""Describing an exec in its author's words, for `why`, `shell` and progress to use."""

import posixpath
from collections.abc import Callable, Sequence
from functools import cache

from msgspec.structs import replace

from ..attempts import Attempt, Hole, Named
from ..diagnostics import printable
from ..digests import digest_of
from ..language.eval.effects import Import
from ..language.eval.printing import show_scalar
from ..language.eval.strings import join
from ..language.eval.values import Value
from ..language.syntax.lexer import decode_text
from ..language.types.modules import abbreviate
from ..protocols import Sources
from ..tasks import Step
from ..tokens import Dir, File, Inline, Token, files_of
from .origins import Origins
from .read_records import ReadRecorder
from .work import Task, Work

MAX_TEXT = 4096
_MAX_ANCESTORS = 8


class Accounts:
    def __init__(self, origins: Origins, sources: Sources) -> None:
        self._origins = origins
        self._sources = sources
        self._reads = ReadRecorder(sources)
        self._siblings: dict[Step, dict[Task, Sequence[Value]]] = {}
        self._dirs: dict[int, tuple[Dir, Named]] = {}

    def meet(self, task: Task) -> None:
        """Its values are kept, since a task may come from another step when a run starts over."""
        if len(siblings := self._siblings.setdefault(task.node.step, {})) < 2:
            siblings[task] = task.node.values

    def attempt(self, work: Work, ingredients: bytes) -> Attempt:
        task, node, spec = work.task, work.task.node, work.task.node.spec
        holes = [self._hole(*pair) for pair in zip(node.expressions, node.values, strict=True)]
        holes += [self._hole(f'mounts["{path}"]', mounted) for path, mounted in spec.mounts]
        holes += [] if spec.workspace is None else [self._hole("workspace", spec.workspace)]
        outputs = [name for name, _ in spec.outputs]
        subject = self.subject(task)
        return Attempt(
            task.key,
            work.purpose,
            node.step,
            subject,
            ingredients,
            holes,
            outputs,
            spec.image,
            spec.aws,
            workspace_attributes=spec.attributes,
            text_sources=self._reads.of_exec(node, self._origins),
        )

    def subject(self, task: Task) -> str:
        """The first value in which it differs from another exec of its step.

        If that is an exec's output, or it has no sibling yet, it is known by what it comes from.
        """
        for _ in range(_MAX_ANCESTORS):
            values, siblings = task.node.values, self._siblings[task.node.step]
            if other := next((t for t in siblings if t is not task), None):
                pairs = zip(values, siblings[other], strict=True)
                values = [a for a, b in pairs if not _is_same(a, b)]
            values = [v[0] if isinstance(v, list) and v and other else v for v in values]
            makers = [self._origins.maker(v) if isinstance(v, File | Dir) else None for v in values]
            own = [v for v, maker in zip(values, makers, strict=True) if other and not maker]
            if texts := [text for value in own if (text := self._text(value))]:
                return abbreviate(texts[0], 40)
            if not (makers := list(filter(None, makers))) or (len(makers) > 1 and not other):
                break
            assert makers[0]
            task = makers[0]
        return ""

    def _text(self, value: Value) -> str:
        if isinstance(value, File | Dir):
            return self._name(value)
        if isinstance(value, list):
            value = join(value, b" ")
        if not isinstance(value, bytes):
            return show_scalar(value)
        rest = f"... ({digest_of(value)[:8]})" if len(value) > MAX_TEXT else ""
        return printable(decode_text(value[:MAX_TEXT])) + rest

    def _hole(self, expression: str, value: Value) -> Hole:
        if isinstance(value, File | Dir) and not _is_link(value):
            return Hole(expression, inputs=(self._named(value),))
        if isinstance(value, list) and value and isinstance(value[0], File | Dir):
            subject = cache(self.subject)  # Thousands may come from one exec.
            inputs = tuple(self._element(t, subject) for t in value if not _is_link(t))
            return Hole(expression, inputs=inputs)
        return Hole(expression, self._text(value))

    def _element(self, token: Token, subject: Callable[[Task], str]) -> Named:
        named, maker = self._named(token), self._origins.maker(token)
        return replace(named, subject=subject(maker)) if maker else named

    def _named(self, token: Token) -> Named:
        """Keeps what `why` and `shell` could find nowhere else: listings, and inline bytes."""
        if id(token) in self._dirs:
            return self._dirs[id(token)][1]
        paths: dict[bytes, None] = {}
        for file in files_of(token):
            if file.places and isinstance(file.places[0], Inline):
                self._sources.store(file)
            elif file.places and (origin := self._origins.of(file)):
                assert isinstance(origin[0], Import)
                paths[origin[0].url] = None
        if isinstance(token, File):
            return Named("file", token.identity, token.size, self._name(token), tuple(paths))
        self._sources.store_listing(token)
        named = Named("dir", token.identity, 0, self._name(token), tuple(paths))
        self._dirs[id(token)] = token, named
        return named

    def _name(self, token: Token) -> str:
        if isinstance(token, File) and token.source:
            return printable(token.source.url)
        if not (origin := self._origins.of(token)):
            return ""
        source, number, path = origin
        if isinstance(source, Task):
            name = f"{source.node.step.label}'s output {source.node.spec.outputs[number][0]}"
        else:
            name = decode_text(source.url)
            if source.frozen() and source.site.span:
                name = f"{posixpath.dirname(source.site.span.source.path)}'s {name}"
        return printable(f"{name}/{decode_text(path)}" if path else name)


def _is_link(token: Token) -> bool:
    return isinstance(token, File) and bool(token.source and token.source.as_url)


def _is_same(left: Value, right: Value) -> bool:
    if isinstance(left, list):
        return left is right or (len(left) == len(right) and all(map(_is_same, left, right)))
    return bool(left.citation == right.citation if isinstance(left, File | Dir) else left == right)
