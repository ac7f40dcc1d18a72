"""Publishes versions again, with their imports, sources and images as they are now."""

from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from dataspace_bundler.bundle.manifest import BundleImport, FrozenData, FrozenParam, Manifest
from dataspace_bundler.modules.loader import CATALOG_SCHEME
from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.errors import DataspaceError, NotFoundError, RefusedError, UsageError
from dataspace_evaluator.core.parallel import in_parallel
from dataspace_evaluator.engine.engine import Plan
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.language.syntax.lexer import decode_text, encode_text
from dataspace_evaluator.model.artifacts import ArtifactRef, Dir, File, is_remote
from dataspace_evaluator.model.execs import Image

from ..catalog.compatibility import breaks
from ..catalog.protocol import Publication, Version
from ..catalog.refs import Ref, parse_ref
from ..evaluation.evaluate import Evaluation
from ..evaluation.executors import local_executor
from ..evaluation.options import RunOptions
from ..evaluation.request import Request
from ..evaluation.targets import Program, Target
from ..pins.lockfile import find_lock
from ..stores import Stores
from .candidates import data_of
from .publish import PublishOptions, PublishRequest, bundle


class Refreshed(Struct):
    """The outcome of refreshing one version."""

    before: Version
    after: Version | None = None
    """The new version, or None if nothing changed or the refresh failed."""
    changes: list[str] = []
    notes: list[str] = []
    plan: Plan | None = None
    error: DataspaceError | None = None


