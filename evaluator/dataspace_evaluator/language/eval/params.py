"""The values of a module's params, which come from its arguments or from its defaults."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from ...core.errors import DeniedError, RunError
from ..numbers import format_float
from ..types.model import kind_of
from ..types.modules import Loaded, Module
from .casts import checked
from .delayed import Unknown, one_value, when
from .permissions import Permissions
from .trust_boundaries import has_kind, with_default_splitting, with_default_text
from .values import Site, Value

_Default = Callable[[], Value]
"""A function that evaluates a param's default."""
ParamValue = Callable[[str, _Default], Value]
"""A function that gives a param's value, from its name and the module's own default for it."""


class ParamBinder:
    """The source of the params' values for one instance of a module.

    If `is_open` is set, as it is while freezing, each param may also have any other value.
    """

    def __init__(
        self,
        loaded: Loaded,
        module: Module,
        args: Mapping[str, Value],
        permissions: Permissions | None,
        *,
        is_entry_point: bool,
        is_open: bool,
    ) -> None:
        self.passed = dict(args)
        """The arguments as keys see them. `value_of` updates the marks on their strings."""
        self._params = module.interface.params
        self._overrides = loaded.defaults
        self._args = args
        self._permissions = permissions
        self._is_entry_point = is_entry_point
        self._is_open = is_open
        # Format 1 rounded float defaults. A version with no exec has no record of its results, so
        # only rounding again keeps them as they were served.
        self._rounds_defaults = bool(
            loaded.bundle and module.frozen and module.frozen.is_first_format
        )

    def value_of(self, name: str, own_default: _Default) -> Value:
        """Return the value that the module sees for a param."""
        if name in self._args:
            self.passed[name], value = self._marked_argument(name, self._args[name], own_default)
        else:
            try:
                value = self._default(name, own_default)
            except RunError:
                if not self._is_open:
                    raise
                # A default that fails is one way to make a param required.
                value = Unknown()
        # The checker has proved the types only of arguments to `make`.
        if self._is_entry_point or name not in self._args:
            value = checked(Site(), value, self._params[name].type, f"the param `{name}`")
        is_required = self._is_entry_point and isinstance(value, Unknown) and not value.term
        return one_value(value, is_open=self._is_open) if self._is_open or is_required else value

    def defaults_for(
        self, bind_params: Callable[[ParamValue], object], given: Mapping[str, Value]
    ) -> dict[str, Value]:
        """Return the value that each given param would have if only the others were given.

        `bind_params` binds the module's params in order. A default that fails is left out.
        """
        found = {}

        def record_default(name: str, own_default: _Default) -> Value:
            if name not in given:
                return self._default(name, own_default)
            with suppress(RunError, DeniedError):
                found[name] = self._default(name, own_default)
            _, value = self._marked_argument(name, given[name], own_default)
            return value

        bind_params(record_default)
        return found

    def _default(self, name: str, own_default: _Default) -> Value:
        """Return the default that the bundle set for a param, or else the module's own."""
        if name in self._overrides:
            if self._permissions:
                self._permissions.require_sources(self._overrides[name])
            _, value = self._marked(name, self._overrides[name], [own_default])
            return value
        if self._rounds_defaults and kind_of(self._params[name].type) == "float":
            return when(Site(), (own_default(),), lambda number: float(format_float(number)))
        return own_default()

    def _marked_argument(
        self, name: str, value: Value, own_default: _Default
    ) -> tuple[Value, Value]:
        """Mark an argument by both the bundle's default, if there is one, and the module's own."""
        defaults = [own_default]
        if name in self._overrides:
            defaults.insert(0, partial(self._default, name, own_default))
        return self._marked(name, value, defaults)

    def _marked(self, name: str, value: Value, defaults: list[_Default]) -> tuple[Value, Value]:
        """Mark a value's strings by comparing them with those of the defaults.

        Return the value as keys see it, and as the module does. Only the second splits into words.
        """
        type = self._params[name].type
        found = []
        if has_kind(type, "string"):
            for default in defaults:
                # A default that is not used may fail, and then there is nothing to compare with.
                with suppress(RunError, DeniedError):
                    found.append(default())
        value = with_default_text(value, type, found)
        return value, with_default_splitting(value, type, found)
