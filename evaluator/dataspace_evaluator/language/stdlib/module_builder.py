"""Declaring a system module in Python."""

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
    return Loaded(SystemModule({}), Interface(ModuleType({}), doc=doc))


def export(
    module: Loaded,
    name: str,
    type: FuncType,
    needs: Literal["heads", "deep", "nothing"] = "heads",
    *,
    takes_origin: bool = False,
) -> Callable[[Implementation], Implementation]:
    """The function takes the call's site, then its arguments, and before those the origin that made
    its module if it asks to. A generic one takes its type at the call last, and forces its own
    argument. Its docstring is the export's doc."""

    def register(function: Implementation) -> Implementation:
        def call(function: Callable[..., Value], site: Site, args: Sequence[Value]) -> Value:
            if needs == "nothing":
                return function(site, *args)
            if needs == "deep":
                args = [deep(site, *pair) for pair in zip(args, type.params, strict=True)]
            return when(site, args, lambda *known: function(site, *known))

        assert isinstance(module.module, SystemModule)
        arity = len(type.params) + bool(type.generic)
        bound = Bound(lambda origin: Function(arity, partial(call, partial(function, origin))))
        module.module.values[name] = (
            bound if takes_origin else Function(arity, partial(call, function))
        )
        module.interface.exports.fields[name] = type
        module.interface.value_docs[name] = " ".join((function.__doc__ or "").split())
        return function

    return register
