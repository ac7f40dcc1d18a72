"""Evaluates, plans or verifies what a target selects."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, NotFoundError, RunError
from dataspace_evaluator.engine.driver import Comparison
from dataspace_evaluator.engine.effects import Effects
from dataspace_evaluator.engine.engine import Engine, Plan
from dataspace_evaluator.engine.policy import Policy
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.engine.restarts import Restart, RestartReason, run_with_restarts
from dataspace_evaluator.language.eval.casts import checked
from dataspace_evaluator.language.eval.delayed import when
from dataspace_evaluator.language.eval.forcing import complete, files_in
from dataspace_evaluator.language.eval.interpreter import Defaults, Interpreter, Serve
from dataspace_evaluator.language.eval.permissions import Permissions
from dataspace_evaluator.language.eval.selectors import select
from dataspace_evaluator.language.eval.values import Function, Origin, Site, Value
from dataspace_evaluator.language.types.model import FuncType, RecordType, Type
from dataspace_evaluator.language.types.modules import Loaded, Module

from ..catalog.protocol import Result
from ..runs.journal import Run, RunJournal
from ..stores import Stores
from .executions import Executions
from .executors import engine_services
from .legacy_executions import LegacyExecutions
from .options import RunOptions
from .request import Request
from .results.parts import ImportedPart, WantedPart
from .results.reader import ResultReader
from .results.recorder import ResultRecorder
from .results.scopes import Scopes


def permissions_here(stores: Stores, options: RunOptions, own_name: str = "") -> Permissions | None:
    """Return what the catalog's modules may do on this machine, or None if they are trusted."""
    grants = stores.module_grants
    if grants is None or options.trust:
        return None
    remedy = "it comes from a server; if you trust it as you would a program, pass `--trust`"
    return Permissions(lambda name: None if name == own_name else grants, remedy)


