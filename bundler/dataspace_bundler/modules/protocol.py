"""The interface of a kind of module file, and the helpers that its implementations share."""

import os
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from dataspace_evaluator.core.diagnostics import SourceText
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import CheckError
from dataspace_evaluator.language.eval.effects import Import
from dataspace_evaluator.language.eval.printing import show, show_scalar
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.syntax.lexer import decode_source
from dataspace_evaluator.language.types.modules import FrozenInputs, Importer, Loaded, Module
from dataspace_evaluator.storage.blobs.protocol import BlobStore

MAX_SOURCE_BYTES = 16 << 20


class LoadContext(Protocol):
    """The part of the loader that a kind of module may use."""

    store: BlobStore

    def load(self, path: str, directory: str = "") -> Loaded:
        """Load a module of any kind. Only a path that starts with `./` is within `directory`."""

    def load_bundle(self, digest: Digest, name: str) -> Loaded:
        """Load a bundle from the store. Messages call it `name`."""

    def load_once(self, key: str, name: str, load: Callable[[], Loaded]) -> Loaded:
        """Call `load` once for each key, and raise `CheckError` for a cycle of imports."""


class ModuleKind(Protocol):
    """A kind of file that can be checked, run, imported and bundled as a module."""

    def is_module(self, path: str) -> bool:
        """Tell whether a file with this kind's suffix is a module, and not plain data."""
        return True

    def load(self, path: str, context: LoadContext) -> Loaded:
        """Read and check the file, or raise `DataspaceError` or `OSError`."""


class Language(ModuleKind):
    """A kind of module that a bundle holds as its own source text, and compiles when loaded.

    Any other kind is a bundle already, or is frozen as the `.rf` text that it stands for.
    """

    pygments_lexer: str | None = None
    """The name of the lexer that highlights the source. By default, it is highlighted as `.rf`."""

    @abstractmethod
    def compile(
        self, source: SourceText, importer: Importer, frozen: FrozenInputs | None
    ) -> Module:
        """Return the checked module. Its `syntax.source` is what a bundle holds: `source`."""

    def load(self, path: str, context: LoadContext) -> Loaded:
        importer = partial(context.load, directory=os.path.dirname(path))
        return self.load_source(path, read_source(path), importer)

    def load_source(
        self, path: str, data: bytes, importer: Importer, frozen: FrozenInputs | None = None
    ) -> Loaded:
        """Compile a module from its bytes, which may come from a file or a bundle."""
        if len(data) > MAX_SOURCE_BYTES:
            cause = f"{path} is larger than the {MAX_SOURCE_BYTES >> 20} MiB that a module may be"
            raise CheckError(cause, "keep data in files, and read them with `file`")
        module = self.compile(decode_source(path, data), importer, frozen)
        return Loaded(module, module.interface)


def read_source(path: str) -> bytes:
    """Return a file's bytes, but at most one more than a module may have."""
    with open(path, "rb") as stream:
        return stream.read(min(os.path.getsize(path), MAX_SOURCE_BYTES) + 1)


def with_defaults(loaded: Loaded, values: dict[str, Value]) -> Loaded:
    """Return the module, with these values as the defaults of its params."""
    params = dict(loaded.interface.params)
    for name, value in values.items():
        if isinstance(value, Import):
            text = f"{value.kind}({show_scalar(value.url)})"
        else:
            text = show(value, params[name].type, exact=True)
        params[name] = params[name].with_default(text)
    interface = replace(loaded.interface, params=params)
    return replace(loaded, interface=interface, defaults=loaded.defaults | values)
