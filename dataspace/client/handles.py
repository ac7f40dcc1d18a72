"""A module as a Python object, whose attributes are its exports."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dataspace_evaluator.core.diagnostics import choose_from
from dataspace_evaluator.core.errors import NotFoundError, UsageError
from dataspace_evaluator.language.types.model import FuncType, ModuleType, Type
from dataspace_evaluator.language.types.modules import Interface

from ..catalog.protocol import Version
from ..config.settings import Settings
from ..evaluation.options import RunOptions
from ..evaluation.request import Request
from ..evaluation.targets import Program, Target, load_program
from ..util.error_boundary import guarded
from .backends import backend_for
from .conversions import as_params, as_value
from .fetch import evaluate, fetch


class NoSuchExportError(NotFoundError, AttributeError):
    """A handle's module has no export of this name."""


class Opened(Struct, frozen=True):
    """An opened module with its params: all that a handle needs, in a form that can be pickled."""

    settings: Settings
    options: RunOptions
    module: str
    version: Version | None
    interface: Interface
    params: Mapping[str, Any]

    @guarded
    def get(self, path: tuple[str, ...]) -> Any:
        backend, target = backend_for(self.settings), Target(self.module, path[0], path[1:])
        if version := self._available_version():
            return fetch(backend, version, target, self.params, self.options)
        return evaluate(backend, self._request(load_program(backend.stores, target)))

    @guarded
    def call(self, path: tuple[str, ...], type: FuncType, args: Mapping[str, Any]) -> Any:
        """Call an exported function on this machine, since a server's job can only get a member."""
        backend, target = backend_for(self.settings), Target(self.module, path[0], path[1:])
        pairs = zip(args.items(), type.params, strict=True)
        values = {
            name: as_value(backend.stores, arg, member_type, name)
            for (name, arg), member_type in pairs
        }
        request = self._request(load_program(backend.stores, target, self._available_version()))
        return evaluate(backend, replace(request, arguments=values))

    def _request(self, program: Program) -> Request:
        params = as_params(backend_for(self.settings).stores, program, self.params)
        return Request("get", program, params, self.options)

    def _available_version(self) -> Version | None:
        """Return the opened version, if there is one, or raise if it is gone by now."""
        return self.version and backend_for(self.settings).stores.resolver.again(self.version)


class Handle:
    """An opened module. Reading an attribute computes that export, and no other."""

    def __init__(self, opened: Opened, path: tuple[str, ...], type: ModuleType) -> None:
        self._opened, self._path, self._type = opened, path, type

    @property
    def version(self) -> str | None:
        """Return the `NAME@MAJOR.MINOR` that the handle was opened at, which never changes."""
        return str(self._opened.version) if self._opened.version else None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._type.fields:
            remedy = choose_from(name, self._type.fields, "exports")
            raise NoSuchExportError(f"{self._title} does not export `{name}`", remedy)
        return object.__getattribute__(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return handle_for, (self._opened, self._path, self._type)

    def __repr__(self) -> str:
        return f"<Handle {self._title}: {', '.join(self._type.fields)}>"

    def _repr_html_(self) -> str:
        from .html import html_table

        opened, docs = self._opened, _docs(self._opened, self._path)
        rows = [(name, str(type), docs.get(name, "")) for name, type in self._type.fields.items()]
        params = {} if self._path else opened.interface.params
        for name, param in params.items():
            value = repr(opened.params[name]) if name in opened.params else param.default
            rows.append((f"param {name}", f"{param.type} = {value or '(required)'}", param.doc))
        caption = f"{self._title}\n{'' if self._path else opened.interface.doc}".strip()
        return html_table(caption, ["name", "type", "about"], rows)

    @property
    def _title(self) -> str:
        return f"{self.version or self._opened.module}:{'/'.join(self._path)}".removesuffix(":")


def handle_for(opened: Opened, path: tuple[str, ...], type_: ModuleType) -> Handle:
    """Return a handle of a new class, so that `help` and completion see uncomputed exports."""
    docs, about = _docs(opened, path), [] if path else [opened.interface.doc]
    members = {
        name: _member(opened, (*path, name), member_type, docs.get(name, ""))
        for name, member_type in type_.fields.items()
    }
    params = {} if path else opened.interface.params
    for name, param in params.items():
        about.append(
            f"param {name} {param.type} = {param.default or '(required)'}\n    {param.doc}"
        )
    own = type("Handle", (Handle,), {**members, "__doc__": "\n\n".join(about).strip()})
    handle: Handle = own(opened, path, type_)
    return handle


def _docs(opened: Opened, path: tuple[str, ...]) -> Mapping[str, str]:
    return {} if path else opened.interface.value_docs


def _member(opened: Opened, path: tuple[str, ...], type: Type, doc: str) -> object:
    doc = f"{type}\n\n{doc}".strip()
    if isinstance(type, FuncType):
        return staticmethod(_function(opened, path, type, doc))
    if isinstance(type, ModuleType):
        return property(lambda _: handle_for(opened, path, type), doc=doc)
    return property(lambda _: opened.get(path), doc=doc)


def _function(
    opened: Opened, path: tuple[str, ...], type: FuncType, doc: str
) -> Callable[..., Any]:
    names = [f"{name}_" if keyword.iskeyword(name) else name for name in type.names]
    if len(set(names)) < len(type.params) or not all(map(str.isidentifier, names)):
        names = [f"argument{number + 1}" for number in range(len(type.params))]
    parameter = partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.Signature([parameter(name) for name in names])

    def call(*args: Any, **keywords: Any) -> Any:
        if type.generic:
            raise UsageError(f"`{path[-1]}` is generic, so only a module can call it")
        try:
            given = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise UsageError(f"`{path[-1]}`: {error}", f"its type is {type}") from None
        return opened.call(path, type, given)

    call.__name__, call.__qualname__, call.__doc__ = path[-1], path[-1], doc
    vars(call)["__signature__"] = signature
    return call