class Refresher:
    """Refreshes versions. If `only` names imports or sources, the others stay as they are."""

    def __init__(
        self,
        stores: Stores,
        publish: Callable[[PublishRequest, Progress], Publication],
        only: tuple[str, ...],
        options: PublishOptions,
        run_options: RunOptions,
        progress: Progress,
    ) -> None:
        self._stores = stores
        self._only = set(map(_name_or_url, only))
        self._publish = publish
        self._options = options
        self._run_options = run_options
        self._progress = progress
        self._unpublished: dict[str, Version] = {}
        self._loader = stores.loader()

    def refresh(self, ref: Ref, *, downstream: bool) -> Iterator[Refreshed]:
        """Refresh a name, and optionally its importers, in dependency order.

        A version that fails does not stop the versions that can do without it.
        """
        if ref.tag or ref.minor is not None:
            raise UsageError("a version never changes", "refresh `NAME`, or `NAME@MAJOR`")
        first = self._stores.catalog.resolve(ref)
        versions = [first, *self._downstream(first)] if downstream else [first]
        if self._only:
            self._require_imported(versions)
            self._only |= {version.name for version in versions[1:]}
        for version in versions:
            outcome = Refreshed(version)
            try:
                self._refresh(outcome)
            except DataspaceError as error:
                outcome.error = error
            yield outcome

    def _downstream(self, first: Version) -> list[Version]:
        """Return the versions to refresh after `first`, in dependency order.

        They are the newest versions that import any version of its name, or of another name in the
        list, since that name may get a new version too.
        """
        import networkx

        catalog, newest = self._stores.catalog, {first.name: first}
        graph: networkx.DiGraph[str] = networkx.DiGraph()
        graph.add_node(first.name)
        waiting = [first.name]
        for name in waiting:  # The list grows as the loop finds importers.
            for importer in sorted(self._importers(name)):
                ref = parse_ref(importer)
                if ref.name not in newest:
                    newest[ref.name] = catalog.resolve(Ref(ref.name))
                if newest[ref.name].ref == ref:
                    if ref.name not in graph:
                        waiting.append(ref.name)
                    graph.add_edge(name, ref.name)
        graph.remove_node(first.name)
        if not networkx.is_directed_acyclic_graph(graph):
            raise RefusedError(f"the names that import {first.name} import each other")
        return [newest[name] for name in networkx.lexicographical_topological_sort(graph)]

    def _importers(self, name: str) -> set[str]:
        catalog = self._stores.catalog
        return {
            link.importer
            for version in catalog.versions(name)
            for link in catalog.lineage(version.ref)[1]
            if link.imported == str(version)
        }

    def _require_imported(self, versions: list[Version]) -> None:
        imported = {name for version in versions for name in self._imported_names(version)}
        for name in self._only - imported:
            if not any(name in self._urls(version) for version in versions):
                raise UsageError(f"nothing that would be refreshed imports `{name}`")

    def _imported_names(self, version: Version) -> set[str]:
        links = self._stores.catalog.lineage(version.ref)[0]
        return {link.imported.partition("@")[0] for link in links if link.importer == str(version)}

    def _urls(self, version: Version) -> set[str]:
        if version.is_gone and self._stores.blobs.missing([version.bundle]):
            return set()
        manifest = self._stores.manifest(version.bundle)
        params = (param for module in manifest.modules for param in module.params.values())
        return {data.url for data in manifest.data} | {param.url for param in params}

    def _refresh(self, outcome: Refreshed) -> None:
        stores, version = self._stores, outcome.before
        if version.is_gone and stores.blobs.missing([version.bundle]):
            version.available()  # This raises the error that says why the version is gone.
        manifest = self._updated(stores.manifest(version.bundle), outcome)
        if not outcome.changes:
            return
        program = Program(Target(version.name), self._loader.thaw(manifest, str(version)))
        digest = bundle(
            stores, program, {}, self._run_options, copy_sources=manifest.copies_sources
        )
        message = self._options.message or f"refresh: {'; '.join(outcome.changes)}"
        options = replace(self._options, message=message, based_on=version.bundle)
        ref = Ref(version.name, version.major)
        publishing = PublishRequest(ref, lambda _: digest, options, self._run_options)
        outcome.after = self._publish(publishing, self._progress).version
        if options.dry_run:
            self._unpublished[str(version)] = outcome.after
            program = replace(program, loaded=self._loader.load_bundle(digest, str(outcome.after)))
            if not program.required_params():
                request = Request(
                    "plan",
                    program,
                    {},
                    replace(self._run_options, trust=True),
                    data_of(program.loaded.interface),
                )
                outcome.plan, _ = Evaluation(stores, request, Progress()).plan()

    def _updated(self, manifest: Manifest, outcome: Refreshed) -> Manifest:
        def updated(text: str, entry: int | BundleImport) -> int | BundleImport:
            if isinstance(entry, BundleImport) and entry.version:
                return self._import(text, entry, outcome)
            return entry

        def current(url: str, stored: ArtifactRef) -> ArtifactRef:
            return self._source(url, stored, manifest.copies_sources, outcome)

        def param(given: FrozenParam) -> FrozenParam:
            return replace(
                given, artifacts=[current(given.url, stored) for stored in given.artifacts]
            )

        def datum(old: FrozenData) -> FrozenData:
            if old.withheld:
                return self._partly_held(old, outcome)
            return replace(old, content=current(old.url, old.content))

        data = in_parallel(datum, manifest.data, 8)
        modules = [
            replace(
                module,
                imports={text: updated(text, entry) for text, entry in module.imports.items()},
                params={name: param(given) for name, given in module.params.items()},
            )
            for module in manifest.modules
        ]
        images = [self._image(image, outcome) for image in manifest.images]
        outcome.changes, outcome.notes = (sorted(set(x)) for x in (outcome.changes, outcome.notes))
        return replace(manifest, modules=modules, data=data, images=images)

    def _may_move(self, url: str) -> bool:
        return is_remote(encode_text(url)) and (not self._only or url in self._only)

    def _partly_held(self, old: FrozenData, outcome: Refreshed) -> FrozenData:
        """Look a copied dir up again, without reading the files that no run could reach."""
        if not self._may_move(old.url):
            return old
        sources = self._stores.sources()
        whole = sources.look_up("dir", encode_text(old.url))
        assert isinstance(whole, Dir)
        files = {p: file for p, file in whole.files.items() if decode_text(p) not in old.withheld}
        withheld = {decode_text(p): file.size for p, file in whole.files.items() if p not in files}
        held = sources.store(Dir(files, whole.executable, whole.empty), copy_sources=True)
        if (held, withheld) == (old.content, old.withheld):
            return old
        outcome.changes.append(f"{printable(old.url)} changed")
        # Freezing finds out again which files are reached, so it is given them all.
        return replace(old, content=sources.store(whole), withheld={})

    def _source(
        self, url: str, stored: ArtifactRef, is_copied: bool, outcome: Refreshed
    ) -> ArtifactRef:
        if not self._may_move(url):
            return stored
        sources = self._stores.sources()
        artifact = sources.look_up(stored.kind, encode_text(url))
        found = sources.store(artifact, copy_sources=is_copied)
        if found == stored or (url.startswith("http") and self._is_same_file(stored, found)):
            return stored
        if isinstance(artifact, Dir) and not artifact.files:  # S3 cannot tell empty from missing.
            remedy = "publish the name again from its source, with the URL that its data has now"
            raise NotFoundError(f"there is no longer anything at {printable(url)}", remedy)
        outcome.changes.append(f"{printable(url)} changed")
        return found

    def _is_same_file(self, old: ArtifactRef, new: ArtifactRef) -> bool:
        """Return whether a web file is unchanged. Gaining a reliable ETag is not a change."""
        sources = self._stores.sources()
        before, after = sources.load(old), sources.load(new)
        if not (isinstance(before, File) and isinstance(after, File) and after.remote):
            return False
        if before.remote and replace(before.remote, confirmed=True) != after.remote:
            return False
        if before.size != after.size:
            return False
        sources.fill_known_digests([file for file in (before, after) if file.remote])
        if not before.digest:
            return True  # Whoever reads it gets what is there now.
        sources.identify(after)
        return before.digest == after.digest

    def _import(self, text: str, entry: BundleImport, outcome: Refreshed) -> BundleImport:
        """Return an import moved to the version that its reference means now.

        It keeps the interface that its module was written against, so no minor version can break
        it.
        """
        asked, current = parse_ref(text.removeprefix(CATALOG_SCHEME)), parse_ref(entry.version)
        if self._only and asked.name not in self._only:
            return entry
        found = self._resolve(asked)
        if _is_pinned(asked):
            outcome.notes.append(f"`{asked}` is pinned to {found}")
        elif found.major != current.major and asked == Ref(asked.name):
            remedy = f"publish {outcome.before.name} from its sources to take it up"
            outcome.notes.append(f"{found} is a new major version; {remedy}")
            found = self._stores.catalog_cache.resolve(Ref(asked.name, current.major))
            found = self._unpublished.get(str(found), found).available()
        if found.bundle == entry.bundle:
            return entry
        interface = self._loader.load_bundle(found.bundle, str(found)).interface
        if broken := list(breaks(entry.interface, interface)):
            cause = f"{found} would break {outcome.before}, which imports it as `{asked}`"
            remedy = f"fix its sources, and publish {outcome.before.name} from them"
            raise RefusedError(cause, remedy, detail="\n".join(broken))
        outcome.changes.append(f"{entry.version} -> {found.number}")
        return replace(entry, bundle=found.bundle, version=str(found))

    def _resolve(self, asked: Ref) -> Version:
        """Resolve a reference. A dry run also sees the versions that it would have published."""
        found = self._stores.resolver.resolve(asked, even_if_gone=True)
        moves = not (asked.tag or asked.minor is not None or _is_pinned(asked))
        return (self._unpublished.get(str(found), found) if moves else found).available()

    def _image(self, image: Image, outcome: Refreshed) -> Image:
        if not self._run_options.pull:
            return image
        # An image that no registry has can have changed only in the local engine.
        with local_executor(
            self._stores, replace(self._run_options, pull=bool(image.locator))
        ) as executor:
            found = executor.resolve(image.name)
        if found.id == image.id:
            return image
        outcome.changes.append(f"the image {image.name} {image.digest[:19]} -> {found.digest[:19]}")
        return found


def _name_or_url(text: str) -> str:
    if is_remote(encode_text(text)):
        return text.rstrip("/") if text.startswith("s3:") else text
    return parse_ref(text.removeprefix(CATALOG_SCHEME)).name


def _is_pinned(asked: Ref) -> bool:
    return (lock := find_lock()) is not None and str(asked) in lock.pins
