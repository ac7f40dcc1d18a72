"""Instantiating modules."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from posixpath import basename, splitext

from msgspec import Struct

from ...core.errors import DeniedError, RunError
from ..numbers import format_float
from ..syntax import tree
from ..types.builtins import SIZES
from ..types.model import kind_of
from ..types.modules import Loaded, Module, SystemModule
from .builtins import Notify, importer
from .casts import checked
from .delayed import Unknown, VersionInstance, current_instance, one_value, when
from .expressions import ORIGIN, Compiler
from .frames import Frame, FrameLayout
from .permissions import Permissions
from .trust_boundaries import (
    from_other_name,
    has_kind,
    to_other_name,
    with_default_splitting,
    with_default_text,
)
from .values import Bound, Origin, Site, Value

_Arguments = Callable[[str, Callable[[], Value]], Value]
"""Gives a param's value, from its name and a function that evaluates its default."""
Defaults = Callable[[Mapping[str, Value]], dict[str, Value]]
"""From the values of some params to what each would have been, had only the others been given."""
Serve = Callable[[Loaded, Origin, Defaults, dict[str, Value]], dict[str, Value]]
"""Stands between an instance of a published version and its callers. It is given the exports, and
returns those that callers see."""


class _Compiled(Struct, frozen=True):
    bind_params: Callable[[Origin, _Arguments], Frame]
    exports: Callable[[Frame], dict[str, Value]]
    mentions: list[set[str]]


