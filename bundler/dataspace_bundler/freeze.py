"""Makes bundles: of a module with all that it reaches, or of plain data."""

import posixpath
from collections.abc import Callable, Mapping

from dataspace_evaluator.diagnostics import Source
from dataspace_evaluator.digests import Digest
from dataspace_evaluator.language.eval.plain import to_plain
from dataspace_evaluator.language.eval.values import Site, Value
from dataspace_evaluator.language.syntax.lexer import decode_text, encode_text
from dataspace_evaluator.language.types.model import Type
from dataspace_evaluator.language.types.modules import Frozen, Loaded, Module
from dataspace_evaluator.protocols import Repository, Sources
from dataspace_evaluator.tasks import Image
from dataspace_evaluator.tokens import Stored, Token

from .explore import explore
from .manifest import (
    FORMAT,
    BundleImport,
    FrozenData,
    FrozenParam,
    Manifest,
    ModuleEntry,
    OpenInput,
    put_bytes,
    write_manifest,
)


def freeze_data(repository: Repository, content: Stored) -> Digest:
    """The file's own name is left out, so the same bytes are the same bundle."""
    source = put_bytes(repository, f'val Main = {content.kind}("data")\n'.encode())
    modules = [ModuleEntry("data.rf", source)]
    return write_manifest(repository, Manifest(FORMAT, modules, data=[FrozenData("data", content)]))


def freeze(
    loaded: Loaded,
    params: Mapping[str, Value],
    repository: Repository,
    sources: Sources,
    resolve: Callable[[str], Image] | None,
) -> Digest:
    """`params` are complete values, and become defaults. A bundle may be frozen again with more."""
    if loaded.bundle and not params:
        return loaded.bundle
    entry = loaded.module
    assert isinstance(entry, Module)
    given = loaded.defaults | dict(params)
    frozen_params = {
        name: _freeze_param(given[name], param.type, sources)
        for name, param in loaded.interface.params.items()
        if name in given
    }
    found = explore(loaded, params, sources, resolve)
    earlier = entry.frozen or Frozen({}, {})
    data, images = {**earlier.data, **found.data}, {**earlier.images, **found.images}
    paths = _module_paths(entry)
    order = {module: index for index, module in enumerate(paths)}
    by_source = {module.syntax.source: path for module, path in paths.items()}
    manifest = Manifest(
        FORMAT,
        [_module_entry(module, path, order, repository) for module, path in paths.items()],
        frozen_params,
        [FrozenData(decode_text(url), data[kind, url]) for kind, url in sorted(data)],
        [images[name] for name in sorted(images)],
        sorted({OpenInput(_position(s, by_source), *why) for s, *why in found.open_inputs}),
    )
    return write_manifest(repository, manifest)


def _freeze_param(value: Value, type: Type, sources: Sources) -> FrozenParam:
    tokens: list[Stored] = []

    def cite(token: Token) -> int:
        tokens.append(sources.store(token))
        return len(tokens) - 1

    return FrozenParam(to_plain(value, type, cite, for_json=True), tokens)


def _module_paths(entry: Module) -> dict[Module, str]:
    """The bundle's own modules, imports first, under paths that do not depend on where it is."""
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
                    graph.add_node(imported.module, path=posixpath.normpath(path))
                    waiting.append(imported.module)
                graph.add_edge(module, imported.module)
    return {m: graph.nodes[m]["path"] for m in networkx.dfs_postorder_nodes(graph, entry)}


def _module_entry(
    module: Module, path: str, order: Mapping[Module, int], repository: Repository
) -> ModuleEntry:
    imports: dict[str, int | BundleImport] = {}
    for text, imported in module.imports.items():
        if imported.bundle:
            imports[text] = BundleImport(imported.bundle, imported.interface, imported.version)
        elif isinstance(imported.module, Module):
            imports[text] = order[imported.module]
    return ModuleEntry(path, put_bytes(repository, encode_text(module.syntax.source.text)), imports)


def _position(site: Site, paths: Mapping[Source, str]) -> str:
    if not (span := site.span):
        return "an exported function"
    path = paths.get(span.source) or posixpath.basename(span.source.path)
    return f"{path}:{span.line}:{span.column}"
