"""Finds and checks what a path or `make` names: a file, a bundle, a name or a system module."""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import (
    CheckError,
    DataspaceError,
    NotFoundError,
    UsageError,
    explain,
)
from dataspace_evaluator.language.eval.python_values import from_python
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.stdlib.registry import load_system_module
from dataspace_evaluator.language.syntax.lexer import encode_text
from dataspace_evaluator.language.types.modules import FrozenInputs, Loaded
from dataspace_evaluator.language.types.subtyping import is_subtype
from dataspace_evaluator.model.artifacts import Artifact, Kind
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.protocol import BlobStore
from dataspace_evaluator.storage.sources.lookup import nearest_path

from ..bundle.manifest import (
    BundleImport,
    FrozenParam,
    Manifest,
    ModuleEntry,
    damaged,
    read_manifest,
)
from .protocol import ModuleKind, with_defaults
from .registry import frozen_language, kind_of, suggested_suffixes

log = logging.getLogger(__name__)

CATALOG_SCHEME = "dataspace://"
MAX_IMPORT_DEPTH = 100

Resolve = Callable[[str], tuple[Digest, str]]
"""A function from `NAME[@VERSION]` to a bundle's digest and its `NAME@MAJOR.MINOR`."""


class Loader:
    """Loads modules and their imports. It reads each only once, so use one for each command."""

    def __init__(self, store: BlobStore, resolve: Resolve) -> None:
        self.store = store
        self._resolve = resolve
        self._loaded: dict[str, Loaded | DataspaceError] = {}
        self._loading: dict[str, str] = {}
        """The names of the modules that are being loaded, by key and with the outermost first."""

    def load(self, path: str, directory: str = "") -> Loaded:
        """Load a module of any kind. Only a path that starts with `./` is within `directory`."""
        if path.startswith("$/"):
            return load_system_module(path)
        if path.startswith(CATALOG_SCHEME):
            return self.load_once(path, path, partial(self._from_catalog, path))
        if path.startswith("./"):
            path = os.path.join(directory, path[2:].lstrip("/"))
        if "\0" in path or not (kind := kind_of(path)):
            files = ", ".join(f"`./FILE{suffix}`" for suffix in suggested_suffixes())
            remedy = f"a module is {files}, `$/NAME` or `dataspace://NAME`"
            raise UsageError(f"{path!r} is not a module's path", remedy)
        # A file's imports depend on the directory that it is named in, not on where it links to.
        parent, name = os.path.split(path)
        key = os.path.join(os.path.realpath(parent), name)
        return self.load_once(key, path, partial(self._from_disk, kind, path))

    def load_bundle(self, digest: Digest, name: str) -> Loaded:
        """Load a bundle from the store. Messages call it `name`."""

        def load() -> Loaded:
            manifest = read_manifest(self.store, digest, name)
            return replace(self.thaw(manifest, name), bundle=digest)

        return self.load_once(digest, name, load)

    def load_once(self, key: str, name: str, load: Callable[[], Loaded]) -> Loaded:
        """Call `load` once for each key, and raise `CheckError` for a cycle of imports."""
        if key in self._loading:
            cycle = list(self._loading.values())[list(self._loading).index(key) :]
            cause = f"modules import each other: {' -> '.join([*cycle, name])}"
            raise CheckError(cause, "move what they share into a module of its own")
        if len(self._loading) >= MAX_IMPORT_DEPTH:
            raise CheckError(f"imports are nested more than {MAX_IMPORT_DEPTH} deep")
        if key not in self._loaded:
            log.debug("loading %s", name)
            self._loading[key] = name
            try:
                self._loaded[key] = load()
            except (DataspaceError, OSError) as error:
                self._loaded[key] = explain(error)
            finally:
                del self._loading[key]
        found = self._loaded[key]
        if isinstance(found, DataspaceError):
            raise type(found).of(found.diagnostics)
        return found

    def _from_catalog(self, url: str) -> Loaded:
        digest, version = self._resolve(url.removeprefix(CATALOG_SCHEME))
        return replace(self.load_bundle(digest, version), version=version)

    def _from_disk(self, kind: ModuleKind, path: str) -> Loaded:
        try:
            return kind.load(path, self)
        except OSError:
            if os.path.exists(path):
                raise
        remedy = ""
        if len(self._loading) > 1:
            remedy = "only a path that starts with `./` is relative to the importing module"
        raise NotFoundError(f"there is no file {path}", nearest_path(path, remedy))

    def thaw(self, manifest: Manifest, name: str) -> Loaded:
        """Load a manifest's modules. The result names no bundle, so it can be frozen again."""
        frozen = FrozenInputs(
            {(data.content.kind, encode_text(data.url)): data.content for data in manifest.data},
            {image.name: image for image in manifest.images},
            has_open_images=any(each.kind == "image" for each in manifest.open_inputs),
            is_closed=not manifest.open_inputs,
            withheld={
                encode_text(data.url): {encode_text(p): size for p, size in data.withheld.items()}
                for data in manifest.data
                if data.withheld
            },
            read_files=frozenset(manifest.read_files) if manifest.format > 1 else None,
            is_first_format=manifest.format == 1,
        )
        modules: list[Loaded] = []

        def imported(imports: dict[str, int | BundleImport], path: str) -> Loaded:
            match entry := imports.get(path):
                case int() if 0 <= entry < len(modules):
                    return modules[entry]
                case BundleImport():
                    return self._as_imported(entry, path, name)
                case None if path.startswith("$/"):
                    return load_system_module(path)
            raise damaged(name, f"it lacks the module {path}")

        for module in manifest.modules:
            data = transfer.read_blob(self.store, module.source.digest)
            importer = partial(imported, module.imports)
            language = frozen_language(module.path)
            loaded = language.load_source(f"{name}/{module.path}", data, importer, frozen)
            loaded = with_defaults(loaded, self._frozen_params(loaded, module, name))
            urls = {param: given.url for param, given in module.params.items() if given.url}
            modules.append(replace(loaded, default_urls=urls))
        return modules[-1]

    def _as_imported(self, entry: BundleImport, path: str, importer: str) -> Loaded:
        """Load an imported bundle, at the interface that its importer was written against."""
        loaded = self.load_bundle(entry.bundle, entry.version or os.path.basename(path))
        if not is_subtype(loaded.interface.exports, entry.interface.exports):
            raise damaged(importer, f"{path} lacks the interface that it is imported at")
        return replace(loaded, interface=entry.interface, version=entry.version)

    def _frozen_params(self, loaded: Loaded, module: ModuleEntry, bundle: str) -> dict[str, Value]:
        values = {}
        for name, frozen in module.params.items():
            try:
                type = loaded.interface.params[name].type
                values[name] = from_python(
                    frozen.value, type, name, partial(self._artifact, frozen)
                )
            except (LookupError, TypeError, UsageError):
                raise damaged(bundle, f"its value for `{name}` does not fit the module") from None
        return values

    def _artifact(self, param: FrozenParam, index: Any, kind: Kind) -> Artifact | None:
        stored = param.artifacts[index]
        return transfer.load(self.store, stored) if stored.kind == kind else None
