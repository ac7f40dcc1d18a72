"""Makes a bundle of a module with everything that it reaches, or of plain data."""

import posixpath
from collections.abc import Callable, Mapping, Sequence

from dataspace_evaluator.core.diagnostics import SourceText, first_few
from dataspace_evaluator.core.digests import Digest, digest_of
from dataspace_evaluator.core.errors import RefusedError
from dataspace_evaluator.language.eval.effects import Import
from dataspace_evaluator.language.eval.printing import show_scalar
from dataspace_evaluator.language.eval.python_values import collect_into, to_python
from dataspace_evaluator.language.eval.values import Site, Value
from dataspace_evaluator.language.syntax.lexer import decode_text, encode_text
from dataspace_evaluator.language.types.modules import FrozenInputs, Loaded, Module
from dataspace_evaluator.model.artifacts import Artifact, ArtifactRef, Dir
from dataspace_evaluator.model.execs import Image
from dataspace_evaluator.storage.blobs.protocol import BlobStore
from dataspace_evaluator.storage.contents.protocol import Contents
from dataspace_evaluator.storage.sources.ignore_rules import IGNORE_FILE, sensitive_files
from dataspace_evaluator.storage.sources.protocol import Sources

from .explore import explore
from .manifest import (
    DATA_FORMAT,
    FORMAT,
    BundleImport,
    FrozenData,
    FrozenParam,
    Manifest,
    ModuleEntry,
    OpenInput,
    put_bytes,
    without_implied_suffixes,
    write_manifest,
)


def freeze_data(store: BlobStore, *data: FrozenData, copy_sources: bool = False) -> Digest:
    """Store a bundle that exports the first of `data` as `Main`, and any second one as `Raw`."""
    modules = [ModuleEntry("data.rf", put_bytes(store, _data_module_source(data)))]
    needs_new_format = any(d.refinement and not d.refinement.has_only_text_types for d in data)
    format = FORMAT if needs_new_format else DATA_FORMAT
    manifest = Manifest(format, modules, data=list(data), copies_sources=copy_sources)
    return write_manifest(store, without_implied_suffixes(manifest))


def plain_data(manifest: Manifest) -> FrozenData | None:
    """Return the data that is exported as `Main`, if the bundle holds nothing but plain data."""
    data = manifest.data
    if len(manifest.modules) != 1 or len(data) not in (1, 2):
        return None
    is_generated = manifest.modules[0].source.digest == digest_of(_data_module_source(data))
    has_distinct_urls = len({each.url for each in data}) == len(data)
    return data[0] if is_generated and has_distinct_urls else None


def _data_module_source(data: Sequence[FrozenData]) -> bytes:
    """Return the `.rf` module that exports plain data."""
    lines = []
    for name, each in zip(("Main", "Raw"), data, strict=False):
        doc = "// The file as it was published, byte for byte.\n" if name == "Raw" else ""
        type = f" file({each.refinement})" if each.refinement else ""
        url = show_scalar(encode_text(each.url))
        lines.append(f"{doc}val {name}{type} = {each.content.kind}({url})\n")
    return encode_text("\n".join(lines))


