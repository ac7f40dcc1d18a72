"""The grammar of modules, declarations and expressions, by recursive descent.

After a syntax error the parser resumes at the next declaration that starts a line, so one pass
reports several.
"""

from msgspec.structs import replace

from ...core.diagnostics import Diagnostic, SourceText, Span
from ...core.errors import CheckError
from . import tree
from .lexer import decode_text, encode_text, leading_comment, scan
from .types_and_patterns import TypeAndPatternParser

MAX_ERRORS = 20

_OPERATORS_BY_LEVEL = ["~>", "||", "&&", "== != < <= > >=", "+ -", "* / % & << >>"]
_PRECEDENCE = {op: level for level, ops in enumerate(_OPERATORS_BY_LEVEL, 1) for op in ops.split()}


def parse(source: SourceText) -> tree.Module:
    """Return the syntax tree of a module, or raise CheckError with its syntax errors."""
    return _Parser(source, scan(source.text, 0, len(source.text))).module()


class _Parser(TypeAndPatternParser):
    def module(self) -> tree.Module:
        params: list[tree.Param] = []
        declarations: list[tree.Val | tree.Alias] = []
        errors: list[Diagnostic] = []
        while self.token.kind != "end" and len(errors) < MAX_ERRORS:
            started_at = self.position
            try:
                self._top_level(params, declarations)
            except CheckError as error:
                errors += error.diagnostics
                self._recover(started_at)
        if errors:
            raise CheckError.of(errors)
        doc = leading_comment(self.source.text)
        return tree.Module(self.source, doc, tuple(params), tuple(declarations))

    def _top_level(
        self, params: list[tree.Param], declarations: list[tree.Val | tree.Alias]
    ) -> None:
        first = self.token
        if self.position == 0 and self.accept("keyspace"):
            if not self.accept("literal"):
                raise self.unexpected("a string")
            return
        if first.kind == "param":
            if declarations:
                raise self.unexpected("a declaration", "params come before all declarations")
            params += self._params()
        elif self.accept("type"):
            name = self.name()
            declarations.append(tree.Alias(name.span, name.text, self.type(), first.doc))
        elif declarations or first.kind != ";":
            declarations.append(self._val())
        self._end_declaration()

    def _end_declaration(self) -> None:
        if not self.accept(";"):
            remedy = ""
            if self.depth > 0 and self.token.kind == "}":
                remedy = "a block ends with its value: `{ x := 1; x }`"
            raise self.unexpected("the end of the declaration", remedy)

    def _recover(self, started_at: int) -> None:
        """Skip to the next declaration that starts a line, after a syntax error."""
        self.depth = 0
        while self.token.kind != "end" and not (
            self.position > started_at
            and self.source.text[self.token.start - 1] == "\n"
            and (self._at_declaration() or self.token.kind == "param")
        ):
            self.advance()

    # Declarations

    def _params(self) -> list[tree.Param]:
        doc = self.expect("param").doc
        if not self.accept("("):
            return self._param_spec(doc)
        params: list[tree.Param] = []
        while not self.accept(")"):
            params += self._param_spec("")
            if self.token.kind != ")":
                self._end_declaration()
        return params

    def _param_spec(self, shared_doc: str) -> list[tree.Param]:
        """Parse params that share a type, as in `a, b int`, or one param with a default."""
        first = self.position
        names = self.names()
        # Every second token is a comma.
        docs = [token.doc for token in self.tokens[first : self.position : 2]]
        declared = self.type() if self.token.kind != "=" else None
        default = self.expression() if self.accept("=") else None
        if default and len(names) > 1:
            remedy = "declare each on a line of its own"
            raise CheckError("several params cannot share a default", remedy, names[1].span)
        return [
            tree.Param(name.span, name.text, declared, default, doc or shared_doc or docs[0])
            for name, doc in zip(names, docs, strict=True)
        ]

    def _at_declaration(self) -> bool:
        opening = self.token.kind, self.peek()
        is_named = opening in (("name", ":="), ("func", "name"), ("type", "name"))
        return is_named or self.token.kind in ("val", "@")

    def _val(self) -> tree.Val:
        doc = self.token.doc
        has_requires = self.token.kind == "@"
        args: list[tree.Val] = []
        while self.accept("@"):
            self.expect("requires")
            self.expect("(")
            args += self._args()
            self.accept(";")
        start = self.token.start
        pattern: tree.Pattern
        value: tree.Expr
        declared = None
        if self.accept("val"):
            pattern = self.pattern()
            declared = self.optional_type()
            self.expect("=")
            value = self.expression()
        elif self.accept("func"):
            pattern = self.name()
            value = self._function(start, "=")
        elif self.token.kind == "name":
            pattern = self.name()
            self.expect(
                ":=", f"declare it as `val {pattern.text} = ...` or `{pattern.text} := ...`"
            )
            value = self.expression()
        else:
            raise self.unexpected("a declaration", self._remedy_for_declaration())
        requires = tuple(args) if has_requires else None
        return tree.Val(self.since(start), pattern, declared, value, requires, doc)

    def _remedy_for_declaration(self) -> str:
        """Return the remedy for a token that cannot start a declaration."""
        if self.token.kind in _PRECEDENCE or self.token.kind == ".":
            return "to continue an expression, end the line before with the operator"
        return {
            "type": "types are declared at the top level only",
            "#": "comments start with `//`",
            "import": 'load a module with `val name = make("./name.rf")`',
        }.get(self.token.kind, "declarations start with `val`, `func`, `type` or `name :=`")

    def _args(self) -> tuple[tree.Val, ...]:
        """Parse the arguments of `exec`, `make` or `@requires`. `x` is short for `x := x`."""

        def argument() -> tree.Val:
            if self.token.kind == "name" and self.peek() in (",", ")", ";"):
                name = self.name()
                return tree.Val(name.span, name, None, name)
            return self._val()

        self.descend()
        self.accept(",")
        args = tuple(self.separated(argument, ")", allow_empty=True))
        self.depth -= 1
        return args

    # Expressions

    def expression(self, min_precedence: int = 1) -> tree.Expr:
        start = self.token.start
        first = self._operand()
        steps: list[tree.Step] = []
        while (level := _PRECEDENCE.get(self.token.kind, 0)) >= min_precedence:
            operator = self.advance().kind
            operand = self.expression(level + 1)
            steps.append(tree.Step(self.since(start), operator, operand))
        return tree.Chain(steps[-1].span, first, tuple(steps)) if steps else first

    def _operand(self) -> tree.Expr:
        start = self.token.start
        depth = self.depth
        self.descend()
        result: tree.Expr
        if self.token.kind in ("!", "-"):
            operator = self.advance().kind
            operand = self._operand()
            result = tree.Unary(self.since(start), operator, operand)
        else:
            result = self._primary()
            while self.token.kind in (".", "[", "("):
                self.descend()
                result = self._postfix(result, start)
        self.depth = depth
        return result

    def _postfix(self, target: tree.Expr, start: int) -> tree.Expr:
        if self.accept("."):
            field = self.name()
            return tree.Select(self.since(start), target, field)
        if self.accept("["):
            index = self.expression()
            self.expect("]")
            return tree.Index(self.since(start), target, index)
        self.expect("(")
        if self.token.kind == ")":
            raise self.unexpected("an argument", "every function takes at least one")
        args = self.separated(self.expression, ")")
        return tree.Call(self.since(start), target, tuple(args))

    def _primary(self) -> tree.Expr:
        token = self.token
        match token.kind:
            case "literal":
                return tree.Literal(self.span_of(self.advance()), token.value)
            case "name" | "file" | "dir":
                return tree.Name(self.span_of(self.advance()), token.value)
            case "int" | "float" if self.peek() == "(":
                callee = tree.Name(self.span_of(self.advance()), token.value)
                self.expect("(")
                operand = self.expression()
                self.expect(")")
                return tree.Call(self.since(token.start), callee, (operand,))
            case "(":
                self.advance()
                members = self.separated(self.expression, ")")
                span = self.since(token.start)
                return tree.Tuple(span, tuple(members)) if len(members) > 1 else members[0]
            case "{":
                return self._block_or_record()
            case "[":
                return self._list_or_map()
            case "#":
                tag = self.tag()
                payload = None
                if self.accept("("):
                    payload = self.expression()
                    self.close_payload()
                return tree.Variant(self.since(token.start), tag.text, payload)
            case "if":
                return self._if()
            case "switch":
                return self._switch()
            case "func":
                return self._function(self.advance().start, "=>")
            case "exec":
                return self._exec()
            case "make":
                return self._make()
        raise self.unexpected("an expression")

    def _block_or_record(self) -> tree.Expr:
        def field() -> tuple[tree.Name, tree.Expr]:
            name = self.name()
            return name, self.expression() if self.accept(":") else name

        start = self.expect("{").start
        if self._at_declaration():
            block = self._body()
            self.expect("}")
            return replace(block, span=self.since(start))
        fields = self.separated(field, "}")
        return tree.Record(self.since(start), tuple(fields))

    def _body(self) -> tree.Expr:
        """Parse any declarations, and then the expression that gives their block its value."""
        start = self.token.start
        declarations: list[tree.Val] = []
        while self._at_declaration():
            declarations.append(self._val())
            self._end_declaration()
        result = self.expression()
        if declarations:
            result = tree.Block(self.since(start), tuple(declarations), result)
        self.accept(";")
        return result

    def _list_or_map(self) -> tree.Expr:
        start = self.expect("[").start
        if self.accept(":"):
            self.expect("]")
            return tree.Map(self.since(start), (), ())
        self.accept(",")
        elements: list[tree.Expr] = []
        values: list[tree.Expr] = []
        while self.token.kind not in ("]", "..."):
            elements.append(self.expression())
            if len(elements) == 1 and self.accept("|"):
                return self._comprehension(start, elements[0])
            if values or (len(elements) == 1 and self.token.kind == ":"):
                self.expect(":")
                values.append(self.expression())
            if not self.accept(","):
                break
        spreads = self._spreads()
        if values:
            return tree.Map(self.since(start), tuple(zip(elements, values, strict=True)), spreads)
        return tree.List(self.since(start), tuple(elements), spreads)

    def _spreads(self) -> tuple[tree.Expr, ...]:
        spreads: list[tree.Expr] = []
        while self.accept("..."):
            spreads.append(self.expression())
            self.accept(";")
        if spreads:
            self.accept(",")
            self.expect("]", "spreads come last, with no commas between them: `[a, ...b ...c]`")
        else:
            self.close("]")
        return tuple(spreads)

    def _comprehension(self, start: int, element: tree.Expr) -> tree.Comprehension:
        def clause() -> tree.Generator | tree.Expr:
            self.descend()
            if self.accept("if"):
                return self.expression()
            pattern = self.pattern()
            self.expect("<-")
            return tree.Generator(pattern.span, pattern, self.expression())

        if self.token.kind == "if":
            raise self.unexpected("a generator", "the first clause is of the form `x <- xs`")
        clauses = self.separated(clause, "]")
        return tree.Comprehension(self.since(start), element, tuple(clauses))

    def _if(self) -> tree.If:
        def branch() -> tree.Expr:
            is_script = self.token.kind == "template"
            self.expect("{", '`{"` opens a script; write `{ "`' if is_script else "")
            body = self._body()
            self.expect("}")
            return body

        start = self.expect("if").start
        condition = self.expression()
        then = branch()
        self.expect("else", "every `if` needs an `else`")
        self.descend()
        otherwise = self._if() if self.token.kind == "if" else branch()
        return tree.If(self.since(start), condition, then, otherwise)

    def _switch(self) -> tree.Switch:
        start = self.expect("switch").start
        subject = self.expression()
        self.expect("{")
        cases: list[tuple[tree.Pattern, tree.Expr]] = []
        while not self.accept("}"):
            self.expect("case")
            pattern = self.pattern()
            self.expect(":")
            cases.append((pattern, self._body()))
        return tree.Switch(self.since(start), subject, tuple(cases))

    def _function(self, start: int, arrow: str) -> tree.Function:
        self.expect("(")
        if self.token.kind == ")":
            raise self.unexpected("a parameter", "a function takes at least one; or use `val`")
        params = self.fields(")")
        result = self.optional_type()
        self.expect(arrow, "write `func name(x int) = body`, or with no name `func(x int) => body`")
        body = self.expression()
        return tree.Function(self.since(start), params, result, body, is_literal=arrow == "=>")

    def _make(self) -> tree.Make:
        start = self.expect("make").start
        self.expect("(")
        path = self.token
        if path.kind != "literal" or not isinstance(path.value, bytes):
            raise self.unexpected("a string literal", "modules are loaded before anything runs")
        self.advance()
        if not self.accept(",") and self.token.kind != ")":
            raise self.unexpected("`,` or `)`")
        args = self._args()
        return tree.Make(self.since(start), decode_text(path.value), self.span_of(path), args)

    def _exec(self) -> tree.Exec:
        start = self.expect("exec").start
        self.expect("(")
        args = self._args()
        result = self.type()
        template = self.expect("template", 'a script opens with `{"` and closes with `"}`')
        parts = self._template(template.start + 2, template.end - 2)
        return tree.Exec(self.since(start), args, result, parts)

    def _template(self, start: int, end: int) -> tuple[bytes | tree.Expr, ...]:
        """Split a script into its literal text and the expressions in `{{...}}`."""
        text = self.source.text
        parts: list[bytes | tree.Expr] = []
        while (opening := text.find("{{", start, end)) >= 0:
            closing = text.find("}}", opening, end)
            if closing < 0:
                raise CheckError(
                    "this `{{` has no closing `}}`",
                    'a script ends at its first `"}`, so write `{{ "text" }}` with spaces',
                    Span(self.source, opening, opening + 2),
                )
            tokens = scan(text, opening + 2, closing, insert_semicolons=False)
            inner = _Parser(self.source, tokens, self.depth)
            parts += [encode_text(text[start:opening]), inner.expression()]
            if inner.token.kind != "end":
                raise inner.unexpected("`}}`")
            start = closing + 2
        return (*parts, encode_text(text[start:end]))
