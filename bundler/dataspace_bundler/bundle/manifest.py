"""A bundle is its manifest: a JSON blob that refers to every other blob by digest.

Nothing in it depends on when or where it was made, so equal sources give equal digests.
"""

import io
import json
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.digests import DIGEST_PATTERN, Digest
from dataspace_evaluator.core.errors import DamagedError, UsageError, newer_format
from dataspace_evaluator.language.numbers import parse_digits
from dataspace_evaluator.language.syntax.lexer import encode_text
from dataspace_evaluator.language.types.modules import Interface
from dataspace_evaluator.model.artifacts import ArtifactRef
from dataspace_evaluator.model.execs import Image
from dataspace_evaluator.model.filenames import may_be_gzipped, suffix_of_format, suffix_of_url
from dataspace_evaluator.model.refinements import Refinement
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.protocol import BlobStore

FORMAT = 2
DATA_FORMAT = 1
"""The format of plain data that needs no later one, so that publishing it again keeps its digest.
"""


class BundleImport(Struct, frozen=True, omit_defaults=True):
    """An import of another bundle, which stays a bundle of its own."""

    bundle: Annotated[Digest, Meta(pattern=DIGEST_PATTERN)]
    interface: Interface
    """The interface that the importer was written against."""
    version: str = ""
    """The bundle's `NAME@MAJOR.MINOR`, if it came from the catalog."""


class FrozenParam(Struct, frozen=True, omit_defaults=True):
    """A value that a caller gave, so every string in it is untrusted text."""

    value: Any
    """The value as JSON, with each file or dir as an index into `artifacts`."""
    artifacts: list[ArtifactRef] = field(default_factory=list, name="tokens")
    url: str = ""
    """The URL at which the value was looked up, if it is a source."""


class ModuleEntry(Struct, frozen=True, omit_defaults=True):
    """One module of a bundle."""

    path: str
    """The path that messages show. Its suffix tells the language of the source."""
    source: ArtifactRef
    imports: dict[str, int | BundleImport] = {}
    """The imports, by the text given to `make`. A number is the index of an earlier module."""
    params: dict[str, FrozenParam] = {}
    """The values that replace the module's own defaults."""


class FrozenData(Struct, frozen=True, omit_defaults=True):
    """The file or dir that a module gets when it asks for a path or URL."""

    url: str
    content: ArtifactRef
    refinement: Refinement | None = None
    """The type of plain data that was published with one."""
    withheld: dict[str, Annotated[int, Meta(ge=0)]] = {}
    """The paths and sizes of a dir's other files, whose bytes no run can reach."""


class OpenInput(Struct, frozen=True, order=True):
    """A path or image that could not be frozen."""

    position: str
    kind: str
    reason: str


class Manifest(Struct, frozen=True, omit_defaults=True):
    """The modules of a bundle, and the data and images that were frozen with them."""

    format: int
    modules: Annotated[list[ModuleEntry], Meta(min_length=1)]
    """The modules, each after those that it imports, so that the entry point is the last."""
    data: list[FrozenData] = []
    images: list[Image] = []
    open_inputs: list[OpenInput] = []
    runs_on_host: bool = False
    """Set if a caller could reach an exec that has no container."""
    copies_sources: bool = False
    """Set if the bundle holds the bytes of its remote sources, as it still will after a refresh."""
    read_files: list[Digest] = []
    """The files that freezing read paths from. Only these files may name the bundle's data."""

    def open_input_lines(self) -> list[str]:
        """Describe the open inputs, in one line for each cause, since many execs may share one."""
        positions: dict[str, list[str]] = {}
        for each in self.open_inputs:
            positions.setdefault(f"{each.kind}: {each.reason}", []).append(each.position)
        return [printable(f"{', '.join(where)}: {what}") for what, where in positions.items()]

    def inputs(self) -> Iterator[ArtifactRef]:
        """Yield the files and dirs that the bundle holds, other than its modules' source."""
        yield from (data.content for data in self.data)
        for module in self.modules:
            for param in module.params.values():
                yield from param.artifacts

    def bundle_imports(self) -> Iterator[tuple[str, BundleImport]]:
        """Yield each import of another bundle, with the text that was given to `make`."""
        for module in self.modules:
            yield from ((k, v) for k, v in module.imports.items() if isinstance(v, BundleImport))


def put_bytes(store: BlobStore, data: bytes) -> ArtifactRef:
    """Store bytes as a file, and return a reference to it."""
    return transfer.shorten(store, store.put(io.BytesIO(data)))


