"""The compiler from expressions to Python closures, each of which takes a frame.

Work on known values is done eagerly and in order. If a value that is needed is pending, `when` or
`branch` turns the rest of the step into a continuation.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter, not_
from typing import assert_never

from ...core.errors import RunError
from ..syntax import tree
from ..types.builtins import BUILTIN_RULES
from ..types.model import Type
from ..types.modules import Loaded, Module
from . import operators, patterns
from .builtins import (
    BUILTINS,
    BuiltinCall,
    Notify,
    concatenate,
    guess_join,
    join_lists,
    possible_elements,
)
from .casts import checked
from .delayed import (
    Continuation,
    Delayed,
    Pending,
    Unknown,
    branch,
    fingerprint,
    needing,
    one_value,
    when,
)
from .equality import equal
from .forcing import deep, with_digests
from .frames import Code, Frame, FrameLayout
from .scripts import Template
from .values import Function, Origin, Site, Value, Variant, elements_of

ORIGIN = "$origin"
"""The name of the slot that holds the module's `Origin`. No program can write this name."""

_MAX_CALLS_ALIKE = 16
"""Freezing tells apart at most this many calls whose arguments differ only in their guards."""

Instantiate = Callable[[Loaded, dict[str, Value], Origin], Value]
_Step = Callable[[Value, Frame], Value]


