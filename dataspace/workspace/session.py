"""Wires the back ends together, and does with them what the commands and the client ask."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import Literal

from msgspec import Struct

from dataspace_bundler.loader import CATALOG_SCHEME, Loader, module_suffix
from dataspace_bundler.manifest import Manifest, read_manifest
from dataspace_evaluator.allocs.local import MAX_RUNNING, LocalAlloc
from dataspace_evaluator.digests import Digest
from dataspace_evaluator.errors import UsageError
from dataspace_evaluator.flow.engine import Counts, Engine, Policy
from dataspace_evaluator.language.eval.builtins import Notify
from dataspace_evaluator.language.eval.forcing import complete
from dataspace_evaluator.language.eval.interpreter import Interpreter
from dataspace_evaluator.language.eval.selecting import select
from dataspace_evaluator.language.eval.values import Site, Value
from dataspace_evaluator.language.types.model import RecordType, Type
from dataspace_evaluator.language.types.modules import Module
from dataspace_evaluator.storage.assoc import LocalAssoc
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.disk import DiskRepository
from dataspace_evaluator.storage.fingerprints import Fingerprints
from dataspace_evaluator.storage.sources import LocalSources

from ..catalog.protocol import Catalog, CatalogImport, Publication, Submission
from ..catalog.refs import Ref, parse_ref
from ..catalog.revision import current_revision
from .resolver import Resolver
from .settings import Settings
from .targets import Program, Target


class RunOptions(Struct, frozen=True):
    jobs: int | None = None
    runtime: Literal["docker", "host"] = "docker"
    pull: bool = False
    allow_aws: bool = False
    fail_fast: bool = False


class Session:
    def __init__(self, settings: Settings, notify: Notify) -> None:
        self._notify = notify
        self._catalog_path = os.path.join(settings.home, "catalog.db")
        self._database = Database(settings.home)
        self._fingerprints = Fingerprints(self._database)
        self._assoc = LocalAssoc(self._database)
        self.repository = DiskRepository(self._database)
        revision = partial(current_revision, self._catalog_path)
        self._resolver = Resolver(self._database, lambda: self.catalog, revision)

    @cached_property
    def catalog(self) -> Catalog:
        from ..catalog.embedded import EmbeddedCatalog

        return EmbeddedCatalog(self._catalog_path)

    def close(self) -> None:
        self._database.close()

    def open(self, target: Target) -> Program:
        return Program(target, self._loader().load(target.module))

    def open_publishable(self, path: str) -> Program | str:
        """A module or bundle, loaded; the path of plain data as it is."""
        is_module = module_suffix(path) and not os.path.isdir(path)
        return self.open(Target(path)) if is_module else path

    def manifest(self, bundle: Digest) -> Manifest:
        return read_manifest(self.repository, bundle, bundle)

    def evaluate(
        self,
        program: Program,
        params: Mapping[str, Value],
        options: RunOptions,
        counts: Counts,
        *,
        may_export: bool,
    ) -> tuple[Value, Type]:
        """The complete value of what the program's target selects."""
        type = program.member_type()
        program.require_params(params)
        exports = Interpreter(self._notify).run(program.loaded, params)
        wanted = select(exports[program.member], type, program.target.selectors)
        with self._alloc(options) as alloc:
            value, type = self._engine(alloc, options, counts, may_export).evaluate(wanted)
        return value, type

    def bundle(
        self, what: Program | str, params: Mapping[str, Value], options: RunOptions
    ) -> Digest:
        """Freeze a program, or the data at a path, into the repository."""
        from dataspace_bundler.freeze import freeze, freeze_data

        sources = self.sources()
        with self._alloc(options) as alloc:
            if isinstance(what, str):
                token = sources.look_up("dir" if os.path.isdir(what) else "file", os.fsencode(what))
                return freeze_data(self.repository, sources.store(token))
            if what.target.member or not isinstance(what.loaded.module, Module):
                raise UsageError("only a whole module of your own can be bundled")
            types = RecordType({name: what.param_type(name) for name in params})
            engine = self._engine(alloc, options, Counts(), may_export=False)
            values = engine.evaluate(complete(Site(), dict(params), types))
            resolve = alloc.resolve if options.runtime == "docker" else None
            return freeze(what.loaded, values, self.repository, sources, resolve)

    def publish(
        self, ref: Ref, bundle: Digest, message: str, *, breaking: bool, dry_run: bool = False
    ) -> Publication:
        interface = self._loader().load_bundle(bundle, ref.name).interface
        imports = set(self._catalog_imports(bundle))
        self.repository.sync()
        return self.catalog.publish(
            Submission(ref, bundle, interface, tuple(sorted(imports)), message, breaking, dry_run)
        )

    def sources(self) -> LocalSources:
        return LocalSources(self.repository, self._fingerprints, self._database.home)

    def _catalog_imports(self, bundle: Digest) -> Iterator[CatalogImport]:
        """Also those of imported `.dsb` files, which have no name to be indexed under."""
        waiting = [bundle]
        for digest in waiting:
            for text, entry in self.manifest(digest).bundle_imports():
                if entry.version:
                    asked = parse_ref(text.removeprefix(CATALOG_SCHEME))
                    yield CatalogImport(str(asked), entry.bundle)
                elif entry.bundle not in waiting:
                    waiting.append(entry.bundle)

    def _loader(self) -> Loader:
        def resolve(text: str) -> tuple[Digest, str]:
            version = self._resolver.resolve(parse_ref(text))
            return version.bundle, str(version)

        return Loader(self.repository, resolve)

    @contextmanager
    def _alloc(self, options: RunOptions) -> Iterator[LocalAlloc]:
        alloc = LocalAlloc(
            self._database,
            self.repository,
            self._fingerprints,
            self._notify,
            cpus=options.jobs,
            always_pull=options.pull,
            allow_aws=options.allow_aws,
        )
        try:
            with closing(alloc):
                yield alloc
        finally:
            self._fingerprints.save()

    def _engine(
        self, alloc: LocalAlloc, options: RunOptions, counts: Counts, may_export: bool
    ) -> Engine:
        max_running = min(options.jobs or Policy().max_running, MAX_RUNNING)
        policy = Policy(max_running, options.runtime == "docker", may_export, options.fail_fast)
        return Engine(
            self.repository, self._assoc, self.sources(), alloc, policy, counts, self._notify
        )