class Interpreter:
    """Does all of a module's immediate work, and returns its exports. Their flow nodes are inert
    until an engine demands them."""

    def __init__(
        self,
        notify: Notify,
        *,
        memoise: bool = False,
        serve: Serve | None = None,
        permissions: Permissions | None = None,
    ) -> None:
        self._serve = serve
        self._permissions = permissions
        self._notify = notify
        self._memoise = memoise
        self._compiled: dict[Module, _Compiled] = {}
        self._shared: dict[Hashable, dict[str, Value]] = {}

    def run(self, loaded: Loaded, args: Mapping[str, Value]) -> dict[str, Value]:
        self._shared = {}
        return self._instantiate(loaded, args, None)

    def explore(self, loaded: Loaded, args: Mapping[str, Value]) -> dict[str, Value]:
        """Like `run`, but each param may have its value or any other."""
        self._shared = {}
        return self._instantiate(loaded, args, None, is_open=True)

    def _make(self, loaded: Loaded, args: Mapping[str, Value], made_by: Origin) -> dict[str, Value]:
        """Paths to a version multiply with each layer of imports, so they share one instance
        wherever nothing that it could inherit tells them apart."""
        frozen = loaded.module.frozen if isinstance(loaded.module, Module) else None
        if args or not (loaded.version and frozen and frozen.is_closed):
            return self._import(loaded, args, made_by)
        chain = made_by.permissions.chain if made_by.permissions else ()
        grants = tuple((holder.grants, holder.depth) for holder in chain)
        if (key := (loaded.version, loaded.bundle, made_by.depth, grants)) not in self._shared:
            self._shared[key] = self._import(loaded, args, made_by)
        return self._shared[key]

    def _import(
        self, loaded: Loaded, args: Mapping[str, Value], made_by: Origin
    ) -> dict[str, Value]:
        """Instantiate an import. If it is a published name, its strings are untrusted text here."""
        # Freezing runs no script, and it memoises calls by the identity of their arguments.
        if self._memoise or not loaded.version:
            return self._instantiate(loaded, args, made_by)
        interface = loaded.interface
        args = {name: to_other_name(arg, interface.params[name].type) for name, arg in args.items()}
        return dict(from_other_name(self._instantiate(loaded, args, made_by), interface.exports))

    def _instantiate(
        self,
        loaded: Loaded,
        args: Mapping[str, Value],
        made_by: Origin | None,
        *,
        is_open: bool = False,
    ) -> dict[str, Value]:
        module = loaded.module
        if isinstance(module, SystemModule):
            maker = made_by or Origin(None)
            return {n: v.to(maker) if isinstance(v, Bound) else v for n, v in module.values.items()}
        # A version with no exec has no record of its results, so only this keeps them as served.
        rounds_defaults = bool(loaded.bundle and module.frozen and module.frozen.is_first_format)

        passed = dict(args)

        def marked(
            name: str, value: Value, defaults: list[Callable[[], Value]]
        ) -> tuple[Value, Value]:
            """Return the value as keys see it, and as the module does. They differ in splitting."""
            type, found = module.interface.params[name].type, []
            for default in defaults if has_kind(type, "string") else ():
                with suppress(RunError, DeniedError):
                    found.append(default())
            value = with_default_text(value, type, found)
            return value, with_default_splitting(value, type, found)

        def default_of(name: str, evaluate: Callable[[], Value]) -> Value:
            if name in loaded.defaults:
                if permissions:
                    permissions.require_sources(loaded.defaults[name])
                return marked(name, loaded.defaults[name], [evaluate])[1]
            if rounds_defaults and kind_of(module.interface.params[name].type) == "float":
                return when(Site(), (evaluate(),), lambda number: float(format_float(number)))
            return evaluate()

        def defaults_of(name: str, evaluate: Callable[[], Value]) -> list[Callable[[], Value]]:
            frozen = [partial(default_of, name, evaluate)] if name in loaded.defaults else []
            return [*frozen, evaluate]

        def argument(name: str, default: Callable[[], Value]) -> Value:
            if name in args:
                passed[name], value = marked(name, args[name], defaults_of(name, default))
            else:
                try:
                    value = default_of(name, default)
                except RunError:
                    if not is_open:
                        raise
                    # A default that fails is one way to make a param required.
                    value = Unknown()
            if made_by is None or name not in args:  # The checker has seen only to `make`.
                param, what = module.interface.params[name], f"the param `{name}`"
                value = checked(Site(), value, param.type, what)
            is_required = made_by is None and isinstance(value, Unknown) and not value.term
            return one_value(value, is_open=is_open) if is_open or is_required else value

        def defaults(given: Mapping[str, Value]) -> dict[str, Value]:
            found = {}

            def note(name: str, default: Callable[[], Value]) -> Value:
                if name not in given:
                    return default_of(name, default)
                with suppress(RunError, DeniedError):
                    found[name] = default_of(name, default)
                return marked(name, given[name], defaults_of(name, default))[1]

            compiled.bind_params(origin, note)
            return found

        if module not in self._compiled:
            self._compiled[module] = self._compile(module)
        compiled = self._compiled[module]
        depth, permissions = (
            (made_by.depth + 1, made_by.permissions) if made_by else (0, self._permissions)
        )
        permissions = (
            permissions.within(loaded.version, depth)
            if permissions and loaded.version
            else permissions
        )
        origin = Origin(module.frozen, made_by, depth, passed, permissions)
        if not (self._serve and loaded.version):
            return compiled.exports(compiled.bind_params(origin, argument))
        instance = VersionInstance(loaded, origin, current_instance.get(), compiled.mentions)
        previous = current_instance.set(instance)
        try:
            frame = compiled.bind_params(origin, argument)
            first_declared = len(frame)
            exports = compiled.exports(frame)
            instance.declared.extend(frame[first_declared:])
        finally:
            current_instance.reset(previous)
        return self._serve(loaded, origin, defaults, exports)

    def _compile(self, module: Module) -> _Compiled:
        label = splitext(basename(module.syntax.source.path))[0]
        compiler = Compiler(module, label, self._make, self._notify, self._memoise)
        layout = FrameLayout(None, [ORIGIN, "file", "dir", *SIZES])
        defaults = {}
        for param in module.syntax.params:
            defaults[param.name] = param.default and compiler.compile(param.default, layout)
            layout.add(param.name)
        values = [node for node in module.syntax.declarations if isinstance(node, tree.Val)]
        declare = compiler.declarations(values, layout, are_top_level=True)
        exports = {name: layout.reader(name) for name in module.interface.exports.fields}

        def bind_params(origin: Origin, argument: _Arguments) -> Frame:
            frame: Frame = [None, origin, importer(origin, "file"), importer(origin, "dir")]
            frame += SIZES.values()
            for name, code in defaults.items():
                # Only freezing leaves a required param without a value.
                frame.append(argument(name, partial(code, frame) if code else Unknown))
            return frame

        def read_exports(frame: Frame) -> dict[str, Value]:
            declare(frame)
            return {name: read(frame) for name, read in exports.items()}

        return _Compiled(bind_params, read_exports, compiler.mentions)
