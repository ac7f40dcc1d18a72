"""Parses and loads a command's target: `FILE[:Member[/SELECTOR...]]`, or a name for the file."""

import os
from collections.abc import Iterable, Mapping

from msgspec import Struct

from dataspace_bundler.modules.loader import CATALOG_SCHEME
from dataspace_bundler.modules.registry import module_suffix, suggested_suffixes
from dataspace_evaluator.core.diagnostics import choose_from, printable
from dataspace_evaluator.core.errors import NotFoundError, UsageError
from dataspace_evaluator.engine.progress import Counts
from dataspace_evaluator.language.eval.effects import Import
from dataspace_evaluator.language.eval.selectors import key_text
from dataspace_evaluator.language.eval.values import Value, members_of
from dataspace_evaluator.language.types.model import Type
from dataspace_evaluator.language.types.modules import Interface, Loaded, SystemModule, abbreviate
from dataspace_evaluator.model.artifacts import Dir, File

from ..catalog.protocol import Version
from ..catalog.refs import Ref, parse_ref
from ..runs.journal import Run
from ..stores import Stores

_NOT_LOADED = SystemModule({})


class Target(Struct, frozen=True):
    """A module or a published name, and the part of its exports that is wanted."""

    module: str
    """The module's path or name, as it would be given to `make`."""
    member: str = ""
    selectors: tuple[str, ...] = ()

    @classmethod
    def of(cls, version: Version, member: str = "", selectors: tuple[str, ...] = ()) -> "Target":
        return cls(f"{CATALOG_SCHEME}{version}", member, selectors)

    @property
    def is_published(self) -> bool:
        return self.module.startswith(CATALOG_SCHEME)

    def ref(self) -> Ref:
        return parse_ref(self.published().module.removeprefix(CATALOG_SCHEME))

    def published(self) -> "Target":
        """Return this target, or raise UsageError if it is not a published name."""
        if not self.is_published:
            raise UsageError(
                f"{self.module} is not a published name", "use `run` to evaluate a file"
            )
        return self


def parse_name(text: str) -> Target:
    """Parse a target that must be a published name, without looking at the disk."""
    ref, _, selection = text.partition(":")
    member, *selectors = selection.rstrip("/").split("/")
    return Target(f"{CATALOG_SCHEME}{parse_ref(ref)}", member, tuple(selectors))


def parse_target(text: str) -> Target:
    """Parse a target, which is a file if it has a module's suffix and otherwise a name."""
    if text.startswith(("http://", "https://")):
        remedy = "set DATASPACE_URL to the server's address, and give the name alone"
        raise UsageError(f"{printable(text)} is an address, and not a name", remedy)
    module, _, selection = text.removeprefix(CATALOG_SCHEME).partition(":")
    # No name holds a dot, so a suffix settles that this is a file. Its path may hold colons.
    for end in (end for end, character in enumerate(f"{text}:") if character == ":"):
        if module_suffix(text[:end]) and os.path.exists(text[:end]):
            module, selection = text[:end], text[end + 1 :]
            break
    if not module_suffix(module) and not module.startswith("$/"):
        if "." in module.partition("@")[0] and os.path.exists(module):
            *others, last = (f"`{suffix}`" for suffix in suggested_suffixes())
            raise UsageError(
                f"{module} is not a module",
                f"a module ends in {', '.join(others)} or {last}; "
                "`dataspace publish` gives data a name",
            )
        return parse_name(text.removeprefix(CATALOG_SCHEME))
    member, *selectors = selection.rstrip("/").split("/")
    return Target(module, member, tuple(selectors))


class Program(Struct, frozen=True):
    """A target with its module, or with only the module's interface if it is `described`."""

    target: Target
    loaded: Loaded
    version: Version | None = None
    """The version that the target's name was resolved to."""

    @classmethod
    def described(cls, target: Target, version: Version, interface: Interface) -> "Program":
        """Return a program that can check params and be submitted as a job, but cannot run."""
        loaded = Loaded(_NOT_LOADED, interface, bundle=version.bundle, version=str(version))
        return cls(target, loaded, version)

    @property
    def name(self) -> str:
        return self.loaded.version or self.target.module

    @property
    def member(self) -> str:
        return self.target.member or "Main"

    def new_run(self, command: str, params: Mapping[str, Value], counts: Counts) -> Run:
        """Return the record of a run of this program that has yet to start."""
        target, version = self.target, self.loaded.version
        selection = "/".join([target.member, *target.selectors])
        module = version.partition("@")[0] if version else os.path.realpath(target.module)
        shown = {name: printable(abbreviate(_text(value), 200)) for name, value in params.items()}
        title = f"{self.name}:{selection}".removesuffix(":")
        return Run(
            command=command,
            target=printable(title),
            module=printable(module),
            directory=os.getcwdb(),
            params=shown,
            counts=counts,
        )

    def member_type(self) -> Type:
        """Return the type of the export that the target names, or raise NotFoundError."""
        exports = self.loaded.interface.exports.fields
        if self.member not in exports:
            remedy = choose_from(self.member, exports, "exports")
            if exports and not self.target.member:
                remedy += f"; name one, as in `{self.name}:{next(iter(exports))}`"
            remedy = remedy or "a module exports the names that start with a capital letter"
            raise NotFoundError(f"{self.name} does not export `{self.member}`", remedy)
        return exports[self.member]

    def param_type(self, name: str) -> Type:
        params = self.loaded.interface.params
        if name not in params:
            raise UsageError(
                f"{self.name} has no param `{name}`", choose_from(name, params, "params")
            )
        return params[name].type

    def required_params(self) -> set[str]:
        return {name for name, p in self.loaded.interface.params.items() if p.default is None}

    def require_params(self, given: Iterable[str]) -> None:
        """Raise UsageError if a param that has no default is not given."""
        params = self.loaded.interface.params
        if missing := sorted(self.required_params().difference(given)):
            lines = (f"{n} {params[n].type}  {' '.join(params[n].doc.split())}" for n in missing)
            cause = f"{self.name} needs a value for {', '.join(f'`{name}`' for name in missing)}"
            raise UsageError(cause, detail="\n".join(map(str.rstrip, lines)))


def load_program(stores: Stores, target: Target, version: Version | None = None) -> Program:
    """Load a target's module. `version` is what its name has already been resolved to."""
    if not target.is_published:
        return Program(target, stores.loader().load(target.module))
    resolved = version or stores.resolver.resolve(target.ref())
    return Program(target, stores.loader(lambda _: resolved).load(target.module), resolved)


def _text(value: Value) -> str:
    """Return a param much as it was given, without looking at its files."""
    if isinstance(value, Import):
        return key_text(value.url)
    if isinstance(value, File) and value.remote:
        return value.remote.url
    if isinstance(value, File | Dir):
        return value.remote_identity[:8]
    if isinstance(value, bytes | int | float):
        return key_text(value)
    return " ".join(map(_text, members_of(value)[:100]))
