"""`Client`, whose methods are the package's functions too."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from dataspace_evaluator.errors import UsageError
from dataspace_evaluator.flow.progress import Progress
from dataspace_evaluator.language.eval.effects import Import
from dataspace_evaluator.language.eval.forcing import files_in
from dataspace_evaluator.language.eval.plain import from_plain
from dataspace_evaluator.language.eval.values import Site, Value
from dataspace_evaluator.language.types.model import Type, kind_of
from dataspace_evaluator.storage import transfer
from dataspace_evaluator.tokens import Kind

from ..catalog.refs import parse_ref
from ..workspace import delegating
from ..workspace.evaluation import Evaluation, Request
from ..workspace.guard import guarded
from ..workspace.session import RunOptions, Session
from ..workspace.settings import read_settings
from ..workspace.targets import Program, parse_target
from . import answers
from .jobs import Job
from .sessions import session_for
from .values import Content, File, StrPath, as_python

_CHECKED_AT_ONCE = 16 << 20


class Client:
    """What is not given is read from the environment, at each call.

    With a server, `here` computes on this machine, and `trust` also lets the server's modules do
    all that your own may. `cached_only` raises `NotCachedError` rather than run an exec.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        home: StrPath | None = None,
        *,
        here: bool = False,
        trust: bool = False,
        cached_only: bool = False,
    ) -> None:
        self._given = (
            None if home is None else os.path.abspath(os.path.expanduser(home)),
            url,
            token,
        )
        self._options = RunOptions(here=here, trust=trust, cached_only=cached_only)

    @guarded
    def get(self, ref: str, /, **params: Any) -> Any:
        """The value of `NAME[@VERSION][:Member[/SELECTOR...]]`, computed unless it is cached."""
        target, session = parse_target(os.fspath(ref)), self._session()
        version = session.resolver.resolve(target.ref())
        if not (answer := answers.recall(session, version, target, params)):
            program = session.describe(target, version)
            request = Request("get", program, _arguments(session, program, params), self._options)
            answer, is_final = _evaluate(session, request)
            has_paths = any(kind_of(program.param_type(name)) in ("file", "dir") for name in params)
            if is_final and not has_paths:
                answers.remember(session, version, target, params, answer)
        return as_python(session, *answer)

    @guarded
    def run(self, target: StrPath, /, **params: Any) -> Any:
        """Like `get`, but the target may also be a `.rf` or `.dsb` file, and may `Copy`."""
        session = self._session()
        program = session.describe(parse_target(os.fspath(target)))
        request = Request("run", program, _arguments(session, program, params), self._options)
        return as_python(session, *_evaluate(session, request)[0])

    @guarded
    def submit(self, ref: str, /, **params: Any) -> Job:
        """Like `get`, but return at once, and leave the server to compute it."""
        session = self._session()
        program = session.describe(parse_target(os.fspath(ref)).published())
        request = Request("get", program, _arguments(session, program, params), self._options)
        return Job(session.settings, delegating.submit(session, request).id)

    @guarded
    def job(self, id: str) -> Job:
        """One that was submitted earlier, from anywhere."""
        session = self._session()
        return Job(session.settings, session.remote().jobs.get(id).id)

    @guarded
    def publish(
        self,
        name: str,
        path: StrPath,
        /,
        *,
        params: Mapping[str, Any] | None = None,
        message: str = "",
        breaking: bool = False,
        check: str | Sequence[str] = (),
        materialize: bool | None = None,
        copy_sources: bool = False,
    ) -> str:
        """Publish a module, bundle, file, directory or URL, and return its `NAME@VERSION`.

        `params` are frozen as the module's defaults. `breaking` starts the next major version. It
        is refused unless each member in `check` is true. `materialize` computes its exports now.
        `copy_sources` keeps the bytes of what is in S3 or on the web, and not only references.
        """
        from ..workspace import publishing

        ref, session = parse_ref(name), self._session()
        if not isinstance(path, str | os.PathLike):
            raise UsageError(
                f"`publish` takes a path, not a {type(path).__name__}", "save it first"
            )
        what = session.open_publishable(os.fspath(path))
        if params and isinstance(what, str):
            raise UsageError("plain data has no params")
        values = {} if isinstance(what, str) else _arguments(session, what, params or {})
        digest = publishing.bundle(session, what, values, self._options, copy_sources=copy_sources)
        checks = (check,) if isinstance(check, str) else tuple(check)
        how = publishing.PublishOptions(message, breaking, checks=checks, materialize=materialize)
        return str(publishing.publish(session, ref, digest, how, self._options, Progress()).version)

    def _session(self) -> Session:
        return session_for(read_settings(*self._given))


_DEFAULT = Client()
get, run, publish = _DEFAULT.get, _DEFAULT.run, _DEFAULT.publish
submit, job = _DEFAULT.submit, _DEFAULT.job


def _evaluate(session: Session, request: Request) -> tuple[answers.Answer, bool]:
    """With whether it is known that it will never change."""

    def check(value: Value, _: Type) -> None:
        transfer.check(session.repository, files_in(value), _CHECKED_AT_ONCE)

    if delegating.is_for_server(request):
        return delegating.evaluate(session, request, Progress(), lambda *_: None), False
    evaluation = Evaluation(session, request, Progress())
    return evaluation.evaluate(check), evaluation.is_final and not session.settings.url


def _arguments(session: Session, program: Program, params: Mapping[str, Any]) -> dict[str, Value]:
    def to_token(data: Any, kind: Kind) -> Value:
        if isinstance(data, Content):
            if isinstance(data, File) != (kind == "file"):
                return None
            if data._settings == session.settings:
                return data._token
        is_path = isinstance(data, str | os.PathLike)
        return Import(Site(), None, kind, os.fsencode(data)) if is_path else None

    return {n: from_plain(v, program.param_type(n), n, to_token) for n, v in params.items()}