def freeze(
    loaded: Loaded,
    params: Mapping[str, Value],
    store: BlobStore,
    sources: Sources,
    contents: Contents,
    resolve: Callable[[str], Image] | None,
    urls: Mapping[str, str] | None = None,
    *,
    copy_sources: bool = False,
) -> Digest:
    """Store a bundle of the module, and return its digest. The module may be a bundle itself.

    `params` are complete values, and become the defaults. `urls` are where the params that are
    sources were looked up. `resolve` pins an image; without it, images stay open.
    """
    if loaded.bundle and not (params or copy_sources):
        return loaded.bundle

    def put(artifact: Artifact) -> ArtifactRef:
        _refuse_sensitive(artifact)
        return sources.store(artifact, copy_sources=copy_sources)

    entry = loaded.module
    assert isinstance(entry, Module)
    found = explore(loaded, params, sources, contents, resolve, put, copy_sources=copy_sources)
    earlier = entry.frozen or FrozenInputs({}, {})
    data = {**earlier.data, **found.data}
    images = {**earlier.images, **found.images}
    withheld = {**earlier.withheld, **found.withheld}
    if copy_sources:
        data |= {
            key: put(sources.load(each)) for key, each in data.items() if each.has_remote_files
        }
    paths = _module_paths(entry)
    order = {module: index for index, module in enumerate(paths)}
    defaults = {i.module: i.defaults for module in paths for i in module.imports.values()}
    defaults[entry] = loaded.defaults | dict(params)
    entry_urls = {name: url for name, url in loaded.default_urls.items() if name not in params}
    entry_urls.update(urls or {})
    entries = [
        ModuleEntry(
            path,
            put_bytes(store, encode_text(module.syntax.source.text)),
            _imports(module, order),
            _freeze_params(
                module, defaults[module], sources, put, entry_urls if module is entry else {}
            ),
        )
        for module, path in paths.items()
    ]
    by_source = {module.syntax.source: path for module, path in paths.items()}
    open_inputs = {
        OpenInput(_position(site, by_source), kind, reason)
        for site, kind, reason in found.open_inputs
    }
    manifest = Manifest(
        format=FORMAT,
        modules=entries,
        data=[
            FrozenData(
                decode_text(url),
                data[kind, url],
                withheld={decode_text(p): size for p, size in withheld.get(url, {}).items()},
            )
            for kind, url in sorted(data)
        ],
        images=[images[name] for name in sorted(images)],
        open_inputs=sorted(open_inputs),
        runs_on_host=found.runs_on_host,
        copies_sources=copy_sources,
        read_files=sorted(found.read_files | (earlier.read_files or set())),
    )
    return write_manifest(store, manifest)


def _refuse_sensitive(artifact: Artifact) -> None:
    """Raise `RefusedError` if a directory holds a file that looks like a secret.

    Leaving the file out would make the bundle give other results than its sources.
    """
    if isinstance(artifact, Dir) and (sensitive := sensitive_files(artifact)):
        named = [f"{decode_text(path)} ({reason})" for path, reason in sensitive.items()]
        raise RefusedError(
            f"a directory that the module reads holds {first_few(named, 5)}",
            f"list each in the directory's {IGNORE_FILE}: as `PATH` to leave it out, "
            "or as `!PATH` to share it",
        )


def _freeze_params(
    module: Module,
    values: Mapping[str, Value],
    sources: Sources,
    put: Callable[[Artifact], ArtifactRef],
    urls: Mapping[str, str],
) -> dict[str, FrozenParam]:
    frozen = {}
    for name, param in module.interface.params.items():
        if (value := values.get(name)) is None:
            continue
        if isinstance(value, Import):  # A flag that an `.rfx` file holds.
            value = sources.look_up(value.kind, value.url)
        artifacts: list[Artifact] = []
        plain = to_python(value, param.type, collect_into(artifacts), for_json=True)
        frozen[name] = FrozenParam(plain, list(map(put, artifacts)), urls.get(name, ""))
    return frozen


def _module_paths(entry: Module) -> dict[Module, str]:
    """Return the bundle's own modules, imports first, with paths relative to the entry point."""
    import networkx

    graph: networkx.DiGraph[Module] = networkx.DiGraph()
    graph.add_node(entry, path=posixpath.basename(entry.syntax.source.path))
    waiting = [entry]
    for module in waiting:
        directory = posixpath.dirname(graph.nodes[module]["path"])
        for text, imported in module.imports.items():
            if isinstance(imported.module, Module) and not imported.bundle:
                if imported.module not in graph:
                    path = posixpath.join(directory, text) if text.startswith("./") else text
                    if imported.module.syntax.source.origins:  # It is frozen as its translation.
                        path += ".rf"
                    graph.add_node(imported.module, path=posixpath.normpath(path))
                    waiting.append(imported.module)
                graph.add_edge(module, imported.module)
    return {m: graph.nodes[m]["path"] for m in networkx.dfs_postorder_nodes(graph, entry)}


def _imports(module: Module, order: Mapping[Module, int]) -> dict[str, int | BundleImport]:
    imports: dict[str, int | BundleImport] = {}
    for text, imported in module.imports.items():
        if imported.bundle:
            imports[text] = BundleImport(imported.bundle, imported.interface, imported.version)
        elif isinstance(imported.module, Module):
            imports[text] = order[imported.module]
    return imports


def _position(site: Site, paths: Mapping[SourceText, str]) -> str:
    if not (span := site.span):
        return "an exported function"
    path = paths.get(span.source) or posixpath.basename(span.source.path)
    return f"{path}:{span.line}:{span.column}"
