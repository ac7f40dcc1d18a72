"""Reads YAML within limits of size and depth, and keeps the position of each value."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import yaml

from dataspace_evaluator.core.diagnostics import Diagnostic, SourceText, Span
from dataspace_evaluator.core.errors import CheckError

MAX_LENGTH = 1 << 20
MAX_EXPANDED_LENGTH = 4 << 20
"""The limit on a document's characters once each alias is written out."""
MAX_DEPTH = 50

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_COMMENTED_OUT_KEY = re.compile(r"[a-z_]\w*: .*")


class _Loader(yaml.SafeLoader):
    """Measures each node as it is composed, so that an alias costs nothing to count."""

    def __init__(self, source: SourceText) -> None:
        super().__init__(source.text)
        self.source = source
        self._depth = 0
        self._measures: dict[int, tuple[int, int]] = {}
        """The expanded length and the depth of each node, by its id."""

    @cached_property
    def comments_above(self) -> dict[int, str]:
        """Return the runs of comment lines, by the offset at which the text under each starts."""
        runs = re.finditer(r"(?m)^((?: *#.*\n)+) *", self.source.text)
        return {run.end(): run[1] for run in runs}

    def compose_node(self, parent: Any, index: Any) -> Any:
        start = self.peek_event().start_mark.index  # type: ignore[no-untyped-call]
        self._depth += 1
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index) if self._depth <= MAX_DEPTH else None
        self._depth -= 1
        if node and not is_alias:
            parts = [self._measures[id(part)] for part in _children(node)]
            size = sum(part[0] for part in parts) if parts else len(node.value)
            self._measures[id(node)] = size + 8, 1 + max((part[1] for part in parts), default=0)
        size, depth = self._measures.get(id(node), (0, MAX_DEPTH + 1))
        if size > MAX_EXPANDED_LENGTH or depth > MAX_DEPTH:
            cause = "with its aliases written out, this is too large or too deeply nested"
            remedy = (
                f"a workflow may come to {MAX_EXPANDED_LENGTH >> 20} MiB, and {MAX_DEPTH} levels"
            )
            raise CheckError(cause, remedy, Span(self.source, start, start + 1))
        return node


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def read_document(source: SourceText, warnings: list[Diagnostic]) -> Item:
    """Return the root of the file's only document, or raise `CheckError`."""
    if len(source.text) > MAX_LENGTH:
        raise CheckError(
            f"{source.path} is larger than the {MAX_LENGTH >> 20} MiB that a workflow may be"
        )
    try:
        loader = _Loader(source)
        found = []
        while loader.check_node() and (node := loader.get_node()):
            found.append(Item(node, "the file", loader, warnings))
    except yaml.reader.ReaderError as error:
        span = Span(source, error.position, error.position + 1)
        raise CheckError("this is not UTF-8 text", "save the file as UTF-8", span) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, error) from None
    except (ValueError, OverflowError):
        span = Span(source, loader.index, loader.index + 1)
        raise CheckError("this is not YAML", "write a backslash as `\\\\`", span) from None
    if not (found := [item for item in found if item]):
        raise CheckError(f"{source.path} is empty", "it needs a `workflow`")
    if len(found) > 1:
        raise found[1].error("this starts a second document", "remove the `---` before it")
    return found[0]


def _syntax_error(source: SourceText, error: yaml.MarkedYAMLError) -> CheckError:
    at = error.problem_mark.index if error.problem_mark else 0
    problem = error.problem or ""
    if "end of stream" in problem and error.context_mark:
        at = error.context_mark.index
    remedy = "check the indentation, and quote a value that holds `: ` or starts with punctuation"
    remedy = "indent with spaces, not tabs" if "'\\t'" in problem else remedy
    cause = ", ".join(filter(None, [error.context, problem]))
    return CheckError(f"this is not YAML: {cause}", remedy, Span(source, at, at + 1))


class Item:
    """One value of a document. It is false if it is null."""

    def __init__(
        self,
        node: yaml.Node,
        name: str,
        loader: _Loader,
        warnings: list[Diagnostic],
        key: Span | None = None,
    ) -> None:
        self._node = node
        self._loader = loader
        self._warnings = warnings
        self.name = name
        self.span = Span(loader.source, node.start_mark.index, node.end_mark.index)
        self.key = key or self.span

    def __bool__(self) -> bool:
        return bool(self._node.tag != _NULL)

    def error(self, cause: str, remedy: str = "") -> CheckError:
        """Return an error at this value, or at its key if it is not a scalar."""
        is_scalar = self and isinstance(self._node, yaml.ScalarNode)
        return CheckError(cause, remedy, self.span if is_scalar else self.key)

    def text(self) -> str:
        """Return a scalar as it was typed, so that `3.10` and `no` stay what they are."""
        if not (self and isinstance(self._node, yaml.ScalarNode)):
            is_map = isinstance(self._node, yaml.MappingNode)
            remedy = "it holds `: `, so put it in quotes, or after `|`" if is_map else ""
            raise self.error(f"{self.name} must be text", remedy)
        if re.search("[\0\ud800-\udfff]", self._node.value):
            raise self.error(f"{self.name} holds a character that no text can")
        return str(self._node.value)

    def value(self) -> object:
        """Return the value by the rules of YAML 1.1, which REANA follows."""
        try:
            value = self._loader.construct_object(self._node, deep=True)
            str(value)  # This fails for a huge int.
        except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError):
            raise self.error(f"{self.name} is not a value that YAML knows", "quote it") from None
        return self.text() if isinstance(value, str) else value

    def comment(self) -> str:
        """Return the comment that ends this value's line, or else those just above its key."""
        text = self.span.source.text
        if found := re.compile(r"[ \t]+#(.*)").match(text, self.span.end):
            return found[1].strip()
        above = self._loader.comments_above.get(self.key.start, "")
        lines = (line.strip(" \t#") for line in above.splitlines())
        return "\n".join(line for line in lines if not _COMMENTED_OUT_KEY.fullmatch(line))

    def __iter__(self) -> Iterator[Item]:
        """Iterate over a list. A scalar counts as a list of one, and null as an empty list."""
        if isinstance(self._node, yaml.MappingNode):
            raise self.error(f"{self.name} must be a list", "start each entry with `- `")
        if isinstance(self._node, yaml.SequenceNode):
            nodes = self._node.value
        else:
            nodes = [self._node] if self else []
        return (
            Item(node, f"an entry of {self.name}", self._loader, self._warnings) for node in nodes
        )

    def fields(self) -> dict[str, Item]:
        """Return a mapping's values by key, with any merges applied. Warn of a repeated key."""
        if not self:
            return {}
        node = self._node
        if not isinstance(node, yaml.MappingNode):
            raise self.error(f"{self.name} must be a mapping, of `key: value` lines")
        own = {id(key) for key, _ in node.value if key.tag != _MERGE}
        flat = yaml.MappingNode(node.tag, list(node.value))
        try:
            self._loader.flatten_mapping(flat)
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(self.span.source, error) from None
        found: dict[str, Item] = {}
        seen = set()
        for key_node, value in flat.value:
            key = Item(key_node, "a key", self._loader, self._warnings)
            if (name := key.text()) in seen:
                cause = f"`{name}` is given twice, and this one counts"
                self._warnings.append(Diagnostic(cause, span=key.span, severity="warning"))
            if id(key_node) in own:
                seen.add(name)
            found[name] = Item(value, f"`{name}`", self._loader, self._warnings, key.span)
        return found