class Compiler:
    """The compiler for one module. `memoise` is set while freezing."""

    def __init__(
        self, module: Module, label: str, instantiate: Instantiate, notify: Notify, memoise: bool
    ) -> None:
        self._module = module
        self._label = label
        self._instantiate = instantiate
        self._notify = notify
        self._memoise = memoise
        self.mentions: list[set[str]] = []
        """The top-level names that each top-level declaration uses."""

    def site(self, node: tree.Node) -> Site:
        is_control_flow = isinstance(node, tree.If | tree.Switch) or (
            isinstance(node, tree.Step) and node.operator in ("&&", "||", "~>")
        )
        return Site(node.span.as_written, self._label, leads_to_execs=is_control_flow)

    # Declarations

    def declarations(
        self, nodes: Sequence[tree.Val], layout: FrameLayout, *, are_top_level: bool = False
    ) -> Callable[[Frame], Frame]:
        """Return code that extends a frame with the values that the declarations bind."""
        codes = []
        for node in nodes:
            outer = self._label
            if first := next(iter(tree.bound_names(node.pattern)), None):
                self._label += f".{first.text}"
            layout.read = set()
            code = self._bindings(node, layout)
            if are_top_level:
                self.mentions.append(layout.read.copy())
            if are_top_level and self._memoise:
                code = partial(_with_terms, code, layout.reader(ORIGIN))
            codes.append(code)
            self._label = outer
            layout.add_pattern(node.pattern)

        def declare(frame: Frame) -> Frame:
            for code in codes:
                frame += code(frame)
            return frame

        return declare

    def _bindings(self, node: tree.Val, layout: FrameLayout) -> Code:
        """Return code for the list of values that one declaration binds."""
        site = self.site(node)
        pattern = node.pattern
        value = self.compile(node.value, layout)
        if node.type and (cast := self._module.types.get(node.type)):
            value = partial(_cast, self.site(node.value), value, cast)
        if node.requires is None:
            return lambda frame: patterns.bind(site, pattern, value(frame))
        requires = self._arguments(node.requires, layout)
        type = self._module.types[node]

        def required(frame: Frame) -> Value:
            if requires(frame).get("wide") is True:
                self._notify(f"{site.span}: warning: `wide` does nothing")
            return patterns.bind(site, pattern, deep(site, value(frame), type))

        return required

    def _arguments(self, nodes: Sequence[tree.Val], layout: FrameLayout) -> Code:
        """Return code for a dict of arguments, none of which can see the others."""
        names = [name.text for node in nodes for name in tree.bound_names(node.pattern)]
        codes = [self._bindings(node, layout) for node in nodes]
        return lambda frame: dict(zip(names, [v for c in codes for v in c(frame)], strict=True))

    # Expressions

    def compile(self, node: tree.Expr, layout: FrameLayout) -> Code:
        site = self.site(node)
        match node:
            case tree.Name():
                return layout.reader(node.text)
            case tree.Literal():
                constant = node.value
                return lambda _: constant
            case tree.Call():
                return self._call(node, layout)
            case tree.Chain():
                return self._chain(node, layout)
            case tree.Select():
                target = self.compile(node.target, layout)
                field = itemgetter(node.field.text)
                selection = f".{node.field.text}"
                return lambda frame: when(site, (target(frame),), field, None, selection)
            case tree.Index():
                target = self.compile(node.target, layout)
                key = self.compile(node.index, layout)
                return lambda frame: operators.index(site, target(frame), key(frame))
            case tree.Unary():
                operand = self.compile(node.operand, layout)
                apply = operators.UNARY[node.operator]
                return lambda frame: when(site, (operand(frame),), apply, None, node.operator)
            case tree.Tuple():
                members = self._each(node.members, layout)
                return lambda frame: tuple(members(frame))
            case tree.Record():
                fields = [(name.text, self.compile(value, layout)) for name, value in node.fields]
                return lambda frame: {name: value(frame) for name, value in fields}
            case tree.Variant():
                tag = node.tag
                payload = self._each([node.payload] if node.payload else [], layout)
                return lambda frame: Variant(tag, *payload(frame))
            case tree.List():
                return self._list(node, layout)
            case tree.Map():
                return self._map(node, layout)
            case tree.Comprehension():
                return self._clauses(node, 0, layout)
            case tree.Block():
                inner = FrameLayout(layout)
                declare = self.declarations(node.declarations, inner)
                result = self.compile(node.result, inner)
                return lambda frame: result(declare([frame]))
            case tree.If():
                test = self.compile(node.condition, layout)
                otherwise = self.compile(node.otherwise, layout)
                then = self.compile(node.then, layout)
                return lambda frame: branch(
                    site, test(frame), lambda holds: then(frame) if holds else otherwise(frame)
                )
            case tree.Switch():
                return self._switch(node, layout)
            case tree.Function():
                return self._function(node, layout)
            case tree.Exec():
                return self._exec(node, layout)
            case tree.Make():
                loaded = self._module.imports[node.path]
                args = self._arguments(node.args, layout)
                origin = layout.reader(ORIGIN)
                return lambda frame: self._instantiate(loaded, args(frame), origin(frame))
            case _:
                assert_never(node)

    def _each(
        self, nodes: Sequence[tree.Expr], layout: FrameLayout
    ) -> Callable[[Frame], list[Value]]:
        """Return code for the list of these expressions' values."""
        codes = [self.compile(node, layout) for node in nodes]
        return lambda frame: [code(frame) for code in codes]

    def _chain(self, node: tree.Chain, layout: FrameLayout) -> Code:
        first = self.compile(node.first, layout)
        steps = [self._step(step, layout) for step in node.steps]

        def chain(frame: Frame) -> Value:
            value = first(frame)
            for step in steps:
                value = step(value, frame)
            return value

        return chain

    def _step(self, node: tree.Step, layout: FrameLayout) -> _Step:
        """Return code that applies one binary operator to the value on its left."""
        site = self.site(node)
        right = self.compile(node.operand, layout)
        if apply := operators.BINARY.get(node.operator):
            guess = partial(guess_join, site) if node.operator == "+" else None
            return lambda left, frame: when(site, (left, right(frame)), apply, guess, node.operator)
        if node.operator in ("&&", "||") and self._memoise:
            right = partial(_decided, site, right)
        if node.operator == "&&":
            return lambda left, frame: branch(site, left, lambda holds: holds and right(frame))
        if node.operator == "||":
            return lambda left, frame: branch(site, left, lambda holds: holds or right(frame))
        type = self._module.types[node]
        if node.operator == "==":
            return lambda left, frame: equal(site, left, right(frame), type)
        if node.operator == "!=":
            return lambda left, frame: when(
                site, (equal(site, left, right(frame), type),), not_, None, "!"
            )

        origin = layout.reader(ORIGIN)

        def sequence(left: Value, frame: Frame) -> Value:
            """Apply `~>`, which gives its right operand once all of its left one is known."""
            result = right(frame)
            barriers = origin(frame).barriers
            # In a loop, the left operand is often the same long list, so it is forced only once.
            last = barriers.get(node)
            if last is None or last[0] is not left:
                last = barriers[node] = left, deep(site, left, type)
            waiting = when(site, (last[1],), lambda _: result, lambda _: result)
            if isinstance(waiting, Continuation) and waiting is not result:
                waiting.sequel = result
            return waiting

        return sequence

    def _call(self, node: tree.Call, layout: FrameLayout) -> Code:
        site = self.site(node)
        if node in self._module.builtin_calls:
            name, type = self._module.builtin_calls[node]
            call = BuiltinCall(site, type, self._notify)
            builtin = BUILTINS[name]
            arity, _ = BUILTIN_RULES[name]
            used = self._each(node.args[:arity], layout)
            return lambda frame: builtin(call, *used(frame))
        callee = self.compile(node.callee, layout)
        args = self._each(node.args, layout)
        if generic := self._module.generic_calls.get(node):
            given = args
            args = lambda frame: [*given(frame), generic]  # noqa: E731

        def invoke(frame: Frame) -> Value:
            function = callee(frame)
            if not isinstance(function, Pending):
                return function.call(site, args(frame))
            return when(
                site,
                (function,),
                lambda known: known.call(site, args(frame)),
                lambda _: Unknown(parts=args(frame)),
            )

        return invoke

    def _function(self, node: tree.Function, layout: FrameLayout) -> Code:
        body = self.compile(node.body, FrameLayout(layout, [param.name for param in node.params]))
        arity = len(node.params)
        if self._memoise:
            return lambda frame: Function(arity, _memoised(lambda args: body([frame, *args])))
        return lambda frame: Function(arity, lambda _, args: body([frame, *args]))

    def _list(self, node: tree.List, layout: FrameLayout) -> Code:
        elements = self._each(node.elements, layout)
        if not node.spreads:
            return elements
        site = self.site(node)
        spreads = self._each(node.spreads, layout)
        guess = partial(guess_join, site)
        return lambda frame: when(site, [elements(frame), *spreads(frame)], concatenate, guess)

    def _map(self, node: tree.Map, layout: FrameLayout) -> Code:
        site = self.site(node)
        spreads = self._each(node.spreads, layout)
        keys = self._each([key for key, _ in node.entries], layout)
        values = self._each([value for _, value in node.entries], layout)

        def build(frame: Frame) -> Value:
            def pair(*known: Value) -> Value:
                return with_digests(
                    site, known, lambda: dict(zip(known, values(frame), strict=True))
                )

            result = when(site, keys(frame), pair, lambda *_: Unknown(parts=values(frame)))
            for spread in spreads(frame):
                result = when(site, (spread, result), operators.add)
            return result

        return build

    def _clauses(self, node: tree.Comprehension, position: int, layout: FrameLayout) -> Code:
        """Return code for the list that a comprehension yields, from the clause at
        `position` on.
        """
        if position == len(node.clauses):
            element = self.compile(node.element, layout)
            return lambda frame: [element(frame)]
        clause = node.clauses[position]
        site = Site(clause.span, self._label, leads_to_execs=True)
        if not isinstance(clause, tree.Generator):
            test = self.compile(clause, layout)
            kept = self._clauses(node, position + 1, layout)
            return lambda frame: branch(site, test(frame), lambda ok: kept(frame) if ok else [])
        source = self.compile(clause.source, layout)
        pattern = clause.pattern
        rest = self._clauses(node, position + 1, FrameLayout(layout).add_pattern(pattern))

        def generate(frame: Frame) -> Value:
            def each(elements: Sequence[Value]) -> list[Value]:
                return [rest([frame, *patterns.bind(site, pattern, e)]) for e in elements]

            def guess(anything: Unknown) -> Unknown:
                lists = []
                for element in possible_elements(site, anything):
                    # The list may never hold this element, so its errors prove nothing.
                    with suppress(RunError):
                        lists += each((element,))
                found = [element for one in lists for element in possible_elements(site, one)]
                return Unknown(needs=lists, elements=found)

            def over(known: Value) -> Value:
                return join_lists(site, each(elements_of(known)))

            return when(site, (source(frame),), over, guess)

        return generate

    def _switch(self, node: tree.Switch, layout: FrameLayout) -> Code:
        site = self.site(node)
        subject = self.compile(node.subject, layout)
        cases = [
            (pattern, self.compile(body, FrameLayout(layout).add_pattern(pattern)))
            for pattern, body in node.cases
        ]

        def choose(frame: Frame, value: Value, position: int) -> Value:
            while (bound := patterns.match(site, cases[position][0], value)) is False:
                position += 1

            def proceed(bound: Value) -> Value:
                if bound is not False:
                    return cases[position][1]([frame, *bound])
                return choose(frame, value, position + 1)

            return when(site, (bound,), proceed)

        # The cases cover every value, so only a guess while freezing can reach this one.
        cases.append((tree.Wildcard(node.span), lambda _: Unknown(is_open=False)))
        return lambda frame: choose(frame, subject(frame), 0)

    def _exec(self, node: tree.Exec, layout: FrameLayout) -> Code:
        template = Template(self.site(node), node, self._module.types)
        origin = layout.reader(ORIGIN)
        options = self._arguments(node.args, layout)
        values = self._each(template.expressions, layout)
        return lambda frame: template.evaluate(origin(frame), options(frame), values(frame))


