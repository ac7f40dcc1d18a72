"""The type checker. It reports the first error of each top-level declaration."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import assert_never

from msgspec.structs import replace

from ...core.diagnostics import Diagnostic, SourceText, choose_from, counted
from ...core.errors import CheckError, DataspaceError
from ..syntax import tree
from ..syntax.parser import MAX_ERRORS, parse
from . import rules
from .builtins import BUILTIN_RULES, builtin_type
from .coverage import check_coverage
from .generics import GENERIC_RULES
from .model import (
    BOOL,
    BOTTOM,
    FLOAT,
    INT,
    STRING,
    TOP,
    FuncType,
    ListType,
    MapType,
    ModuleType,
    RecordType,
    SumType,
    TupleType,
    Type,
    kind_of,
)
from .modules import FrozenInputs, Importer, Interface, Loaded, Module, Param, abbreviate
from .scopes import AlreadyReported, Scopes, require_distinct
from .subtyping import is_subtype

MAX_PARAMETERS = 128
_MESSAGE_WIDTH = 1000

_LITERAL_TYPES: dict[type, Type] = {bool: BOOL, int: INT, float: FLOAT, bytes: STRING}


def check(source: SourceText, importer: Importer, frozen: FrozenInputs | None = None) -> Module:
    """Parse and type-check a module. Raise CheckError if it or an import has errors."""
    syntax = parse(source)
    checker = _Checker(importer)
    interface = checker.module(syntax)
    if checker.errors:
        raise CheckError.of(list(dict.fromkeys(checker.errors))[:MAX_ERRORS])
    return Module(
        syntax=syntax,
        interface=interface,
        imports=checker.imports,
        types=checker.types,
        builtin_calls=checker.builtin_calls,
        generic_calls=checker.generic_calls,
        warnings=tuple(checker.scopes.warnings),
        frozen=frozen,
    )


def _clipped(diagnostic: Diagnostic) -> Diagnostic:
    """Shorten a diagnostic's text, since a type can take many screens to print."""
    cause, remedy = (abbreviate(t, _MESSAGE_WIDTH) for t in (diagnostic.cause, diagnostic.remedy))
    return replace(diagnostic, cause=cause, remedy=remedy)


