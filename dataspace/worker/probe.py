"""Finds out, without running any exec, whether the server is unable to compute a bundle."""

from collections.abc import Iterator

from msgspec.structs import astuple

from dataspace_bundler.bundle.manifest import manifests_of
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.language.eval.permissions import Permissions
from dataspace_evaluator.language.syntax import tree
from dataspace_evaluator.language.types.modules import Loaded, Module
from dataspace_evaluator.model.execs import HOST
from dataspace_evaluator.model.grants import IMAGE

from ..catalog.protocol import NO_PARAMS
from ..evaluation.executors import local_executor
from ..evaluation.options import RunOptions
from ..maintenance.owner_stores import OwnerStores


def require_runnable(stores: OwnerStores, candidate: Loaded, permissions: Permissions) -> None:
    """Raise if the candidate or an import has a host exec or image that the server cannot use.

    An import is skipped if it is given no params and has served results, which need no grant.
    """
    assert candidate.bundle
    runs_on_host = stores.manifest(candidate.bundle).runs_on_host
    seen: set[tuple[Module, frozenset[str]]] = set()

    def check_module(loaded: Loaded, permissions: Permissions) -> None:
        permissions = permissions.within(loaded.version, 0) if loaded.version else permissions
        module, names = loaded.module, frozenset(each.name for each in permissions.chain)
        if not isinstance(module, Module) or (module, names) in seen:
            return
        seen.add((module, names))
        if loaded.bundle:
            _require_images(stores, loaded.bundle, permissions)
        nodes = list(_nodes(module.syntax.declarations))
        if runs_on_host and (any(map(_is_host_exec, nodes)) or _has_own_host_exec(stores, loaded)):
            permissions.require("host")
        for node in nodes:
            if isinstance(node, tree.Make):
                imported = module.imports[node.path]
                if node.args or not _has_served(stores, imported):
                    check_module(imported, permissions)

    check_module(candidate, permissions)


def _require_images(stores: OwnerStores, bundle: Digest, permissions: Permissions) -> None:
    own = stores.manifest(bundle)
    if own.images and not stores.settings.cluster:
        with local_executor(stores, RunOptions()) as executor:
            for image in own.images:
                if grantees := permissions.grantees(IMAGE):
                    executor.choose(image.name, image, grantees)
                executor.require_obtainable(image)


def _has_served(stores: OwnerStores, loaded: Loaded) -> bool:
    return bool(loaded.version and stores.catalog.members_served(loaded.version, NO_PARAMS))


def _is_host_exec(node: tree.Node) -> bool:
    values = (arg.value for arg in node.args) if isinstance(node, tree.Exec) else ()
    return any(isinstance(each, tree.Literal) and each.value == HOST.encode() for each in values)


def _has_own_host_exec(stores: OwnerStores, loaded: Loaded) -> bool:
    """Return whether the manifests show a host exec in the module itself, not in its imports.

    This finds one however its image is written. A manifest counts its imports' execs too.
    """
    if not loaded.bundle:
        return False
    own, *imported = manifests_of(stores.blobs, loaded.bundle, loaded.bundle).values()
    return own.runs_on_host and not any(manifest.runs_on_host for manifest in imported)


def _nodes(syntax: object) -> Iterator[tree.Node]:
    waiting = [syntax]
    for each in waiting:  # The list grows as the loop finds children.
        if isinstance(each, tree.Node):
            yield each
            waiting += astuple(each)
        elif isinstance(each, tuple):
            waiting += each
