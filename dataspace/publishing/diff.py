"""Compares two bundles."""

import difflib
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from msgspec import Struct

from dataspace_bundler.bundle.manifest import Manifest
from dataspace_bundler.modules.loader import CATALOG_SCHEME
from dataspace_evaluator.core.diagnostics import printable, show_size
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.language.syntax.lexer import decode_text
from dataspace_evaluator.language.types.modules import Interface
from dataspace_evaluator.language.types.subtyping import mismatches
from dataspace_evaluator.model.artifacts import ArtifactRef, Dir, File
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.protocol import BlobStore

from ..catalog.compatibility import breaks, changed_defaults
from ..runs.differences import compare_dirs
from ..stores import Stores

Entry = TypeVar("Entry")


MAX_DIFFERING_LINES = 3000
"""Matching up the lines that differ between two texts takes quadratic time."""


class Side(Struct, frozen=True):
    name: str
    bundle: Digest
    interface: Interface


def compare(stores: Stores, old: Side, new: Side) -> dict[str, list[str]]:
    """Return the differences between two bundles, as lines of text by topic."""
    store, was, now = stores.blobs, old.interface, new.interface
    before, after = stores.manifest(old.bundle), stores.manifest(new.bundle)
    found = {
        "breaking": breaks(was, now),
        "interface": _additions(was, now),
        "docs": _docs(was, now),
        "imports": _changes(_imports(before), _imports(after)),
        "images": _changes(*({i.name: i.digest[:19] for i in m.images} for m in (before, after))),
        "inputs": _inputs(store, _data(before), _data(after)),
        "open inputs": _changes(
            *({f"{i.kind}: {i.reason}": "" for i in m.open_inputs} for m in (before, after))
        ),
        "source": _source(store, before, after, old.name, new.name),
    }
    return {topic: list(map(printable, lines)) for topic, lines in found.items()}


def _changes(
    old: Mapping[str, Entry], new: Mapping[str, Entry], *, show: Callable[[Entry], str] = str
) -> Iterator[str]:
    for name in sorted({*old, *new}):
        if name not in old or name not in new:
            how, entry = ("added", new[name]) if name in new else ("removed", old[name])
            yield f"{name}: {how} ({show(entry)})" if entry else f"{name}: {how}"
        elif old[name] != new[name]:
            yield f"{name}: was {show(old[name])}, now {show(new[name])}"


def _additions(was: Interface, now: Interface) -> Iterator[str]:
    """Yield the compatible changes to an interface, found as what going back would break."""
    broken = {found.path for found in mismatches(now.exports, was.exports, aliases=True)}
    for found in mismatches(was.exports, now.exports, aliases=True):
        if found.path not in broken:
            path = found.path.replace(".", "", 1)
            if found.found is None:
                yield f"{path}: added ({found.wanted})"
            else:
                yield f"{path}: was {found.found}, now {found.wanted or 'not needed'}"
    for name, param in now.params.items():
        before = was.params.get(name)
        if param.default is not None and not (before and before.default is not None):
            how = "now optional" if before else "added"
            yield f"param {name}: {how} ({param.type} = {param.default})"
        if (
            before
            and any(mismatches(param.type, before.type))
            and not any(mismatches(before.type, param.type))
        ):
            yield f"param {name}: was {before.type}, now {param.type}"
    yield from changed_defaults(was, now)


def _docs(was: Interface, now: Interface) -> Iterator[str]:
    def docs(interface: Interface) -> dict[str, str]:
        aliases = {f"type {name}": doc for name, doc in interface.alias_docs.items()}
        params = {f"param {name}": param.doc for name, param in interface.params.items()}
        return {"the module": interface.doc} | interface.value_docs | aliases | params

    old, new = docs(was), docs(now)
    for name in (name for name in new if name in old and old[name] != new[name]):
        yield f"{name}:"
        lines = _unified(old[name].splitlines(), new[name].splitlines(), context=0)
        yield from (f"  {line}" for line in list(lines)[2:] if not line.startswith("@@"))


def _imports(manifest: Manifest) -> dict[str, str]:
    entries = manifest.bundle_imports()
    return {
        text.removeprefix(CATALOG_SCHEME): e.version or f"sha256:{e.bundle[:12]}"
        for text, e in entries
    }


def _data(manifest: Manifest) -> dict[str, ArtifactRef]:
    given = {}
    for name, param in manifest.modules[-1].params.items():
        for index, artifact in enumerate(param.artifacts):
            suffix = f"[{index}]" if len(param.artifacts) > 1 else ""
            given[f"param {name}{suffix}"] = artifact
    return {data.url: data.content for data in manifest.data} | given


def _inputs(
    store: BlobStore, old: dict[str, ArtifactRef], new: dict[str, ArtifactRef]
) -> Iterator[str]:
    def show(stored: ArtifactRef) -> str:
        if stored.has_remote_files and isinstance(file := transfer.load(store, stored), File):
            assert file.remote
            return printable(f"ETag {file.remote.etag}, {show_size(file.size)}")
        return f"{stored.digest[:8]}{stored.suffix}, " + (
            show_size(stored.size) if stored.kind == "file" else "a dir"
        )

    dirs = {name for name in old.keys() & new.keys() if old[name].kind == new[name].kind == "dir"}
    yield from _changes(
        *({n: s for n, s in side.items() if n not in dirs} for side in (old, new)), show=show
    )
    for name in sorted(name for name in dirs if old[name] != new[name]):
        before, after = (transfer.load(store, side[name]) for side in (old, new))
        assert isinstance(before, Dir)
        assert isinstance(after, Dir)
        yield from compare_dirs(name, before, after)


def _source(store: BlobStore, before: Manifest, after: Manifest, *names: str) -> Iterator[str]:
    def texts(manifest: Manifest) -> dict[str, tuple[str, list[str]]]:
        """Return each module's path and lines. The entry point has the key "", whatever its
        name.
        """
        keys = [*(module.path for module in manifest.modules[:-1]), ""]
        read = (decode_text(transfer.read_blob(store, m.source.digest)) for m in manifest.modules)
        return {
            key: (m.path, text.splitlines())
            for key, m, text in zip(keys, manifest.modules, read, strict=True)
        }

    old, new = texts(before), texts(after)
    for key in sorted({*old, *new}):
        (old_path, old_lines), (new_path, new_lines) = (
            side.get(key, (key, [])) for side in (old, new)
        )
        labels = f"{names[0]}/{old_path}", f"{names[1]}/{new_path}"
        yield from _unified(old_lines, new_lines, *labels)


def _unified(
    old: list[str], new: list[str], old_name: str = "", new_name: str = "", context: int = 3
) -> Iterator[str]:
    if (
        len(set(old) ^ set(new)) > MAX_DIFFERING_LINES
        or max(len(old), len(new)) > 10 * MAX_DIFFERING_LINES
    ):
        if old != new:
            yield from (f"--- {old_name}", f"+++ {new_name}", "(too long to compare by line)")
    else:
        yield from difflib.unified_diff(old, new, old_name, new_name, n=context, lineterm="")
