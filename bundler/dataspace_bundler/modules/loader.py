"""Finds and checks what a path or `make` names: a file, a bundle, a name or a system module."""

import io
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

from msgspec.structs import replace

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import (
    CheckError,
    DataspaceError,
    NotFoundError,
    UsageError,
    explain,
)
from dataspace_evaluator.language.eval.effects import Import
from dataspace_evaluator.language.eval.flags import read_flags
from dataspace_evaluator.language.eval.printing import show, show_scalar
from dataspace_evaluator.language.eval.python_values import from_python
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.stdlib.registry import load_system_module
from dataspace_evaluator.language.syntax.lexer import decode_source, encode_text
from dataspace_evaluator.language.types.checker import check
from dataspace_evaluator.language.types.modules import FrozenInputs, Loaded
from dataspace_evaluator.language.types.subtyping import is_subtype
from dataspace_evaluator.model.artifacts import Artifact, Kind
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.protocol import Repository
from dataspace_evaluator.storage.sources.lookup import nearest_path

from ..bundle.manifest import (
    BundleImport,
    FrozenParam,
    Manifest,
    ModuleEntry,
    damaged,
    read_manifest,
)

CATALOG_SCHEME = "dataspace://"
WORKFLOW_SUFFIXES = (".yaml", ".yml")
_SUFFIXES = (".rf", ".dsb", ".rfx", ".reflow", *WORKFLOW_SUFFIXES)
_SIGNS_OF_A_WORKFLOW = rb"\bworkflow\W? ?:", rb"\btype\W? ?: *\W?(?:serial|cwl|yadage|snakemake)\b"
MAX_SOURCE_SIZE = 16 << 20
MAX_IMPORT_DEPTH = 100

Resolve = Callable[[str], tuple[Digest, str]]
"""From `NAME[@VERSION]` to a bundle's digest and its `NAME@MAJOR.MINOR`."""


def module_suffix(path: str) -> str:
    """In lower case; empty if the path is not a module's."""
    return next(filter(path.lower().endswith, _SUFFIXES), "")


def is_module(path: str) -> bool:
    """As opposed to data, which most YAML files are."""
    if module_suffix(path) not in WORKFLOW_SUFFIXES or "reana" in os.path.basename(path).lower():
        return bool(module_suffix(path)) and not os.path.isdir(path)
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as stream:
        start = stream.read(MAX_SOURCE_SIZE)
    return all(re.search(pattern, start) for pattern in _SIGNS_OF_A_WORKFLOW)


