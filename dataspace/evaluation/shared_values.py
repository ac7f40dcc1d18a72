"""Finds the top-level values of a version that its later results may use."""

from collections.abc import Collection, Iterator

from msgspec import Struct

from dataspace_evaluator.language.eval.delayed import Delayed, VersionInstance
from dataspace_evaluator.language.eval.values import Function, Value
from dataspace_evaluator.language.syntax import tree
from dataspace_evaluator.language.types.modules import Module

from .encoding import is_data


class _Declared(Struct, eq=False):
    """A param, or a name that a module binds at its top level."""

    value: Value
    mentions: "list[_Declared]"
    varies: bool
    """True if it is a param, or mentions a name that varies."""


def has_endless_results(module: Module) -> bool:
    """Return whether a module takes params or exports a function, and so has no last result."""
    return bool(module.interface.params) or not is_data(module.interface.exports)


def values_for_later_results(
    instance: VersionInstance, unserved: Collection[str]
) -> Iterator[Value]:
    """Yield the top-level values that these members, other params or exported functions will use.

    This goes by the names in the source, so it sees into functions and branches not yet taken.
    """
    module = instance.loaded.module
    assert isinstance(module, Module)
    names = {param.name: _Declared(None, [], varies=True) for param in module.syntax.params}
    values = iter(instance.declared)
    nodes = (each for each in module.syntax.declarations if isinstance(each, tree.Val))
    for node, mentioned in zip(nodes, instance.mentions, strict=True):
        mentions = [names[name] for name in mentioned if name in names]
        varies = any(each.varies for each in mentions)
        for name in tree.bound_names(node.pattern):
            names[name.text] = _Declared(next(values), mentions, varies)
    waiting = [
        names[name]
        for name, type in module.interface.exports.fields.items()
        if name in unserved or names[name].varies or not is_data(type)
    ]
    seen = set(waiting)
    while waiting:
        for used in waiting.pop().mentions:
            if used not in seen:
                seen.add(used)
                if not used.varies:
                    yield used.value
                if used.varies or _is_open(used.value):
                    waiting.append(used)


def _is_open(value: Value) -> bool:
    """Return whether using a value will evaluate more of its declaration."""
    head = value.value if isinstance(value, Delayed) else value
    return head is None or isinstance(head, Function)