class _Checker:
    def __init__(self, importer: Importer) -> None:
        self.importer = importer
        self.scopes = Scopes()
        self.errors: list[Diagnostic] = []
        self.imports: dict[str, Loaded] = {}
        self.types: dict[tree.Node, Type] = {}
        self.builtin_calls: dict[tree.Call, tuple[str, FuncType]] = {}
        self.generic_calls: dict[tree.Call, FuncType] = {}

    # Declarations

    def module(self, syntax: tree.Module) -> Interface:
        interface = Interface(ModuleType({}), doc=syntax.doc)
        with self.scopes.nested():
            for node in (*syntax.params, *syntax.declarations):
                if len(self.errors) >= MAX_ERRORS:
                    break
                with self._recovering(node):
                    if isinstance(node, tree.Param):
                        self._param(node, interface)
                    elif isinstance(node, tree.Alias):
                        self._alias(node, interface)
                    else:
                        self._top_level_val(node, interface)
        return interface

    @contextmanager
    def _recovering(self, node: tree.Param | tree.Alias | tree.Val) -> Iterator[None]:
        """Record an error in a declaration, and mark the names that it binds as failed."""
        try:
            yield
        except (CheckError, AlreadyReported) as error:
            if isinstance(error, CheckError):
                self.errors += map(_clipped, error.diagnostics)
            if isinstance(node, tree.Alias):
                self.scopes.aliases[node.name] = None
            elif isinstance(node, tree.Param):
                self.scopes.bind(node.name, None)
            else:
                for name in tree.bound_names(node.pattern):
                    self.scopes.bind(name.text, None)

    def _param(self, node: tree.Param, interface: Interface) -> None:
        if node.name in interface.params:
            cause = f"the param `{node.name}` is declared twice"
            raise CheckError(cause, "rename or remove one", node.span)
        if node.default:
            type = self._ascribed(node.type, node.default, f"the default of `{node.name}`")
        else:
            assert node.type, "the grammar demands a type or a default"
            type = self.scopes.resolve(node.type)
        self.scopes.bind(node.name, type)
        param = Param(type, doc=node.doc)
        interface.params[node.name] = (
            param.with_default(node.default.span.text) if node.default else param
        )

    def _alias(self, node: tree.Alias, interface: Interface) -> None:
        type = self.scopes.resolve(node.type)
        self.scopes.aliases[node.name] = type
        if tree.is_exported(node.name):
            interface.exports.aliases[node.name] = type
            interface.alias_docs[node.name] = node.doc

    def _top_level_val(self, node: tree.Val, interface: Interface) -> None:
        for name, type in self._bindings(node):
            exported = tree.is_exported(name.text)
            self.scopes.bind(name.text, type, None if exported else name.span)
            if exported:
                interface.exports.fields[name.text] = type
                interface.value_docs[name.text] = node.doc

    def _bindings(self, node: tree.Val) -> list[tuple[tree.Name, Type]]:
        """Check a declaration, and return the names that it binds with their types."""
        if node.requires is not None:
            self._options(node.requires, rules.REQUIRES_PARAMS, "`@requires`")
        what = f"`{node.pattern.text}`" if isinstance(node.pattern, tree.Name) else "this value"
        type = self.types[node] = self._ascribed(node.type, node.value, what)
        return list(rules.pattern_bindings(node.pattern, type))

    def _ascribed(self, written: tree.TypeExpr | None, value: tree.Expr, what: str) -> Type:
        """Check a value against its written type, if any, and return the type that it then has."""
        declared = self.scopes.resolve(written) if written else None
        found = self.infer(value)
        if written and declared and rules.is_cast(found, declared):
            self.types[written] = declared
        elif declared:
            rules.require(found, declared, value.span, what)
        return declared or found

    def _bind(self, bindings: list[tuple[tree.Name, Type]]) -> None:
        for name, type in bindings:
            self.scopes.bind(name.text, type, name.span)

    def _options(
        self, args: tuple[tree.Val, ...], known: Mapping[str, tuple[Type, ...]], owner: str
    ) -> set[str]:
        """Check the arguments of an exec or `@requires`, and return their names."""
        given = set()
        for arg in args:
            if not isinstance(arg.pattern, tree.Name):
                cause = f"the parameters of {owner} cannot be patterns"
                raise CheckError(cause, "write `name := value`", arg.pattern.span)
            name = arg.pattern.text
            if name not in known:
                remedy = choose_from(name, known, "parameters")
                raise CheckError(f"{owner} has no parameter `{name}`", remedy, arg.pattern.span)
            [(_, found)] = self._bindings(arg)
            kinds = tuple(map(kind_of, known[name]))
            rules.require_kind(found, kinds, arg.value.span, f"`{name}`")
            rules.require(found, known[name][kinds.index(kind_of(found))], arg.span, f"`{name}`")
            if found == ListType(BOTTOM):
                raise CheckError(f"`{name}` cannot be `[]`", "leave it out", arg.value.span)
            given.add(name)
        return given

    # Expressions

    def infer(self, node: tree.Expr) -> Type:
        return self.scopes.bounded(self._infer(node), node.span)

    def _infer(self, node: tree.Expr) -> Type:
        match node:
            case tree.Name():
                return self.scopes.look_up(node)
            case tree.Literal():
                return _LITERAL_TYPES[type(node.value)]
            case tree.Call():
                return self._call(node)
            case tree.Chain():
                return self._chain(node)
            case tree.Select():
                self._refuse_unloaded_system_module(node.target)
                return rules.field_type(self.infer(node.target), node.field)
            case tree.Index():
                return rules.index_type(node, self.infer(node.target), self.infer(node.index))
            case tree.Unary():
                kinds = ("bool",) if node.operator == "!" else ("int", "float")
                what = f"the operand of `{node.operator}`"
                return rules.require_kind(self.infer(node.operand), kinds, node.span, what)
            case tree.Tuple():
                return TupleType(tuple([self.infer(member) for member in node.members]))
            case tree.Record():
                require_distinct(((name.text, name.span) for name, _ in node.fields), "field")
                return RecordType({name.text: self.infer(value) for name, value in node.fields})
            case tree.Variant():
                return SumType({node.tag: self.infer(node.payload) if node.payload else None})
            case tree.List():
                return self._list(node)
            case tree.Map():
                return self._map(node)
            case tree.Comprehension():
                return self._comprehension(node)
            case tree.Block():
                with self.scopes.nested():
                    for declaration in node.declarations:
                        self._bind(self._bindings(declaration))
                    return self.infer(node.result)
            case tree.If():
                self._condition(node.condition)
                return self._common((node.then, node.otherwise), "the branches")
            case tree.Switch():
                return self._switch(node)
            case tree.Function():
                return self._function(node)
            case tree.Exec():
                return self._exec(node)
            case tree.Make():
                return self._make(node)
            case _:
                assert_never(node)

    def _refuse_unloaded_system_module(self, node: tree.Expr) -> None:
        """Explain how to load a system module, if the node uses one by name without `make`."""
        if isinstance(node, tree.Name) and not self.scopes.is_bound(node.text):
            try:
                self.importer(f"$/{node.text}")
            except DataspaceError:
                return  # It is no system module, so the ordinary error for a name will do.
            remedy = f'load it first: `val {node.text} = make("$/{node.text}")`'
            raise CheckError(f"`{node.text}` is not defined", remedy, node.span)

    def _common(self, nodes: tuple[tree.Expr, ...], what: str) -> Type:
        return rules.common_type([(self.infer(node), node.span) for node in nodes], what)

    def _condition(self, node: tree.Expr) -> None:
        rules.require_kind(self.infer(node), ("bool",), node.span, "a condition")

    def _chain(self, node: tree.Chain) -> Type:
        left = self.infer(node.first)
        for step in node.steps:
            right = self.infer(step.operand)
            if step.operator == "~>":
                self.types[step] = left
                left = right
            elif step.operator in ("==", "!="):
                self.types[step] = rules.comparison_type(step, left, right)
                left = BOOL
            else:
                left = rules.operation_type(step, left, right)
        return left

    def _call(self, node: tree.Call) -> Type:
        name = node.callee.text if isinstance(node.callee, tree.Name) else ""
        if name in BUILTIN_RULES and not self.scopes.is_bound(name):
            args = [self.infer(arg) for arg in node.args]
            result = builtin_type(name, node, args)
            self.builtin_calls[node] = name, FuncType(tuple(args), result)
            return result
        callee = self.infer(node.callee)
        shown = f"`{abbreviate(node.callee.span.text, 40)}`"
        if not isinstance(callee, FuncType):
            raise CheckError(f"{shown} is {callee}, not a function", span=node.callee.span)
        if len(node.args) != len(callee.params):
            cause = f"{shown} takes {counted(len(callee.params), 'argument')}, not {len(node.args)}"
            raise CheckError(cause, f"its type is {callee}", node.span)
        if callee.generic:
            given = self.infer(node.args[0])
            result = GENERIC_RULES[callee.generic](given, node.args[0].span)
            self.generic_calls[node] = FuncType((given,), result)
            return result
        for index, (arg, wanted) in enumerate(zip(node.args, callee.params, strict=True)):
            which = f"`{callee.names[index]}`" if callee.names else index + 1
            rules.require(self.infer(arg), wanted, arg.span, f"argument {which} of {shown}")
        return callee.result

    def _list(self, node: tree.List) -> Type:
        parts = [(ListType(self._common(node.elements, "the elements")), node.span)]
        spreads = [(self.infer(spread), spread.span) for spread in node.spreads]
        return rules.common_type([*parts, *spreads], "a list and its spreads")

    def _map(self, node: tree.Map) -> Type:
        if not node.entries:
            return MapType(TOP, BOTTOM)
        keys, values = zip(*node.entries, strict=True)
        key = rules.require_key(self._common(keys, "the keys"), keys[0].span)
        result: Type = MapType(key, self._common(values, "the values"))
        for spread in node.spreads:
            found = rules.require_kind(self.infer(spread), ("map",), spread.span, "this spread")
            parts = [(found, spread.span), (result, spread.span)]
            result = rules.common_type(parts, "a map and its spreads")
        return result

    def _comprehension(self, node: tree.Comprehension) -> Type:
        with ExitStack() as scopes:
            for clause in node.clauses:
                if isinstance(clause, tree.Generator):
                    element = rules.element_type(self.infer(clause.source), clause.source.span)
                    scopes.enter_context(self.scopes.nested())
                    self._bind(list(rules.pattern_bindings(clause.pattern, element)))
                else:
                    self._condition(clause)
            return ListType(self.infer(node.element))

    def _switch(self, node: tree.Switch) -> Type:
        subject = self.infer(node.subject)
        bodies = []
        for pattern, body in node.cases:
            with self.scopes.nested():
                self._bind(list(rules.pattern_bindings(pattern, subject)))
                bodies.append((self.infer(body), body.span))
        check_coverage(node, subject)
        return rules.common_type(bodies, "the cases")

    def _function(self, node: tree.Function) -> Type:
        if len(node.params) > MAX_PARAMETERS:
            cause = f"a function may have at most {MAX_PARAMETERS} parameters"
            raise CheckError(cause, "pass a record", node.span)
        params, names = self.scopes.resolve_members(node.params)
        declared = self.scopes.resolve(node.result) if node.result else None
        with self.scopes.nested():
            for name, type in zip(names, params, strict=True):
                self.scopes.bind(name, type)
            inferred = FuncType(params, self.infer(node.body), names)
        if declared is None:
            return inferred
        # In Reflow, the type before `=>` is that of the whole function.
        if node.is_literal and is_subtype(inferred, declared):
            return declared
        result = node.body.result if isinstance(node.body, tree.Block) else node.body
        rules.require(inferred.result, declared, result.span, "the result")
        return FuncType(params, declared, names)

    def _exec(self, node: tree.Exec) -> Type:
        given = self._options(node.args, rules.EXEC_PARAMS, "an exec")
        if "image" not in given:
            remedy = 'add `image := "debian:12"`, or `image := "host"` for no container'
            raise CheckError("an exec needs an `image`", remedy, node.span)
        result = self.types[node] = self.scopes.resolve(node.result)
        if (outputs := rules.exec_outputs(result)) is None:
            remedy = "write `(out file)`, or `(bam file, logs dir)`"
            cause = f"an exec's outputs must be named files or dirs, not {result}"
            raise CheckError(cause, remedy, node.result.span)
        require_distinct(((label, node.result.span) for label, _ in outputs), "output")
        labels = dict(outputs)
        rules.check_workspace(node, given, labels)
        for part in node.template:
            if isinstance(part, bytes) or (isinstance(part, tree.Name) and part.text in labels):
                continue
            if isinstance(part, tree.Name):
                type = self.scopes.look_up(part, also_known=labels)
            else:
                type = self.infer(part)
            rules.require_interpolable(type, part.span)
            self.types[part] = type
        return result

    def _make(self, node: tree.Make) -> Type:
        interface = self._import(node).interface
        given = set()
        for arg in node.args:
            for name, type in self._bindings(arg):
                if name.text not in interface.params:
                    remedy = choose_from(name.text, interface.params, "params")
                    raise CheckError(f"{node.path} has no param `{name.text}`", remedy, name.span)
                wanted = interface.params[name.text].type
                rules.require(type, wanted, arg.value.span, f"the param `{name.text}`")
                given.add(name.text)
        required = {name for name, param in interface.params.items() if param.default is None}
        if missing := sorted(required - given):
            cause = f"{node.path} needs a value for {', '.join(f'`{name}`' for name in missing)}"
            raise CheckError(cause, f"add `{missing[0]} := ...` after the path", node.span)
        return interface.exports

    def _import(self, node: tree.Make) -> Loaded:
        if node.path not in self.imports:
            try:
                self.imports[node.path] = self.importer(node.path)
            except DataspaceError as error:
                if error.diagnostics[0].span is None:
                    raise CheckError.of(error.at(node.path_span).diagnostics) from None
                here = Diagnostic(
                    f"{node.path} has errors", span=node.path_span, is_import_note=True
                )
                # A note for each import in a long chain could crowd out the real errors.
                causes = [d for d in error.diagnostics if not d.is_import_note]
                raise CheckError.of([here, *causes]) from None
        return self.imports[node.path]