class Evaluation:
    """One run of a request, with its journal and its view of published versions."""

    def __init__(self, stores: Stores, request: Request, progress: Progress) -> None:
        program = request.program
        self._stores = stores
        self._request = request
        self._progress = progress
        self._effects = Effects(request.effect_log)
        legacy = LegacyExecutions(stores.storage)
        self._executions = Executions(stores.catalog_cache, legacy)
        sources = stores.sources()
        self._scopes = Scopes(stores.catalog_cache, sources)
        self._reader = ResultReader(
            scopes=self._scopes,
            executions=self._executions,
            blobs=stores.blobs,
            sources=sources,
            counts=progress.counts,
        )
        self._recorder = ResultRecorder(
            reader=self._reader,
            scopes=self._scopes,
            executions=self._executions,
            catalog_cache=stores.catalog_cache,
            blobs=stores.blobs,
            sources=sources,
            preserve=stores.preserve,
            unpublished=program.name if request.is_unpublished else "",
        )
        self._journal = RunJournal(
            stores.database, program.new_run(request.command, request.params, progress.counts)
        )

    @property
    def run(self) -> Run:
        return self._journal.run

    @property
    def offered(self) -> list[Result]:
        """Return the results that an unpublished program would serve."""
        return self._recorder.offered

    @property
    def imported(self) -> list[ImportedPart]:
        """Return the parts of an unpublished program's imports that were evaluated in this run."""
        return self._recorder.imported

    @property
    def params_digest(self) -> Digest | None:
        """Return the digest that the target's results are recorded under, if it has any."""
        return self._scopes.params_of(self._request.program.name)

    @property
    def is_final(self) -> bool:
        """Return whether the evaluated name is sure to give the same value again."""
        return self._reader.is_final

    def evaluate(
        self,
        deliver: Callable[[Value, Type], None] = lambda *_: None,
        ask_server: Callable[[WantedPart], bool] | None = None,
    ) -> tuple[Value, Type]:
        """Evaluate the target completely, pass its value and type to `deliver`, and return them.

        `deliver` is called again if it finds a file damaged. `ask_server` is called for each part
        that cannot be made here to agree with what a server has served. It returns whether the
        server has recorded the part.
        """
        asked: list[WantedPart] = []
        reader, recorder = self._reader, self._recorder
        build = self._builder(reader.serve)

        def build_with_results() -> Value:
            return when(Site(), (build(),), lambda found: (*found, recorder.artifacts_to_record()))

        def commit_and_deliver(found: tuple[Value, Type, object]) -> None:
            recorder.commit(files_in(found[0]))
            deliver(*found[:2])

        def run(engine: Engine) -> tuple[Value, Type]:
            try:
                value, type, _ = engine.evaluate(build_with_results, commit_and_deliver)
            except (NotFoundError, DamagedError):
                engine.close()
                reader.restart_if_bytes_lost()
                raise
            except RunError as error:
                engine.close()  # The server may take long, so nothing is left running meanwhile.
                parts = [part for part in reader.unrepeatable_parts() if part not in asked]
                asked.extend(parts)
                if not (ask_server and parts and all(map(ask_server, parts))):
                    raise
                self._scopes.clear()
                raise Restart(RestartReason.SERVER_RECORDED_RESULT) from error
            if engine.has_open_inputs:
                reader.is_final = False
            return value, type

        with self._journal:
            value, type = run_with_restarts(self._engine, run)
            self._journal.results = (file.digest for file in files_in(value) if file.digest)
        return value, type

    def plan(self) -> tuple[Plan, Run]:
        """Return what evaluating the target would do, and the record that its run would have."""
        with self._engine() as engine:
            return engine.plan(self._builder(self._reader.serve)), self._journal.run

    def verify(self) -> list[Comparison]:
        """Run the target's own execs again, even if its results are recorded, but not imports'."""

        def serve_imports(
            loaded: Loaded, origin: Origin, defaults: Defaults, exports: dict[str, Value]
        ) -> dict[str, Value]:
            if not origin.depth:
                return exports
            return self._reader.serve(loaded, origin, defaults, exports)

        build = self._builder(serve_imports)
        with self._journal:
            return run_with_restarts(self._engine, lambda engine: engine.verify(build))

    def complete_params(self) -> dict[str, Value]:
        """Return the params with every file and dir in them looked up."""
        program, params = self._request.program, dict(self._request.params)
        types = RecordType({name: program.param_type(name) for name in params})
        build = partial(complete, Site(), params, types)
        return dict(run_with_restarts(self._engine, lambda engine: engine.evaluate(build)))

    def _builder(self, serve: Serve) -> Callable[[], Value]:
        """Check the params, and return a function that builds the target's value afresh."""
        stores, request = self._stores, self._request
        program, params, members = request.program, request.params, request.members
        type = members or program.member_type()
        program.require_params(params)
        if isinstance(module := program.loaded.module, Module) and module.syntax.source.origins:
            for warning in module.warnings:  # These name what a converted workflow leaves out.
                stores.notify(str(warning))
        permissions = request.permissions or permissions_here(stores, request.options)
        interpreter = Interpreter(stores.notify, serve=serve, permissions=permissions)

        def build() -> Value:
            self._reader.begin()
            exports = interpreter.run(program.loaded, params)
            root = exports if members else exports[program.member]
            found = select(root, type, program.target.selectors)
            if request.observe:
                request.observe(found)
            if (arguments := request.arguments) is None:
                return found
            return when(Site(), (found,), lambda pair: _call(pair[0], pair[1], arguments))

        return build

    @contextmanager
    def _engine(self) -> Iterator[Engine]:
        command, options = self._request.command, self._request.options
        policy = Policy(
            mode="run" if command == "get" else command,
            max_running=options.jobs or Policy().max_running,
            may_export=command != "get",
            fail_fast=options.fail_fast,
            cached_only=options.cached_only,
            is_frozen=self._stores.settings.is_frozen,
        )
        with engine_services(
            self._stores, options, self._journal, self._progress.counts
        ) as backends:
            engine = Engine(
                backends,
                policy,
                self._progress,
                self._stores.notify,
                self._executions,
                self._effects,
            )
            with closing(engine):
                yield engine


def _call(function: Function, type: FuncType, arguments: Mapping[str, Value]) -> Value:
    given = zip(arguments.items(), type.params, strict=True)
    args = [
        checked(Site(), value, param_type, f"the argument `{name}`")
        for (name, value), param_type in given
    ]
    return select(function.call(Site(), args), type.result, ())
