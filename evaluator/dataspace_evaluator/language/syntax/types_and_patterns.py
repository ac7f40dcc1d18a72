"""The grammar of types and patterns, neither of which contains an expression."""

from ...core.errors import CheckError
from . import tree
from .cursor import Cursor
from .refinements import parse_refinement

_BASIC_TYPES = frozenset({"int", "float", "string", "bool", "file", "dir"})
TYPE_STARTS = _BASIC_TYPES | {"name", "[", "{", "(", "module", "func", "#"}


class TypeAndPatternParser(Cursor):
    def type(self) -> tree.TypeExpr:
        self.descend()
        result = self._type()
        self.depth -= 1
        return result

    def optional_type(self) -> tree.TypeExpr | None:
        return self.type() if self.token.kind in TYPE_STARTS else None

    def _type(self) -> tree.TypeExpr:
        start = self.token.start
        kind = self.token.kind
        if kind not in TYPE_STARTS:
            raise self.unexpected("a type")
        if kind == "name":
            path = [self.name()]
            while self.accept("."):
                path.append(self.name())
            return tree.AliasType(self.since(start), tuple(path))
        if kind == "#":
            tags = [self._tag_type()]
            while self.accept("|"):
                tags.append(self._tag_type())
            return tree.SumType(self.since(start), tuple(tags))
        self.advance()
        if kind == "[":
            first = self.type()
            value = self.type() if self.accept(":") else None
            self.expect("]")
            span = self.since(start)
            return tree.MapType(span, first, value) if value else tree.ListType(span, first)
        if kind == "(":
            members = self._members()
            return tree.TupleType(self.since(start), members)
        if kind == "func":
            self.expect("(")
            params = self._members()
            result = self.type()
            return tree.FuncType(self.since(start), params, result)
        if kind == "file" and self.token.kind == "(":
            refined = parse_refinement(self)
            return tree.RefinedType(self.since(start), refined)
        if kind in _BASIC_TYPES:
            return tree.BasicType(self.since(start), kind)
        if kind == "module":
            self.expect("{")
        fields = self.fields("}")
        return tree.RecordType(self.since(start), fields, is_module=kind == "module")

    def tag(self) -> tree.Name:
        """Parse `#Tag`, and return the name after the `#`."""
        self.expect("#")
        name = self.name()
        if name.text[0].islower():
            remedy = f"write `#{name.text[0].upper()}{name.text[1:]}`"
            raise CheckError("a tag cannot start with a lower-case letter", remedy, name.span)
        return name

    def _tag_type(self) -> tuple[tree.Name, tree.TypeExpr | None]:
        name = self.tag()
        payload = None
        if self.accept("("):
            payload = self.type()
            self.close_payload()
        return name, payload

    def close_payload(self) -> None:
        """Consume the `)` after a tag's payload."""
        self.expect(")", "a tag holds one value; make it a tuple: `#Tag((a, b))`")

    def names(self) -> list[tree.Name]:
        names = [self.name()]
        while self.accept(","):
            names.append(self.name())
        return names

    def fields(self, closer: str) -> tuple[tree.Field, ...]:
        """Parse named fields, as in `a, b int, c string`, and then the closer."""

        def group() -> list[tree.Field]:
            names = self.names()
            if self.token.kind not in TYPE_STARTS:
                raise self.unexpected("a type", f"write it after the name: `{names[-1].text} int`")
            shared = self.type()
            return [tree.Field(name.span, name.text, shared) for name in names]

        return tuple(field for fields in self.separated(group, closer) for field in fields)

    def _members(self) -> tuple[tree.Field, ...]:
        """Parse the members of a tuple type, or the parameters of a function type.

        They are either all types or all named fields, and only the end of the list tells which.
        """
        entries = self.separated(lambda: (self.type(), self.optional_type()), ")")
        if not any(second for _, second in entries):
            return tuple(tree.Field(first.span, "", first) for first, _ in entries)
        fields: list[tree.Field] = []
        shared = None
        for first, second in reversed(entries):
            shared = second or shared
            if not (shared and isinstance(first, tree.AliasType) and len(first.path) == 1):
                remedy = "write `(a int, b string)` or `(int, string)`"
                raise CheckError("name either every member or none", remedy, first.span)
            fields.append(tree.Field(first.span, first.path[0].text, shared))
        return tuple(reversed(fields))

    def pattern(self) -> tree.Pattern:
        self.descend()
        result = self._pattern()
        self.depth -= 1
        return result

    def _pattern(self) -> tree.Pattern:
        start = self.token.start
        if self.token.kind == "#":
            tag = self.tag()
            payload = None
            if self.accept("("):
                payload = self.pattern()
                self.close_payload()
            return tree.VariantPattern(self.since(start), tag.text, payload)
        if self.accept("_"):
            return tree.Wildcard(self.since(start))
        if self.accept("("):
            members = self.separated(self.pattern, ")")
            return tree.TuplePattern(self.since(start), tuple(members))
        if self.accept("{"):
            fields = self.separated(self._field_pattern, "}")
            return tree.RecordPattern(self.since(start), tuple(fields))
        if self.accept("["):
            return self._list_pattern(start)
        if self.token.kind == "literal":
            raise self.unexpected("a pattern", "patterns hold no literals; compare with `if`")
        return self.name()

    def _field_pattern(self) -> tuple[tree.Name, tree.Pattern]:
        name = self.name()
        return name, self.pattern() if self.accept(":") else name

    def _list_pattern(self, start: int) -> tree.ListPattern:
        members: list[tree.Pattern] = []
        rest: tree.Pattern | None = None
        while self.token.kind != "]" and not rest:
            if members and self.accept("..."):
                unnamed = self.token.kind in ("]", ",")
                rest = tree.Wildcard(self.span_of(self.token)) if unnamed else self.pattern()
            else:
                members.append(self.pattern())
            if not self.accept(","):
                break
        self.close("]")
        return tree.ListPattern(self.since(start), tuple(members), rest)