class Loader:
    """Reads each module once, so it serves one command and no longer."""

    def __init__(self, repository: Repository, resolve: Resolve) -> None:
        self._repository = repository
        self._resolve = resolve
        self._loaded: dict[str, Loaded | DataspaceError] = {}
        self._loading: dict[str, str] = {}

    def load(self, path: str, directory: str = "") -> Loaded:
        """`directory` is the importer's, which only a path that starts with `./` is relative to."""
        if path.startswith("$/"):
            return load_system_module(path)
        if path.startswith(CATALOG_SCHEME):
            return self._once(path, path, partial(self._from_catalog, path))
        if path.startswith("./"):
            path = os.path.join(directory, path[2:].lstrip("/"))
        if "\0" in path or not module_suffix(path):
            remedy = "a module is `./FILE.rf`, `./FILE.dsb`, `./FILE.yaml`, `$/NAME` or `dataspace://NAME`"
            raise UsageError(f"{path!r} is not a module's path", remedy)
        if module_suffix(path) == ".reflow":
            raise UsageError(f"{path} is in Reflow's older language, which is not supported")
        # A file's imports depend on the directory that it is named in, not on where it links to.
        parent, name = os.path.split(path)
        key = os.path.join(os.path.realpath(parent), name)
        return self._once(key, path, partial(self._from_disk, path))

    def load_bundle(self, digest: Digest, name: str) -> Loaded:
        def load() -> Loaded:
            return replace(
                self.thaw(read_manifest(self._repository, digest, name), name), bundle=digest
            )

        return self._once(digest, name, load)

    def _once(self, key: str, name: str, load: Callable[[], Loaded]) -> Loaded:
        if key in self._loading:
            cycle = list(self._loading.values())[list(self._loading).index(key) :]
            cause = f"modules import each other: {' -> '.join([*cycle, name])}"
            raise CheckError(cause, "move what they share into a module of its own")
        if len(self._loading) >= MAX_IMPORT_DEPTH:
            raise CheckError(f"imports are nested more than {MAX_IMPORT_DEPTH} deep")
        if key not in self._loaded:
            self._loading[key] = name
            try:
                self._loaded[key] = load()
            except (DataspaceError, OSError) as error:
                self._loaded[key] = explain(error)
            finally:
                del self._loading[key]
        if isinstance(found := self._loaded[key], DataspaceError):
            raise type(found).of(found.diagnostics)
        return found

    def _from_catalog(self, url: str) -> Loaded:
        digest, version = self._resolve(url.removeprefix(CATALOG_SCHEME))
        return replace(self.load_bundle(digest, version), version=version)

    def _from_disk(self, path: str) -> Loaded:
        if not os.path.exists(path):
            remedy = "only a path that starts with `./` is relative to the importing module"
            otherwise = remedy * (len(self._loading) > 1)
            raise NotFoundError(f"there is no file {path}", nearest_path(path, otherwise))
        if module_suffix(path) == ".dsb":
            from ..bundle.archive import read_archive

            return self.load_bundle(read_archive(self._repository, path), path)
        with open(path, "rb") as stream:
            if module_suffix(path) == ".rfx":
                return self._from_rfx(stream, path)
            data = stream.read(min(os.path.getsize(path), MAX_SOURCE_SIZE) + 1)
        if module_suffix(path) in WORKFLOW_SUFFIXES:
            return _from_workflow(path, data)
        return _checked(path, data, partial(self.load, directory=os.path.dirname(path)))

    def _from_rfx(self, stream: BinaryIO, name: str) -> Loaded:
        """It froze only modules and flags, so its paths and images are as open as a source's."""
        from .kinds.reflow import Rfx

        rfx = Rfx(stream, name)

        def module(path: str, data: bytes) -> Loaded:
            def importer(text: str) -> Loaded:
                return (
                    load_system_module(text)
                    if text.startswith("$/")
                    else module(*rfx.find(text, path))
                )

            shown = f"{name}/{rfx.relative(path)}"
            if module_suffix(path) == ".rfx":
                return self._once(shown, shown, partial(self._from_rfx, io.BytesIO(data), shown))
            return self._once(shown, shown, partial(_checked, shown, data, importer))

        entry, values = module(*rfx.entry()), dict[str, Value]()
        for word, _, _ in read_flags(iter(rfx.flags), entry.interface.params, values):
            raise damaged(name, f"it holds the flag {word}, which its module does not have")
        return _with_defaults(entry, values)

    def thaw(self, manifest: Manifest, name: str) -> Loaded:
        """The manifest's modules, as no bundle yet: they may be frozen again."""
        frozen = FrozenInputs(
            {(data.content.kind, encode_text(data.url)): data.content for data in manifest.data},
            {image.name: image for image in manifest.images},
            any(open_input.kind == "image" for open_input in manifest.open_inputs),
            not manifest.open_inputs,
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
            data = transfer.read_blob(self._repository, module.source.digest)
            importer = partial(imported, module.imports)
            loaded = _checked(f"{name}/{module.path}", data, importer, frozen)
            loaded = _with_defaults(loaded, self._frozen_params(loaded, module, name))
            urls = {param: given.url for param, given in module.params.items() if given.url}
            modules.append(replace(loaded, default_urls=urls))
        return modules[-1]

    def _as_imported(self, entry: BundleImport, path: str, importer: str) -> Loaded:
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
        return transfer.load(self._repository, stored) if stored.kind == kind else None


def _from_workflow(path: str, data: bytes) -> Loaded:
    from ..importers.reana.parse import read_workflow
    from ..importers.reana.translate import write_module

    workflow = read_workflow(decode_source(path, data))
    module = check(write_module(workflow, path), load_system_module)
    return Loaded(replace(module, warnings=tuple(workflow.warnings)), module.interface)


def _with_defaults(loaded: Loaded, values: dict[str, Value]) -> Loaded:
    params = dict(loaded.interface.params)
    for name, value in values.items():
        if isinstance(value, Import):
            text = f"{value.kind}({show_scalar(value.url)})"
        else:
            text = show(value, params[name].type, exact=True)
        params[name] = params[name].with_default(text)
    interface = replace(loaded.interface, params=params)
    return replace(loaded, interface=interface, defaults=loaded.defaults | values)


def _checked(
    path: str, data: bytes, importer: Callable[[str], Loaded], frozen: FrozenInputs | None = None
) -> Loaded:
    if len(data) > MAX_SOURCE_SIZE:
        cause = f"{path} is larger than the {MAX_SOURCE_SIZE >> 20} MiB that a module may be"
        raise CheckError(cause, "keep data in files, and read them with `file`")
    module = check(decode_source(path, data), importer, frozen)
    return Loaded(module, module.interface)