def write_manifest(store: BlobStore, manifest: Manifest) -> Digest:
    """Store a manifest, and return its digest, which is the bundle's."""
    # msgspec cannot write the escapes that stand for non-UTF-8 bytes, so `json` does.
    try:
        text = json.dumps(msgspec.to_builtins(manifest), indent=1)
    except ValueError as error:
        raise UsageError(f"a param cannot be frozen: {error}") from None
    return put_bytes(store, text.encode() + b"\n").digest


def read_manifest(store: BlobStore, digest: Digest, name: str) -> Manifest:
    """Read a bundle's manifest, or raise an error about `name` if it is damaged or too new."""
    try:
        text = transfer.read_blob(store, digest).decode()
        if "\\ud" in text.lower():  # JSON can hold half a character, which stands for no bytes.
            encode_text(json.dumps(json.loads(text, parse_int=str), ensure_ascii=False))
        data = json.loads(text, parse_int=parse_digits)
        if isinstance(data, dict) and data.get("format", FORMAT) not in range(1, FORMAT + 1):
            raise newer_format(f"the bundle {name}", data["format"])
        return _with_suffixes(msgspec.convert(data, Manifest))
    except (ValueError, OverflowError, msgspec.ValidationError, RecursionError) as error:
        raise damaged(name, f"its manifest is not valid: {error}") from None


def _with_suffixes(manifest: Manifest) -> Manifest:
    """Fill in the suffixes that follow from paths and types, which a manifest need not state."""
    by_digest = {
        data.content.digest: suffix_of_format(data.refinement.format)
        for data in manifest.data
        if data.refinement and not may_be_gzipped(data.refinement.format)
    }

    def completed(stored: ArtifactRef, url: str) -> ArtifactRef:
        if stored.kind != "file" or stored.suffix or stored.name:
            return stored
        suffix = suffix_of_url(encode_text(url)) or by_digest.get(stored.digest, "")
        return replace(stored, suffix=suffix)

    def completed_params(module: ModuleEntry) -> dict[str, FrozenParam]:
        return {
            name: replace(param, artifacts=[completed(each, param.url) for each in param.artifacts])
            if param.url
            else param
            for name, param in module.params.items()
        }

    return replace(
        manifest,
        modules=[replace(module, params=completed_params(module)) for module in manifest.modules],
        data=[replace(data, content=completed(data.content, data.url)) for data in manifest.data],
    )


def without_implied_suffixes(manifest: Manifest) -> Manifest:
    """Leave out the data's suffixes if reading would fill them in, so they make no new digest."""
    data = [replace(each, content=each.content.unnamed) for each in manifest.data]
    shorter = replace(manifest, data=data)
    return shorter if _with_suffixes(shorter) == _with_suffixes(manifest) else manifest


def manifests_of(store: BlobStore, bundle: Digest, name: str) -> dict[Digest, Manifest]:
    """Return the bundle's manifest, and then those of every bundle that it imports."""
    found: dict[Digest, Manifest] = {}
    waiting = [bundle]
    for digest in waiting:
        if digest not in found:
            found[digest] = read_manifest(store, digest, name)
            waiting += [entry.bundle for _, entry in found[digest].bundle_imports()]
    return found


def blobs_of(
    store: BlobStore, bundle: Digest, name: str, *, with_versions: bool = True
) -> Iterator[Digest]:
    """Yield every blob that the bundle and its imports need, each before it is read here.

    Imports of published versions are followed only if `with_versions` is set.
    """
    waiting, seen = [bundle], {bundle}
    while waiting:
        yield waiting[-1]
        manifest = read_manifest(store, waiting.pop(), name)
        for stored in (*(module.source for module in manifest.modules), *manifest.inputs()):
            yield from transfer.blobs_in(store, stored)
        entries = (entry for _, entry in manifest.bundle_imports())
        imported = {entry.bundle for entry in entries if with_versions or not entry.version} - seen
        waiting += imported
        seen |= imported


own_blobs = partial(blobs_of, with_versions=False)
"""Like `blobs_of`, but leaves out the published versions that the bundle imports."""


def damaged(name: str, how: str) -> DamagedError:
    """Return the error for a bundle that cannot be read. `how` is a clause about the bundle."""
    return DamagedError(
        f"the bundle {name} is damaged: {how}", "get a fresh copy, or bundle it again"
    )
