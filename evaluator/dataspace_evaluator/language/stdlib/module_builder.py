"""Helpers for defining a system module in Python."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeVar

from ..eval.delayed import when
from ..eval.forcing import deep
from ..eval.values import Bound, Function, Site, Value
from ..types.model import FuncType, ModuleType
from ..types.modules import Interface, Loaded, SystemModule

Implementation = TypeVar("Implementation", bound=Callable[..., Value])


def system_module(doc: str) -> Loaded:
    """Return a new system module with no exports. `export` adds them."""
    return Loaded(SystemModule({}), Interface(ModuleType({}), doc=doc))


def export(
    module: Loaded,
    name: str,
    type: FuncType,
    needs: Literal["heads", "deep", "nothing"] = "heads",
    *,
    takes_origin: bool = False,
) -> Callable[[Implementation], Implementation]:
    """Return a decorator that exports a Python function from a system module.

    The function takes the call's site and then its arguments. If `takes_origin` is set, it first
    takes the origin of the module that instantiated the system module. A generic function also
    takes its type at the call, last, and forces its own argument.

    `needs` says how much of each argument is evaluated before the call. The function's docstring
    becomes the export's documentation.
    """

    def register(function: Implementation) -> Implementation:
        def call(function: Callable[..., Value], site: Site, args: Sequence[Value]) -> Value:
            if needs == "nothing":
                return function(site, *args)
            if needs == "deep":
                args = [deep(site, *pair) for pair in zip(args, type.params, strict=True)]
            return when(site, args, lambda *known: function(site, *known))

        assert isinstance(module.module, SystemModule)
        arity = len(type.params) + (1 if type.generic else 0)
        if takes_origin:
            module.module.values[name] = Bound(
                lambda origin: Function(arity, partial(call, partial(function, origin)))
            )
        else:
            module.module.values[name] = Function(arity, partial(call, function))
        module.interface.exports.fields[name] = type
        module.interface.value_docs[name] = " ".join((function.__doc__ or "").split())
        return function

    return register
