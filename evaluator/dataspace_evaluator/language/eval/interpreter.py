"""The interpreter's entry point, which compiles modules and instantiates them."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from posixpath import basename, splitext

from msgspec import Struct

from ..syntax import tree
from ..types.builtins import SIZES
from ..types.modules import Loaded, Module, SystemModule
from .builtins import Notify, importer
from .delayed import Unknown, VersionInstance, current_instance
from .expressions import ORIGIN, Compiler
from .frames import Frame, FrameLayout
from .params import ParamBinder, ParamValue
from .permissions import Permissions
from .trust_boundaries import (
    from_other_name,
    to_other_name,
)
from .values import Bound, Origin, Value

Defaults = Callable[[Mapping[str, Value]], dict[str, Value]]
"""A function that gives the value each given param would have if only the others were given."""
Serve = Callable[[Loaded, Origin, Defaults, dict[str, Value]], dict[str, Value]]
"""A hook that takes the exports of a published version, and returns those that callers see."""


class _Compiled(Struct, frozen=True):
    """A compiled module. `bind_params` starts its frame, and `exports` runs its declarations."""

    bind_params: Callable[[Origin, ParamValue], Frame]
    exports: Callable[[Frame], dict[str, Value]]
    mentions: list[set[str]]


class Interpreter:
    """An evaluator for the part of a program that needs no I/O.

    The flow nodes in the exports that it returns do nothing until an engine demands them.
    """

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
        """Instantiate a module with these arguments, and return its exports."""
        self._shared = {}
        return self._instantiate(loaded, args, None)

    def explore(self, loaded: Loaded, args: Mapping[str, Value]) -> dict[str, Value]:
        """Instantiate a module for freezing, where each param may have its value or any other."""
        self._shared = {}
        return self._instantiate(loaded, args, None, is_open=True)

    def _make(self, loaded: Loaded, args: Mapping[str, Value], made_by: Origin) -> dict[str, Value]:
        """Evaluate a `make`.

        The import paths to a version multiply with each layer of imports. So they share one
        instance, unless it could inherit something that tells them apart.
        """
        frozen = loaded.module.frozen if isinstance(loaded.module, Module) else None
        if args or not (loaded.version and frozen and frozen.is_closed):
            return self._import(loaded, args, made_by)
        chain = made_by.permissions.chain if made_by.permissions else ()
        grants = tuple((holder.grants, holder.depth) for holder in chain)
        key = (loaded.version, loaded.bundle, made_by.depth, grants)
        if key not in self._shared:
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
        if module not in self._compiled:
            self._compiled[module] = self._compile(module)
        compiled = self._compiled[module]
        depth = made_by.depth + 1 if made_by else 0
        permissions = made_by.permissions if made_by else self._permissions
        if permissions and loaded.version:
            permissions = permissions.within(loaded.version, depth)
        params = ParamBinder(
            loaded, module, args, permissions, is_entry_point=made_by is None, is_open=is_open
        )
        origin = Origin(module.frozen, made_by, depth, params.passed, permissions)
        if not (self._serve and loaded.version):
            return compiled.exports(compiled.bind_params(origin, params.value_of))
        instance = VersionInstance(loaded, origin, current_instance.get(), compiled.mentions)
        previous = current_instance.set(instance)
        try:
            frame = compiled.bind_params(origin, params.value_of)
            first_declared = len(frame)
            exports = compiled.exports(frame)
            instance.declared.extend(frame[first_declared:])
        finally:
            current_instance.reset(previous)
        defaults = partial(params.defaults_for, partial(compiled.bind_params, origin))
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

        def bind_params(origin: Origin, value_of: ParamValue) -> Frame:
            frame: Frame = [None, origin, importer(origin, "file"), importer(origin, "dir")]
            frame += SIZES.values()
            for name, code in defaults.items():
                # Only freezing leaves a required param without a value.
                frame.append(value_of(name, partial(code, frame) if code else Unknown))
            return frame

        def read_exports(frame: Frame) -> dict[str, Value]:
            declare(frame)
            return {name: read(frame) for name, read in exports.items()}

        return _Compiled(bind_params, read_exports, compiler.mentions)