def _cast(site: Site, value: Code, type: Type, frame: Frame) -> Value:
    return checked(site, value(frame), type)


def _decided(site: Site, condition: Code, frame: Frame) -> Value:
    """Split an open condition into its two outcomes, which keep their guards when merged."""
    return branch(site, condition(frame), bool)


def _with_terms(bindings: Code, origin: Code, frame: Frame) -> list[Value]:
    """Give a term to each unknown at the top of the entry point, which is evaluated only once."""

    def with_term(value: Value) -> Value:
        if isinstance(value, Delayed):
            return Continuation(value.site, (value,), with_term)
        return one_value(value) if isinstance(value, Unknown) and not value.term else value

    values: list[Value] = bindings(frame)
    return values if origin(frame).importer else list(map(with_term, values))


def _memoised(body: Callable[[Sequence[Value]], Value]) -> Callable[[Site, Sequence[Value]], Value]:
    """Cache a function's calls while freezing.

    Exploring both sides of every condition would otherwise take exponential time.
    """
    calls: dict[Hashable, dict[Hashable, tuple[Sequence[Value], Value]]] = {}

    def call(_: Site, args: Sequence[Value]) -> Value:
        alike = calls.setdefault(tuple(map(fingerprint, args)), {})
        passed = args
        if _facts_of(args) not in alike and len(alike) >= _MAX_CALLS_ALIKE:
            passed = list(map(_without_facts, args))
        key = _facts_of(passed)
        if key not in alike:
            alike[key] = passed, body(passed)
            return alike[key][1]
        # These unknowns may depend on other values than those of the first call did.
        return needing(args, alike[key][1])

    return call


def _facts_of(args: Sequence[Value]) -> Hashable:
    return tuple((a.term, a.guard, *a.guards) for a in args if isinstance(a, Unknown))


def _without_facts(value: Value) -> Value:
    if not isinstance(value, Unknown):
        return value
    return Unknown(value.options, needs=(value,), elements=value.elements, is_open=value.is_open)
